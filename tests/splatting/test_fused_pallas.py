"""Pallas compositors as a GPU runs them: between the CUDA projector and bin steps, and a batch in one launch."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxgs
from jaxgs._cuda import device, nvrtc
from jaxgs.splatting.backends import BACKENDS
from jaxgs.splatting.backends.pallas import batching, compositors, in_one_pass
from jaxgs.splatting.compositing import Tiles
from tests.present import GPU_KERNEL
from tests.splatting.scenes import all_arguments, assert_close, odd_camera, random_gaussians, render_and_grad
from tests.splatting.test_boxed import lowered_for_a_gpu


def two_cameras():
    return jax.tree.map(lambda *leaves: np.stack(leaves), odd_camera(), odd_camera(angle=1.0))


@pytest.mark.slow
def test_a_batch_of_views_matches_the_reference(emulated, monkeypatch):
    renderer = in_one_pass.renderer(getattr(compositors, GPU_KERNEL.upper()), fuses=lambda on_cpu: True)
    monkeypatch.setitem(BACKENDS._backends, "fused", dataclasses.replace(BACKENDS[GPU_KERNEL], functions=renderer))
    got, wanted = (
        jax.vmap(lambda camera, name=name: render_and_grad(name)(all_arguments(camera=camera)))(two_cameras())
        for name in ("fused", "reference")
    )
    assert_close(got, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("nvrtc_works", [True, False])
def test_a_gpus_batch_has_no_loop_with_or_without_cuda_kernels(monkeypatch, nvrtc_works):
    def loss(scene, camera):
        return jaxgs.render(scene, camera, implementation=GPU_KERNEL).image.sum()

    monkeypatch.setattr(nvrtc, "compile_ptx", lambda program: "")
    monkeypatch.setattr(device, "works_in_every_process", lambda: nvrtc_works)
    scene = random_gaussians(51 + nvrtc_works)  # no other test has these sizes, so nothing comes from a cache
    text = lowered_for_a_gpu(jax.jit(jax.vmap(jax.grad(loss), (None, 0))), scene, two_cameras())
    calls = [line for line in text.splitlines() if "stablehlo.custom_call" in line]
    assert sum("__gpu$xla.gpu.ptx" in line for line in calls) == 4 * nvrtc_works
    assert sum(GPU_KERNEL in line for line in calls) == 2
    assert "stablehlo.while" not in text


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["mosaic_gpu"])  # JAX exports no Triton kernel
def test_an_export_has_plain_jax_around_pallas(monkeypatch, implementation):
    monkeypatch.setattr(device, "works_in_every_process", lambda: True)
    draw = jax.jit(jax.grad(lambda scene: jaxgs.render(scene, odd_camera(), implementation=implementation).image.sum()))
    text = jax.export.export(draw, platforms=("cuda",))(random_gaussians(53)).mlir_module()
    assert text.count("custom_call @mosaic_gpu") == 2
    assert "xla.gpu.ptx" not in text


def first_rows(tiles, table):
    """Stands for a kernel: each tile's first row of the table."""
    return table[tiles.ids[tiles.starts]]


@pytest.mark.parametrize("size", [0, 3])
def test_each_item_reads_its_own_lists_and_table(size):
    rng = np.random.default_rng(0)
    ids, starts = np.int32(rng.integers(0, 5, (size, 7))), np.int32([6, 0, 2, 3])
    tables = rng.random((2, 5, 6), np.float32)

    def item(ids, table):
        tiles = Tiles(np.zeros((4, 2, 1), np.float32), ids, starts, starts + 1, np.arange(4, dtype=np.int32))
        return batching.in_one_launch(first_rows, tiles, table)

    got = jax.vmap(jax.vmap(item, (0, None)), (None, 0))(ids, tables)
    np.testing.assert_array_equal(got, tables[:, ids[:, starts]])


def test_a_batch_that_int32_cannot_index_is_refused():
    one = np.zeros(1, np.int32)
    tiles = Tiles(np.zeros((1, 2, 1), np.float32), one, one, one, one)
    with pytest.raises(ValueError, match="map over fewer views"):
        jax.eval_shape(
            jax.vmap(lambda table: batching.in_one_launch(first_rows, tiles, table)),
            jax.ShapeDtypeStruct((400, 10**6, 6), np.float32),
        )

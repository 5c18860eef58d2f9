"""Launching: batches, the probe, and a machine with no compiler."""

import jax
import numpy as np
import pytest

import jaxgs
from jaxgs._cuda import device, nvrtc
from jaxgs._cuda.launch import launch
from jaxgs.selfcheck import trial
from tests.splatting.scenes import odd_camera, random_gaussians

pytestmark = pytest.mark.usefixtures("emulated")


def test_the_probe_passes_and_can_fail(monkeypatch):
    def tried():
        return trial.run(trial.Trial(trial.PROBE, "cuda", "cuda"), jax.devices("cpu")[0], starting=lambda phase: None)

    assert tried().failure is None
    monkeypatch.setattr(
        device, "launch", lambda kernel, *args, **more: launch(kernel._replace(blocks=1), *args, **more)
    )
    assert tried().failure.startswith("gave a wrong result")


@pytest.mark.parametrize("outer", [3, 0])
def test_nested_batches_along_any_axis(outer):
    terms = np.random.default_rng(0).random((2, outer, 32, 4), np.float32)
    sums = jax.jit(jax.vmap(jax.vmap(device.column_sums, 2), 1))(terms)
    np.testing.assert_allclose(sums, terms.sum(axis=0).transpose(0, 2, 1), rtol=1e-6)


def test_a_batch_of_views_is_six_launches_that_share_the_scene(monkeypatch):
    def loss(scene, camera):
        return jaxgs.render(scene, camera, implementation="cuda").image.sum()

    monkeypatch.setattr(nvrtc, "compile_ptx", lambda program: "")
    cameras = jax.tree.map(lambda leaf: np.stack([leaf] * 7), odd_camera())
    traced = jax.jit(jax.vmap(jax.grad(loss), (None, 0))).trace(random_gaussians(), cameras)
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    launches = [line for line in text.splitlines() if "__gpu$xla.gpu.ptx" in line]
    assert len(launches) == 6 and "stablehlo.while" not in text
    assert sum("tensor<40x4x3xf32>" in line for line in launches) == 2


def test_lowering_for_a_gpu_without_nvrtc_says_what_to_install(monkeypatch):
    monkeypatch.setattr(nvrtc, "load", lambda: None)
    draw = jax.jit(lambda scene: jaxgs.render(scene, odd_camera(), implementation="cuda").image)
    with pytest.raises(ValueError, match="needs NVRTC, which is missing: run pip install"):
        draw.trace(random_gaussians(3)).lower(lowering_platforms=("cuda",))


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="a GPU needs no emulator")
def test_a_cpu_without_a_compiler_says_so(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(ValueError, match=r'"cuda" runs on a CPU only in its emulator.* no C\+\+ compiler'):
        jaxgs.render(random_gaussians(), odd_camera(), implementation="cuda")

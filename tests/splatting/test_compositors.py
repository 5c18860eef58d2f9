"""The Pallas compositors on their own, in every interpreter, against a plain loop."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from jaxgs.splatting.backends import mosaic_tpu
from jaxgs.splatting.backends.pallas import tpu_chunks as chunks
from jaxgs.splatting.backends.record import DepthCotangents
from jaxgs.splatting.backends.surfaces import DepthLoss, DepthSums, Surfaces
from jaxgs.splatting.backends.xla import surfaces as xla
from jaxgs.splatting.compositing import PixelState, Thresholds
from jaxgs.splatting.options import RenderOptions
from tests.splatting.lists import make_work, there_and_back
from tests.splatting.scenes import assert_close

MODULES = ["triton", "mosaic_gpu", "mosaic_tpu"]
RENDER = Thresholds(alpha_min=1 / 255, transmittance_min=1e-4)
CLIPPED = Thresholds(strip_alpha_min=0.01, tile_transmittance_min=0.01)

# Empty lists, lists within a chunk, across chunks and up to a chunk's end, and exits with chunks to go.
LENGTHS, OPAQUE = [0, 5, 123, 0, 300, 1, 290, 7, 0], {6: 60, 7: 0}
CASES = {
    "render": (RENDER, LENGTHS, 16, 3, OPAQUE),
    "no-thresholds-odd-channels": (Thresholds(), [150, 0, 9], 32, 11, {0: 20}),
    "several-groups-of-channels": (RENDER, [126, 5], 8, 131, {}),
    # Stops at every place within a group, around a chunk's end, and in a list's last few entries.
    "clipped": (CLIPPED, [115, *[128] * 16, *range(3, 12)], 8, 4, {t: max(17 - t, 0) for t in range(1, 26)}),
    "clipped-32": (CLIPPED, LENGTHS, 32, 3, OPAQUE),
    "clipped-64": (CLIPPED._replace(tile_transmittance_min=0.0), [3, 0, 10], 64, 4, {}),
}


def run(implementation, interpret, thresholds, tiles, table, image, transmittance, cotangent, behind):
    module = importlib.import_module(f"jaxgs.splatting.backends.{implementation}")
    image, after, taken = module.forward(interpret, thresholds, tiles, table, image, transmittance)
    sums = jnp.ones((len(table), table.shape[1] + 2))
    trail, sums = module.backward(
        interpret, thresholds, tiles, table, cotangent, PixelState(after, behind, taken), sums
    )
    return image, after, taken, trail.transmittance, trail.behind, sums


def assert_matches_loop(implementation, interpret, thresholds, *shape):
    work = make_work(*shape)
    got = jax.jit(functools.partial(run, implementation, interpret, thresholds))(*work)
    image, after, taken, before, behind, sums = there_and_back(thresholds, *work)
    np.testing.assert_array_equal(got[2], taken)
    # One capped alpha rounds 1 − alpha by 1.3e-5, and T may hold ten of them.
    np.testing.assert_allclose(got[1], after, rtol=1e-3)
    for a, b in ((got[0], image), (got[3], before), (got[4], behind), *zip(got[5].T, 1 + sums.T, strict=True)):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max())
    return taken.max(axis=1)


assert_tpu_matches_loop = functools.partial(assert_matches_loop, "mosaic_tpu")


def slow_except(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.optimized
@pytest.mark.parametrize("case", slow_except(CASES, "render", "clipped"))
@pytest.mark.parametrize("implementation", MODULES)
@pytest.mark.slow_for("clipped")
def test_matches_a_plain_loop(implementation, case, monkeypatch):
    monkeypatch.setattr("jaxgs.splatting.backends.mosaic_tpu._SLAB", 300)
    _, lengths, *_, opaque = CASES[case]
    taken = assert_matches_loop(implementation, True, *CASES[case])
    assert (taken < lengths).any() == bool(opaque)


def make_surface_work(primitive, planes, *shape):
    """`make_work` with its round Gaussians turned into this primitive, then the depths so far and their cotangents."""
    tiles, table, *pixels = make_work(*shape)
    rng, count = np.random.default_rng(0), len(table)
    splats, values = table[:, :6], table[:, 6:]
    x, y, *_, yy, level = splats.T
    sharpness, depth = np.sqrt(-yy), rng.uniform(1, 2, count)
    noise = functools.partial(rng.normal, 0, 0.01)
    if primitive == "gaussian":
        columns = [splats]
    elif primitive == "surfel":
        steps = sharpness[:, None] * (np.eye(2).ravel() + noise((count, 4)))
        columns = [splats, x, y, steps, noise((count, 2)), np.ones(count), np.full(count, 2), level]
    else:
        matrix = (sharpness / depth)[:, None] * (np.diag([1, 1, 20]).ravel() + noise((count, 9)))
        columns = [splats, x * depth, y * depth, depth, matrix, level]
    one = tiles.coords[:, :1].shape
    rays = np.concatenate([tiles.coords, 1 + noise(one), *noise((3, *one))], axis=1)[:, :planes]
    depths = DepthSums(*np.float32(rng.uniform(0, 1, (4, *one))), np.full(one, -1, np.int32))
    cotangents = DepthCotangents(*np.float32(rng.normal(size=(4, *one))))
    table = np.float32(np.column_stack([*columns, depth, values]))
    surfaces = Surfaces(RenderOptions(8, 8, primitive=primitive, geometry=True))
    return surfaces, tiles._replace(coords=np.float32(rays)), table, *pixels, depths, cotangents


def run_surfaces(functions, mode, surfaces, tiles, table, image, transmittance, d_image, behind, depths, cotangents):
    """Without `cotangents`, it asks for no gradient that may be left out."""
    forward, backward = (functools.partial(function, mode, surfaces, tiles, table) for function in functions)
    image, after, taken, depths = forward(image, transmittance, depths)
    columns, extras = table.shape[1] - surfaces.first_column, (None, None)
    if cotangents is not None:
        columns += surfaces.options.shape.POSITION
        extras = DepthLoss(cotangents, depths.median_entry), jnp.ones_like(tiles.coords)
    before, sums, d_rays = backward(d_image, PixelState(after, behind, taken), jnp.ones((len(table), columns)), *extras)
    return (taken, depths.median_entry), (image, depths[:4], before[:2], list(sums.T), d_rays)


TPU_SURFACES = mosaic_tpu.forward_surfaces, mosaic_tpu.backward_surfaces


def assert_matches_xla(interpret, *case):
    """That compositor shares only the elementwise steps, and is itself compared with rays in float64."""
    surfaces, *work = make_surface_work(*case)
    (got_counts, got), (counts, wanted) = (
        jax.jit(functools.partial(run_surfaces, functions, mode, surfaces))(*work)
        for functions, mode in ((TPU_SURFACES, interpret), (xla.COMPOSITOR[1:3], True))
    )
    np.testing.assert_array_equal(got_counts[0], counts[0])
    np.testing.assert_array_equal(got_counts[1], counts[1])
    assert_close(got, wanted)
    return counts


@pytest.mark.slow
def test_the_tpu_draws_surfaces_across_chunks_and_groups_of_channels():
    taken, median_entry = assert_matches_xla(True, "ray_gaussian", 6, LENGTHS, 16, 131, OPAQUE)
    assert taken.max() == 300 and taken[6].max() < 290 and median_entry.max() > 128


@pytest.mark.parametrize(
    ("primitive", "planes", "channels", "with_extras"),
    [("gaussian", 2, 3, False), ("surfel", 2, 3, True), ("ray_gaussian", 2, 131, True), ("ray_gaussian", 6, 3, True)],
)
def test_every_primitive_lowers_for_a_tpu(primitive, planes, channels, with_extras):
    """This runs Mosaic's lowering rules, but not the TPU's compiler."""
    surfaces, *work, cotangents = make_surface_work(primitive, planes, [3, 5], 32, channels)
    program = jax.jit(functools.partial(run_surfaces, TPU_SURFACES, False, surfaces))
    exported = jax.export.export(program, platforms=["tpu"])(*work, cotangents if with_extras else None)
    assert exported.mlir_module().count("@tpu_custom_call") == 2


@pytest.fixture
def complaints(capfd, caplog):
    """Runs a case in the TPU's own interpreter, which only prints or logs a race or an undrained DMA."""

    def run_case(dma, check, *case):
        pltpu.reset_tpu_interpret_mode_state()
        options = {"on_race": "warn"} if hasattr(pltpu.InterpretParams, "on_race") else {}
        interpret = pltpu.InterpretParams(detect_races=True, dma_execution_mode=dma, **options)
        check(interpret, *case)
        jax.effects_barrier()
        return capfd.readouterr().out + caplog.text

    return run_case


# This interpreter calls Python for each access. So lists stop early, and cross a chunk's end before they do.
STRICT_CASES = {
    "early-exit": (RENDER, [0, 120, 150, 0], 16, 3, {1: 0, 2: 0}),
    "clipped-wide": (CLIPPED, [0, 125, 20, 130], 8, 131, {1: 0, 2: 0, 3: 0}),
}


@pytest.mark.parametrize("dma", slow_except(["eager", "on_wait"], "eager"))
@pytest.mark.parametrize("case", slow_except(STRICT_CASES, "early-exit"))
@pytest.mark.slow
def test_the_tpu_kernels_have_no_race_and_drain_their_copies(complaints, dma, case):
    assert not complaints(dma, assert_tpu_matches_loop, *STRICT_CASES[case])


@pytest.mark.slow
def test_the_tpu_kernels_for_surfaces_have_no_race_either(complaints):
    """This interpreter also fills fresh memory with NaN, which must reach no result."""
    assert not complaints("on_wait", assert_matches_xla, "ray_gaussian", 3, [0, 125, 20], 8, 3, {1: 0, 2: 0})


@pytest.mark.slow
def test_a_missing_wait_is_noticed(complaints, monkeypatch):
    monkeypatch.setattr(chunks.Stream, "wait", lambda self, chunk: None)
    printed = complaints("eager", assert_tpu_matches_loop, RENDER, [3], 8, 1)
    assert "RACE" in printed
    assert "non-zero count" in printed


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["mosaic_gpu"])
def test_in_mosaic_gpus_own_interpreter(implementation):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    assert_matches_loop(implementation, plgpu.InterpretGPUParams(), RENDER, [0, 5, 30], 16, 3, {2: 0})

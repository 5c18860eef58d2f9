"""The Pallas compositors on their own, in every interpreter, against a plain loop."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from jaxgs.splatting.backends.pallas import tpu_chunks as chunks
from jaxgs.splatting.compositing import PixelState, Thresholds
from tests.splatting.lists import make_work, there_and_back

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


@pytest.fixture
def complaints(capfd, caplog):
    """Runs a case in the TPU's own interpreter, which only prints or logs a race or an undrained DMA."""

    def run_case(dma, *case):
        pltpu.reset_tpu_interpret_mode_state()
        options = {"on_race": "warn"} if hasattr(pltpu.InterpretParams, "on_race") else {}
        interpret = pltpu.InterpretParams(detect_races=True, dma_execution_mode=dma, **options)
        assert_matches_loop("mosaic_tpu", interpret, *case)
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
    assert not complaints(dma, *STRICT_CASES[case])


@pytest.mark.slow
def test_a_missing_wait_is_noticed(complaints, monkeypatch):
    monkeypatch.setattr(chunks.Stream, "wait", lambda self, chunk: None)
    printed = complaints("eager", RENDER, [3], 8, 1)
    assert "RACE" in printed
    assert "non-zero count" in printed


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["mosaic_gpu"])
def test_in_mosaic_gpus_own_interpreter(implementation):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    assert_matches_loop(implementation, plgpu.InterpretGPUParams(), RENDER, [0, 5, 30], 16, 3, {2: 0})

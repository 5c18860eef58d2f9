"""The Pallas compositors on their own, in every interpreter, against a plain loop."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pltpu

from jaxgs.kernels.blend import Rule, Trail
from jaxgs.kernels.tpu import chunks
from tests.kernels.lists import make_work, there_and_back

MODULES = {"triton": "gpu.composite_triton", "mosaic_gpu": "gpu.composite_mosaic", "mosaic_tpu": "tpu.composite"}
RENDER = Rule(alpha_min=1 / 255, transmittance_min=1e-4)
CLIPPED = Rule(strip_alpha_min=0.01, tile_transmittance_min=0.01)

# Empty lists, lists within a chunk, across chunks and up to a chunk's end, and exits with chunks to go.
LENGTHS, OPAQUE = [0, 5, 123, 0, 300, 1, 290, 7, 0], {6: 60, 7: 0}
CASES = {
    "render": (RENDER, LENGTHS, 16, 3, OPAQUE),
    "no-thresholds-odd-channels": (Rule(), [150, 0, 9], 32, 11, {0: 20}),
    "several-groups-of-channels": (RENDER, [126, 5], 8, 131, {}),
    # Stops at every place within a group, around a chunk's end, and in a list's last few entries.
    "clipped": (CLIPPED, [115, *[128] * 16, *range(3, 12)], 8, 4, {t: max(17 - t, 0) for t in range(1, 26)}),
    "clipped-32": (CLIPPED, LENGTHS, 32, 3, OPAQUE),
    "clipped-64": (CLIPPED._replace(tile_transmittance_min=0.0), [3, 0, 130], 64, 4, {}),
}


def run(implementation, interpret, rule, tiles, table, image, transmittance, cotangent, behind):
    module = importlib.import_module(f"jaxgs.kernels.{MODULES[implementation]}")
    image, after, taken = module.forward(interpret, rule, tiles, table, image, transmittance)
    sums = jnp.ones((len(table), table.shape[1] + 2))
    trail, sums = module.backward(interpret, rule, tiles, table, cotangent, Trail(after, behind, taken), sums)
    return image, after, taken, trail.transmittance, trail.behind, sums


def assert_matches_loop(implementation, interpret, rule, *shape):
    work = make_work(*shape)
    got = jax.jit(functools.partial(run, implementation, interpret, rule))(*work)
    image, after, taken, before, behind, sums = there_and_back(rule, *work)
    np.testing.assert_array_equal(got[2], taken)
    # One capped alpha rounds 1 − alpha by 1.3e-5, and T may hold ten of them.
    np.testing.assert_allclose(got[1], after, rtol=1e-3)
    for a, b in ((got[0], image), (got[3], before), (got[4], behind), *zip(got[5].T, 1 + sums.T, strict=True)):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max())
    return taken.max(axis=1)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("implementation", MODULES)
def test_matches_a_plain_loop(implementation, case):
    _, lengths, *_, opaque = CASES[case]
    taken = assert_matches_loop(implementation, True, *CASES[case])
    assert (taken < lengths).any() == bool(opaque)


def complaints(capfd, dma, *case):
    """The TPU's own interpreter raises on a stray access, but only prints a race or an undrained DMA."""
    pltpu.reset_tpu_interpret_mode_state()
    interpret = pltpu.InterpretParams(detect_races=True, dma_execution_mode=dma, uninitialized_memory="nan")
    assert_matches_loop("mosaic_tpu", interpret, *case)
    jax.effects_barrier()
    return capfd.readouterr().out


EARLY_EXIT = (RENDER, [0, 120, 150, 0], 16, 3, {1: 0, 2: 0})


@pytest.mark.parametrize("dma", ["eager", "on_wait"])
@pytest.mark.parametrize(
    "case", [EARLY_EXIT, (CLIPPED, [0, 121, 20, 130], 8, 131, {1: 0, 3: 0})], ids=["early-exit", "clipped-wide"]
)
def test_the_tpu_kernels_have_no_race_and_drain_their_copies(capfd, dma, case):
    assert not complaints(capfd, dma, *case)


def test_a_missing_wait_is_noticed(capfd, monkeypatch):
    monkeypatch.setattr(chunks.Stream, "wait", lambda self, chunk: None)
    printed = complaints(capfd, "eager", RENDER, [3], 8, 1)
    assert "RACE" in printed
    assert "non-zero count" in printed


@pytest.mark.parametrize("implementation", ["mosaic_gpu"])
def test_in_mosaic_gpus_own_interpreter(implementation):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    assert_matches_loop(implementation, plgpu.InterpretGPUParams(), RENDER, [0, 5, 30], 16, 3, {2: 0})

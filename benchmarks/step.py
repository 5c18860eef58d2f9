"""Times a whole training step: rendering, the loss, their gradients, Adam, and the statistics for densification.

On a GPU, gsplat with PyTorch's fused Adam joins in when it is installed. It has no SSIM of its own, so the two are
compared under an L1 loss. The rates are tiny, so that both keep the same scene.
"""

import importlib.util
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks import render, timing
from jaxgs import train

RATE = 1e-9
GREY = 128


def make_batch(camera):
    """A view of a grey photo, on the device."""
    photo = np.full((camera.height, camera.width, 3), GREY, np.uint8)
    return jax.device_put(train.Batch(0, camera, photo, np.zeros(3, np.float32)))


def peer_stepper(prepare_step, gaussians, camera):
    """A peer's step on the same photo."""
    return prepare_step(gaussians, camera, np.full((camera.height, camera.width, 3), GREY / 255, np.float32), RATE)


def stepper(gaussians, batch, ssim_weight, implementation=None):
    """A function that takes a step and returns its loss, and the seconds that compiling took."""
    rates = train.Rates(means=RATE, quats=RATE, log_scales=RATE, opacity_logits=RATE, color=RATE, sh=RATE)
    config = train.Config(train.Classic(30_000, gaussians.count), rates, ssim_weight, implementation=implementation)
    state, start = train.init(config, gaussians, 1), time.perf_counter()
    compiled = train.train_step.lower(config, state, batch).compile()

    def step():
        nonlocal state
        state, loss = compiled(state, batch)
        return float(loss)

    return step, time.perf_counter() - start


def main(scene: Path | None = None, count: int = 1_000_000, size: tuple[int, int] = (1920, 1080), rounds: int = 9):
    gaussians, camera, _ = render.make_job(render.Options(scene, count=count, size=size))
    batch = make_batch(camera)
    calls, seconds = {}, {}
    for name, weight in (("jaxgs, L1", 0.0), ("jaxgs, L1 and SSIM", 0.2)):
        calls[name], seconds[name] = stepper(gaussians, batch, weight)
    if jax.default_backend() == "gpu" and importlib.util.find_spec("gsplat"):
        from benchmarks import gsplat_peer

        peer = calls[f"{gsplat_peer.NAME}, L1"] = peer_stepper(gsplat_peer.prepare_step, gaussians, camera)
        np.testing.assert_allclose(calls["jaxgs, L1"](), peer(), atol=1e-4)
    times = timing.interleave(calls, rounds)
    print(f"{count} Gaussians, {camera.width}×{camera.height}")
    rows = [[name, ms, ms / times["jaxgs, L1"], seconds.get(name, "")] for name, ms in times.items()]
    timing.print_table(["", "ms", "× the first", "compile s"], rows)


if __name__ == "__main__":
    import tyro  # only here, so that `benchmarks.gpu` runs without it

    tyro.cli(main, description=__doc__)

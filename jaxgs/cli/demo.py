"""`jaxgs demo`."""

from pathlib import Path

import jax
import numpy as np

import jaxgs
from jaxgs import train
from jaxgs._common import checks, extras
from jaxgs.cli import progress
from jaxgs.cli.options import Output
from jaxgs.io import Dataset, View, pictures
from jaxgs.io.ledger import Ledger
from jaxgs.scene import framing, synthetic

_BACKGROUND = (0.06, 0.07, 0.1)
_VIEWS_PER_RING = 12


def demo(
    output: Output = Path("demo.png"), steps: int = 400, count: int = 12_000, size: int = 192, overwrite: bool = False
) -> None:
    """Train on views of a scene made in code, and draw before, after and target.

    Args:
        output: A .png, .jpg or .webp file.
        steps: Gradient steps, of one view each.
        count: The most Gaussians to use.
        size: The side of a training view in pixels. The picture's panels are twice that.
        overwrite: Replace the output even if this command did not write it, or it has changed since.
    """
    checks.static_int("--steps", steps, 1)
    checks.static_int("--count", count, 1, 1_000_000)
    checks.static_int("--size", size, 16, 1024)
    pictures.check_path(output)
    ledger = Ledger(output.parent, "demo", overwrite)
    ledger.check(output)
    for module in ("optax", "scipy", "tqdm"):  # before any work is done
        extras.require(module)

    print("Making the scene and its views", flush=True)
    target = synthetic.knot(60_000, sh_degree=0)
    background = jax.numpy.array(_BACKGROUND)
    cameras = [
        camera
        for elevation in (10, 28, 50)
        for camera in framing.orbit(
            target, _VIEWS_PER_RING, width=size, height=size, azimuth_degrees=elevation, elevation_degrees=elevation
        )
    ]
    photos = (pictures.to_uint8(jaxgs.render(target, camera, background=background).image) for camera in cameras)
    views = (View(str(index), jax.device_get(cameras[index]), photo) for index, photo in enumerate(photos))
    before, after = _fit(Dataset(tuple(views)), steps, count)

    unseen = framing.frame(target, width=2 * size, height=2 * size, elevation_degrees=20)
    start, end, truth = (
        np.clip(jaxgs.render(scene, unseen, background=background).image, 0, 1) for scene in (before, after, target)
    )
    first, last = (f"{train.psnr(image, truth):.1f} dB" for image in (start, end))
    panels = {f"Before: {first}": start, f"After: {last}": end, "Target": truth}
    with ledger.guarding():
        pictures.save_picture(output, pictures.side_by_side(panels))
    print(f"PSNR on a view that the fit never saw: {first} before, {last} after. Wrote {output}")


def _fit(dataset: Dataset, steps: int, count: int) -> tuple[jaxgs.Gaussians, jaxgs.Gaussians]:
    """The scene before training and after it."""
    frame = train.Frame.of(dataset)
    dataset = frame.enter(dataset)
    config = train.Config(train.Classic(steps, count), background=_BACKGROUND)
    before = train.initial_gaussians(dataset, count, sh_degree=0, background=_BACKGROUND)
    # With all slots from the start, the step compiles once.
    state = train.init(config, before, len(dataset.views), size=count)
    states = train.fit(config, state, dataset.views, lag=train.loop.LAG)
    with progress.Bar("Training", steps, unit="step") as bar:
        for state, loss in states:  # noqa: B007
            bar.advance(f"loss {loss:.4f}")
    return frame.leave_scene(before), frame.leave_scene(state.model.living())

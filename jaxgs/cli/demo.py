"""`jaxgs demo`."""

from pathlib import Path

import numpy as np

import jaxgs
from jaxgs import checks, extras
from jaxgs.cli.demo_fit import fit
from jaxgs.cli.options import Output
from jaxgs.io import pictures
from jaxgs.scene import framing, synthetic

_BACKGROUND = np.array([0.06, 0.07, 0.1], np.float32)
_VIEWS_PER_RING = 12


def demo(output: Output = Path("demo.png"), steps: int = 400, count: int = 4000, size: int = 192) -> None:
    """Fit random Gaussians to views of a scene made in code, and draw before, after and target.

    Args:
        output: A .png, .jpg or .webp file.
        steps: Gradient steps, of one view each.
        count: The number of Gaussians to fit.
        size: The side of a training view in pixels. The picture's panels are twice that.
    """
    checks.static_int("--steps", steps, 1)
    checks.static_int("--count", count, 1, 1_000_000)
    checks.static_int("--size", size, 16, 1024)
    pictures.check_path(output)
    for module in ("optax", "scipy", "tqdm"):  # before any work is done
        extras.require(module)

    print("Making the scene and its views", flush=True)
    target = synthetic.knot(60_000, sh_degree=0)
    cameras = [
        camera
        for elevation in (10, 28, 50)
        for camera in framing.orbit(
            target, _VIEWS_PER_RING, width=size, height=size, azimuth_degrees=elevation, elevation_degrees=elevation
        )
    ]
    photos = [jaxgs.render(target, camera, background=_BACKGROUND).image for camera in cameras]

    rng = np.random.default_rng(0)
    points = rng.uniform(np.min(target.means, axis=0), np.max(target.means, axis=0), (count, 3))
    before = jaxgs.Gaussians.from_points(points, rng.uniform(0.2, 0.8, (count, 3)), sh_degree=0)
    before = before.replace(log_scales=before.log_scales - 1)
    after = fit(before, cameras, photos, _BACKGROUND, steps)

    unseen = framing.frame(target, width=2 * size, height=2 * size, elevation_degrees=20)
    start, end, truth = (
        np.clip(jaxgs.render(scene, unseen, background=_BACKGROUND).image, 0, 1) for scene in (before, after, target)
    )
    first, last = (f"{-10 * np.log10(np.mean((image - truth) ** 2)):.1f} dB" for image in (start, end))
    panels = {f"Before: {first}": start, f"After: {last}": end, "Target": truth}
    pictures.save_picture(output, pictures.side_by_side(panels))
    print(f"PSNR on a view that the fit never saw: {first} before, {last} after. Wrote {output}")

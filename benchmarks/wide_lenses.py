"""Trains plain Gaussians and ray Gaussians on the same photos of a room, and scores both on the same pixels.

python -m benchmarks.wide_lenses fisheye     photos from a 200° fisheye, of which plain Gaussians can draw 180°
python -m benchmarks.wide_lenses panorama    photos of the whole sphere
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks import room
from benchmarks.timing import print_table
from jaxgs import train
from jaxgs.io import FormatWarning

PRIMITIVES = ("gaussian", "ray_gaussian")


def regions(model, side):
    """The parts of a photo that are scored, by name. The first is all that both primitives can draw."""
    directions, _ = room.rays(model, side)
    if model == "panorama":
        is_polar = abs(directions[..., 1]) > np.sin(np.radians(60))
        return {"all": np.ones_like(is_polar), "within 30° of a pole": is_polar}
    degrees = np.degrees(np.arccos(directions[..., 2]))
    return {"up to 90°": degrees < 90, "up to 60°": degrees < 60, "past 90°": degrees >= 90}


def scores(capture, parts, **options):
    """Trains a run, and gives its held-out PSNR in each of the `parts`. That is NaN if the run masks all of one."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=FormatWarning):
        run = train.Run(capture, folder, **options)
        run.train(checkpoint_every=run.config.steps)
    scene, found = run.state.model.living(), {}
    for name, part in parts.items():
        masks = [part if view.mask is None else part & view.mask for view in run.held_out.views]
        views = [view._replace(targets={"mask": mask}) for view, mask in zip(run.held_out.views, masks, strict=True)]
        found[name] = train.summarize(train.evaluate(scene, views))["psnr"] if np.any(masks) else np.nan
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=["fisheye", "panorama"])
    parser.add_argument("--views", type=int, default=48)
    parser.add_argument("--side", type=int, default=256, help="the height of a photo")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--budget", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    parts, rows = regions(args.model, args.side), []
    with tempfile.TemporaryDirectory() as folder:
        capture = room.write(Path(folder), args.views, args.side, args.model)
        for primitive in PRIMITIVES:
            options = {"steps": args.steps, "max_gaussians": args.budget, "seed": args.seed, "primitive": primitive}
            rows.append([primitive, *(f"{psnr:.2f}" for psnr in scores(capture, parts, **options).values())])
    print_table(["Held-out PSNR", *parts], rows)


if __name__ == "__main__":
    main()

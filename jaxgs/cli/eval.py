"""`jaxgs eval`."""

import json
from pathlib import Path
from typing import Annotated

import tyro

import jaxgs
from jaxgs.cli.options import SpzAxes, parse_color
from jaxgs.io.datasets import load_dataset
from jaxgs.train import Frame, evaluate, outputs, read_origin, summarize


def eval(
    scene: Path,
    data: Path,
    /,
    downscale: float = 1.0,
    test_every: Annotated[int | None, tyro.conf.arg(metavar="N", help_behavior_hint="")] = None,
    background: str = "black",
    antialias: bool = False,
    renders: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER", help_behavior_hint="")] = None,
    spz_axes: SpzAxes = None,
) -> None:
    """Score a scene on the held-out photos of a data set, and print PSNR and SSIM as JSON.

    Args:
        scene: A .ply, .splat, .spz or .sog file, or a SOG folder, in the data's coordinates.
        data: A COLMAP project, or a transforms.json or its folder.
        downscale: Divide the photos' sides by this.
        test_every: Score photos 0, N, 2N, ... in name order; 1 for all (default: the data's own split, or 8).
        background: A colour's name or hex code.
        antialias: For scenes that were trained with antialiasing.
        renders: Write each render beside its photo into this folder.
        spz_axes: The axes of an SPZ file.
    """
    if test_every is not None and test_every < 1:
        raise ValueError(f"--test-every must be at least 1, which scores every photo, got {test_every}")
    color = parse_color(background)
    gaussians = jaxgs.load(scene, spz_axes=spz_axes)
    dataset = load_dataset(data, downscale=downscale)
    frame = Frame.of(dataset)
    views = frame.enter(dataset).split(test_every)[1].views
    centred = frame.shifted(read_origin(scene)).enter_scene(gaussians)
    scores = evaluate(centred, views, background=color, antialias=antialias)
    summary = summarize(scores if renders is None else outputs.with_pictures(scores, renders))
    print(json.dumps({"gaussians": gaussians.count, **summary}, indent=2))

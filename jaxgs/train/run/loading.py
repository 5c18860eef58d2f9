"""Loads a run's data set as its options ask, and checks that the two fit."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from jaxgs.io import datasets
from jaxgs.io.captures import packed, reconstruction
from jaxgs.io.datasets import Dataset
from jaxgs.train.data.batches import check_sizes
from jaxgs.train.run.options import Options
from jaxgs.train.run.records import Record

_FEW_VIEWS = 12
_HUGE_SIDE = 2500  # pixels


def load(data: str | os.PathLike[str], record: Record, report: Callable[[str], Any]) -> Dataset:
    """Unpacks a zip or a video, finds the poses if there are none, and reads the photos."""
    if jax.process_count() > 1 and packed.is_packed(Path(data)):
        raise ValueError(f"{data}: several hosts need a folder: unpack it with jaxgs.io.reconstruct or unzip first")
    source = packed.unpacked(Path(data), report)
    if not datasets.has_poses(source):
        if jax.process_count() > 1:
            raise ValueError(f"{data}: there are no poses yet: run jaxgs.io.reconstruct on it in one process first")
        masks = {"masks": record.reading.masks, "invert_masks": record.reading.invert_masks}
        report(f"Kept the poses in {reconstruction.reconstruct(source, report=report, **masks)}")
    return datasets.read(source, record.reading)


def check_options(options: Options, given: Mapping[str, Any], is_loaded: bool) -> None:
    """Raises for options that would have no effect. `is_loaded` tells that the run was given a `Dataset`."""
    if options.depth_unit is not None and options.depth != "metric":
        raise ValueError("`depth_unit` is for maps that hold true depths, so it needs `depth='metric'`")
    if options.depth_measure and options.depth in (None, "points"):
        raise ValueError("`depth_measure` is for depth maps, so it needs `depth` to be metric, relative or inverse")
    names = ("ignore_masks", "undistort", "invert_masks", "remove_background", "depth_measure", "depth_unit")
    if is_loaded and (options.downscale != 1 or options.max_size or any(given.get(name) for name in names)):
        raise ValueError(
            f"downscale, max_size, {', '.join(names[:-1])} and {names[-1]} are for loading: give them to load_dataset"
        )


def check(data: str, dataset: Dataset, options: Options, report: Callable[[str], Any]) -> None:
    """Raises if there is nothing to train on as asked, and tells of what users may not expect."""
    check_sizes(dataset.views)
    training, _ = dataset.split(options.test_every)
    if not training.views:
        raise ValueError(f"{data}: all {len(dataset.views)} views are held out: try `test_every=0`")
    if options.depth not in (None, "points") and not any("depth" in view.targets for view in training.views):
        raise ValueError(
            f"{data}: `depth={options.depth!r}` needs maps in a folder named depths, or in depth_file_path"
        )
    if options.depth_measure == "range" and options.depth != "metric":
        for view in training.views:
            if "depth" in view.targets and view.camera.model != "equirect" and "depth_per_range" not in view.targets:
                raise ValueError(f"{data}: the ranges of {view.name} must become z, which needs `depth='metric'`")
    if options.primitive == "surfel":
        for view in (view for view in dataset.views if view.camera.model != "pinhole" or not view.camera.is_simple):
            raise ValueError(
                f"{data}: `primitive='surfel'` needs undistorted pinhole cameras, but {view.name} has another"
            )
    color = "white" if options.invert_masks else "black"
    if options.remove_background:
        report(f"What is {color} in the masks is trained as empty space")
    elif masked := sum(view.mask is not None for view in training.views):
        report(f"{masked} training photos have masks, whose {color} pixels are ignored")
    if len(training.views) < _FEW_VIEWS and len(dataset.points) and options.depth is None:
        report("With so few photos, `depth='points'` may give fewer floaters")
    side = max(max(view.photo.shape[:2]) for view in training.views)
    if side > _HUGE_SIDE and options.max_size is None:
        report(f"The photos have up to {side} pixels a side: `max_size=1600` trains far faster")

"""Compares depth maps with the rest of a data set, before a run is fitted to numbers that mean something else."""

from __future__ import annotations

import warnings

import numpy as np

from jaxgs.io.datasets import Dataset, View
from jaxgs.io.files import FormatWarning
from jaxgs.scene.gaussians import Primitive
from jaxgs.train.data.frames import locate, position, thinned
from jaxgs.train.run.options import Options
from jaxgs.train.terms.depth import in_front

_VIEWS = 8  # that are compared
_POINTS = 200_000  # that are compared
_OTHER_UNITS = 1.5  # hidden points alone do not put the maps off by this factor
_PLAUSIBLE = 1 / 500, 50  # depths in viewing distances, where only the cameras tell how long one is
_APART = 0.01  # viewing distances between the cameras; closer ones tell nothing of it
_ENOUGH_POINTS = 16  # in a view, for a correlation
_REVERSED = -0.5  # a correlation with the points' depths under this is no accident


def check(name: str, dataset: Dataset, options: Options) -> None:
    """Raises if the maps cannot be what `options.depth` says. The data set is in its normalized frame."""
    views = thinned([view for view in dataset.views if "depth" in view.targets], _VIEWS)
    pairs = [_at_points(view, thinned(dataset.points, _POINTS), options.primitive) for view in views]
    _check_order(name, pairs, is_inverse=options.depth == "inverse")
    if options.depth != "metric":
        return
    ratios = np.concatenate([mapped / true for mapped, true in pairs])
    if (ratios > 0).any():
        ratio = np.median(ratios[ratios > 0])
        against = "the depths of its points"
        fits = 1 / _OTHER_UNITS < ratio < _OTHER_UNITS
    else:
        ratio = _median_depth(views)
        against = "the viewing distance that its cameras suggest"
        spread = np.ptp([position(view.camera) for view in dataset.views], axis=0).max()
        fits = _PLAUSIBLE[0] < ratio < _PLAUSIBLE[1] or spread < _APART
    if np.isnan(ratio):
        raise ValueError(f"{name}: its depth maps hold no positive depth, such as that of {views[0].name}")
    if fits:
        return
    problem = f"{name}: its depth maps give {ratio:.3g} times {against}"
    if options.depth_unit is None:
        raise ValueError(
            f"{problem}, so they are in other units than its poses. Give `depth_unit`, the depth that a 1 in a map "
            "stands for (0.001 for millimetres, with poses in metres), or give `depth='relative'`"
        )
    warnings.warn(f"{problem}: `depth_unit={options.depth_unit / ratio:.3g}` would fit", FormatWarning, stacklevel=3)


def _at_points(view: View, points: np.ndarray, primitive: Primitive) -> tuple[np.ndarray, np.ndarray]:
    """What the view's map holds at the points in front, where it holds anything, and those points' own depths."""
    pixels, depths, seen = locate(view.camera, in_front(view.camera, points, primitive), primitive)
    x, y = pixels[seen].astype(int).T
    mapped = np.asarray(view.targets["depth"])[y, x]
    true = depths[seen] * (view.targets["depth_per_range"][y, x] if "depth_per_range" in view.targets else 1)
    return mapped[np.isfinite(mapped)], true[np.isfinite(mapped)]


def _check_order(name: str, pairs: list[tuple[np.ndarray, np.ndarray]], is_inverse: bool) -> None:
    """Raises if the maps have near and far the wrong way round."""
    correlations = [
        np.corrcoef(mapped, 1 / true if is_inverse else true)[0, 1]
        for mapped, true in pairs
        if len(true) >= _ENOUGH_POINTS and np.ptp(mapped) and np.ptp(true)
    ]
    if correlations and np.median(correlations) < _REVERSED:
        found = "depth" if is_inverse else "inverse depth"
        remedy = "`depth='relative'` or `depth='metric'`" if is_inverse else "`depth='inverse'`"
        raise ValueError(f"{name}: by its points, its maps hold {found}, so near and far would swap: give {remedy}")


def _median_depth(views: list[View]) -> float:
    """NaN if no depth is positive."""
    depths = np.concatenate([thinned(np.asarray(view.targets["depth"]).ravel(), _POINTS) for view in views])
    return float(np.median(depths[depths > 0])) if (depths > 0).any() else np.nan

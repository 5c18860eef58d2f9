"""Starting a run from a file: a scene, or a point cloud. Also leaving the background out of a start."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from jaxgs.io import spill
from jaxgs.io.captures import clouds
from jaxgs.io.datasets import MAX_COORDINATE, Dataset, View
from jaxgs.io.files import FormatWarning
from jaxgs.io.scenes import origins
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.scene import Gaussians, harmonics
from jaxgs.scene.gaussians import is_drawable
from jaxgs.train.data.frames import Frame, locate, thinned
from jaxgs.train.run import outputs
from jaxgs.train.run.options import Options

_LOGITS, _SMALLEST = 7.0, -14.0  # beyond this opacity logit, or under this log scale, there is hardly a gradient
_OUTLINES = 60  # photos that are asked whether a point is on the object
_INSIDE = 0.75  # of those that see it must say so; a point on the surface lies on the outline in some
_OFTEN = 0.25  # of all must, too: a point far behind the object is within its outline in the few photos that see it


def scene_file(path: Path) -> Path:
    """The scene in a run's folder. Any other path stands for itself."""
    return path / outputs.SCENE if outputs.holds_run(path) or (path / outputs.SCENE).exists() else path


def with_cloud(dataset: Dataset, path: Path) -> Dataset:
    """The data set with the file's points in place of its own."""
    points, colors = clouds.read(path)
    finite = (abs(points) < MAX_COORDINATE).all(axis=1)
    if not finite.all():
        warnings.warn(
            f"{path}: skipped {np.sum(~finite)} points that are not finite, or lie beyond {MAX_COORDINATE:g}",
            FormatWarning,
            stacklevel=3,
        )
    dataset = dataset.replace(points=points[finite], colors=None if colors is None else colors[finite])
    _check_seen(path, dataset, dataset.points)
    return dataset


def scene(path: Path, frame: Frame, entered: Dataset, options: Options) -> Gaussians:
    """The file's Gaussians in the normalized frame, ready to learn. `entered` is the data set in that frame."""
    gaussians, origin, _ = load_with_settings(path)
    antialiased, primitive = gaussians.antialias, gaussians.primitive
    gaussians = gaussians.replace(primitive="gaussian", antialias=False)
    gaussians, sh_degree = jax.device_get(gaussians), options.sh_degree
    drawable, size, notes = is_drawable(gaussians), (sh_degree + 1) ** 2, []
    if antialiased and not options.antialias:
        notes.append("it was trained with antialiasing, and this run is not: give `antialias=True` to go on with it")
    if primitive == "surfel" != options.primitive:
        notes.append("it is of surfels, and this run is not: give `primitive='surfel'` to go on with them")
    if options.primitive == "surfel":  # the third scale is not read, and must not count as too small to learn
        log_scales = np.array(gaussians.log_scales)
        log_scales[:, 2] = np.maximum(log_scales[:, 2], _SMALLEST)
        gaussians = gaussians.replace(log_scales=log_scales)
    if not drawable.all():
        notes.append(f"skipped {np.sum(~drawable)} Gaussians that are not finite or have no rotation")
    if np.any(gaussians.sh[drawable, size:]):
        notes.append(
            f"dropped its harmonics above `sh_degree={sh_degree}`, of {harmonics.degree_of(gaussians.sh.shape[1])}"
        )
    gaussians = frame.shifted(origin + origins.read_origin(path)).enter_scene(gaussians[drawable])
    _check_seen(path, entered, np.asarray(gaussians.means))
    if stuck := np.sum((abs(gaussians.opacity_logits) > _LOGITS) | (gaussians.log_scales < _SMALLEST).any(axis=1)):
        notes.append(f"limited the opacities or scales of {stuck:,} Gaussians, which could not have learnt")
    for note in notes:
        warnings.warn(f"{path}: {note}", FormatWarning, stacklevel=3)
    sh = np.asarray(gaussians.sh)[:, :size]
    return gaussians.replace(
        quats=gaussians.quats / np.linalg.norm(gaussians.quats, axis=1, keepdims=True),
        log_scales=np.maximum(gaussians.log_scales, _SMALLEST),
        opacity_logits=np.clip(gaussians.opacity_logits, -_LOGITS, _LOGITS),
        sh=np.pad(sh, ((0, 0), (0, size - sh.shape[1]), (0, 0))),
    )


def without_background_points(dataset: Dataset) -> Dataset:
    """The data set with only the points on the object that its transparent photos show."""
    kept = _on_object(dataset.views, dataset.points)
    return dataset.replace(points=dataset.points[kept], colors=None if dataset.colors is None else dataset.colors[kept])


def without_background(gaussians: Gaussians, views: Sequence[View]) -> Gaussians:
    """The Gaussians on the object. Training would never reach those that no photo sees, or that the object hides."""
    kept = _on_object(views, np.asarray(gaussians.means))
    return gaussians[kept] if kept.any() else gaussians


def _on_object(views: Sequence[View], points: np.ndarray) -> np.ndarray:
    """Which points lie within the object's outline in many of the photos, and in most of those that see them."""
    views = thinned(views, _OUTLINES)
    seen, inside = np.zeros((2, len(points)), int)
    for view in views:
        pixels, _, visible = locate(view.camera, points)
        x, y = pixels[visible].astype(int).T
        seen += visible
        inside[visible] += spill.in_memory(view.photo)[y, x, 3] > 0 if view.photo.shape[2] == 4 else 1
    return (inside >= _OFTEN * len(views)) & (inside >= _INSIDE * seen)


def _check_seen(path: Path, dataset: Dataset, points: np.ndarray) -> None:
    sample = thinned(points, 20_000)
    if not any(locate(view.camera, sample)[2].any() for view in thinned(dataset.views, 50)):
        raise ValueError(
            f"{path}: the cameras see none of its {len(points):,} points: is it in the data's coordinates?"
        )

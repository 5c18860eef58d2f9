"""The Gaussians that a run starts with: from the data's points, a point cloud or a scene's file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgs.io import spill
from jaxgs.io.captures import clouds
from jaxgs.io.datasets import Dataset, without_broken_points
from jaxgs.io.files import FormatWarning
from jaxgs.io.scenes import origins
from jaxgs.io.scenes.api import Loaded
from jaxgs.scene import Gaussians, harmonics
from jaxgs.scene.gaussians import is_drawable
from jaxgs.train.data import start
from jaxgs.train.data.frames import Frame, locate, thinned
from jaxgs.train.run import outputs
from jaxgs.train.run.options import Options

_MAX_LOGIT = 7.0  # beyond this opacity logit there is hardly a gradient
_MIN_LOG_SCALE = -14.0  # nor is there under this
_OUTLINES = 60  # photos that are asked whether a point is on the object
_INSIDE = 0.75  # of those that see it must say so; a point on the surface lies on the outline in some
_OFTEN = 0.25  # of all must, too: a point far behind the object is within its outline in the few photos that see it


def file(options: Options, has_checkpoint: bool) -> Path | None:
    """The file that `options.init` names, if the run needs it. Raises if it is missing, before the slow stages."""
    # A resumed run needs it again only for the depths of its points.
    if options.init is None or (has_checkpoint and options.depth != "points"):
        return None
    path = Path(options.init)
    if outputs.holds_run(path) or (path / outputs.SCENE).exists():
        path /= outputs.SCENE
    path.stat()
    return path


def for_training(scene: Gaussians | None, training: Dataset, options: Options, budget: int) -> Gaussians:
    """The Gaussians of the first step: those of `scene`, or else new ones at the data's points."""
    if scene is None:
        scene = start.initial_gaussians(
            training, budget, sh_degree=options.sh_degree, background=options.background, seed=options.seed
        )
    elif options.primitive == "surfel":
        scene = start.as_discs(scene, training.views)
    if options.remove_background:
        # Training would never reach those that no photo sees, or that the object hides.
        kept = _on_object(training, np.asarray(scene.means))
        scene = scene[kept] if kept.any() else scene
    return scene.replace(primitive=options.primitive, antialias=options.antialias)


def with_cloud(dataset: Dataset, path: Path) -> Dataset:
    """The data set with the file's points in place of its own."""
    points, colors = clouds.read(path)
    dataset = without_broken_points(dataset.replace(points=points, colors=colors), path)
    _check_seen(path, dataset, dataset.points)
    return dataset


def drawing_options(scene: Gaussians, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options with which a new run keeps how its starting scene is drawn, unless the `given` ones differ."""
    if scene.primitive != "gaussian":
        return {} if given.get("antialias") else {"primitive": scene.primitive}
    return {"antialias": scene.antialias} if given.get("primitive", "gaussian") == "gaussian" else {}


def from_file(path: Path, loaded: Loaded, frame: Frame, entered: Dataset, options: Options) -> Gaussians:
    """The file's Gaussians in the normalized frame, ready to learn. `entered` is the data set in that frame."""
    gaussians = jax.device_get(loaded.gaussians)
    drawable = is_drawable(gaussians)
    size = (options.sh_degree + 1) ** 2
    notes = []
    if options.primitive == "surfel":  # the third scale is not read, and must not count as too small to learn
        log_scales = np.array(gaussians.log_scales)
        log_scales[:, 2] = np.maximum(log_scales[:, 2], _MIN_LOG_SCALE)
        gaussians = gaussians.replace(log_scales=log_scales)
    if not drawable.all():
        notes.append(f"skipped {np.sum(~drawable)} Gaussians that are not finite or have no rotation")
    if np.any(gaussians.sh[drawable, size:]):
        degree = harmonics.degree_of(gaussians.sh.shape[1])
        notes.append(f"dropped its harmonics above `sh_degree={options.sh_degree}`, of {degree}")
    gaussians = frame.shifted(loaded.origin + origins.read_origin(path)).enter_scene(gaussians[drawable])
    _check_seen(path, entered, np.asarray(gaussians.means))
    is_tiny = (gaussians.log_scales < _MIN_LOG_SCALE).any(axis=1)
    if stuck := np.sum(is_tiny | (abs(gaussians.opacity_logits) > _MAX_LOGIT)):
        notes.append(f"limited the opacities or scales of {stuck:,} Gaussians, which could not have learnt")
    for note in notes:
        warnings.warn(f"{path}: {note}", FormatWarning, stacklevel=3)
    sh = np.asarray(gaussians.sh)[:, :size]
    return gaussians.replace(
        quats=gaussians.quats / np.linalg.norm(gaussians.quats, axis=1, keepdims=True),
        log_scales=np.maximum(gaussians.log_scales, _MIN_LOG_SCALE),
        opacity_logits=np.clip(gaussians.opacity_logits, -_MAX_LOGIT, _MAX_LOGIT),
        sh=np.pad(sh, ((0, 0), (0, size - sh.shape[1]), (0, 0))),
    )


def without_background_points(dataset: Dataset) -> Dataset:
    """The data set with only the points on the object that its transparent photos show."""
    kept = _on_object(dataset, dataset.points)
    return dataset.replace(points=dataset.points[kept], colors=None if dataset.colors is None else dataset.colors[kept])


def _on_object(dataset: Dataset, points: np.ndarray) -> np.ndarray:
    """Which points lie within the object's outline in many of the photos, and in most of those that see them."""
    views = thinned(dataset.views, _OUTLINES)
    seen, inside = np.zeros((2, len(points)), int)
    for view in views:
        pixels, _, visible = locate(view.camera, points, dataset.primitive)
        x, y = pixels[visible].astype(int).T
        seen += visible
        inside[visible] += spill.in_memory(view.photo)[y, x, 3] > 0 if view.photo.shape[2] == 4 else 1
    return (inside >= _OFTEN * len(views)) & (inside >= _INSIDE * seen)


def _check_seen(path: Path, dataset: Dataset, points: np.ndarray) -> None:
    sample = thinned(points, 20_000)
    if not any(locate(view.camera, sample, dataset.primitive)[2].any() for view in thinned(dataset.views, 50)):
        raise ValueError(
            f"{path}: the cameras see none of its {len(points):,} points: is it in the data's coordinates?"
        )

"""The files that a finished run leaves beside its checkpoints."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgs.io import FormatWarning, NamedCamera, save_cameras, scenes
from jaxgs.io.cameras import can_hold
from jaxgs.io.datasets import View
from jaxgs.io.files import replacing
from jaxgs.io.scenes import origins
from jaxgs.scene import Gaussians
from jaxgs.scene.gaussians import is_drawable
from jaxgs.train import poses
from jaxgs.train.data.frames import Frame
from jaxgs.train.run import outputs
from jaxgs.train.state import State
from jaxgs.train.terms.interface import Parameters


def without_broken(state: State, path: Path) -> tuple[Gaussians, dict[str, Parameters]]:
    """The Gaussians that can be drawn, and the terms' parameters with the same rows. `path` is for the warning."""
    gaussians = state.model.living()
    drawable = is_drawable(gaussians)
    if broken := np.count_nonzero(~drawable):
        message = f"{path}: left out {broken} of {len(drawable)} Gaussians that are not finite or have no rotation"
        warnings.warn(message, FormatWarning, stacklevel=3)
    parameters = {
        name: each._replace(per_gaussian=jax.tree.map(lambda rows: rows[drawable], each.per_gaussian))
        for name, each in state.parameters().items()
    }
    return gaussians[drawable], parameters


def write_scene(path: Path, gaussians: Gaussians, frame: Frame, up: np.ndarray) -> None:
    """In the data's coordinates, or relative to an origin if float32 cannot hold those."""
    if (offset := frame.offset()).any():
        origins.write_origin(path, offset)
        warnings.warn(
            f"{path}: float32 cannot hold the data's coordinates, so positions are relative to "
            f"{offset.tolist()}, as {origins.origin_file(path).name} records",
            FormatWarning,
            stacklevel=3,
        )
    scenes.save(path, frame.shifted(offset).leave_scene(gaussians), up=up)


def named_cameras(views: Sequence[View], photos: Mapping[str, Path], refined: poses.Poses | None) -> list[NamedCamera]:
    """The cameras that the scene fits, in its normalized frame."""
    cameras = [view.camera for view in views]
    if refined is not None:
        pairs = zip(cameras, np.asarray(refined.corrections), strict=True)
        cameras = jax.device_get([camera.retract(correction) for camera, correction in pairs])
    return [NamedCamera(view.name, camera, photos.get(view.name)) for view, camera in zip(views, cameras, strict=True)]


def write_cameras(path: Path, cameras: Sequence[NamedCamera], frame: Frame) -> None:
    """In the coordinates of the scene's file."""
    held = [view for view in cameras if can_hold(view.camera)]
    if others := len(cameras) - len(held):
        warnings.warn(f"{path}: left out {others} ortho cameras", FormatWarning, stacklevel=3)
    leave = frame.shifted(frame.offset()).leave_pose
    save_cameras(path, (view._replace(camera=view.camera.replace(viewmat=leave(view.camera.viewmat))) for view in held))


def write_poses(path: Path, refined: poses.Poses, views: Sequence[View], frame: Frame) -> None:
    viewmats = {
        view.name: frame.leave_pose(view.camera.retract(correction).viewmat).tolist()
        for view, correction in zip(views, np.asarray(refined.corrections), strict=True)
    }
    outputs.write_json(path, {"viewmats": viewmats})


def by_name(parameters: Mapping[str, Parameters]) -> dict[str, np.ndarray]:
    """The terms' arrays under names such as `gain.per_view`."""
    leaves = jax.tree.leaves_with_path(parameters)
    return {jax.tree_util.keystr(path, simple=True, separator="."): array for path, array in leaves}


def write_parameters(path: Path, arrays: Mapping[str, Any], views: Sequence[View], frame: Frame) -> None:
    """With what gives them a meaning: the names of the views, and the normalized frame that they are in."""
    context: dict[str, Any] = {"views": [view.name for view in views], "origin": frame.origin, "unit": frame.unit}
    with replacing(path) as file:
        np.savez(file, **arrays, **context)
    message = f"{path.with_name(outputs.SCENE)}: it leaves out {', '.join(arrays)}, which {path.name} holds"
    warnings.warn(message, FormatWarning, stacklevel=3)

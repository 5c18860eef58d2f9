"""The masks that `jaxgs mesh` applies: those of the data set that a scene was trained on."""

from __future__ import annotations

import warnings
from pathlib import Path

import numpy as np

from jaxgs._common import extras
from jaxgs.cli.scenes import Scene
from jaxgs.io import FormatWarning, View, datasets
from jaxgs.io.captures.capture import Reading
from jaxgs.scene import Camera
from jaxgs.train.run import outputs
from jaxgs.train.run.records import Record

_LEVELS = 4  # a photo lies at most this many folders down in its data set
_OPAQUE = 128


def find(scene: Scene, data: Path | None, invert: bool) -> list[np.ndarray | None] | None:
    """A mask or None for each of the scene's cameras. Without `data`, the data set is looked for above the photos."""
    folder = scene.file.parent
    run = outputs.read_record(folder) if outputs.holds_run(folder) else None
    photos = [view.photo for view in scene.views if view.photo]
    if data is None and (not photos or (run and run.options.ignore_masks and not invert)):
        return None
    if data is not None and not datasets.has_poses(data):
        raise ValueError(f"{data}: it holds no COLMAP model and no transforms.json, so it is not this scene's data set")
    source = data or next(filter(_is_data_set, photos[0].parents[:_LEVELS]), None)
    views = _load(source, _reading(run, scene, invert)) if source else {}
    if not any(view.name in views for view in scene.views):
        if data:
            raise ValueError(f"{data}: it holds none of the scene's photos, such as {scene.views[0].name}")
        message = f"{photos[0]}: found no data set with this photo, so any masks are not applied: --data names it"
        warnings.warn(message, FormatWarning, stacklevel=2)
        return None
    masks = {view.name: _mask(views[view.name], view.camera) for view in scene.views if view.name in views}
    if not (masked := sum(mask is not None for mask in masks.values())):
        return None
    print(f"Leaving out what {masked} photos in {source} mask, which --ignore-masks meshes too")
    # A photo that the data set has left out is missing, or masked whole. Its camera would mesh what the others hide.
    return [masks.get(name, np.zeros((camera.height, camera.width), bool)) for name, camera, _ in scene.views]


def _is_data_set(folder: Path) -> bool:
    return folder.is_dir() and datasets.has_poses(folder)


def _reading(run: Record | None, scene: Scene, invert: bool) -> Reading:
    """How the run read its data. For a scene without a run, its cameras tell the size and the lens."""
    if run:
        reading = run.reading._replace(masks=True, depth=False, depth_unit=None, depth_measure=None)
    else:
        side = max(max(camera.width, camera.height) for camera in scene.cameras)
        undistort = all(camera.model != "fisheye" for camera in scene.cameras)
        reading = Reading(max_size=side, undistort=undistort, primitive=scene.gaussians.primitive)
    return reading._replace(invert_masks=invert or reading.invert_masks)


def _load(data: Path, reading: Reading) -> dict[str, View]:
    try:
        with warnings.catch_warnings(action="ignore", category=FormatWarning):  # training has told of these
            dataset = datasets.read(data, reading)
    except ValueError as error:
        raise ValueError(f"{error}; --ignore-masks goes without the data set") from None
    return {view.name: view for view in dataset.views}


def _mask(view: View, camera: Camera) -> np.ndarray | None:
    """The pixels of the camera that the view neither masks nor shows as transparent."""
    mask = view.mask
    if view.photo.shape[2] == 4:
        opaque = view.photo[..., 3] >= _OPAQUE
        mask = opaque if mask is None else opaque & mask
    if mask is None or mask.shape == (camera.height, camera.width):
        return mask
    return np.asarray(extras.require("PIL.Image").fromarray(mask).resize((camera.width, camera.height)))

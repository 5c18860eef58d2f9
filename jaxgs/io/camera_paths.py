"""Cameras to render one after another: a nerfstudio camera path, a `transforms.json` or a `cameras.json`."""

from __future__ import annotations

import math
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgs.io import camera_json
from jaxgs.io.cameras import NamedCamera, cameras_in
from jaxgs.io.captures import decoding, finding, json_lenses, lenses, transforms_json, wide
from jaxgs.io.captures.capture import PANORAMA, Lens
from jaxgs.io.files import FormatWarning, prefixed
from jaxgs.io.scenes import json_values
from jaxgs.scene import Camera

MIN_RATE, MAX_RATE = 0.1, 1000  # frames a second
_BLENDER_SIZE = (800, 800)  # that of NeRF's synthetic scenes, whose files give none
_NERFSTUDIO_MODELS = {"perspective": "pinhole", "fisheye": "fisheye", "equirectangular": "equirect"}


class CameraPath(NamedTuple):
    """The cameras of a video.

    Attributes:
        cameras: One for each frame.
        frames_per_second: The rate that the file asks for, or None if it gives none.
    """

    cameras: list[Camera]
    frames_per_second: float | None


class NamedPath(NamedTuple):
    """A path whose cameras have their photos' names, where the file gives those."""

    views: list[NamedCamera]
    frames_per_second: float | None = None
    is_in_data_coordinates: bool = False  # or else in those of the scene's file, which may have an origin


def load_camera_path(path: str | os.PathLike[str]) -> CameraPath:
    """Reads the frames of a nerfstudio camera path, a `transforms.json` or a `cameras.json`.

    Args:
        path: The file. Its content tells which of the three it is.

    Returns:
        The cameras in the file's order, and their rate.

    Raises:
        ValueError: The file is invalid. The message names it, and the frame at fault.
    """
    views, rate, _ = load_named_path(Path(path))
    return CameraPath([view.camera for view in views], rate)


def load_named_path(path: Path, size: tuple[int, int] = _BLENDER_SIZE) -> NamedPath:
    """`size` is for the frames of a `transforms.json` that have neither a size nor a photo."""
    notes: list[str] = []
    with prefixed(path):
        content = camera_json.read(path)
        if isinstance(content, list):
            found = NamedPath(cameras_in(content, path))
        elif isinstance(content, dict) and "frames" in content and "camera_path" not in content:
            found = NamedPath(_of_transforms(content, path, size, notes), is_in_data_coordinates=True)
        elif isinstance(content, dict) and {"camera_path", "render_width"} & set(content):
            found = _of_nerfstudio(content, notes)
        else:
            raise ValueError("it is no nerfstudio camera path, transforms.json or cameras.json")
        if not found.views:
            raise ValueError("it has no frames")
    for note in dict.fromkeys(notes):
        warnings.warn(f"{path}: {note}", FormatWarning, stacklevel=3)
    return found


def _of_nerfstudio(record: dict[str, Any], notes: list[str]) -> NamedPath:
    kind = json_values.checked(record.get("camera_type", "perspective"), str, "camera_type")
    if (model := _NERFSTUDIO_MODELS.get(kind)) is None:
        raise ValueError(f"camera_type must be one of {', '.join(_NERFSTUDIO_MODELS)}, got {kind!r:.40}")
    width, height = (camera_json.side(record, key) for key in ("render_width", "render_height"))
    views = []
    for number, entry in enumerate(json_values.member(record, "camera_path", list)):
        with prefixed(f"entry {number} of camera_path"):
            entry = json_values.checked(entry, dict, "it")
            if model == "equirect":
                lens = wide.panorama(width, height)
            else:  # nerfstudio gives a fisheye the focal length of a pinhole with that field of view
                focal = height / 2 / math.tan(math.radians(camera_json.number(entry, "fov", 0, 180)) / 2)
                lens = Lens("PINHOLE", width, height, (focal, focal, width / 2, height / 2))
            views.append(
                NamedCamera("", Camera(_nerfstudio_viewmat(entry), lens.K, width, height).replace(model=model))
            )
    rate = len(views) / camera_json.number(record, "seconds") if views and "seconds" in record else None
    if rate is not None and not MIN_RATE <= rate <= MAX_RATE:
        raise ValueError(f"seconds gives {rate:.3g} frames a second, which must be from {MIN_RATE} to {MAX_RATE}")
    if record.get("crop"):
        notes.append("ignored its crop box, so crop the scene itself if you need it")
    return NamedPath(views, rate)


def _of_transforms(meta: dict[str, Any], path: Path, size: tuple[int, int], notes: list[str]) -> list[NamedCamera]:
    """Unlike a data set, a path needs no photos. One that is there gives the size that its frame lacks."""
    finder = finding.Finder(path.parent, finding.PHOTO_EXTENSIONS)
    views = []
    for number, frame in enumerate(json_values.member(meta, "frames", list)):
        with prefixed(f"frame {number}"):
            fields = json_lenses.merged(meta, json_values.checked(frame, dict, "it"))
            name = finding.normalized(str(frame["file_path"])) if frame.get("file_path") else ""
            photo = finder.find(name) if name else None
            is_sized = "w" in fields and "h" in fields
            lens = json_lenses.lens(fields, decoding.header(photo).size if photo and not is_sized else size)
            camera = Camera(transforms_json.frame_viewmat(meta, frame), lens.K, *lens.size)
        ignored = json_lenses.unused_terms(fields)
        if lens.model in (PANORAMA, "OPENCV_FISHEYE"):
            camera = wide.with_lens(camera, lens)
        elif lens.model == lenses.POLYNOMIAL:  # its k4 is not OpenCV's
            camera = camera.replace(distortion=np.array(lens.params[4:-1]))
            ignored = [*ignored, "k4"]
        elif terms := lens.params[4:]:
            camera = camera.replace(distortion=np.array(terms))
        if ignored:
            notes.append(f"ignored the lens terms {', '.join(ignored)}")
        views.append(NamedCamera(name, camera, photo))
    return views


def _nerfstudio_viewmat(entry: dict[str, Any]) -> Any:
    """From a camera-to-world matrix whose camera has y up, and looks along −z."""
    pose = camera_json.matrix(entry, "camera_to_world", 4)
    if pose[3, :3].any() or not pose[3, 3] > 0:
        raise ValueError("the last row of camera_to_world must be 0, 0, 0, 1: is it transposed?")
    return camera_json.viewmat(pose[:3, :3] * (1, -1, -1), pose[:3, 3] / pose[3, 3])

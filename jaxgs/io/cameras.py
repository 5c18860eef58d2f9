"""A scene's cameras in `cameras.json`, as the original 3DGS code writes it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgs.io import camera_json
from jaxgs.io.captures import decoding
from jaxgs.io.files import prefixed, replacing
from jaxgs.io.scenes import json_values
from jaxgs.scene import Camera, upright
from jaxgs.scene.camera import check_camera, without_scale

SHARED = "cameras.json"
_MODELS = ("pinhole", "fisheye", "equirect")


class NamedCamera(NamedTuple):
    """A camera of a `cameras.json`.

    Attributes:
        name: The name of its photo.
        camera: The camera. One that was loaded has float64 NumPy arrays as its matrices.
        photo: The photo's file, if that is known.
    """

    name: str
    camera: Camera
    photo: Path | None = None


def true_up(cameras: Sequence[NamedCamera]) -> np.ndarray:
    """From how the cameras were held. A phone stores its pixels sideways, and tells so only in the photo's EXIF."""

    def turns(view: NamedCamera) -> int:
        if view.photo is None or not os.path.isfile(view.photo):
            return 0
        width, height = decoding.header(view.photo).size
        posed_upright = (width > height) != (view.camera.width > view.camera.height)
        return 0 if posed_upright else decoding.quarter_turns(view.photo)

    return upright.of_cameras([view.camera for view in cameras], [turns(view) for view in cameras])


def is_another_format(path: Path) -> bool:
    """Whether a file is JSON, but plainly not ours. Many programs use the name `cameras.json`."""
    try:
        content = camera_json.read(path)
    except ValueError:
        return False
    return not isinstance(content, list) or not any(isinstance(each, dict) and "rotation" in each for each in content)


def own_file(scene: Path) -> Path:
    """The file for the cameras of this one scene. It comes before a folder's shared one."""
    return scene.absolute().with_name(f"{scene.absolute().name}.{SHARED}")


def find(scene: Path) -> Path | None:
    """The file with a scene's cameras. The original code keeps scenes two folders down, in `point_cloud`."""
    folder = scene.absolute().parent
    above = [folder.parent.with_name(SHARED)] if folder.parent.name == "point_cloud" else []
    return next(filter(Path.is_file, [own_file(scene), scene.parent / SHARED, *above]), None)


def can_hold(camera: Camera) -> bool:
    """Whether a `cameras.json` can describe the camera."""
    rotation = np.asarray(without_scale(camera).viewmat, np.float64)[:3, :3]
    return camera.model in _MODELS and camera.viewmat_end is None and camera_json.is_rotation(rotation)


def save_cameras(path: str | os.PathLike[str], cameras: Iterable[NamedCamera]) -> None:
    """Writes a `cameras.json` in the format of the original 3DGS code.

    Other programs pass over what jaxgs adds to that format: the principal point, any skew or lens, and the photo.

    Args:
        path: The file. If writing fails, an old one stays intact.
        cameras: The cameras, in the coordinates of the scene's file. A pose with a scale is saved without it,
            which takes the same picture.

    Raises:
        ValueError: A camera is orthographic, has a rolling shutter, or has a pose that mirrors or stretches the world.

    Example:
        >>> import tempfile
        >>> from jaxgs.io import NamedCamera, load_cameras, save_cameras
        >>> from jaxgs.scene import framing, synthetic
        >>> camera = framing.frame(synthetic.knot(100), width=64, height=48)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_cameras(f"{folder}/cameras.json", [NamedCamera("front", camera)])
        ...     [view.name for view in load_cameras(f"{folder}/cameras.json")]
        ['front']
    """
    with prefixed(path), replacing(path) as file:
        file.write(as_json(cameras, Path(path).parent))


def as_json(cameras: Iterable[NamedCamera], folder: Path | None) -> bytes:
    """The content of a `cameras.json` in `folder`. Without one, the photos' paths are absolute."""
    lines = []
    for number, view in enumerate(cameras):
        with prefixed(f"camera {number}"):
            lines.append(json.dumps({"id": number} | _entry(view, folder), allow_nan=False))
    return ("[\n" + ",\n".join(lines) + "\n]\n").encode()


def _entry(view: NamedCamera, folder: Path | None) -> dict[str, Any]:
    check_camera(view.camera)
    if not can_hold(view.camera):
        raise ValueError("the format holds no ortho camera, no rolling shutter, and no pose that mirrors or stretches")
    camera = without_scale(view.camera)
    viewmat = np.asarray(camera.viewmat, np.float64)
    K = np.asarray(camera.K, np.float64)
    entry = {
        "img_name": view.name,
        "width": camera.width,
        "height": camera.height,
        "position": np.linalg.solve(viewmat[:3, :3], -viewmat[:3, 3]).tolist(),
        "rotation": viewmat[:3, :3].T.tolist(),
        "fy": K[1, 1],
        "fx": K[0, 0],
        "cy": K[1, 2],
        "cx": K[0, 2],
    }
    if K[0, 1] or K[1, 0] or min(K[0, 0], K[1, 1]) <= 0:
        entry["skew"] = [K[0, 1], K[1, 0]]
    if camera.model != "pinhole":
        entry["model"] = camera.model
    if camera.distortion is not None:
        entry["distortion"] = np.asarray(camera.distortion).tolist()
    if view.photo:
        photo = os.path.realpath(view.photo)
        entry["photo"] = os.path.relpath(photo, folder.resolve()) if folder else photo
    return entry


def load_cameras(path: str | os.PathLike[str]) -> list[NamedCamera]:
    """Reads a `cameras.json` that jaxgs or the original 3DGS code wrote.

    Args:
        path: The file.

    Returns:
        Its cameras, in the file's order.

    Raises:
        ValueError: The file is invalid. The message names it, and the entry at fault.
    """
    with prefixed(path):
        return cameras_in(json_values.checked(camera_json.read(Path(path)), list, "it"), Path(path))


def cameras_in(entries: list[Any], file: Path) -> list[NamedCamera]:
    """The cameras of the list that `file` holds."""
    folder = file.parent.resolve()
    cameras = []
    for number, entry in enumerate(entries):
        with prefixed(f"entry {number}"):
            cameras.append(_named_camera(json_values.checked(entry, dict, "it"), folder, number))
    return cameras


def _named_camera(entry: dict[str, Any], folder: Path, number: int) -> NamedCamera:
    width, height = camera_json.side(entry, "width"), camera_json.side(entry, "height")
    position = json_values.numbers(entry.get("position"), 3, "position")
    viewmat = camera_json.viewmat(camera_json.matrix(entry, "rotation", 3), position)
    camera = Camera(viewmat, _intrinsics({"cx": width / 2, "cy": height / 2} | entry), width, height)
    if (model := entry.get("model", "pinhole")) not in _MODELS:
        raise ValueError(f"model must be one of {', '.join(_MODELS)}, got {model!r:.40}")
    terms = json_values.member(entry, "distortion", list)
    camera = camera.replace(
        model=model, distortion=json_values.numbers(terms, len(terms), "distortion") if terms else None
    )
    check_camera(camera)
    photo = json_values.member(entry, "photo", str)
    return NamedCamera(
        str(entry.get("img_name", number)), camera, Path(os.path.normpath(folder / photo)) if photo else None
    )


def _intrinsics(entry: dict[str, Any]) -> Any:
    """The matrix K. Only one with a `skew` may turn or flip the image, so the others have positive focal lengths."""
    lowest_focal = -camera_json.HUGE if "skew" in entry else 0
    fx, fy = (camera_json.number(entry, key, lowest_focal) for key in ("fx", "fy"))
    cx, cy = (camera_json.number(entry, key, -camera_json.HUGE) for key in ("cx", "cy"))
    upper, lower = json_values.numbers(entry.get("skew", [0, 0]), 2, "skew")
    return np.array([[fx, upper, cx], [lower, fy, cy], [0, 0, 1]])

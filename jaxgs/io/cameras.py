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
from jaxgs.io.files import replacing
from jaxgs.io.scenes import json_values
from jaxgs.scene import Camera, upright
from jaxgs.scene.camera import check_camera

SHARED = "cameras.json"
_MODELS = ("pinhole", "fisheye", "equirect")


class NamedCamera(NamedTuple):
    """A camera whose matrices are float64 NumPy arrays, with its photo's name and, if known, file."""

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
    return camera.model in _MODELS and camera.viewmat_end is None


def save_cameras(path: str | os.PathLike[str], cameras: Iterable[NamedCamera]) -> None:
    """Writes a `cameras.json`. Other programs pass over what it adds: the principal point, any lens, and the photo."""
    entries = []
    for number, (name, camera, photo) in enumerate(cameras):
        check_camera(camera)
        if not can_hold(camera):
            raise ValueError(f"{path}: it holds no ortho camera and no rolling shutter, but camera {number} is one")
        viewmat, K = np.asarray(camera.viewmat, np.float64), np.asarray(camera.K, np.float64)
        entry = {"id": number, "img_name": name, "width": camera.width, "height": camera.height}
        entry |= {"position": (-viewmat[:3, 3] @ viewmat[:3, :3]).tolist(), "rotation": viewmat[:3, :3].T.tolist()}
        entry |= {"fy": K[1, 1], "fx": K[0, 0], "cy": K[1, 2], "cx": K[0, 2]}
        entry |= {} if camera.model == "pinhole" else {"model": camera.model}
        entry |= {} if camera.distortion is None else {"distortion": np.asarray(camera.distortion).tolist()}
        entries.append(
            json.dumps(
                entry | ({"photo": os.path.relpath(photo.resolve(), Path(path).parent.resolve())} if photo else {}),
                allow_nan=False,
            )
        )
    with replacing(path) as file:
        file.write(("[\n" + ",\n".join(entries) + "\n]\n").encode())


def load_cameras(path: str | os.PathLike[str]) -> list[NamedCamera]:
    """Reads a `cameras.json`. A `ValueError` names the file, and the entry at fault."""
    with camera_json.naming(path):
        return cameras_in(json_values.checked(camera_json.read(Path(path)), list, "it"), Path(path))


def cameras_in(entries: list[Any], file: Path) -> list[NamedCamera]:
    """The cameras of the list that `file` holds."""
    folder, cameras = file.parent.resolve(), []
    for number, entry in enumerate(entries):
        with camera_json.naming(f"entry {number}"):
            cameras.append(_named_camera(json_values.checked(entry, dict, "it"), folder, number))
    return cameras


def _named_camera(entry: dict[str, Any], folder: Path, number: int) -> NamedCamera:
    width, height = camera_json.side(entry, "width"), camera_json.side(entry, "height")
    centred = {"cx": width / 2, "cy": height / 2} | entry
    lens = (
        camera_json.number(entry, "fx"),
        camera_json.number(entry, "fy"),
        *(camera_json.number(centred, key, -3e38) for key in ("cx", "cy")),
    )
    position = json_values.numbers(entry.get("position"), 3, "position")
    camera = camera_json.camera(camera_json.matrix(entry, "rotation", 3), position, lens, width, height)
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

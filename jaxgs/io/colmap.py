"""COLMAP models and camera models, through pycolmap."""

import contextlib
import functools
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxgs import extras
from jaxgs.io import colmap_records
from jaxgs.io.captures import Capture, Finder, Lens, Shot

# What pycolmap's C++ exceptions arrive as.
FAILURES = (ValueError, IndexError, RuntimeError, MemoryError)

_MODEL_FOLDERS = ("sparse/0", "sparse", "colmap/sparse/0")
_PHOTO_FOLDERS = ("images", ".", "images_2", "images_4", "images_8")


@functools.cache
def library() -> ModuleType:
    """Imports pycolmap without its side effects."""
    # Its wheel exports a zlib of its own. If it loads before Pillow, writing a PNG corrupts the heap.
    extras.require("PIL.Image")
    handler = signal.getsignal(signal.SIGTERM)
    pycolmap = extras.require("pycolmap")
    # Its logger answers SIGTERM with a crash report. Only the main thread can put the old handler back.
    with contextlib.suppress(ValueError, TypeError):
        signal.signal(signal.SIGTERM, handler)
    return pycolmap


@contextlib.contextmanager
def quiet() -> Iterator[ModuleType]:
    """pycolmap, with its log off."""
    logging = library().logging
    level, logging.minloglevel = logging.minloglevel, int(logging.FATAL)
    try:
        yield library()
    finally:
        logging.minloglevel = level


def reason(error: Exception) -> str:
    """pycolmap's message, without its place in COLMAP's source."""
    return " ".join(re.sub(r"^\[\S+:\d+\]", "", str(error)).split())


def find_model(project: Path) -> Path | None:
    folders = (project / name for name in _MODEL_FOLDERS)
    return next((folder for folder in folders if _files(folder, ".bin") or _files(folder, ".txt")), None)


def _files(folder: Path, extension: str) -> list[str]:
    return [name for name in ("cameras", "images", "points3D") if (folder / (name + extension)).is_file()]


def read(model: Path, project: Path) -> Capture:
    extension = max(".bin", ".txt", key=lambda extension: len(_files(model, extension)))
    if lacking := {"cameras", "images", "points3D"} - set(_files(model, extension)):
        raise ValueError(f"{model / (min(lacking) + extension)}: this file of the COLMAP model is missing")
    with quiet() as pycolmap:
        models = {int(kind): name for name, kind in pycolmap.CameraModelId.__members__.items() if int(kind) >= 0}
        if extension == ".bin":
            create = pycolmap.Camera.create_from_model_name
            colmap_records.check_binary(model, {n: len(create(0, name, 1, 1, 1).params) for n, name in models.items()})
        else:
            colmap_records.check_text(model, set(models.values()))
        try:
            reconstruction = pycolmap.Reconstruction(model)
        except FAILURES as error:
            raise ValueError(f"{model}: the COLMAP model is damaged, or its files disagree: {reason(error)}") from None

    images = [image for image in reconstruction.images.values() if image.has_pose]
    try:
        lenses = {number: _lens(reconstruction.cameras[number]) for number in {image.camera_id for image in images}}
    except ValueError as error:
        raise ValueError(f"{model / ('cameras' + extension)}: {error}") from None
    finders = [Finder(project / name) for name in _PHOTO_FOLDERS if (project / name).is_dir()]
    paths = min(([finder.find(image.name) for image in images] for finder in finders), key=lambda row: row.count(None))
    shots, missing = [], []
    for image, path in zip(images, paths, strict=True):
        viewmat = np.r_[image.cam_from_world().matrix(), [[0, 0, 0, 1]]]
        if not np.isfinite(viewmat).all():
            raise ValueError(f"{model / ('images' + extension)}: the pose of {image.name} is not finite")
        if path:
            shots.append(Shot(image.name.replace("\\", "/"), path, viewmat, lenses[image.camera_id]))
        else:
            missing.append(image.name)
    # By id, since the order of a hash map would make two loads differ.
    points = [point for _, point in sorted(reconstruction.points3D.items())]
    return Capture(
        shots,
        sorted(missing),
        np.array([point.xyz for point in points], np.float64).reshape(-1, 3),
        np.array([point.color for point in points], np.uint8).reshape(-1, 3),
    )


def checked(lens: Lens) -> Lens:
    """Returns a lens that has a size, finite parameters and a positive focal length."""
    focal = lens.params[: 2 if lens.model == "PINHOLE" else 1]
    if not (min(lens.width, lens.height, *focal) > 0 and np.isfinite(lens.params).all()):
        raise ValueError(f"a camera needs a positive size and focal length, and finite parameters, got {tuple(lens)}")
    return lens


def _lens(camera: Any) -> Lens:
    if not camera.is_perspective():
        raise ValueError(f"the camera model {camera.model_name} is not supported: cut such photos into pinhole views")
    if camera.is_perspective_pinhole() and camera.is_undistorted():
        pinhole = camera.focal_length_x, camera.focal_length_y, camera.principal_point_x, camera.principal_point_y
        return checked(Lens("PINHOLE", camera.width, camera.height, pinhole))
    return checked(Lens(camera.model_name, camera.width, camera.height, tuple(camera.params.tolist())))


def _camera(lens: Lens) -> Any:
    return library().Camera(model=lens.model, width=lens.width, height=lens.height, params=lens.params)


def undistorted(lens: Lens) -> Lens:
    """The pinhole that COLMAP would undistort to: the same focal length, and no blank pixels."""
    try:
        return _lens(library().undistort_camera(library().UndistortCameraOptions(), _camera(lens)))
    except FAILURES as error:
        raise ValueError(f"its {lens.model} camera cannot be undistorted: {reason(error)}") from None


def distort(lens: Lens, rays: np.ndarray) -> np.ndarray:
    """The pixels at which a lens sees the rays (x, y, 1)."""
    return _camera(lens).img_from_cam(np.c_[rays, np.ones(len(rays))])

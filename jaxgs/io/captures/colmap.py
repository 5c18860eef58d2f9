"""COLMAP projects: finding their models, and reading one as a `Capture`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs.io.captures import clouds, colmap_binary, colmap_library, colmap_text, finding, lenses, undistortion, wide
from jaxgs.io.captures.capture import PANORAMA, Capture, Lens, Shot, absolute, skipped, without_repeats
from jaxgs.io.captures.colmap_records import CameraRecord, ImageRecord

_MODEL_FOLDERS = ("sparse/[0-9]*", "sparse", "colmap/sparse/[0-9]*")  # where COLMAP and nerfstudio put models
_OTHER_FOLDERS = ("sparse/[!0-9.]*", "colmap/sparse", "colmap")  # where people do
_PARTS = ("cameras", "images", "points3D")


def find_models(project: Path) -> list[Path]:
    """The folders that hold a model, best first: those in the usual places, and of these the one with most images."""

    def holding(patterns: tuple[str, ...], fewest: int) -> list[Path]:
        folders = [folder for pattern in patterns for folder in sorted(project.glob(pattern))]
        return [folder for folder in folders if len(_parts(folder, _extension(folder))) >= fewest]

    usual, others = holding(_MODEL_FOLDERS, 1), holding(_OTHER_FOLDERS, 2)
    if absolute(project).name == "sparse":
        usual += holding(("[0-9]*",), 1)
    if len(_parts(project, _extension(project))) > 1:  # beside photos, a lone images.txt may be anything
        usual.append(project)
    for models in (usual, others):
        if len(models) > 1:
            models.sort(key=_count_images, reverse=True)
    return usual + others


def project_of(folder: Path) -> Path:
    """The project that `folder` is, or the one that it lies in if it is a model's folder without photos."""
    if any(path.name == "images" or path.suffix.lower() in finding.PHOTO_EXTENSIONS for path in folder.iterdir()):
        return folder
    here = absolute(folder)
    project = next((path.parent for path in (here, here.parent) if path.name == "sparse"), here)
    if project.name == "colmap" and not (project / "images").is_dir() and (project.parent / "images").is_dir():
        return project.parent
    return folder if project == here else project


def choice_notes(models: list[Path]) -> list[str]:
    """Says why the first of `find_models` is read, if there are others."""
    if len(models) < 2:
        return []
    reason = "has the most images" if max(models, key=_count_images) == models[0] else "lies in the most usual place"
    return [f"read {models[0]}, which {reason} of {len(models)} COLMAP models, and not others such as {models[1]}"]


def read(model: Path, project: Path) -> Capture:
    extension = _extension(model)
    cameras_file, images_file, points_file = (model / (part + extension) for part in _PARTS)
    other = ".txt" if extension == ".bin" else ".bin"
    if not points_file.is_file() and points_file.with_suffix(other).is_file():  # such as one's own points, as text
        points_file = points_file.with_suffix(other)
    cloud = finding.Finder(model).find("points3D.ply") or finding.Finder(project).find("points3D.ply")
    for file in (cameras_file, images_file, cloud or points_file):
        if not file.is_file():
            advice = ". To start without points, put an empty points3D.txt there" * (file == points_file)
            raise ValueError(f"{file}: this file of the COLMAP model is missing{advice}")
    notes: list[str] = []
    if extension == ".bin":
        colmap_binary.check_rigs(model)
    if others := [part for part in _parts(model, other) if part + other != points_file.name]:
        notes.append(f"read the {extension} files of {model}, and not the {len(others)} {other} files beside them")

    def records(file: Path, from_binary: Callable[[Path], Any], from_text: Callable[[Path], Any]) -> Any:
        found, remarks = (from_binary(file), []) if file.suffix == ".bin" else from_text(file)
        notes.extend(remarks)
        return found

    if not (cameras := records(cameras_file, colmap_binary.cameras, colmap_text.cameras)):
        raise ValueError(f"{cameras_file}: it lists no cameras")
    if not (images := records(images_file, colmap_binary.images, colmap_text.images)):
        raise ValueError(f"{images_file}: it lists no images")
    capture = _posed_photos(cameras, images, cameras_file, images_file, project)

    if points_file.is_file():
        numbers, positions, colors = records(points_file, colmap_binary.points, colmap_text.points)
        order = np.argsort(numbers, kind="stable")  # so that a model is the same in whatever order it was written
        capture = capture._replace(points=positions[order], colors=colors[order])
    if cloud and not len(capture.points):
        positions, colors = clouds.read(cloud)
        capture = capture._replace(points=positions, colors=colors, accounted=capture.accounted | {cloud})
    if not len(capture.points):
        notes.append(f"{(cloud or points_file).name} lists no points, so training starts without any")
    return capture._replace(notes=(*notes, *capture.notes))


def _extension(model: Path) -> str:
    return max(".bin", ".txt", key=lambda extension: len(_parts(model, extension)))


def _parts(folder: Path, extension: str) -> list[str]:
    return [part for part in _PARTS if (folder / (part + extension)).is_file()]


def _count_images(model: Path) -> int:
    """0 for a model that cannot be read."""
    file = model / ("images" + _extension(model))
    try:
        return colmap_binary.count(file) if file.suffix == ".bin" else len(colmap_text.images(file)[0])
    except (OSError, ValueError):
        return 0


def _posed_photos(
    cameras: list[CameraRecord], images: list[ImageRecord], cameras_file: Path, images_file: Path, project: Path
) -> Capture:
    lens_of, fault_of = _lenses(cameras)
    names = [image.name.replace("\\", "/") for image in images]
    paths, notes = _find_photos(names, project)
    shots, missing, faults = [], [], []
    for image, name in zip(images, names, strict=True):
        viewmat = _viewmat(image)
        if not finding.is_utf8(name):
            faults.append(f"{images_file}: the name {name.encode(errors='surrogateescape')!r:.80} is not UTF-8")
        elif viewmat is None:
            faults.append(f"{images_file}: the pose of {name} is not finite, or its quaternion is zero")
        elif image.camera in fault_of:
            faults.append(f"{cameras_file}: {fault_of[image.camera]} (camera {image.camera}, of {name})")
        elif image.camera not in lens_of:
            faults.append(f"{images_file}: {name} has camera {image.camera}, which {cameras_file.name} does not list")
        elif name in paths:
            shots.append(Shot(name, paths[name], viewmat, lens_of[image.camera]))
        else:
            missing.append(name)
    notes += skipped("images", faults, len(shots) + len(missing))
    shots, repeats = without_repeats(shots)
    no_points = np.zeros((0, 3))
    return Capture(
        shots, sorted(missing), no_points, None, notes=(*notes, *repeats), accounted=frozenset(paths.values())
    )


def _find_photos(names: list[str], project: Path) -> tuple[dict[str, Path], list[str]]:
    finder = finding.Finder(project)
    found = {folder: finder.find_all(names, folder) for folder in finding.photo_folders(project)}
    best = max(found, key=lambda folder: len(found[folder]))
    moved, notes = finder.find_moved(names, found[best])
    if not (found[best] or moved):
        moved, notes = finder.find_in_another_folder(names)
    if best != "images" and found["images"]:
        notes.append(
            f"read the {len(found[best])} photos in {project / best}, as images has only {len(found['images'])}"
        )
    return found[best] | moved, notes


def _viewmat(image: ImageRecord) -> np.ndarray | None:
    xyzw = np.roll(image.pose[:4], -1)
    translation = image.pose[4:]
    with np.errstate(over="ignore"):
        length = np.linalg.norm(xyzw)
    if not (0 < length < np.inf and np.isfinite(translation).all()):
        return None
    rotation = colmap_library.library().Rotation3d(xyzw / length).matrix()
    return np.r_[np.c_[rotation, translation], [[0, 0, 0, 1]]]


def _lenses(cameras: list[CameraRecord]) -> tuple[dict[int, Lens], dict[int, str]]:
    """By a camera's id: its lens, or else what is wrong with it."""
    lens_of: dict[int, Lens] = {}
    fault_of: dict[int, str] = {}
    for camera in cameras:
        try:
            lens = _lens(camera)
            if lens_of.setdefault(camera.number, lens) != lens:
                raise ValueError("two different cameras have one id")
        except ValueError as error:
            fault_of[camera.number] = str(error)
    return lens_of, fault_of


def _lens(camera: CameraRecord) -> Lens:
    _, name, width, height, params = camera
    if (model := colmap_library.camera_models().get(name)) is None:
        raise ValueError(f"the camera model {name[:80]} is not supported")
    if not model.is_perspective and name != PANORAMA:
        raise ValueError(f"the camera model {name} is not supported: cut such photos into pinhole views")
    if len(params) != len(model.parameters):
        raise ValueError(f"a {name} camera needs {', '.join(model.parameters)}, got {len(params)} numbers")
    if name == PANORAMA:
        if tuple(params) != (width, height):
            raise ValueError(f"a {name} camera's parameters must be its size, {width} by {height}, got {tuple(params)}")
        return lenses.checked(wide.panorama(width, height))
    focal_twice = (params[0], *params) if model.parameters[0] == "f" else tuple(params)
    lens = lenses.checked(Lens(name, width, height, focal_twice))
    own = colmap_library.camera(*lens)
    if own.is_perspective_pinhole() and own.is_undistorted():
        return Lens("PINHOLE", width, height, lens.params[:4])
    return undistortion.checked(lens)

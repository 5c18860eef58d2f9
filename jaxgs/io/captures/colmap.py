"""COLMAP projects: finding their models, and reading one as a `Capture`."""

from pathlib import Path

import numpy as np

from jaxgs.io.captures import clouds, colmap_binary, colmap_library, colmap_text, finding, lenses, undistortion, wide
from jaxgs.io.captures.capture import PANORAMA, Capture, Lens, Shot, absolute, skipped
from jaxgs.io.captures.colmap_records import CameraRecord, ImageRecord

_MODEL_FOLDERS = ("sparse/[0-9]*", "sparse", "colmap/sparse/[0-9]*")  # where COLMAP and nerfstudio put models
_OTHER_FOLDERS = ("sparse/[!0-9.]*", "colmap/sparse", "colmap")  # where people do
_PARTS = ("cameras", "images", "points3D")
_READERS = {".bin": colmap_binary, ".txt": colmap_text}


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
    capture = Capture()
    if extension == ".bin":
        colmap_binary.check_rigs(model)
    if others := [part for part in _parts(model, other) if part + other != points_file.name]:
        capture.notes.append(
            f"read the {extension} files of {model}, and not the {len(others)} {other} files beside them"
        )
    _add_shots(capture, cameras_file, images_file, project)

    if points_file.is_file():
        numbers, positions, colors = _READERS[points_file.suffix].points(points_file, capture.notes)
        order = np.argsort(numbers, kind="stable")  # so that a model is the same in whatever order it was written
        capture.points = positions[order]
        capture.colors = colors[order]
    if cloud and not len(capture.points):
        capture.points, capture.colors = clouds.read(cloud)
        capture.accounted.add(cloud)
    if not len(capture.points):
        capture.notes.append(f"{(cloud or points_file).name} lists no points, so training starts without any")
    return capture


def _extension(model: Path) -> str:
    return max(".bin", ".txt", key=lambda extension: len(_parts(model, extension)))


def _parts(folder: Path, extension: str) -> list[str]:
    return [part for part in _PARTS if (folder / (part + extension)).is_file()]


def _count_images(model: Path) -> int:
    """0 for a model that cannot be read."""
    file = model / ("images" + _extension(model))
    try:
        return colmap_binary.count(file) if file.suffix == ".bin" else len(colmap_text.images(file, []))
    except (OSError, ValueError):
        return 0


def _add_shots(capture: Capture, cameras_file: Path, images_file: Path, project: Path) -> None:
    reader = _READERS[images_file.suffix]
    if not (cameras := reader.cameras(cameras_file, capture.notes)):
        raise ValueError(f"{cameras_file}: it lists no cameras")
    if not (images := reader.images(images_file, capture.notes)):
        raise ValueError(f"{images_file}: it lists no images")
    lens_of, fault_of = _lenses(cameras)
    names = [image.name.replace("\\", "/") for image in images]
    paths = _find_photos(names, project, capture.notes)
    capture.accounted.update(paths.values())
    faults = []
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
            capture.shots.append(Shot(name, paths[name], viewmat, lens_of[image.camera]))
        else:
            capture.missing.append(name)
    capture.missing.sort()
    capture.notes += skipped("images", faults, len(images) - len(faults))
    capture.drop_repeats()


def _find_photos(names: list[str], project: Path, notes: list[str]) -> dict[str, Path]:
    finder = finding.Finder(project)
    found = {folder: finder.find_all(names, folder) for folder in finding.photo_folders(project)}
    best = max(found, key=lambda folder: len(found[folder]))
    moved = finder.find_moved(names, found[best])
    if not (found[best] or moved):
        moved = finder.find_in_another_folder(names)
    notes += finding.moved_notes(moved)
    if best != "images" and found["images"]:
        notes.append(
            f"read the {len(found[best])} photos in {project / best}, as images has only {len(found['images'])}"
        )
    return found[best] | moved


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

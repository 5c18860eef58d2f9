"""Notes that count the files of a data set that training does not use."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jaxgs.io.captures.capture import Capture, absolute
from jaxgs.io.captures.finding import PHOTO_EXTENSIONS, kind_of_map

_MAP_EXTENSIONS = (*PHOTO_EXTENSIONS, ".npy", ".npz", ".exr", ".pfm", ".bin")
_CLOUD_EXTENSIONS = (".ply", ".pcd", ".las", ".laz", ".e57")
_UNPOSED = "photos that have no pose"
_CLOUDS = "point clouds"
_LISTS = "lists of held-out photos"
ADVICE = {
    "depth maps": ". The option `depth` reads those in a folder named depths, or in depth_file_path",
    _LISTS: ". The split is set by `test_every`",
    _CLOUDS: ". To start a run from one, give it as `init`",
}


def notes(capture: Capture, project: Path, model: Path | None) -> list[str]:
    """Looks only where such files are kept, since a project's folder may hold anything else too.

    `model` is the folder of the COLMAP model that was read, if one was.
    """
    project = absolute(project)
    accounted = set(map(absolute, capture.accounted))
    photos = {absolute(shot.path) for shot in capture.shots}
    folders = {photo.parent for photo in photos}
    # A project's `images` may have a folder for each camera, and some may have no posed photo at all.
    trees = {top for folder in folders if (top := _images_above(folder, project))}
    trees |= {other for folder in folders if project in folder.parents for other in _other_cameras(folder)}
    dense = [project / "dense", *project.glob("dense/[0-9]*")]
    beside = {project, project / "colmap", absolute(model or project), *(at / "stereo" for at in (project, *dense))}
    beside |= {folder.parent for folder in folders if project in folder.parents}
    map_trees = {entry for folder in beside for entry in _entries(folder) if kind_of_map(entry.name)}

    found: dict[str, set[Path]] = collections.defaultdict(set)
    for tree in map_trees - folders:
        inside = _files_under(tree) if tree.is_dir() else [tree]
        maps = (file for file in inside if file.suffix.lower() in _MAP_EXTENSIONS)
        found[kind_of_map(tree.name)].update(file for file in maps if file.parent not in folders)
    copies = {photo.with_suffix("") for photo in accounted}  # such as a HEIC original beside its JPEG
    nearby = [*(file for tree in trees for file in _files_under(tree)), *(f for at in folders for f in _entries(at))]
    for file in nearby:
        if file.suffix.lower() in PHOTO_EXTENSIONS and file.with_suffix("") not in copies:
            kind = kind_of_map(file.name) or (file.parent not in folders and kind_of_map(file.parent.name))
            # COLMAP's mask for a.jpg is a.jpg.png.
            found[kind or ("masks" if file.with_suffix("") in photos else _UNPOSED)].add(file)
    found["undistorted COLMAP models"].update(filter(Path.is_dir, (folder / "sparse" for folder in dense)))
    found[_LISTS].update(filter(Path.is_file, [absolute(model) / "test.txt"] if model else []))
    for folder in {project, project / "sparse", absolute(model or project), *dense}:
        found[_CLOUDS].update(file for file in _entries(folder) if file.suffix.lower() in _CLOUD_EXTENSIONS)
    return [
        f"ignored {len(files)} {kind}, such as {os.path.relpath(min(files), project)}{ADVICE.get(kind, '')}"
        for kind in sorted(found)
        if (files := found[kind] - accounted)
    ]


def _images_above(folder: Path, project: Path) -> Path | None:
    inside = [part for part in (folder, *folder.parents) if project in part.parents]
    return next((part for part in inside if part.name.lower().startswith("images")), None)


def _other_cameras(folder: Path) -> list[Path]:
    """A rig's other folders, such as cam1 beside cam0, or right beside left."""

    def rig(name: str) -> str:
        return re.sub("[0-9]+|left|right", "#", name.lower())

    if rig(folder.name) in (folder.name.lower(), "images_#"):  # `images_2` and `images_4` hold the same photos
        return []
    return [other for other in _entries(folder.parent) if other.is_dir() and rig(other.name) == rig(folder.name)]


def _entries(folder: Path) -> list[Path]:
    """Hidden entries, such as the `._a.jpg` that macOS leaves, are no part of the data."""
    return [entry for entry in folder.glob("*") if not entry.name.startswith(".")]


def _files_under(folder: Path) -> Iterator[Path]:
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names if not name.startswith("."))

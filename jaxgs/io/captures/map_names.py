"""Finds a photo's mask or depth map, under the names that tools give them."""

import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxgs.io.captures import finding
from jaxgs.io.captures.capture import absolute

# For each kind of map: its usual folders and extensions, and then the rarer ones.
_FOLDERS = {"mask": ("masks", "mask"), "depth": ("depths", "depth")}
_EXTENSIONS = {"mask": finding.PHOTO_EXTENSIONS, "depth": (".png", ".npy", ".tif", ".tiff")}
_RARER_FOLDERS = {
    "mask": re.compile(r"([._]|(images?|object|fg|foreground)_)?masks?(_\d+)?"),
    "depth": re.compile(r"(images?_)?depths?(_\d+)?"),
}
_RARER_EXTENSIONS = {"mask": (".npy", ".gif", ".pgm"), "depth": (".pfm", ".pgm")}
# What a tool adds to a photo's name. RealityScan's mask for a.jpg is a.jpg.mask.png, and Metashape's is a_mask.png.
_MARKS = {
    "mask": re.compile(r"^(dynamic_)?mask(_|(?=\d))|[._-](masks?|seg|matte)$"),
    "depth": re.compile(r"^depth(_|(?=\d))|[._-]depth$"),
}


def find(photos: Sequence[Path], project: Path, kind: str, rare_names: bool = True) -> list[Path | None]:
    """The map of each photo, or None for one that has none."""
    finder = finding.Finder(absolute(project), _EXTENSIONS[kind])
    photos = [absolute(photo) for photo in photos]
    usual = [next(_with_usual_names(photo, kind, finder), None) for photo in photos]
    if not rare_names:
        return usual
    finder = finding.Finder(finder.root, _EXTENSIONS[kind] + _RARER_EXTENSIONS[kind])
    taken = {*photos, *usual}  # a_mask.png may belong to a photo named a_mask.jpg, or be one
    maps_for = functools.cache(lambda folder: _by_photo_name(folder, kind, finder, taken))

    def with_another_name(photo: Path) -> Path | None:
        found = maps_for(photo.parent)
        return found.get(finding.key_of(photo.name)) or found.get(finding.key_of(photo.stem))

    return [path or with_another_name(photo) for photo, path in zip(photos, usual, strict=True)]


def without_maps(files: Sequence[Path]) -> list[Path]:
    """The files that are neither in a folder of maps, nor named as the map of another file in their folder."""
    owners = {(file.parent, finding.key_of(name)) for file in files for name in (file.name, file.stem)}
    folders = {file.parent for file in files}

    def is_map(file: Path, kind: str) -> bool:
        owner, marks = _MARKS[kind].subn("", finding.key_of(file.stem), count=1)
        is_in_their_folder = file.parent.parent in folders and _RARER_FOLDERS[kind].fullmatch(file.parent.name.lower())
        return bool(is_in_their_folder or (marks and (file.parent, owner) in owners))

    return [file for file in files if not any(is_map(file, kind) for kind in _MARKS)]


def hides_white(mask: Path) -> bool:
    """Whether a mask is one of instant-ngp's, which mark what moves."""
    return mask.name.lower().startswith("dynamic_mask_")


def _with_usual_names(photo: Path, kind: str, finder: finding.Finder) -> Iterator[Path]:
    """COLMAP's mask for images/a/b.jpg is masks/a/b.jpg.png, and Brush's is masks/a/b.png."""
    for folder in _usual_folders(photo.parent, kind, finder.root):
        path = finder.find(f"{photo.name}.png", folder) or finder.find(posixpath.splitext(photo.name)[0], folder)
        if path and path != photo:
            yield path


def _by_photo_name(photos: Path, kind: str, finder: finding.Finder, taken: set[Path | None]) -> dict[str, Path]:
    """The maps for a folder of photos, by the photo's name or stem. One with a mark may also lie beside its photo."""
    found: dict[str, Path] = {}
    rarer = [
        str(folder.joinpath(*below))
        for above, _, below in [*_places(photos, finder.root), ((str(photos),), "", ())]
        for folder in sorted(finder.root.joinpath(*above).glob("*/"))
        if _RARER_FOLDERS[kind].fullmatch(folder.name.lower())
    ]
    for folder in [*_usual_folders(photos, kind, finder.root), *rarer]:
        files = {stem: path for stem, path in finder.by_stem(folder).items() if path not in taken}
        unmarked = {_MARKS[kind].sub("", stem, count=1): path for stem, path in files.items()}
        found = _by_number(unmarked, photos) | unmarked | files | found
    for stem, path in finder.by_stem(str(photos)).items():
        if _MARKS[kind].search(stem) and path not in taken:
            found.setdefault(_MARKS[kind].sub("", stem, count=1), path)
    return found


def _by_number(maps: dict[str, Path], photos: Path) -> dict[str, Path]:
    """Pairs 007.png with frame_00007.jpg, but only if all numbers pair up: the two may count from 0 and from 1."""
    numbered = {int(stem): path for stem, path in maps.items() if stem.isdecimal()}
    if not numbered:
        return {}
    stems = finding.Finder(photos, finding.PHOTO_EXTENSIONS).by_stem(".")
    numbers = {stem: int(match[1]) if (match := re.search(r"(\d+)\D*$", stem)) else -1 for stem in stems}
    if sorted(numbers.values()) != sorted(numbered):
        return {}
    return {stem: numbered[number] for stem, number in numbers.items()}


def _usual_folders(photos: Path, kind: str, project: Path) -> Iterator[str]:
    """The maps for images_2 are in masks_2, or else in masks."""
    for above, replaced, below in _places(photos, project):
        size = f"_{factor}" if (factor := finding.reduction(replaced)) > 1 else ""
        for folder in dict.fromkeys(name + suffix for suffix in (size, "") for name in _FOLDERS[kind]):
            yield posixpath.join(*above, folder, *below)


def _places(photos: Path, project: Path) -> list[tuple[tuple[str, ...], str, tuple[str, ...]]]:
    """The maps' folder stands in for one of those that the photos are in, or lies in the project beside them.

    Each place is the folders above the maps' folder, the one that it stands in for, and those below it.
    """
    if not photos.is_relative_to(project):
        return []
    parts = photos.relative_to(project).parts
    return [(parts[:at], parts[at], parts[at + 1 :]) for at in range(len(parts))] + [((), "", parts)]

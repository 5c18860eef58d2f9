"""Finds a photo's mask or depth map, under the names that tools give them."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxgs.io.captures import finding
from jaxgs.io.captures.capture import absolute

# For each kind of map: the folders that it may be in, and its files' extensions.
_FOLDERS = {"mask": ("masks", "mask"), "depth": ("depths", "depth")}
_EXTENSIONS = {"mask": finding.PHOTO_EXTENSIONS, "depth": (".png", ".npy", ".tif", ".tiff")}
_DYNAMIC = "dynamic_mask_"  # instant-ngp's prefix


def find(photos: Sequence[Path], project: Path, kind: str, first_rules: bool = False) -> list[Path | None]:
    """The map of each photo, or None for one that has none."""
    finder = finding.Finder(absolute(project), _EXTENSIONS[kind])
    photos = [absolute(photo) for photo in photos]
    plain = [next(_with_plain_names(photo, kind, finder), None) for photo in photos]
    if first_rules:
        return plain
    taken = {*photos, *plain}  # a_mask.png may belong to a photo named a_mask.jpg, or be one
    return [
        path or next((other for other in _with_marked_names(photo, kind, finder) if other not in taken), None)
        for photo, path in zip(photos, plain, strict=True)
    ]


def without_maps(files: Sequence[Path]) -> list[Path]:
    """The files that are not named as the mask or the depth map of another one in their folder."""
    marked = {
        (file.parent, finding.comparable(stem))
        for file in files
        for kind in _FOLDERS
        for stem in _marked_stems(file.name, kind)
    }
    return [file for file in files if (file.parent, finding.comparable(file.stem)) not in marked]


def hides_white(mask: Path, photo: Path) -> bool:
    """Whether the mask that was found for a photo is one of instant-ngp's, which mark what moves."""
    return finding.comparable(mask.stem) == finding.comparable(_DYNAMIC + photo.stem)


def _with_plain_names(photo: Path, kind: str, finder: finding.Finder) -> Iterator[Path]:
    """COLMAP's mask for images/a/b.jpg is masks/a/b.jpg.png, and Brush's is masks/a/b.png."""
    for folder in _folders(photo, kind, finder.root):
        path = finder.find(f"{photo.name}.png", folder) or finder.find(posixpath.splitext(photo.name)[0], folder)
        if path and path != photo:
            yield path


def _with_marked_names(photo: Path, kind: str, finder: finding.Finder) -> Iterator[Path]:
    """A name that says what the file is also serves beside the photo."""
    marked = _marked_stems(photo.name, kind)
    places = [(stem, folder) for folder in _folders(photo, kind, finder.root) for stem in (photo.name, *marked)]
    places += [(stem, str(photo.parent)) for stem in marked]
    return filter(None, (finder.find_stem(*place) for place in places))


def _marked_stems(name: str, kind: str) -> list[str]:
    """RealityScan's mask for a.jpg is a.jpg.mask.png, and Metashape's is a_mask.png."""
    stem = posixpath.splitext(name)[0]
    stems = [f"{base}{joint}{kind}" for base in (name, stem) for joint in "._-"] + [f"{kind}_{stem}"]
    return [*stems, _DYNAMIC + stem] if kind == "mask" else stems


def _folders(photo: Path, kind: str, project: Path) -> Iterator[str]:
    """The maps' folder stands in for one of those that the photo is in, or lies in the project beside the photos."""
    if project not in photo.parents:
        return
    parts = photo.parent.relative_to(project).parts
    places = [(parts[:at], parts[at], parts[at + 1 :]) for at in range(len(parts))] + [((), "", parts)]
    for above, replaced, below in places:
        size = f"_{factor}" if (factor := finding.reduction(replaced)) > 1 else ""
        for folder in dict.fromkeys(name + suffix for suffix in (size, "") for name in _FOLDERS[kind]):
            yield posixpath.join(*above, folder, *below)

"""Prepares photos for COLMAP: in a format that it decodes, with their masks, and sorted by their kind of camera."""

import collections
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding, wide
from jaxgs.io.pictures import write_image

_COLMAP_FORMATS = ("JPEG", "PNG")  # Pillow's names for those that any build of COLMAP decodes


class Group(NamedTuple):
    """Photos that COLMAP reads with the same options."""

    names: list[str]
    are_panoramas: bool
    has_one_camera: bool


class Inputs(NamedTuple):
    photos: Path
    masks: Path | None
    groups: list[Group]
    originals: dict[str, str]  # for each name that COLMAP is given, the photo's own


def prepare(
    root: Path, names: list[str], masks: Iterable[np.ndarray | None], work: Path, report: Callable[[str], Any]
) -> Inputs:
    """Checks each photo in `root`, and writes into `work` what COLMAP cannot take as it is.

    A photo's transparent pixels are masked, too. A photo with nothing left is left out.
    """
    pillow = extras.require("PIL.Image")
    headers, is_panorama, mask_files = {}, {}, {}
    for index, (name, mask) in enumerate(zip(names, masks, strict=True)):
        photo = decoding.pixels(root / name, color_profiles=False)  # COLMAP would skip a damaged photo in silence
        if photo.mode == "RGBA":
            opaque = np.asarray(photo.getchannel("A")) > 127
            mask = opaque if mask is None else mask & opaque
        if mask is not None:
            if not mask.any():
                continue
            mask_files[name] = work / f"mask-{index}.png"
            pillow.fromarray(mask).save(mask_files[name])
        headers[name] = decoding.header(root / name)
        is_panorama[name] = wide.looks_like_panorama(photo)
    groups = _groups(root, headers, is_panorama)
    if not mask_files and all(header.format in _COLMAP_FORMATS for header in headers.values()):
        return Inputs(root, None, groups, {name: name for name in headers})

    report(f"Converting {len(headers)} photos for COLMAP" + f", with {len(mask_files)} masks" * bool(mask_files))
    for name, header in headers.items():
        kept = None
        if name in mask_files:
            with decoding.opened(mask_files[name], "mask") as stored:
                kept = stored.convert("L")
        copy_as_jpeg(root / name, work / f"photos/{name}.jpg", kept)
        if mask_files:  # COLMAP then skips a photo that has no mask
            (target := work / f"masks/{name}.jpg.png").parent.mkdir(parents=True, exist_ok=True)
            (kept or pillow.new("L", header.size, 255)).save(target)
    groups = [group._replace(names=[f"{name}.jpg" for name in group.names]) for group in groups]
    return Inputs(
        work / "photos", work / "masks" if mask_files else None, groups, {f"{name}.jpg": name for name in headers}
    )


def copy_as_jpeg(source: Path, target: Path, mask: Any = None) -> None:
    """Keeps the EXIF tags from which COLMAP takes its first guess of the focal length.

    What the mask hides is painted over. COLMAP limits a photo's features before it applies the mask, and describes
    each by its surroundings, so a busy background would crowd out the object's features and spoil those near its edge.
    """
    pillow = extras.require("PIL.Image")
    exif = pillow.Exif()
    exif.update(decoding.lens_tags(source))
    photo = decoding.pixels(source).convert("RGB")
    if mask is not None:
        mean = tuple(map(round, extras.require("PIL.ImageStat").Stat(photo, mask).mean))
        photo = pillow.composite(photo, pillow.new("RGB", photo.size, mean), mask)
    target.parent.mkdir(parents=True, exist_ok=True)
    write_image(target, photo, "JPEG", quality=95, exif=exif)


def _groups(root: Path, headers: dict[str, decoding.Header], is_panorama: dict[str, bool]) -> list[Group]:
    """A group for the panoramas of each size, and one for all other photos."""
    by_size = collections.defaultdict(list)
    for name, header in headers.items():
        by_size[header.size].append(name)
    groups, others = [], []
    for names in by_size.values():
        # One panorama may have a bare wall at its seam, and one photo may have alike edges.
        if 2 * sum(is_panorama[name] for name in names) > len(names):
            groups.append(Group(names, are_panoramas=True, has_one_camera=True))
        else:
            others += names
    if others:
        # Without EXIF, COLMAP gives each photo a focal length of its own, which few views cannot pin down.
        kinds = {(headers[name].size, repr(decoding.lens_tags(root / name))) for name in others}
        groups.append(Group(sorted(others), are_panoramas=False, has_one_camera=len(kinds) == 1))
    return groups

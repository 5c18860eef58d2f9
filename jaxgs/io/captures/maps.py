"""Masks and depth maps: giving each photo its own, and resampling them as the photo was."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding, depths, map_names, map_orientation, masks, photos
from jaxgs.io.captures.capture import Capture, DepthScale, Reading, Shot

if TYPE_CHECKING:
    from PIL.Image import Image

_WHOLE = 254  # of 255: a resampled mask is true only where all that went into the pixel was
# Networks round each side to a multiple of 14, 16 or 32, which changes the aspect by less than this factor.
# The usual shapes of photos differ by more, so that a map of another such shape was cropped or padded.
_MAX_STRETCH = 1.06
_NEVER_TAGGED = (".npy", ".tif", ".tiff")  # once they are decoded; Pillow applies a TIFF's orientation itself


class _File(NamedTuple):
    """A map's file, and how its values are meant."""

    path: Path
    hides_white: bool
    scale: DepthScale = DepthScale()


def attach(capture: Capture, project: Path, reading: Reading) -> Capture:
    """Gives each shot the maps that are asked for: the files that its frame names, or else those named after it."""
    shots = capture.shots
    notes = list(capture.notes)
    for kind in reading.kinds:
        found = map_names.find([shot.path for shot in shots], project, kind, reading.first_rules)
        shots = [
            _with_map(shot, kind, path) if path and kind not in dict(shot.maps) else shot
            for shot, path in zip(shots, found, strict=True)
        ]
        lacking = [shot.name for shot in shots if kind not in dict(shot.maps)]
        if 0 < len(lacking) < len(shots):
            notes.append(f"{len(lacking)} of {len(shots)} photos have no {kind} file, such as {lacking[0]}")
    used = {path for shot in shots for _, path in shot.maps}
    return capture._replace(shots=shots, notes=tuple(notes), accounted=capture.accounted | used)


def _with_map(shot: Shot, kind: str, path: Path) -> Shot:
    hides_white = map_names.hides_white(path) if kind == "mask" else shot.mask_hides_white
    return shot._replace(maps=(*shot.maps, (kind, path)), mask_hides_white=hides_white)


def stored_masks(paths: Sequence[Path], project: Path, invert: bool = False) -> Iterator[np.ndarray | None]:
    """The mask of each of a project's photos, for posing, or None for a photo that has none.

    A mask is bool `[H,W]` in the size and orientation in which its photo is stored, and true where the photo counts.
    """
    found = zip(paths, map_names.find(paths, project, "mask"), strict=True)
    files = {photo: _File(path, map_names.hides_white(path)) for photo, path in found if path}
    reader = Reader("mask", files, Reading(invert_masks=invert), upright=False)
    for photo in paths:
        if photo in files:
            size = decoding.header(photo).size
            yield np.asarray(reader(photo, size).resize(size)) > 127
        else:
            yield None


class Reader:
    """Reads the maps of one kind, each turned as its photo was posed: as stored, or `upright`.

    `files` has the maps by their photos' paths.
    """

    def __init__(self, kind: str, files: dict[Path, _File], reading: Reading, upright: bool) -> None:
        self._kind = kind
        self._files = files
        self._reading = reading
        self._upright = upright
        pairs = [(photo, functools.partial(self._decode, photo)) for photo in files]
        self._maps_are_upright = upright if reading.first_rules else map_orientation.are_upright(pairs, default=upright)

    @classmethod
    def of(cls, kind: str, shots: Sequence[Shot], reading: Reading, upright: bool) -> Reader:
        files = {
            shot.path: _File(path, shot.mask_hides_white, shot.depth_scale)
            for shot in shots
            if (path := dict(shot.maps).get(kind))
        }
        return cls(kind, files, reading, upright)

    def __call__(self, photo: Path, size: tuple[int, int]) -> Image:
        """A mask of 0 and 255, or float depths with NaN for unknown. `size` is that of the photo's camera."""
        path = self._files[photo].path
        decoded = self._decode(photo)
        image = map_orientation.aligned(decoded, photo, maps_are_upright=self._maps_are_upright, upright=self._upright)
        if not _covers(image, size) and path.suffix.lower() not in _NEVER_TAGGED:
            image = decoding.oriented(image, decoding.orientation(path))  # it may have a tag that its photo has lost
        if not _covers(image, size):
            raise ValueError(
                f"{path}: the {self._kind} file is {decoded.width} by {decoded.height}, which is not the shape of its "
                f"camera, {size[0]} by {size[1]}. It may have been cropped, padded or stretched: undo that"
            )
        return image

    def _decode(self, photo: Path) -> Image:
        pillow = extras.require("PIL.Image")
        reading = self._reading
        path, hides_white, scale = self._files[photo]
        if self._kind == "depth":
            scale = DepthScale(unit=reading.depth_unit) if reading.depth_unit and not scale.inverse else scale
            return pillow.fromarray(depths.read(path, scale, reading.first_rules))
        kept = masks.read(path, reading.first_rules)
        is_inverted = reading.invert_masks != hides_white
        return pillow.fromarray(np.uint8(255) * (kept != is_inverted))


def _covers(image: Image, size: tuple[int, int]) -> bool:
    """Whether the map shows the whole photo, once it is stretched to that size."""
    stretch = image.width * size[1] / (image.height * size[0])
    return 1 / _MAX_STRETCH < stretch < _MAX_STRETCH or photos.has_shape(image.size, size)


def resampled(kind: str, image: Image, shot: Shot, size: tuple[int, int]) -> np.ndarray:
    """A bool mask, or float32 depths, for the shot's photo at `size`."""
    filters = extras.require("PIL.Image").Resampling
    if kind == "depth":  # blending depths would put surfaces where there are none
        return np.asarray(photos.undistorted(image, shot, filters.NEAREST).resize(size, filters.NEAREST))
    if image.size != size and image.width < 2 * size[0]:  # so that its edges spread as far as the photo's did
        image = image.resize((2 * size[0], 2 * size[0] * image.height // image.width), filters.BILINEAR)
    return np.asarray(photos.undistorted(image, shot).resize(size, filters.BILINEAR)) >= _WHOLE

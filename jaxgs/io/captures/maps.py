"""Masks and depth maps: giving each photo its own, and resampling them as the photo was."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding, depths, map_names, map_orientation, masks, photos
from jaxgs.io.captures.capture import Capture, DepthScale, Lens, Reading, Shot

if TYPE_CHECKING:
    from PIL.Image import Image

_WHOLE = 254  # of 255: a resampled mask is true only where all that went into the pixel was
# Networks round each side to a multiple of 14, 16 or 32, which changes the aspect by less than this factor.
# The usual shapes of photos differ by more, so that a map of another such shape was cropped or padded.
_MAX_STRETCH = 1.06
_NEVER_TAGGED = (".npy", ".tif", ".tiff")  # once they are decoded; Pillow applies a TIFF's orientation itself


def attach(capture: Capture, project: Path, reading: Reading) -> None:
    """Gives each shot the maps that are asked for: the files that its frame names, or else those named after it."""
    shots = capture.shots
    for kind in reading.kinds:
        found = map_names.find([shot.path for shot in shots], project, kind, reading.rare_map_names)
        for shot, path in zip(shots, found, strict=True):
            if path and kind not in shot.maps:
                shot.maps[kind] = path
                shot.mask_hides_white |= kind == "mask" and map_names.hides_white(path)
        lacking = [shot.name for shot in shots if kind not in shot.maps]
        if 0 < len(lacking) < len(shots):
            capture.notes.append(f"{len(lacking)} of {len(shots)} photos have no {kind} file, such as {lacking[0]}")
    capture.accounted.update(path for shot in shots for path in shot.maps.values())


def stored_masks(paths: Sequence[Path], project: Path, invert: bool = False) -> Iterator[np.ndarray | None]:
    """The mask of each of a project's photos, for posing, or None for a photo that has none.

    A mask is bool `[H,W]` in the size and orientation in which its photo is stored, and true where the photo counts.
    """
    # There are no cameras yet, and all that a mask needs of one is its size.
    shots = [Shot(path.name, path, None, Lens("", *decoding.header(path).size, ())) for path in paths]
    reading = Reading(invert_masks=invert)
    attach(Capture(shots), project, reading)
    reader = Reader("mask", shots, reading, upright=False)
    for shot in shots:
        yield np.asarray(reader(shot).resize(shot.lens.size)) > 127 if shot.maps else None


class Reader:
    """Reads the shots' maps of one kind, each turned as its photo was posed: as stored, or `upright`."""

    def __init__(self, kind: str, shots: Sequence[Shot], reading: Reading, upright: bool) -> None:
        self._kind = kind
        self._reading = reading
        self._upright = self._maps_are_upright = upright
        if reading.detect_map_orientation:
            pairs = [(shot.path, functools.partial(self._decode, shot)) for shot in shots if kind in shot.maps]
            self._maps_are_upright = map_orientation.are_upright(pairs, default=upright)

    def __call__(self, shot: Shot) -> Image:
        """A mask of 0 and 255, or float depths with NaN for unknown."""
        path = shot.maps[self._kind]
        size = shot.lens.size
        decoded = self._decode(shot)
        image = map_orientation.aligned(decoded, shot.path, self._maps_are_upright, self._upright)
        if not _covers(image, size) and path.suffix.lower() not in _NEVER_TAGGED:
            image = decoding.oriented(image, decoding.orientation(path))  # it may have a tag that its photo has lost
        if not _covers(image, size):
            raise ValueError(
                f"{path}: the {self._kind} file is {decoded.width} by {decoded.height}, which is not the shape of its "
                f"camera, {size[0]} by {size[1]}. It may have been cropped, padded or stretched: undo that"
            )
        return image

    def _decode(self, shot: Shot) -> Image:
        pillow = extras.require("PIL.Image")
        reading = self._reading
        if self._kind == "depth":
            is_overridden = reading.depth_unit and not shot.depth_scale.inverse
            scale = DepthScale(unit=reading.depth_unit) if is_overridden else shot.depth_scale
            return pillow.fromarray(depths.read(shot.maps["depth"], scale, reading.detect_integer_depths))
        kept = masks.read(shot.maps["mask"], reading.detect_mask_threshold)
        is_inverted = reading.invert_masks != shot.mask_hides_white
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

"""Lines up a mask or a depth map with a photo that has an EXIF orientation.

Some tools make a map from the photo's pixels as they are stored, and others from the upright photo.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxgs.io.captures import decoding

if TYPE_CHECKING:
    from PIL.Image import Image

_PROBES = 8  # photos that are compared with their maps
_THUMBNAIL = (48, 48)
_CLEARLY_BETTER = 0.15  # of the mean correlation of edges; unrelated pictures differ by a few hundredths


def aligned(image: Image, photo: Path, maps_are_upright: bool, upright: bool) -> Image:
    """A map of the photo's stored pixels, or of its `upright` ones. `maps_are_upright` decides if shape cannot."""
    if (turn := decoding.orientation(photo)) == decoding.UPRIGHT:
        return image
    by_shape = _is_upright_by_shape(image, photo, turn)
    if (maps_are_upright if by_shape is None else by_shape) == upright:
        return image
    return decoding.oriented(image, turn, undo=not upright)


def are_upright(pairs: Sequence[tuple[Path, Callable[[], Image]]], default: bool) -> bool:
    """Whether a capture's maps were made from upright photos. Each pair is a photo and what reads its map.

    A half turn or a square photo does not show that in the map's shape. One tool made all the maps, so those of
    sideways photos tell. Without any, the maps' edges are compared with the photos' both ways.
    """
    sideways: list[tuple[Path, Callable[[], Image], int]] = []
    unclear: list[tuple[Path, Callable[[], Image], int]] = []
    for photo, read in pairs:
        if (turn := decoding.orientation(photo)) != decoding.UPRIGHT:
            width, height = decoding.header(photo).size
            (sideways if turn in decoding.SIDEWAYS and width != height else unclear).append((photo, read, turn))
    if not unclear:
        return default
    if sideways:
        photo, read, turn = sideways[0]
        return bool(_is_upright_by_shape(read(), photo, turn))
    gains = []
    for photo, read, turn in unclear[:: -(-len(unclear) // _PROBES)]:
        stored = decoding.pixels(photo).resize(_THUMBNAIL)
        edges = _edges(read())
        gains.append(np.vdot(edges, _edges(decoding.oriented(stored, turn)) - _edges(stored)))
    gain = float(np.mean(gains))
    return gain > 0 if abs(gain) > _CLEARLY_BETTER else default


def _is_upright_by_shape(image: Image, photo: Path, turn: int) -> bool | None:
    width, height = decoding.header(photo).size
    if turn not in decoding.SIDEWAYS or width == height:
        return None
    return (image.width > image.height) != (width > height)


def _edges(image: Image) -> np.ndarray:
    """How strongly a thumbnail changes at each pixel, with a mean of 0 and a length of 1."""
    values = np.atleast_3d(np.nan_to_num(np.asarray(image.resize(_THUMBNAIL), np.float64)))
    strength = np.linalg.norm(np.concatenate(np.gradient(values, axis=(0, 1)), axis=2), axis=2)
    strength -= strength.mean()
    return strength / (np.linalg.norm(strength) or 1)

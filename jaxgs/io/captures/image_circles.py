"""The image circle of a fisheye. The sensor is black outside it, which is no part of the scene."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding, photos
from jaxgs.io.captures.capture import PANORAMA, Capture, Lens, Shot

if TYPE_CHECKING:
    from PIL.Image import Image

_PROBES = 6  # photos of each lens
_SIDE = 256  # pixels along the longer side of the thumbnails
_DARK = 32  # of 255; the noise and the stray light outside the circle stay under this
_RIM = 4  # pixels of a thumbnail, over which the light fades out, and by which the circle may be off centre
_LIT = 0.9  # the share of the ring inside the rim that must have light, or the dark is the scene's own
_LEAST_OUTSIDE = 0.01  # of a photo


def attach(capture: Capture) -> None:
    """Gives the shots of wide fisheyes the circle that their photos show, if they have none yet."""
    groups = collections.defaultdict(list)
    for shot in capture.shots:
        if shot.keeps_lens and shot.lens.model != PANORAMA and shot.image_circle is None:
            groups[shot.lens].append(shot)
    for lens, shots in groups.items():
        circle = _circle(lens, shots)
        for shot in shots:
            shot.image_circle = circle
    if names := [shot.name for shots in groups.values() for shot in shots if shot.image_circle]:
        capture.notes.append(f"masked the black around the image circle of {len(names)} photos, such as {names[0]}")


def mask(shot: Shot) -> Image:
    """White inside the shot's circle, at the size of its lens."""
    assert shot.image_circle is not None
    x, y, radius = shot.image_circle
    inside = _distances(x, y, shot.lens.size) <= radius
    return extras.require("PIL.Image").fromarray(np.uint8(255) * inside)


def _circle(lens: Lens, shots: Sequence[Shot]) -> tuple[float, float, float] | None:
    """The circle around the principal point that is lit up to its rim, and outside which no photo has any light."""
    size = photos.shrunk(lens.size, 1, _SIDE)
    scale = size[0] / lens.width
    is_lit = np.zeros(size[::-1], bool)
    for shot in shots[:: -(-len(shots) // _PROBES)]:
        upright = photos.was_posed_upright(shot, decoding.header(shot.path).size)
        photo = decoding.pixels(shot.path, upright, color_profiles=False)
        if photo.mode == "RGBA":  # what is transparent is empty space, and must be learnt as that
            return None
        is_lit |= np.asarray(photo.resize(size, reducing_gap=2)).max(axis=2) > _DARK
    x, y = lens.params[2:4]
    distances = _distances(x * scale, y * scale, size)
    outer = distances[is_lit].max(initial=0)
    radius = outer - _RIM
    ring = is_lit[(distances > radius - _RIM) & (distances <= radius)]
    if not ring.size or ring.mean() < _LIT or np.mean(distances > outer) < _LEAST_OUTSIDE:
        return None
    return x, y, float(radius / scale)


def _distances(x: float, y: float, size: tuple[int, int]) -> np.ndarray:
    """Of each pixel's centre from a point."""
    return np.hypot(np.arange(size[0]) + 0.5 - x, np.arange(size[1])[:, None] + 0.5 - y)

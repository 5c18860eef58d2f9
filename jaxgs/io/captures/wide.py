"""Lenses that `Camera` models itself, so that their photos need not be cut down to a pinhole's."""

import functools
import math
from typing import Any

import numpy as np

from jaxgs.io.captures import undistortion
from jaxgs.io.captures.capture import PANORAMA, Lens, Reading
from jaxgs.scene import Camera, rays

# Their terms are the first of OpenCV's four.
_FISHEYES = ("OPENCV_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "FISHEYE", "SIMPLE_FISHEYE")
USUAL_COVERAGE = 0.95  # undistorting an ordinary lens keeps more of a photo than this
_SEAM_GAP = 1 / 32  # of a panorama's width, on each side of its seam
_SEAM_SHARE = 0.6  # of the difference across that gap; the two edges of an ordinary photo differ by all of it


def panorama(width: int, height: int) -> Lens:
    """That of a photo of the whole sphere."""
    return Lens(PANORAMA, width, height, (width / (2 * math.pi), height / math.pi, width / 2, height / 2))


def looks_like_panorama(photo: Any) -> bool:
    """Whether a Pillow image is twice as wide as high, and is tagged as a panorama or has no seam at its sides.

    The shape alone does not tell, as phones and cinema cameras have it too.
    A 360° camera's tag does, if no editor has dropped it.
    """
    if abs(photo.width - 2 * photo.height) > 2:
        return False
    if b"equirectangular" in photo.info.get("xmp", b""):  # the ProjectionType of a photo sphere
        return True

    def difference(inset: int) -> float:
        left, right = (photo.crop((x, 0, x + 1, photo.height)).convert("L") for x in (inset, photo.width - 1 - inset))
        return float(abs(np.asarray(left, float) - np.asarray(right)).mean())

    return difference(0) < _SEAM_SHARE * difference(int(_SEAM_GAP * photo.width))


def keeps_lens(lens: Lens, reading: Reading) -> bool:
    """Whether the lens's photos are trained on as they are. Otherwise they are undistorted."""
    undistort = reading.undistort or reading.primitive == "surfel"  # surfels need pinhole cameras
    return lens.model == PANORAMA or (
        not undistort and lens.model in _FISHEYES and undistortion.pinhole(lens).coverage < USUAL_COVERAGE
    )


def with_lens(camera: Camera, lens: Lens) -> Camera:
    """The camera, whose K is the lens's at the photo's size, with the lens's model."""
    if lens.model == PANORAMA:
        return camera.replace(model="equirect")
    return camera.replace(model="fisheye", distortion=np.array([*lens.params[4:], 0.0, 0.0, 0.0, 0.0][:4]))


@functools.lru_cache(maxsize=8)
def pixels_with_rays(lens: Lens, width: int, height: int, by_range: bool) -> np.ndarray | None:
    """Which pixels of a photo of that size have a ray, or None if all do. `by_range` is as in `rays.py`."""
    if lens.model == PANORAMA:
        return None
    _, exists = _rays(lens, width, height, by_range)
    return None if exists.all() else exists


@functools.lru_cache(maxsize=8)
def axis_cosines(lens: Lens, width: int, height: int) -> np.ndarray:
    """For each pixel of a photo of that size, the cosine of its ray's angle to the lens's axis."""
    (_, _, z), _ = _rays(lens, width, height, by_range=True)
    return z.astype(np.float32)


def _rays(lens: Lens, width: int, height: int, by_range: bool) -> tuple[list[np.ndarray], np.ndarray]:
    viewmat: Any = np.eye(4)
    camera = with_lens(Camera(viewmat, lens.K, *lens.size), lens)
    x, y = np.meshgrid((np.arange(width) + 0.5) * lens.width / width, (np.arange(height) + 0.5) * lens.height / height)
    return rays.unproject(camera, x, y, np.ones(()), by_range)

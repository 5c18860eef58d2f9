"""The records of a COLMAP model that training needs, as both its binary and its text files give them.

jaxgs reads the files itself, because pycolmap reads on past the end of a cut file, and refuses a whole model for one
bad record or track. Tracks are not read. Nor are rigs and frames: the file of images holds each image's whole pose.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxgs.io.captures.capture import PANORAMA


class CameraRecord(NamedTuple):
    number: int
    model: str
    width: int
    height: int
    params: Sequence[float]


def in_colmaps_terms(camera: CameraRecord) -> CameraRecord:
    """Turns the panoramic camera of a fork of COLMAP into COLMAP's own, which has the same axes.

    `SPHERICAL` was that model's first name. SphereSfM's `SPHERE` has an unused focal length and a principal point.
    """
    if camera.model not in ("SPHERE", "SPHERICAL"):
        return camera
    size = (camera.width, camera.height)
    params = tuple(camera.params)
    is_centred = len(params) == 3 and np.allclose(params[1:], np.divide(size, 2), rtol=0, atol=0.5)
    if params in (size, ()) or (is_centred and abs(camera.width - 2 * camera.height) <= 1):
        return camera._replace(model=PANORAMA, params=size)
    return camera._replace(model=f"{camera.model} of anything but a whole, centred panorama")


class ImageRecord(NamedTuple):
    pose: Sequence[float]  # world to camera: a wxyz quaternion, then a translation
    camera: int
    name: str  # bytes that are not UTF-8 are kept as surrogates, as `os.listdir` keeps them


class PointRecords(NamedTuple):
    numbers: np.ndarray
    positions: np.ndarray
    colors: np.ndarray

"""From a browser's view to a camera for it, and from a rendering to its picture.

The browser stretches a picture over its window. So every window gets one of two fixed sizes, with
fx and fy chosen to undo the stretch, and resizing it never recompiles.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs.io import pictures
from jaxgs.scene import Camera, rotations
from jaxgs.splatting import Rendering

MODES = ("colour", "depth", "alpha")


class BrowserCamera(NamedTuple):
    """A browser's camera, with its position in the scene's coordinates. Its axes are those of a `Camera`."""

    wxyz: tuple[float, ...]  # camera to world
    position: tuple[float, ...]
    fov: float  # vertical, in radians
    aspect: float  # the window's width over its height

    @property
    def rotation(self) -> np.ndarray:
        """World to camera."""
        return np.array(_rotation(np.array(self.wxyz, np.float32))).T

    def camera(self, width: int, height: int, near: float) -> Camera:
        rotation = self.rotation
        viewmat: Any = np.eye(4, dtype=np.float32)
        viewmat[:3] = np.c_[rotation, -rotation @ self.position]
        focal = 0.5 / math.tan(self.fov / 2)
        K: Any = np.float32([[width * focal / self.aspect, 0, width / 2], [0, height * focal, height / 2], [0, 0, 1]])
        return Camera(viewmat, K, width, height, near=near, far=math.inf)


@jax.jit
def _rotation(wxyz: jax.Array) -> list[list[jax.Array]]:
    return rotations.rotation_rows(*wxyz)


def picture(rendering: Rendering, mode: str) -> np.ndarray:
    """One of `MODES` as `[H,W,3]` bytes. Depth runs from yellow, the nearest in view, to violet."""
    if mode == "colour":
        return pictures.to_uint8(rendering.image)
    if mode == "alpha":
        return pictures.to_uint8(np.repeat(np.asarray(rendering.alpha)[:, :, None], 3, axis=2))
    return pictures.depth_colors(
        rendering.depth, rendering.alpha, *pictures.depth_range(rendering.depth, rendering.alpha)
    )

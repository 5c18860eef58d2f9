"""Between pixels and points in the camera's frame, through any lens. It works on NumPy arrays as well as on JAX's.

Depth is z, or the range for `"equirect"`. With `by_range` it is the range for a fisheye too, as for ray Gaussians,
and the fisheye then sees its whole field.
"""

import math
from typing import Any

from jaxgs.scene import intrinsics
from jaxgs.scene.camera import Camera
from jaxgs.scene.distortion import Distortion

_ROUNDING = 1e-6  # radians
_TINY = 1e-24  # keeps a square root off zero, where it has no derivative


def has_range(camera: Camera, by_range: bool = False) -> bool:
    """Whether depth is the distance from the camera, and not z."""
    return camera.model == "equirect" or (by_range and camera.model == "fisheye")


def locate(camera: Camera, points: Any, by_range: bool = False) -> tuple[Any, Any, Any]:
    """The `[..., 2]` pixel coordinates and the depths of `[..., 3]` points, and which of them the image shows."""
    xp = points.__array_namespace__()
    K = camera.K
    x, y, depth = (points[..., i] for i in range(3))
    seen = depth > (-math.inf if camera.near < 0 else 0)  # only "ortho" can see behind itself
    if camera.model == "equirect":
        middle = middle_azimuth(camera)
        azimuth = (xp.arctan2(x, depth) - middle + math.pi) % (2 * math.pi) - math.pi + middle
        x, y = azimuth, xp.arctan2(y, xp.hypot(x, depth))
    elif camera.model == "fisheye":
        across = xp.sqrt(x * x + y * y + _TINY)
        x, y = (each * xp.arctan2(across, depth) / across for each in (x, y))
    elif camera.model == "pinhole":
        x, y = (each / xp.where(seen, depth, 1) for each in (x, y))
    if has_range(camera, by_range):
        depth = xp.sqrt(xp.sum(points * points, axis=-1))
        seen = depth > 0
    if camera.distortion is not None:
        distortion = Distortion.of(camera)
        seen &= x * x + y * y <= distortion.fold(camera)
        x, y, *_ = distortion.apply(xp.where(seen, x, 0), xp.where(seen, y, 0))
    x, y = intrinsics.to_pixels(K, [x, y])
    return xp.stack([x, y], axis=-1), depth, seen & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)


def middle_azimuth(camera: Camera) -> Any:
    """That of the middle of a panorama's image."""
    return intrinsics.from_pixels(camera.K, [camera.width / 2, camera.height / 2])[0]


def unproject(camera: Camera, x: Any, y: Any, depth: Any, by_range: bool = False) -> tuple[list[Any], Any]:
    """The components of the points at those pixel coordinates and depths, and which pixels have a ray at all.

    One past the distortion's fold has none, nor has one past a panorama's pole. Nor has one that looks 90° or more from
    a fisheye's axis, or with `by_range` 180°.
    """
    xp = x.__array_namespace__()
    K = camera.K
    x, y = intrinsics.from_pixels(K, [x, y])
    exists = xp.ones_like(x, dtype=bool)
    if camera.distortion is not None:
        distortion = Distortion.of(camera)
        x, y, exists = distortion.undo(x, y, distortion.fold(camera))
    if camera.model == "equirect":
        exists &= abs(y) <= math.pi / 2 + _ROUNDING
        return [depth * xp.cos(y) * xp.sin(x), depth * xp.sin(y), depth * xp.cos(y) * xp.cos(x)], exists
    if camera.model == "fisheye":
        angle = xp.sqrt(x * x + y * y + _TINY)
        exists &= angle < (math.pi if by_range else math.pi / 2)
        if by_range:
            sideways = depth * xp.sin(angle) / angle
            return [x * sideways, y * sideways, depth * xp.cos(angle)], exists
        x, y = (each * xp.tan(xp.where(exists, angle, 0)) / angle for each in (x, y))
    scale = xp.ones_like(depth) if camera.model == "ortho" else depth
    return [x * scale, y * scale, depth * xp.ones_like(x)], exists

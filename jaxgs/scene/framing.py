"""Cameras that find a scene by themselves."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from jaxgs._common import checks
from jaxgs.scene import upright
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians, check_gaussians, is_drawable
from jaxgs.scene.upright import Up

_SAMPLES = 50_000  # enough for stable quantiles
STRAY = 0.005  # the share of the subject that may fall outside the picture
# Beyond this many times the distance that holds three quarters of the opacity are floaters and sky.
_REACH = 3.0
_MARGIN = 1.08


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """The dense part of a scene, without its floaters and far background."""

    center: np.ndarray
    offsets: np.ndarray  # [M,3], from the centre to a sample of the Gaussians
    sizes: np.ndarray  # [M]
    weights: np.ndarray  # [M]

    @classmethod
    def of(cls, gaussians: Gaussians) -> Subject:
        """Finds the subject, on the host."""
        check_gaussians(gaussians)
        logits = np.asarray(gaussians.opacity_logits, np.float64)
        rows = np.flatnonzero(is_drawable(gaussians) & (logits > -30))
        if not len(rows):
            raise ValueError(f"there is nothing to frame: none of the {gaussians.count} Gaussians is visible")
        if len(rows) > _SAMPLES:
            rows = np.random.default_rng(0).choice(rows, _SAMPLES, replace=False)
        means = np.asarray(gaussians.means)[rows].astype(np.float64)
        sizes = np.exp(np.asarray(gaussians.log_scales)[rows].max(axis=1).astype(np.float64))
        weights = 1 / (1 + np.exp(-logits[rows]))
        distances = np.linalg.norm(means - _quantile(means, 0.5, weights), axis=1)
        near = distances <= _REACH * _quantile(distances, 0.75, weights)
        means, sizes, weights = means[near], sizes[near], weights[near]
        # Smooth surfaces have few, large Gaussians, so size counts. But a few huge, faint ones do not.
        sizes = np.minimum(sizes, _quantile(sizes, 0.95, weights))
        weights = weights * (sizes + 1e-30)
        center = (_quantile(means, STRAY, weights) + _quantile(means, 1 - STRAY, weights)) / 2
        return cls(center, means - center, sizes, weights)

    def distance(self, directions: list[np.ndarray], up: np.ndarray, aspect: float, fov: float) -> float:
        """How far from the centre a camera must stand, in any of `directions`, to see the subject whole."""
        slope = math.tan(math.radians(fov) / 2) / _MARGIN
        farthest = 0.0
        for back in directions:
            right = np.cross(up, back) / np.linalg.norm(np.cross(up, back))
            across, above = (abs(self.offsets @ axis) + 2 * self.sizes for axis in (right, np.cross(back, right)))
            needed = self.offsets @ back + np.maximum(across / aspect, above) / slope
            farthest = max(farthest, float(_quantile(needed, 1 - STRAY, self.weights)))
        # A subject too small for float32 at its position still needs an eye that differs from its centre.
        return max(farthest, 1e-4 * float(abs(self.center).max()), 1e-12)


def _quantile(values: np.ndarray, share: float, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf")


def check_view(azimuth_degrees: float, elevation_degrees: float, zoom: float = 1.0) -> None:
    if not math.isfinite(azimuth_degrees):
        raise ValueError(f"azimuth must be finite, got {azimuth_degrees}")
    if not -90 < elevation_degrees < 90:
        raise ValueError(f"elevation must be between -90 and 90 degrees, got {elevation_degrees}")
    if not 1e-3 <= zoom <= 1e3:
        raise ValueError(f"zoom must be from 0.001 to 1000, got {zoom}")


def checked_fov(degrees: float) -> float:
    if not 0 < degrees < 180:
        raise ValueError(f"the field of view must be between 0 and 180 degrees, got {degrees}")
    return degrees


def direction(up: Up, azimuth_degrees: float, elevation_degrees: float) -> np.ndarray:
    """The unit vector from a subject to its camera. With `"-y"` up, azimuth 0 looks along +z."""
    check_view(azimuth_degrees, elevation_degrees)
    _, vertical, front = -upright.level_axes(up)
    azimuth, elevation = math.radians(azimuth_degrees), math.radians(elevation_degrees)
    level = math.cos(azimuth) * front + math.sin(azimuth) * np.cross(vertical, front)
    return math.cos(elevation) * level + math.sin(elevation) * vertical


def orbit(
    gaussians: Gaussians,
    count: int,
    *,
    width: int,
    height: int,
    up: Up = "-y",
    azimuth_degrees: float = 0.0,
    elevation_degrees: float = 20.0,
    fov_y_degrees: float = 40.0,
    zoom: float = 1.0,
) -> list[Camera]:
    """Cameras on one circle, evenly spaced, that each see the scene's dense part whole.

    Floaters and a distant background are ignored. This runs on the host, so not under `jit`.

    Args:
        gaussians: The scene.
        count: The number of cameras.
        width: The pictures' width in pixels.
        height: Their height.
        up: The direction that points up: an axis such as `"z"`, or a vector.
        azimuth_degrees: Where on the circle the first camera is. With `"-y"` up, 0 looks along +z.
        elevation_degrees: The cameras' angle above the horizon.
        fov_y_degrees: The vertical field of view.
        zoom: Divides the cameras' distance.

    Returns:
        The pinhole cameras, in order.

    Example:
        >>> from jaxgs.scene import framing, synthetic
        >>> len(framing.orbit(synthetic.knot(2000), 12, width=96, height=72))
        12
    """
    count = checks.static_int("count", count, 1)
    aspect = checks.static_int("width", width, 1) / checks.static_int("height", height, 1)
    checked_fov(fov_y_degrees)
    check_view(azimuth_degrees, elevation_degrees, zoom)
    vertical = upright.vector(up)
    directions = [direction(up, azimuth_degrees + 360 * i / count, elevation_degrees) for i in range(count)]
    subject = Subject.of(gaussians)
    distance = subject.distance(directions[:: -(-count // 24)], vertical, aspect, fov_y_degrees) / zoom
    return [
        Camera.look_at(
            subject.center + distance * back,
            subject.center,
            vertical,
            width=width,
            height=height,
            fov_y_degrees=fov_y_degrees,
        ).replace(near=near_plane(distance), far=math.inf)
        for back in directions
    ]


def near_plane(distance: float) -> float:
    """A near plane in the scene's own units. It is static, so a power of ten spares recompiles."""
    return 10.0 ** round(math.log10(distance) - 2.5)


def frame(gaussians: Gaussians, *, width: int, height: int, up: Up = "-y", **view: float) -> Camera:
    """One camera that sees the scene's dense part whole.

    Args:
        gaussians: The scene.
        width: The picture's width in pixels.
        height: Its height.
        up: The direction that points up: an axis such as `"z"`, or a vector.
        **view: `azimuth_degrees`, `elevation_degrees`, `fov_y_degrees` and `zoom`, as in `orbit`.

    Returns:
        The pinhole camera.
    """
    return orbit(gaussians, 1, width=width, height=height, up=up, **view)[0]

"""Which way is up: as users name it, or as cameras were held. On the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from jaxgs._common import checks
from jaxgs.scene import pinholes
from jaxgs.scene.camera import Camera

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
Up = Axis | Sequence[float] | np.ndarray

USUAL = np.array([0.0, -1.0, 0.0])  # 3DGS scenes inherit COLMAP's axes, in which y points roughly down

_ROLL = 0.1  # radians; a camera that is rolled by much more counts for little
_AGREEING = 0.4  # the length of a mean of unit vectors from which they count as pointing one way
_MEAN_UP = 0.002  # the weight of the cameras' mean up, which decides only what their horizons leave open


def vector(up: Up) -> np.ndarray:
    """The unit vector of an axis, or of three numbers."""
    if isinstance(up, str):
        checks.one_of("up", up, get_args(Axis))
        return np.eye(3)["xyz".index(up[-1])] * (-1 if up[0] == "-" else 1)
    numbers = np.asarray(up, np.float64)
    if numbers.shape != (3,) or not np.isfinite(numbers).all() or not numbers.any():
        raise ValueError(f"up must be an axis such as -y, or three finite numbers that are not all 0, got {up!r:.80}")
    numbers = numbers / abs(numbers).max()
    return numbers / np.linalg.norm(numbers)


def as_text(up: np.ndarray) -> str:
    """Its three numbers, with commas between them."""
    return ",".join(f"{value + 0.0:g}" for value in up.round(3))


def level_axes(up: Up) -> np.ndarray:
    """The rotation that turns `up` to −y. Its rows are right, down and forward, for a camera at azimuth 0."""
    down = -vector(up)
    axis = int(abs(down).argmax())
    forward = np.eye(3)[(axis + 1) % 3] * np.sign(down[axis]) * (-1 if axis == 2 else 1)
    forward = vector(forward - (forward @ down) * down)
    return np.stack([np.cross(down, forward), down, forward])


def of_cameras(cameras: Sequence[Camera], quarter_turns: Sequence[int] | None = None) -> np.ndarray:
    """The direction at right angles to all horizons: people tilt a camera up and down, but hardly roll it.

    `quarter_turns` say how often each photo must be turned clockwise to be upright.
    """
    turns = [0] * len(cameras) if quarter_turns is None else quarter_turns
    held = map(pinholes.turned, map(pinholes.as_pinhole, cameras), turns)
    rotations = np.array([camera.viewmat[:3, :3] for camera in held])
    rights, tops = rotations[:, 0], -rotations[:, 1]
    mean = tops.mean(axis=0)
    ahead = rotations[:, 2].mean(axis=0)
    if np.linalg.norm(mean) < _AGREEING < np.linalg.norm(ahead):  # they look down on the scene, as from a drone
        mean = -ahead
    if np.linalg.norm(mean) < 1e-3:
        return USUAL
    up = mean = vector(mean)
    for _ in range(20):
        weights = 1 / (1 + (rights @ up / _ROLL) ** 2) ** 2
        horizons = (rights.T * weights) @ rights / weights.sum()
        up = vector(np.linalg.solve(horizons + _MEAN_UP * np.eye(3), mean))
    return up


def turns_to_upright(pinhole: Camera, up: np.ndarray) -> int:
    """The quarter turns that bring `up` nearest to the top of the picture. A view along `up` needs none."""
    x, y, _ = np.asarray(pinhole.viewmat)[:3, :3] @ up
    return int(np.argmax([-y, -x, y, x])) if np.hypot(x, y) > 0.3 else 0

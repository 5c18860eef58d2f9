"""A rolling shutter: how the camera moves from its first row to its last. `shutter.h` has the same in C++.

Time runs from 0 at the first row's centre to 1 at the last's. The camera's centre goes along a straight line, and
it turns steadily about one axis. Vectors are lists of arrays.
"""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgs._common.vectors import Vector, cross, dot
from jaxgs.scene import rotations
from jaxgs.scene.camera import Camera

_TERMS = 10  # of the series for a sine and a cosine; enough for half a turn
_SMALL_SINE_SQUARED = 1e-4


class Motion(NamedTuple):
    """In the frame of the first row."""

    turn: Vector  # the rotation vector by which the world seems to turn
    shift: Vector  # of the camera's centre

    @classmethod
    def of(cls, camera: Camera) -> Motion:
        assert camera.viewmat_end is not None
        start, end = camera.viewmat, camera.viewmat_end
        rotation = rotations.matmul(end[:3, :3], rotations.inverse(start[:3, :3]))
        sines = [(rotation[i - 1, i - 2] - rotation[i - 2, i - 1]) / 2 for i in range(3)]
        squared = dot(sines, sines)
        cosine = (jnp.trace(rotation) - 1) / 2
        small = (squared < _SMALL_SINE_SQUARED) & (cosine > 0)
        sine = jnp.sqrt(jnp.where(small, 1.0, squared))
        factor = jnp.where(small, 1 + squared / 6 + 3 / 40 * squared**2, jnp.arctan2(sine, cosine) / sine)
        return cls([factor * each for each in sines], list(start[:3, 3] - rotations.matmul(end[:3, 3], rotation)))

    def turned(self, vector: Vector, time: Array) -> Vector:
        """By Rodrigues' formula. A negative time turns back."""
        squared = time * time * dot(self.turn, self.turn)
        sinc = versine = jnp.zeros_like(squared)  # sin(a) / a, and 2 (1 − cos a) / a²
        for k in reversed(range(_TERMS)):
            sinc = 1 - sinc * squared / ((2 * k + 2) * (2 * k + 3))
            versine = 1 - versine * squared / ((2 * k + 3) * (2 * k + 4))
        once = cross(self.turn, vector)
        twice = cross(self.turn, once)
        return [vector[i] + time * (sinc * once[i] + time / 2 * versine * twice[i]) for i in range(3)]

    def seen_at(self, point: Vector, time: Array) -> Vector:
        """A point of the first row's frame, in the camera's frame at that time."""
        return self.turned([point[i] - time * self.shift[i] for i in range(3)], time)

    def velocity(self, seen: Vector, time: Array) -> Vector:
        """The derivative of `seen_at` by time, from its result."""
        return [a - b for a, b in zip(cross(self.turn, seen), self.turned(self.shift, time), strict=True)]

    def in_first_frame(self, seen: Vector, time: Array) -> Vector:
        """The inverse of `seen_at`."""
        return [each + time * shift for each, shift in zip(self.turned(seen, -time), self.shift, strict=True)]


def time_per_row(camera: Camera) -> float:
    return 1 / max(camera.height - 1, 1)


def middle_position(camera: Camera) -> Array:
    """The camera's centre halfway through the picture, from which colours are seen."""
    if camera.viewmat_end is None:
        return camera.position
    return (camera.position + camera.replace(viewmat=camera.viewmat_end).position) / 2

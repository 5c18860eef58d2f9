"""Rotations and rigid motions. Quaternions are wxyz."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Float

# Below this squared angle the closed forms cancel in float32, and their series are exact in float64.
_SMALL_ANGLE_SQUARED = 0.1


def matmul(a: Array, b: Array) -> Array:
    """A matrix product in full precision: TF32 and bfloat16 would move splats visibly."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def inverse(matrix: Any) -> Any:
    """The inverse of `[..., 3, 3]` NumPy or JAX matrices. It stays finite for the zeros that pad a batch."""
    xp = matrix.__array_namespace__()
    cofactors = xp.linalg.cross(xp.roll(matrix, -1, axis=-2), xp.roll(matrix, -2, axis=-2))
    determinant = xp.sum(matrix[..., :1, :] * cofactors[..., :1, :], axis=-1, keepdims=True)
    return cofactors.mT / xp.where(determinant == 0, 1, determinant)


def unit(*components: Array) -> list[Array]:
    """Scales vectors, given by component, to unit length. Zero stays zero, with a finite gradient."""
    largest = lax.stop_gradient(jnp.abs(components[0]))
    for component in components[1:]:
        largest = jnp.maximum(largest, lax.stop_gradient(jnp.abs(component)))
    # Dividing first keeps the squares of very long and very short vectors in range.
    scaled = [component / jnp.where(largest > 0, largest, 1.0) for component in components]
    length_squared = sum(component * component for component in scaled)
    factor = lax.rsqrt(jnp.where(largest > 0, length_squared, 1.0))
    return [component * factor for component in scaled]


def rotation_rows(w: Array, x: Array, y: Array, z: Array) -> list[list[Array]]:
    """The entries of the rotation matrix of a quaternion of any nonzero length, row by row."""
    w, x, y, z = unit(w, x, y, z)
    return [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]


def exp_twist(twist: Float[Array, "6"]) -> Float[Array, "4 4"]:
    """The rigid motion of a twist (translation, then rotation), smooth at zero."""
    angle_squared = jnp.sum(twist[3:] ** 2)
    small = angle_squared < _SMALL_ANGLE_SQUARED
    angle = jnp.sqrt(jnp.where(small, 1.0, angle_squared))

    def series(order: int) -> Array:
        """The sum over k of (−angle²)ᵏ / (2k + order)!."""
        total = jnp.zeros_like(angle_squared)
        for k in reversed(range(6)):
            total = 1 - total * angle_squared / ((2 * k + order + 1) * (2 * k + order + 2))
        return total / (1, 2, 6)[order - 1]

    first = jnp.where(small, series(1), jnp.sin(angle) / angle)
    second = jnp.where(small, series(2), (1 - jnp.cos(angle)) / angle**2)
    third = jnp.where(small, series(3), (angle - jnp.sin(angle)) / angle**3)

    identity = jnp.eye(3, dtype=twist.dtype)
    cross = jnp.cross(identity, twist[None, 3:])
    cross_squared = matmul(cross, cross)
    rotation = identity + first * cross + second * cross_squared
    translation = matmul(identity + second * cross + third * cross_squared, twist[:3])
    return rigid(rotation, translation)


def rigid(rotation: Float[Array, "3 3"], translation: Float[Array, "3"]) -> Float[Array, "4 4"]:
    """The homogeneous matrix that rotates and then translates."""
    return jnp.eye(4, dtype=rotation.dtype).at[:3, :3].set(rotation).at[:3, 3].set(translation)

"""Real spherical harmonics up to degree 4, in the order and with the signs of 3DGS files."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxgs._common.columns import join, stage
from jaxgs.scene.rotations import unit

if TYPE_CHECKING:
    from jaxtyping import Float

MAX_DEGREE = 4
Y00 = 0.5 / math.sqrt(math.pi)  # the constant harmonic


def degree_of(coefficients: int, name: str = "sh") -> int:
    """The degree that has this many coefficients a channel."""
    sizes = [(degree + 1) ** 2 for degree in range(MAX_DEGREE + 1)]
    if coefficients not in sizes:
        raise ValueError(f"{name} must have K = 1, 4, 9, 16 or 25 coefficients, got K = {coefficients}")
    return sizes.index(coefficients)


def basis(x: Array, y: Array, z: Array, degree: int) -> list[Array]:
    """The (degree + 1)² harmonics at unit vectors, by the recurrence for Legendre functions."""
    harmonics = {}
    cosine, sine = jnp.ones_like(x), jnp.zeros_like(x)  # the parts of (x + iy)ᵐ
    for m in range(degree + 1):
        previous: Array | float = 0.0
        legendre: Array | float = (-1.0) ** m * math.prod(range(1, 2 * m, 2))
        for n in range(m, degree + 1):
            norm = Y00 * math.sqrt((2 if m else 1) * (2 * n + 1) / math.perm(n + m, 2 * m))
            harmonics[n * (n + 1) - m] = norm * legendre * sine
            harmonics[n * (n + 1) + m] = norm * legendre * cosine
            previous, legendre = legendre, ((2 * n + 1) * z * legendre - (n + m) * previous) / (n + 1 - m)
        cosine, sine = x * cosine - y * sine, x * sine + y * cosine
    return [harmonics[index] for index in sorted(harmonics)]


def evaluate(sh: Float[Array, "n k c"], directions: list[Array], degree: int) -> Float[Array, "n c"]:
    """`spherical_harmonics` for directions given as three columns."""
    if degree == 0:
        return Y00 * sh[:, 0]
    x, y, z = stage(unit(*directions))
    harmonics = stage(join(basis(x, y, z, degree)))
    return jnp.sum(harmonics[:, :, None] * sh[:, : harmonics.shape[1]], axis=1)

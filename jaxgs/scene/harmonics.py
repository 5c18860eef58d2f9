"""Real spherical harmonics up to degree 4, in the order and with the signs of 3DGS files."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.columns import join, split, stage
from jaxgs._dispatch.meshes import on_any_mesh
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


def spherical_harmonics(
    sh: Float[Array, "n k c"], directions: Float[Array, "n 3"], *, degree: int | None = None
) -> Float[Array, "n c"]:
    """Evaluates real spherical harmonics along directions.

    Args:
        sh: The coefficients of degree 0 to 4: K is 1, 4, 9, 16 or 25.
        directions: Of any length.
        degree: The highest degree to use; all by default.

    Returns:
        Each channel's value. `render` adds 0.5 to it and clamps it at 0; this function does neither.

    Example:
        >>> import jaxgs, numpy as np
        >>> value = jaxgs.spherical_harmonics(np.ones((1, 1, 1)), np.array([[0.0, 0.0, 2.0]]))
        >>> round(value.item(), 3)  # 1 / sqrt(4π)
        0.282
    """
    shapes = checks.Shapes()
    shapes.check("sh", sh, "N K C")
    shapes.check("directions", directions, "N 3")
    stored = degree_of(shapes["K"])
    degree = stored if degree is None else checks.static_int("degree", degree, 0, stored)
    return _spherical_harmonics(sh, directions, degree)


@functools.partial(jax.jit, static_argnames="degree")
@on_any_mesh
def _spherical_harmonics(sh: Array, directions: Array, degree: int) -> Array:
    dtype = checks.float_dtype(sh, directions)
    # A bad row gives NaN with no gradient: times a zero cotangent it would spoil a shared input's, such as a camera's.
    good = (jnp.isfinite(sh).all(axis=(1, 2)) & jnp.isfinite(directions).all(axis=1))[:, None]
    sh = jnp.where(good[..., None], sh.astype(dtype), 0.0)
    directions = jnp.where(good, directions.astype(dtype), 0.0)
    return jnp.where(good, evaluate(sh, split(directions), degree), jnp.nan)


def evaluate(sh: Float[Array, "n k c"], directions: list[Array], degree: int) -> Float[Array, "n c"]:
    """`spherical_harmonics` for directions given as three columns."""
    if degree == 0:
        return Y00 * sh[:, 0]
    x, y, z = stage(unit(*directions))
    harmonics = stage(join(basis(x, y, z, degree)))
    return jnp.sum(harmonics[:, :, None] * sh[:, : harmonics.shape[1]], axis=1)

"""A pyramid around the cone of rays that meet an ellipsoid. `pyramids.h` has the same in C++."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import stage
from jaxgs._common.vectors import Vector, cross, dot
from jaxgs.scene.spreads import Factor, Matrix

# An ellipsoid has no outline if it comes closer than this to the camera, or to a pinhole's plane. The measure is
# 1 − (its extent / its distance)².
CLEAR = 0.01
_EDGES = 12  # the pyramid is then 3.5% wider than the cone


class Pyramid(NamedTuple):
    """The first two fields have a first axis of edges."""

    edges: Vector  # of length 1; they go round anticlockwise about `axis`
    arcs: Array  # at least the angle from each edge to the next
    axis: Vector  # every direction in the pyramid has a positive product with it
    exists: Array


def pyramid_around(point: Vector, spread: Matrix) -> Pyramid:
    """Where the ellipsoid is the unit sphere, at a distance D, the cone has the radius 1 / sqrt(1 − 1 / D²) there."""
    factor = Factor.of(spread)
    x, y, z = factor.solve(point)
    inverse = lax.rsqrt(x * x + y * y + z * z)
    clear = 1 - inverse * inverse
    x, y, z = stage([each * inverse for each in (x, y, z)])
    # Two unit vectors at right angles to that one, as in Duff et al. 2017.
    sign = jnp.where(z < 0, -1, 1).astype(z.dtype)
    turn = -1 / (sign + z)
    across = [[1 + sign * x * x * turn, sign * x * y * turn, -sign * x], [x * y * turn, sign + y * y * turn, -y]]
    radius = lax.rsqrt(clear) / math.cos(math.pi / _EDGES)
    first, second = stage([[radius * each for each in factor.times(unit)] for unit in across])
    angles = 2 * math.pi / _EDGES * jnp.arange(_EDGES, dtype=z.dtype)[:, None]
    edges = [point[i][None] + jnp.cos(angles) * first[i][None] + jnp.sin(angles) * second[i][None] for i in range(3)]
    edges = stage([each * lax.rsqrt(dot(edges, edges)) for each in edges])
    squared = sum((each - following(each)) ** 2 for each in edges)
    return Pyramid(edges, jnp.sqrt(squared) * (1 + squared / 7), cross(first, second), clear > CLEAR)


def following(of_edges: Array) -> Array:
    """Each edge's value at the next edge."""
    return jnp.roll(of_edges, -1, axis=0)

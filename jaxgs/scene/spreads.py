"""The shapes of ellipses and ellipsoids. `spreads.h` has the same in C++.

A *spread* is a symmetric matrix S. The half-extent along a unit vector n is sqrt(nᵀ S n). Vectors and matrices are
lists of `[N]` arrays.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgs._common.columns import stage
from jaxgs._common.vectors import Vector, dot

Matrix = list[Vector]


class Factor(NamedTuple):
    """The lower triangular L with L Lᵀ = S, by Cholesky's method. It takes the unit sphere to the ellipsoid."""

    xx: Array
    yx: Array
    yy: Array
    zx: Array
    zy: Array
    zz: Array

    @classmethod
    def of(cls, spread: Matrix) -> Factor:
        xx = jnp.sqrt(spread[0][0])
        yx, zx = spread[1][0] / xx, spread[2][0] / xx
        yy = jnp.sqrt(spread[1][1] - yx * yx)
        zy = (spread[2][1] - zx * yx) / yy
        return cls(xx, yx, yy, zx, zy, jnp.sqrt(spread[2][2] - zx * zx - zy * zy))

    def times(self, vector: Vector) -> Vector:
        x, y, z = vector
        return [self.xx * x, self.yx * x + self.yy * y, self.zx * x + self.zy * y + self.zz * z]

    def solve(self, vector: Vector) -> Vector:
        x = vector[0] * (1 / self.xx)
        y = (vector[1] - self.yx * x) * (1 / self.yy)
        return [x, y, (vector[2] - self.zx * x - self.zy * y) * (1 / self.zz)]

    def solve_transposed(self, vector: Vector) -> Vector:
        z = vector[2] * (1 / self.zz)
        y = (vector[1] - self.zy * z) * (1 / self.yy)
        return [(vector[0] - self.yx * y - self.zx * z) * (1 / self.xx), y, z]


def spread_of(axes: Matrix) -> Matrix:
    rows = [list(row) for row in zip(*axes, strict=True)]
    return [[dot(left, right) for right in rows] for left in rows]


def trace(spread: Matrix) -> Any:
    return sum(row[i] for i, row in enumerate(spread))


def plus_diagonal(spread: Matrix, amount: Array) -> Matrix:
    return [[entry + amount if i == j else entry for j, entry in enumerate(row)] for i, row in enumerate(spread)]


def mapped(spread: Matrix, rows: Matrix) -> Matrix:
    """J S Jᵀ, for a J with these rows."""

    def product(a: Vector, b: Vector) -> Any:
        return sum(left * right for left, right in zip(a, b, strict=True))

    halfway = stage([[product(row, column) for column in spread] for row in rows])
    return [[product(left, right) for right in rows] for left in halfway]


def widened(spread: Matrix, radii: Vector) -> Matrix:
    """Holds every point of the spread, moved by any point of an upright ellipsoid with these radii.

    For any positive a and b, (a + b) (A / a + B / b) holds the sum of A and B. These make its trace the least.
    """
    tiny = jnp.finfo(radii[0].dtype).tiny
    own = jnp.sqrt(trace(spread) + tiny)
    added = jnp.sqrt(sum(radius**2 for radius in radii) + tiny)
    return [
        [(own + added) * (entry / own + (radii[i] ** 2 / added if i == j else 0)) for j, entry in enumerate(row)]
        for i, row in enumerate(spread)
    ]

"""A Gaussian in a voxel grid, as the back ends work on it. `ellipsoid.h` and `placement.h` have the same in C++.

Positions are in voxels, with voxel (0, 0, 0) centred on the origin. A row of nine numbers holds the Gaussian's
centre and an upper triangular matrix U, row by row. The Mahalanobis distance of a point at offset d is |U d|.
That is a sum of three squares, so nothing cancels for a thin Gaussian. The last square has only dz in it and the
second no dx, which gives the range of y in each layer and the range of x in each line.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, split
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs.perception.grid import VoxelGrid
from jaxgs.scene.rotations import rotation_rows

COLUMNS = 9
# Scales are held between this many times a voxel's longest side and the inverse, so that no product below overflows in
# float32. A Gaussian at either limit is already flat over the grid, or a point in its voxel.
_SCALE_LIMIT = 1e8
MAX_ASPECT = 1e4  # of a voxel's longest side to its shortest; it keeps the least scale far under the shortest
_ROUNDING = 1e-5  # a box is widened by this share of the numbers that give it


class Fields(NamedTuple):
    """The operator's arrays, or their gradients."""

    means: Array
    quats: Array
    scales: Array
    opacities: Array
    features: Array

    def usable(self) -> Array:
        """Which Gaussians are finite and have a rotation."""
        return finite_rows(*self) & jnp.any(self.quats != 0, axis=1)


class Ellipsoids(NamedTuple):
    rows: Array  # [N,9]
    values: Array  # [N,F]: opacity times features
    boxes: Array  # int32 [N,6]: the first x, y and z within the cutoff and the grid, and how many there are of each


class Extent(NamedTuple):
    """The static arguments."""

    grid: VoxelGrid
    cutoff: float

    @property
    def shape(self) -> tuple[int, ...]:
        """X, Y and Z."""
        return self.grid.shape


def place(extent: Extent, fields: Fields) -> Ellipsoids:
    """A Gaussian that is not usable has an empty box."""
    (grid, cutoff) = extent
    kept = fields.usable()
    means, quats, scales, opacities, features = keep_rows(kept, fields)
    rotation = rotation_rows(*split(quats))
    unit = max(grid.size)
    sizes = [jnp.clip(abs(scale) / unit, 1 / _SCALE_LIMIT, _SCALE_LIMIT) for scale in split(scales)]
    stretch = [unit / size for size in grid.size]
    # The covariance is A Aᵀ, and its inverse B Bᵀ.
    a = [
        [entry * size * k for entry, size in zip(row, sizes, strict=True)]
        for row, k in zip(rotation, stretch, strict=True)
    ]
    b = [
        [entry / size / k for entry, size in zip(row, sizes, strict=True)]
        for row, k in zip(rotation, stretch, strict=True)
    ]
    deviations = [jnp.sqrt(_dot(row, row)) for row in a]
    # U's first row is that of the inverse covariance over the root of its first entry. Its last entry is one over the
    # deviation of z. The middle row follows from the determinant, and from the regression of y on z.
    xx = jnp.sqrt(_dot(b[0], b[0]))
    yy = deviations[2] / (sizes[2] * stretch[2]) / (xx * sizes[0] * stretch[0]) / (sizes[1] * stretch[1])
    yz = -yy * _dot(a[1], [entry / deviations[2] for entry in a[2]]) / deviations[2]
    first = [entry / xx for entry in b[0]]
    centre = [(mean - low) / size - 0.5 for mean, low, size in zip(split(means), grid.low, grid.size, strict=True)]
    rows = join([*centre, xx, _dot(first, b[1]), _dot(first, b[2]), yy, yz, 1 / deviations[2]])

    firsts, counts = [], []
    for middle, deviation, count in zip(*lax.stop_gradient((centre, deviations)), grid.shape, strict=True):
        kept &= jnp.isfinite(middle)
        radius = cutoff * deviation * (1 + _ROUNDING) + _ROUNDING * abs(middle)
        firsts.append(jnp.ceil(jnp.clip(middle - radius, 0, count)).astype(jnp.int32))
        counts.append(jnp.floor(jnp.clip(middle + radius, -1, count - 1)).astype(jnp.int32) + 1 - firsts[-1])
    kept &= (counts[0] > 0) & (counts[1] > 0) & (counts[2] > 0)
    boxes = join([jnp.where(kept, column, 0) for column in (*firsts, *counts)])
    return Ellipsoids(rows, opacities[:, None] * features, boxes)


def _dot(a: Sequence[Array], b: Sequence[Array]) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def weight(row: Sequence[Array], voxel: Sequence[Array], cutoff: float) -> Array:
    """exp(−m²/2) at a voxel, or 0 beyond the cutoff."""
    dx, dy, dz = (voxel[axis] - row[axis] for axis in range(3))
    squared = (row[3] * dx + row[4] * dy + row[5] * dz) ** 2 + (row[6] * dy + row[7] * dz) ** 2 + (row[8] * dz) ** 2
    return jnp.where(squared <= cutoff**2, jnp.exp(-0.5 * squared), 0)


def volumes(boxes: Array) -> Array:
    """The number of voxels in each box."""
    return boxes[:, 3] * boxes[:, 4] * boxes[:, 5]

"""A coarse grid over an image, with a cone around the rays of each cell. `cells.h` reads it in C++.

It tells which part of an image a large ellipsoid may show in, however the lens bends and the shutter moves.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import stage
from jaxgs._common.vectors import Vector, dot
from jaxgs.scene import pixel_rays, rotations, spreads
from jaxgs.scene.camera import Camera
from jaxgs.scene.spreads import Matrix

CELLS = 256
_AT_ONCE = 16  # cells; it bounds the memory for many ellipsoids
_STEPS = 4  # a cell's rays are sampled on a grid of this many steps a side
_BETWEEN = 1.1  # of the longest step: how far a ray may lie from its nearest sample. On an even grid it is 0.71
_LARGER = 1.02  # the ellipsoid's squared size for finding a separating plane, so that rounding does not spoil it


class Cells(NamedTuple):
    """Each array has a number for each cell."""

    x: Array  # its middle, in pixels, or NaN if none of it has a ray
    y: Array
    axis: Vector  # of its cone
    sine: Array  # of the angle from that axis to the cone's side; infinite from 90° on
    cosine: Array
    origin: Vector  # of the ray at its middle


class Grid(NamedTuple):
    cells: Cells
    half_size: Vector  # of a cell, in pixels
    shift: Array  # how far a ray's origin may lie from its cell's


def has_grid(camera: Camera) -> bool:
    """The others need none: their outlines are exact, or their rays form no cones."""
    return camera.model != "ortho" and not (camera.model == "pinhole" and camera.is_simple)


def grid_of(camera: Camera) -> Grid:
    """It has no gradient."""
    camera = lax.stop_gradient(jax.tree.map(jnp.asarray, camera))
    columns = 2 ** min(max(round(math.log2(CELLS * camera.width / camera.height) / 2), 0), 8)
    counts, sizes = (CELLS // columns, columns), (camera.height, camera.width)
    # The samples go one step past the image, since a ray may exist between samples that have none.
    steps = [size / (count * _STEPS) for size, count in zip(sizes, counts, strict=True)]
    lines = [jnp.arange(-1, count * _STEPS + 2, dtype=camera.K.dtype) for count in counts]
    y, x = jnp.meshgrid(*(line * step for line, step in zip(lines, steps, strict=True)), indexing="ij")
    direction, origin, exists = pixel_rays.rays_at(camera, x, y)

    def in_cells(samples: Array, margin: int = 0) -> Array:
        """`[..., side, side, CELLS]`, from `[..., rows of samples, columns of samples]`."""
        within = jnp.arange(1 - margin, _STEPS + 2 + margin)
        row, column = jnp.divmod(jnp.arange(CELLS), columns)
        return samples[
            ..., within[:, None, None] + _STEPS * row[None, None], (within[:, None] + _STEPS * column[None])[None]
        ]

    def longest(vectors: Array) -> Array:
        return jnp.sqrt(jnp.square(vectors).sum(axis=0).max(axis=(0, 1)))

    directions = in_cells(jnp.stack(rotations.unit(*direction)))
    axis = directions[:, _STEPS // 2, _STEPS // 2]
    step = jnp.maximum(*(longest(jnp.diff(directions, axis=along)) for along in (1, 2)))
    angle = 2 * jnp.arcsin(jnp.minimum(longest(directions - axis[:, None, None]) / 2, 1)) + _BETWEEN * step
    middles = in_cells(jnp.stack([x, y, *(origin or [jnp.zeros_like(x)] * 3)]))[:, _STEPS // 2, _STEPS // 2]
    has_rays = in_cells(exists, margin=1).any(axis=(0, 1)) | ~exists.any()
    sine = jnp.where(angle < math.pi / 2, jnp.sin(angle), jnp.inf)
    cells = Cells(
        jnp.where(has_rays, middles[0], jnp.nan), middles[1], list(axis), sine, jnp.cos(angle), list(middles[2:])
    )
    travel = [each[1 + _STEPS // 2, 1] - each[1, 1] for each in origin or [jnp.zeros_like(x)] * 3]
    half_size = [jnp.full_like(sine[0], step * _STEPS / 2) for step in steps[::-1]]
    return Grid(cells, half_size, jnp.sqrt(dot(travel, travel)))


def box_of(point: Vector, spread: Matrix, grid: Grid) -> tuple[Vector, Vector]:
    """The low and high corners of the cells whose rays may meet each ellipsoid. With none, low > high."""
    spread = spreads.widened(spread, [jnp.broadcast_to(grid.shift, point[0].shape)] * 3)
    squared_radius = spreads.trace(spread)
    shape = jax.tree.map(lambda each: each[None], stage((point, spreads.Factor.of(spread), squared_radius)))

    def grown(box: tuple[Vector, Vector], cells: Cells) -> tuple[tuple[Vector, Vector], None]:
        cells = jax.tree.map(lambda each: each[:, None], cells)
        meets = stage(~_misses(cells, *shape) & ~jnp.isnan(cells.x))
        middles = cells.x, cells.y
        low = [jnp.minimum(box[0][i], jnp.where(meets, middles[i], jnp.inf).min(axis=0)) for i in range(2)]
        high = [jnp.maximum(box[1][i], jnp.where(meets, middles[i], -jnp.inf).max(axis=0)) for i in range(2)]
        return (low, high), None

    far = jnp.full_like(squared_radius + point[0] + grid.cells.sine[0], jnp.inf)
    groups = jax.tree.map(lambda each: each.reshape(-1, _AT_ONCE), grid.cells)
    low, high = lax.scan(grown, ([far] * 2, [-far] * 2), groups)[0]
    return [low[i] - grid.half_size[i] for i in range(2)], [high[i] + grid.half_size[i] for i in range(2)]


def _misses(cells: Cells, point: Vector, factor: spreads.Factor, squared_radius: Array) -> Array:
    """Whether the cone passes the sphere around the ellipsoid, or a plane through its tip separates the two.

    The plane is found where the ellipsoid is the unit sphere around o. It touches that sphere on the side of the
    cone's axis d.
    """
    offset = [point[i] - cells.origin[i] for i in range(3)]
    nearest = jnp.sqrt(dot(offset, offset) - squared_radius) * cells.cosine - jnp.sqrt(squared_radius) * cells.sine
    o, d = factor.solve(offset), factor.solve(cells.axis)
    distance_squared = dot(o, o)
    along = dot(o, d) / distance_squared
    aside = [d[i] - along * o[i] for i in range(3)]
    outwards = jnp.sqrt((distance_squared / _LARGER - 1) * distance_squared / dot(aside, aside))
    normal = [outwards * aside[i] - o[i] for i in range(3)]
    unwhitened = factor.solve_transposed(normal)
    separates = dot(normal, o) < -jnp.sqrt(dot(normal, normal))
    separates &= dot(normal, d) > cells.sine * jnp.sqrt(dot(unwhitened, unwhitened))
    return separates | (dot(offset, cells.axis) < nearest)

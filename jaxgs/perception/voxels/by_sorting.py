"""Hard voxelization for accelerators: one radix sort by cell, and no loop."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import indexing, radix
from jaxgs._common.checks import INT32_MAX
from jaxgs.perception.voxels.slots import Assignment


def assign(cells: Array, shape: tuple[int, ...], max_points: int, max_voxels: int) -> Assignment:
    """`cells` is `[3,N]` with N ≥ 1, in a grid of `shape`. An invalid point has -1 on every axis."""
    keys = list(cells)
    sizes = shape
    if math.prod(shape) <= INT32_MAX:
        keys = [(cells[0] * shape[1] + cells[1]) * shape[2] + cells[2]]
        sizes = (math.prod(shape),)
    keys = [jnp.where(cells[0] >= 0, key, size) for key, size in zip(keys, sizes, strict=True)]
    # The sort is stable, so a cell's points now stand in a row, led by the one that came first.
    point = radix.lexical_order(keys, sizes)
    ordered = jnp.stack([indexing.take(key, point) for key in keys])
    valid = ordered[0] < sizes[0]
    position = lax.iota(jnp.int32, len(point))
    leads = jnp.any(jnp.diff(ordered, prepend=-1) != 0, axis=0)
    start = lax.cummax(jnp.where(leads, position, 0))
    # Counting the leaders in the input's order numbers the voxels by first appearance.
    leaders_so_far = lax.cumsum(indexing.add(jnp.zeros_like(point), point, (leads & valid).astype(jnp.int32)))
    voxel = indexing.take(leaders_so_far, indexing.take(point, start)) - 1
    place = position - start
    kept = valid & (voxel < max_voxels) & (place < max_points)
    by_voxel = jnp.zeros_like(point, shape=max_voxels)
    return Assignment(
        slots=indexing.add(jnp.zeros_like(point), point, jnp.where(kept, voxel * max_points + place, -1)),
        leaders=indexing.add(by_voxel - 1, jnp.where(kept & leads, voxel, -1), point + 1),
        num_points=indexing.add(by_voxel, jnp.where(kept, voxel, -1), jnp.ones_like(point)),
    )

"""`gaussians_to_voxels` in plain JAX: a loop over the voxels of all boxes end to end, a chunk at a time."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import indexing, ordering
from jaxgs._dispatch.varying import vary_like
from jaxgs.perception.occupancy.ellipsoids import Ellipsoids, Extent, volumes, weight

State = TypeVar("State")

# The (Gaussian, voxel) pairs of a chunk, and the most Gaussians that they come from. The product must fit int32.
_CPU_CHUNK = (2**12, 2**10)
_ACCELERATOR_CHUNK = (2**17, 2**13)


def forward(extent: Extent, ellipsoids: Ellipsoids, on_cpu: bool) -> Array:
    rows, values, boxes = ellipsoids

    def step(grid: Array, gaussian: Array, voxel: Array, position: list[Array]) -> Array:
        weights = weight(list(indexing.take(rows, gaussian).T), position, extent.cutoff)
        return indexing.add(grid, jnp.where(weights > 0, voxel, -1), weights[:, None] * indexing.take(values, gaussian))

    zeros = jnp.zeros_like(values, shape=(math.prod(extent.shape), values.shape[1]))
    return _fold(step, zeros, extent, boxes, rows.dtype, on_cpu).T.reshape(-1, *extent.shape[::-1])


def backward(extent: Extent, ellipsoids: Ellipsoids, d_grid: Array, on_cpu: bool) -> tuple[Array, Array]:
    rows, values, boxes = ellipsoids
    d_grid = d_grid.reshape(d_grid.shape[0], -1).T

    def step(sums: tuple[Array, Array], gaussian: Array, voxel: Array, position: list[Array]) -> tuple[Array, Array]:
        weights, pullback = jax.vjp(
            lambda row: weight(row, position, extent.cutoff), list(indexing.take(rows, gaussian).T)
        )
        d_sums = indexing.take(d_grid, voxel)
        (d_row,) = pullback(jnp.sum(d_sums * indexing.take(values, gaussian), axis=1))
        gaussian = jnp.where((voxel >= 0) & (weights > 0), gaussian, -1)
        d_rows = indexing.add(sums[0], gaussian, jnp.stack(d_row, axis=1))
        return d_rows, indexing.add(sums[1], gaussian, weights[:, None] * d_sums)

    return _fold(step, (jnp.zeros_like(rows), jnp.zeros_like(values)), extent, boxes, rows.dtype, on_cpu)


def _fold(step: Callable[..., State], state: State, extent: Extent, boxes: Array, dtype: Any, on_cpu: bool) -> State:
    """Calls `step(state, gaussian, voxel, [x, y, z])` on each chunk of pairs. A voxel of -1 is padding."""
    size, window = _CPU_CHUNK if on_cpu else _ACCELERATOR_CHUNK
    counts = jnp.pad(volumes(boxes), (0, window))
    slot = lax.iota(jnp.int32, size)

    def advance(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
        first, done, state = carry  # the first Gaussian that is not finished, and how many of its voxels are
        # A count over the chunk's size is cut to one more than that: it still does not finish, and sums stay small.
        left = jnp.minimum(lax.dynamic_slice_in_dim(counts, first, window).at[0].add(-done), size + 1)
        ends = lax.cumsum(left)
        starts = (ends - left).at[0].set(-done)
        owner = ordering.owners(starts, size)
        within = slot - indexing.take(starts, owner)
        box = indexing.take(boxes, first + owner).T
        line, x = jnp.divmod(within, jnp.maximum(box[3], 1))
        z, y = jnp.divmod(line, jnp.maximum(box[4], 1))
        x, y, z = x + box[0], y + box[1], z + box[2]
        voxel = jnp.where(slot < ends[-1], (z * extent.shape[1] + y) * extent.shape[0] + x, -1)
        state = step(state, first + owner, voxel, [axis.astype(dtype) for axis in (x, y, z)])
        finished = jnp.sum(ends <= size, dtype=jnp.int32)
        return first + finished, jnp.where(finished < window, size - indexing.take(starts, finished), 0), state

    start = vary_like((jnp.int32(0), jnp.int32(0), state), boxes)
    return lax.while_loop(lambda carry: carry[0] < len(boxes), advance, start)[2]

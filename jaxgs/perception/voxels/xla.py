"""Hard voxelization in plain JAX: which slot of which voxel each point takes.

An accelerator sorts by cell, in `by_sorting.py`. A CPU's sort is too slow for that, so there:

1. A hash table finds each point's leader, the first point in its cell.
2. A running count of the leaders numbers the voxels in order of first appearance.
3. A counting sort by voxel gives each point its place in the queue.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import indexing
from jaxgs.perception.voxels import by_sorting
from jaxgs.perception.voxels.slots import Assignment

# Points that a CPU sorts at once. Its sort is far faster on short rows of one packed key.
_CPU_BLOCK = 256
# 2³² over the golden ratio, the usual multiplier of a multiplicative hash.
_GOLDEN = np.uint32(0x9E3779B9)


def assign(cells: Array, shape: tuple[int, ...], max_points: int, max_voxels: int, on_cpu: bool) -> Assignment:
    """`cells` is `[3,N]` with N ≥ 1, in a grid of `shape`. An invalid point has -1 on every axis."""
    if not on_cpu:
        return by_sorting.assign(cells, shape, max_points, max_voxels)
    index = jnp.arange(cells.shape[1], dtype=jnp.int32)
    leader = _leaders(cells, shape)
    leads = leader == index
    number = indexing.running_total(leads.astype(jnp.int32), on_cpu) - 1
    # Invalid points, and those of voxels past the cap, queue for one extra voxel.
    voxel = jnp.where(leader >= 0, jnp.minimum(indexing.take(number, leader), max_voxels), max_voxels)
    place, point, voxel, counts = _queue(voxel, max_voxels)
    slot = jnp.where((voxel < max_voxels) & (place < max_points), voxel * max_points + place, -1)
    return Assignment(
        slots=indexing.add(jnp.zeros_like(leader), point, slot),
        leaders=indexing.add(jnp.full_like(leader, -1, shape=max_voxels), jnp.where(leads, number, -1), index + 1),
        num_points=jnp.minimum(counts[:max_voxels], max_points),
    )


def _leaders(cells: Array, shape: tuple[int, ...]) -> Array:
    """For each point, the first point in its cell, or -1 if it is invalid."""
    count = cells.shape[1]
    bits = (2 * count - 1).bit_length()
    valid = cells[0] >= 0

    def first_in_bucket(bucket: Array, waiting: Array, size: int) -> Array:
        bucket = jnp.where(waiting, bucket, -1)
        table = jnp.full_like(bucket, count, shape=size).at[bucket]
        index = jnp.arange(count, dtype=jnp.int32)
        return indexing.take(table.min(index, mode="drop", wrap_negative_indices=False), bucket)

    keys = list(cells)
    if math.prod(shape) < 2**31:
        keys = [(cells[0] * shape[1] + cells[1]) * shape[2] + cells[2]]
        if math.prod(shape) <= 2**bits:
            return jnp.where(valid, first_in_bucket(keys[0], valid, math.prod(shape)), -1)

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The first point in a bucket wins it for its whole cell. Cells that lose try again with another
        # hash in an emptier table, so each round leaves about the square of the share that the last did.
        seed, leader = state
        waiting = valid & (leader < 0)
        mixed = seed
        for key in keys:
            mixed = (mixed ^ key.astype(jnp.uint32)) * _GOLDEN
            mixed ^= mixed >> 15
        winner = first_in_bucket(((mixed * _GOLDEN) >> (32 - bits)).astype(jnp.int32), waiting, 2**bits)
        for key in keys:
            waiting &= indexing.take(key, winner) == key
        return seed + _GOLDEN, jnp.where(waiting, winner, leader)

    start = jnp.uint32(0), jnp.full_like(cells[0], -1)
    return lax.while_loop(lambda state: jnp.any(valid & (state[1] < 0)), settle, start)[1]


def _queue(voxel: Array, last: int) -> tuple[Array, Array, Array, Array]:
    """Counts the earlier points in each point's `voxel`, which is from 0 to `last`.

    Returns that count, the point and its voxel, all in one new order, and then each voxel's total.
    """
    block = min(_CPU_BLOCK, 2 ** (31 - last.bit_length()))
    voxel = jnp.pad(voxel, (0, -len(voxel) % block), constant_values=last).reshape(-1, block)
    position = jnp.arange(voxel.size, dtype=jnp.int32).reshape(voxel.shape)
    shift = block.bit_length() - 1
    keys = lax.sort(voxel << shift | position & (block - 1), is_stable=False)
    voxel = keys >> shift
    point = position & -block | keys & (block - 1)

    def count(state: tuple[Array, Array], chunk: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        # A voxel's points now sit in a row, so their places count back from the end of that row.
        voxel, position = chunk
        totals = indexing.add(state[0], voxel, jnp.ones_like(voxel))
        ends = state[1].at[voxel].max(position, mode="drop", wrap_negative_indices=False)
        return (totals, ends), indexing.take(totals, voxel) - 1 - (indexing.take(ends, voxel) - position)

    zeros = jnp.zeros_like(voxel, shape=last + 1)
    (totals, _), place = lax.scan(count, (zeros, zeros), (voxel, position))
    return place.reshape(-1), point.reshape(-1), voxel.reshape(-1), totals

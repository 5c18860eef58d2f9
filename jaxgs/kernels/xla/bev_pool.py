"""BEV pooling on flat arrays: `depth` `[M]`, `feat` `[R,C]` and a grid `[cells,C]`. None is empty."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgs.kernels.xla import indexing


class Ranks(NamedTuple):
    """The int32 index arguments of `bev_pool_v2`, as the caller gave them."""

    depth: Array
    feat: Array
    bev: Array
    starts: Array | None
    lengths: Array | None


def forward(depth: Array, feat: Array, ranks: Ranks, cells: int, on_cpu: bool) -> Array:
    cell = targets(ranks, len(depth), len(feat), cells, on_cpu)
    return indexing.spread(feat, ranks.feat, indexing.take(depth, ranks.depth), cell, cells, on_cpu)


def backward(depth: Array, feat: Array, ranks: Ranks, d_grid: Array, on_cpu: bool) -> tuple[Array, Array]:
    """The gradients of `depth` and `feat`. Each has a loop of its own, so the two can run side by side."""
    cell = targets(ranks, len(depth), len(feat), len(d_grid), on_cpu)
    bins, pixels = (jnp.where(cell >= 0, rank, -1) for rank in (ranks.depth, ranks.feat))
    d_depth = indexing.add(jnp.zeros_like(depth), bins, indexing.dots(d_grid, cell, feat, pixels, on_cpu))
    return d_depth, indexing.spread(d_grid, cell, indexing.take(depth, bins), pixels, len(feat), on_cpu)


def targets(ranks: Ranks, depths: int, pixels: int, cells: int, on_cpu: bool) -> Array:
    """Each point's cell, or -1 if it adds nothing."""
    cell = ranks.bev
    if ranks.starts is not None and ranks.lengths is not None:
        # Each interval raises a running total by its cell + 1 at its start, and lowers it at its end.
        named = indexing.take(cell, ranks.starts)
        live = (ranks.lengths > 0) & _within(ranks.starts, len(cell)) & _within(named, cells)
        rise = jnp.where(live, named + 1, 0)
        ends = ranks.starts + jnp.minimum(ranks.lengths, len(cell) - ranks.starts)
        steps = indexing.add(indexing.add(jnp.zeros_like(cell), ranks.starts, rise), ends, -rise)
        cell = indexing.running_total(steps, on_cpu) - 1
    return jnp.where(_within(cell, cells) & _within(ranks.depth, depths) & _within(ranks.feat, pixels), cell, -1)


def _within(index: Array, size: int) -> Array:
    return (index >= 0) & (index < size)

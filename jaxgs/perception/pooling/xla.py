"""BEV pooling in plain JAX, a chunk of points at a time."""

import math

import jax.numpy as jnp
from jax import Array

from jaxgs._common import indexing
from jaxgs.perception.pooling.ranks import Ranks, targets


def forward(depth: Array, feat: Array, ranks: Ranks, shape: tuple[int, ...], on_cpu: bool) -> Array:
    cells = math.prod(shape[:4])
    feat = feat.astype(depth.dtype)
    cell = targets(ranks, len(depth), len(feat), cells, on_cpu)
    grid = indexing.spread(feat, ranks.feat, indexing.take(depth, ranks.depth), cell, cells, on_cpu)
    return jnp.moveaxis(grid.reshape(shape), -1, 1)


def backward(depth: Array, feat: Array, ranks: Ranks, d_grid: Array, on_cpu: bool) -> tuple[Array, Array]:
    """The gradients of `depth` and `feat`. Each has a loop of its own, so the two can run side by side."""
    d_grid = jnp.moveaxis(d_grid, 1, -1).reshape(-1, feat.shape[1])
    feat = feat.astype(depth.dtype)
    cell = targets(ranks, len(depth), len(feat), len(d_grid), on_cpu)
    bins, pixels = (jnp.where(cell >= 0, rank, -1) for rank in (ranks.depth, ranks.feat))
    d_depth = indexing.add(jnp.zeros_like(depth), bins, indexing.dots(d_grid, cell, feat, pixels, on_cpu))
    return d_depth, indexing.spread(d_grid, cell, indexing.take(depth, bins), pixels, len(feat), on_cpu)

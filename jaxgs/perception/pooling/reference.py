"""BEV pooling as a dense formula under plain autodiff."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.perception.pooling.ranks import Ranks


def pool(depth: Array, feat: Array, ranks: Ranks, shape: tuple[int, ...]) -> Array:
    """Builds the whole frustum, and tests every point against every interval."""
    depth = depth.reshape(-1)
    feat = feat.reshape(-1, shape[4])
    cell = ranks.bev
    if ranks.starts is not None and ranks.lengths is not None:
        offset = jnp.arange(len(cell), dtype=jnp.int32)[:, None] - ranks.starts[None]
        member = (ranks.starts[None] >= 0) & (offset >= 0) & (offset < ranks.lengths[None])
        cell = jnp.where(member, cell[ranks.starts][None], -1).max(axis=1, initial=-1)
    cells = math.prod(shape[:4])
    live = (ranks.depth >= 0) & (ranks.depth < len(depth)) & (ranks.feat >= 0) & (ranks.feat < len(feat))
    live &= (cell >= 0) & (cell < cells)
    frustum = jnp.where(live, depth[ranks.depth], 0)[:, None] * jnp.where(live[:, None], feat[ranks.feat], 0)
    return jnp.moveaxis(jax.ops.segment_sum(frustum, cell, cells).reshape(shape), -1, 1)

"""The voxels that a cloud's points lie in, numbered in lexicographic order."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import indexing


class Numbering(NamedTuple):
    """The first `size` voxels, in int32."""

    coors: Array  # [size,K], padded with -1
    num_points: Array  # [size]
    voxel_num: Array  # how many there are in all, which may exceed `size`
    point_to_voxel: Array  # [N], with -1 for a point in none of these voxels


def from_ranks(rank: Callable[[Array], Array], coors: Array, size: int) -> Numbering:
    """`rank(columns [K,N])` gives each column its rank among the distinct ones, or -1 if it is all -1."""
    # One more point, which is dropped, gives empty voxels their coordinates.
    count = len(coors)
    coors = jnp.pad(coors, ((0, 1), (0, 0)), constant_values=-1)
    voxel = rank(jnp.where(jnp.all(coors >= 0, axis=1)[None], coors.T, -1))
    voxel_num = voxel.max() + 1
    voxel = jnp.where(voxel < size, voxel, -1)
    first_points = jnp.minimum(jax.ops.segment_min(jnp.arange(count + 1, dtype=jnp.int32), voxel, size), count)
    num_points = jax.ops.segment_sum(jnp.ones_like(voxel), voxel, size)
    return Numbering(indexing.take(coors, first_points), num_points, voxel_num, voxel[:count])

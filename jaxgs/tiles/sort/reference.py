"""The tile sort as one `lax.sort` of all rows, and a scatter."""

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.ordering import depth_keys
from jaxgs.tiles.sort.rows import Rows, flat


def sort(rows: Rows, size: int, on_cpu: bool) -> Array:
    keys = flat(depth_keys(rows.depths))
    ids = flat(rows.ids).astype(jnp.int32)
    ranks = lax.broadcasted_iota(jnp.int32, ids.shape, 1)
    unused = ranks >= rows.counts[:, None]
    ids = lax.sort((unused, keys, ids), num_keys=2)[2]
    slots = jnp.where(unused, size, rows.starts[:, None] + ranks)
    return jnp.full(size, -1, jnp.int32).at[slots].set(ids, mode="drop")

"""The ranks of voxels in plain JAX, by sorting."""

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import indexing, radix


def rank(columns: Array) -> Array:
    """As `numbering.from_ranks` asks."""
    return lax.platform_dependent(columns, cuda=_rank_by_radix, default=_rank_packed)


def _rank_by_radix(columns: Array) -> Array:
    """A GPU would wait for the host to choose between two sorts, and its radix sort takes only one key."""
    order = radix.lexical_order(list(columns.astype(jnp.uint32) + 1), [2**31] * len(columns))
    return _ranks_of(columns[:, order], order)


def _rank_packed(columns: Array) -> Array:
    widths = 32 - lax.clz(columns.max(axis=1, initial=0))
    packed = columns[0]
    for column, width in zip(columns[1:], widths[1:], strict=True):
        packed = packed << width | column
    # One key sorts several times faster than many, and the cells of usual grids fit in one.
    return lax.cond(widths.sum() < 32, lambda: _rank(packed[None]), lambda: _rank(columns))


def _rank(keys: Array) -> Array:
    """Ranks the columns of `keys` `[K,N]`, and gives -1 to those that start with -1."""
    index = jnp.arange(keys.shape[1], dtype=jnp.int32)
    *ordered, order = lax.sort((*keys, index), num_keys=len(keys))
    return _ranks_of(jnp.stack(ordered), order)


def _ranks_of(ordered: Array, order: Array) -> Array:
    changes = jnp.any(jnp.diff(ordered, prepend=-1) != 0, axis=0)
    return indexing.add(jnp.zeros_like(order), order, jnp.cumsum(changes, dtype=jnp.int32) - 1)

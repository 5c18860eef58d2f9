"""A stable sort in the one form that XLA gives to a GPU's radix sort: one long row of unsigned keys, with values."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import indexing

_MAX_LENGTH = 2**31 - 1


def key_type(largest: int) -> np.dtype:
    """The narrowest type for keys up to `largest`. A radix sort makes a pass for each byte."""
    return np.min_scalar_type(largest)


def sort_by_key(keys: Array, values: Array, largest: int) -> tuple[Array, Array]:
    """Sorts `[n]` keys from 0 to `largest`, and their int32 values with them.

    Under `vmap` all items are sorted as one row. A GPU would give each row of a batch to a single block of threads.
    """
    return _sort_rows(keys.astype(key_type(largest)), values, largest)


def _sort_rows(keys: Array, values: Array, largest: int) -> tuple[Array, Array]:
    @jax.custom_batching.custom_vmap
    def sort(keys: Array, values: Array) -> tuple[Array, Array]:
        return lax.sort_key_val(keys, values) if keys.ndim == 1 else _sort_as_one_row(keys, values, largest)

    @sort.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> Any:
        keys, values = (
            x if has_axis else lax.broadcast(x, (size,)) for x, has_axis in zip(arrays, batched, strict=True)
        )
        return _sort_rows(keys, values, largest), (True, True)

    return sort(keys, values)


def _sort_as_one_row(keys: Array, values: Array, largest: int) -> tuple[Array, Array]:
    if keys.size > _MAX_LENGTH:
        raise ValueError(f"a batch may have {_MAX_LENGTH} pairs, got {keys.size}: map over fewer views at a time")
    if not keys.size:
        return keys, values
    shape = keys.shape
    dtype = keys.dtype
    length = keys.shape[-1]
    rows = keys.size // length
    bits = largest.bit_length()
    index = lax.iota(jnp.int32, keys.size)
    keys, values = keys.ravel(), values.ravel()
    if rows << bits <= 2**32 and bits < 32:  # the row's number fits above the key
        joint = key_type((rows << bits) - 1)
        keys, values = lax.sort_key_val((index // length).astype(joint) << bits | keys.astype(joint), values)
        keys = (keys & joint.type(2**bits - 1)).astype(dtype)
    else:  # by key and then, stably, by row
        order = lax.sort_key_val(keys, index)[1]
        order = lax.sort_key_val((order // length).astype(key_type(rows - 1)), order)[1]
        keys, values = keys[order], values[order]
    return keys.reshape(shape), values.reshape(shape)


def lexical_order(keys: Sequence[Array], largest: Sequence[int]) -> Array:
    """The stable order of `[n]` items by several keys, each from 0 to its `largest`. The first key counts most."""
    order = sort_by_key(keys[-1], lax.iota(jnp.int32, len(keys[-1])), largest[-1])[1]
    for key, most in zip(keys[-2::-1], largest[-2::-1], strict=True):
        order = sort_by_key(indexing.take(key, order), order, most)[1]
    return order

"""Under `vmap`, a Pallas compositor takes all items in one launch, as if their tiles belonged to one image.

The items' tables and lists are laid end to end, and each item's indices are moved to its own part.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs.splatting.binning.bins import Lists
from jaxgs.splatting.compositing import Tiles

T = TypeVar("T")
Work = TypeVar("Work", Lists, Tiles)

_MAX_ELEMENTS = 2**31 - 1  # the kernels index with int32


def in_one_launch(launch: Callable[..., T], work: Work, table: Any, *arrays: Any) -> T:
    """`launch(work, table, *arrays)`, with a rule for `vmap`.

    The first axis of each of `arrays`, and of each result, counts tiles, rows of pixels or rows of the table.
    """
    call = jax.custom_batching.custom_vmap(launch)

    @call.def_vmap
    def _(size: int, batched: list[Any], *arguments: Any) -> tuple[T, Any]:
        work, table, *arrays = jax.tree.map(
            lambda array, has_axis: array if has_axis else lax.broadcast(array, (size,)), list(arguments), batched
        )
        if not size:
            items = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (work, table, *arrays))
            results = jax.tree.map(lambda x: jnp.zeros((0, *x.shape), x.dtype), jax.eval_shape(launch, *items))
        else:
            rows = jax.tree.leaves(table)[0].shape[1]
            joined = in_one_launch(launch, _joined_work(work, rows), *jax.tree.map(_joined, (table, *arrays)))
            jax.tree.map(_check_size, joined)
            results = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), joined)
        return results, jax.tree.map(lambda _: True, results)

    return call(work, table, *arrays)


def _joined_work(work: Work, rows: int) -> Work:
    """The work of a batch of items as that of one. Each item's table has `rows` rows."""
    size, entries = work.ids.shape
    tiles = work.order.shape[1]
    item = lax.iota(jnp.int32, size)[:, None]
    moved = work._replace(
        ids=work.ids + item * rows,
        starts=work.starts + item * entries,
        ends=work.ends + item * entries,
        order=(work.order + item * tiles).T,  # the items take turns, so that the longest lists of all start first
    )
    return jax.tree.map(_joined, moved)


def _joined(array: Array) -> Array:
    _check_size(array)
    return lax.collapse(array, 0, 2)


def _check_size(array: Array) -> None:
    if math.prod(array.shape) > _MAX_ELEMENTS:
        raise ValueError(
            f"an array of a batch may have {_MAX_ELEMENTS} elements, got shape {list(array.shape)}: "
            "map over fewer views at a time"
        )

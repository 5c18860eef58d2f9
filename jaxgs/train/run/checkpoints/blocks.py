"""An array that is stored as blocks, one for each shard that it had, and can be read back in any other split."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs.train import sharding

Bounds = list[tuple[int, int]]  # the start and the stop along each axis


class Damaged(Exception):
    """A checkpoint is not as it was written."""


class Stored(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: list[tuple[Bounds, Callable[[], np.ndarray]]]  # where each lies, and a function that reads it


def bounds_of(index: tuple[slice, ...], shape: tuple[int, ...]) -> Bounds:
    return [part.indices(length)[:2] for part, length in zip(index, shape, strict=True)]


def whole(shape: tuple[int, ...]) -> Bounds:
    return [(0, length) for length in shape]


def assemble(stored: Stored, like: Any) -> Any:
    """A NumPy array; or, if `like` is a `NamedSharding`, an array on its devices, padded until the rows divide."""
    if not isinstance(like, jax.NamedSharding):
        return _part(stored, whole(stored.shape))
    shape = (sharding.rounded(stored.shape[0], like.mesh), *stored.shape[1:]) if like.spec else stored.shape
    # Several of this process's devices may need the same block.
    stored = stored._replace(blocks=[(bounds, functools.cache(read)) for bounds, read in stored.blocks])
    return jax.make_array_from_callback(shape, like, lambda index: _part(stored, bounds_of(index or (), shape)))


def _part(stored: Stored, wanted: Bounds) -> np.ndarray:
    """That part of the array, with zeros past its end. Only the blocks that reach into it are read."""
    result = np.zeros([stop - start for start, stop in wanted], stored.dtype)
    for bounds, read in stored.blocks:
        shared = [(max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(wanted, bounds, strict=True)]
        if all(start < stop for start, stop in shared):
            # NumPy's files keep only the size of a type such as bfloat16.
            result[_index(shared, wanted)] = read().view(stored.dtype)[_index(shared, bounds)]
    return result


def _index(inner: Bounds, outer: Bounds) -> tuple[slice, ...]:
    """Picks `inner` from an array that holds `outer`."""
    return tuple(slice(start - first, stop - first) for (start, stop), (first, _) in zip(inner, outer, strict=True))

"""Counts and offsets of any integer type, brought to int32 without wrapping round."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

INT32_MAX = 2**31 - 1
MAX_ENTRIES = 2**30  # of all lists together: a start plus a row's width then fits int32


def is_concrete(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


def as_int32(name: str, array: Any) -> Any:
    """Converts integers to int32. Concrete values that do not fit raise, and traced ones saturate."""
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    if np.can_cast(array.dtype, np.int32):
        return array if array.dtype == np.int32 else array.astype(np.int32)
    low = max(np.iinfo(array.dtype).min, -INT32_MAX - 1)
    if not is_concrete(array):
        return jnp.clip(array, low, INT32_MAX).astype(jnp.int32)
    values = np.asarray(array)
    for extreme in (int(values.min(initial=0)), int(values.max(initial=0))):
        if not low <= extreme <= INT32_MAX:
            raise ValueError(f"{name} must hold values that fit int32, got {extreme}")
    return values.astype(np.int32)


def check_counts(name: str, counts: Any) -> None:
    """Raises if concrete `counts` hold a negative number, or sum past int32 along the last axis."""
    if not is_concrete(counts):
        return
    values = np.asarray(counts)
    if (least := values.min(initial=0)) < 0:
        raise ValueError(f"{name} must not be negative, got {least}")
    if (total := values.sum(axis=-1, dtype=np.int64).max(initial=0)) > INT32_MAX:
        raise ValueError(f"{name} must have a sum that fits int32, got {total}")


def round_up(length: int) -> int:
    """`length` with at most 25% added, so that calls with similar lengths share a compiled program."""
    step = 1 << max(length.bit_length() - 3, 0)
    return -(-length // step) * step


def running_total(counts: Array) -> Array:
    """The inclusive sums of int32 `counts` ≥ 0 along the last axis. They stop at `INT32_MAX`."""
    totals = jnp.cumsum(counts, axis=-1, dtype=jnp.int32)
    # No count reaches 2³¹, so the first sum that wraps is negative.
    return jnp.where(lax.cummin(totals, axis=totals.ndim - 1) < 0, INT32_MAX, totals)

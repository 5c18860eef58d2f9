"""Argument handling that the perception operators share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")

INT32_MAX = 2**31 - 1


def is_concrete(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


def as_int32(name: str, array: Any) -> Any:
    """Indices as int32. One that does not fit raises if it is concrete, and saturates if it is traced."""
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must hold integers, got {array.dtype}")
    if array.dtype == np.int32:
        return array
    given = np.iinfo(array.dtype)
    low, high = max(given.min, -INT32_MAX - 1), min(given.max, INT32_MAX)
    if not is_concrete(array):
        return jnp.clip(array, low, high).astype(jnp.int32)
    array = np.asarray(array)
    if (misfits := array[(array < low) | (array > high)]).size:
        raise ValueError(f"{name} must hold values that fit int32, got {misfits[0]}")
    return array.astype(np.int32)


def static_tuple(name: str, values: Any, fields: str, convert: Callable[[str, Any], T]) -> tuple[T, ...]:
    """One static number for each of the comma-separated `fields`, each through `convert(name, value)`."""
    if not is_concrete(*jax.tree.leaves(values)):
        raise TypeError(f"{name} must be static, got a traced value")
    if np.shape(values) != (fields.count(",") + 1,):
        raise ValueError(f"{name} must be ({fields}), got {values!r}")
    return tuple(convert(name, value) for value in np.asarray(values).tolist())


def check_count(name: str, count: int, things: str, limit: int = INT32_MAX) -> None:
    """Raises if `name` stands for more `things` than int32 indices can address."""
    if count > limit:
        raise ValueError(f"{name} must come to at most {limit:,} {things}, got {count:,}")

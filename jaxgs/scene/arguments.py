"""Arguments of the methods of `Gaussians` and `Camera`, which are checked wherever their values are known."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs._common import checks
from jaxgs._common.symbolic import is_symbolic

T = TypeVar("T")


def as_array(value: Any) -> Any:
    """Constants stay in NumPy: under `jit`, `jnp.asarray` would trace them, and they would go unchecked."""
    return np.asarray(value) if checks.is_concrete(*jax.tree.leaves(value)) else jnp.asarray(value)


def take(tree: T, index: Any, noun: str) -> T:
    """Indexes the first axis of every leaf. Out of range, a known index raises and a traced one gives NaN.

    JAX itself would return the last row for both.
    """
    if isinstance(index, slice):
        return jax.tree.map(lambda leaf: leaf[index], tree)
    if isinstance(index, tuple):
        raise IndexError(f"{noun} take one index, got {index!r}")
    array = np.zeros(0, np.int32) if isinstance(index, list | range) and not index else as_array(index)
    if array.ndim > 1 or array.dtype.kind not in "biu":
        raise IndexError(f"{noun} take an integer, a slice, indices or a mask, got {index!r}")
    count = jax.tree.leaves(tree)[0].shape[0]
    if not checks.is_concrete(array) or is_symbolic(count):
        return jax.tree.map(lambda leaf: jnp.asarray(leaf).at[array].get(mode="fill"), tree)
    if array.dtype == bool:
        if array.shape != (count,):
            raise IndexError(f"a mask for {count} {noun} must have shape [{count}], got {list(array.shape)}")
    elif (outside := array[(array < -count) | (array >= count)]).size:
        raise IndexError(f"index {outside[0]} is out of range for {count} {noun}")
    return jax.tree.map(lambda leaf: leaf[array], tree)

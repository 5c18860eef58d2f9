"""Takes rows out of a computation, so that a bad value reaches no result and no gradient."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

if TYPE_CHECKING:
    from jaxtyping import Bool


def keep_rows(kept: Bool[Array, "n"], array: Array, other: float = 0.0) -> Array:
    """Replaces the rows that are not kept. Neither their values nor their gradients get through."""
    return jnp.where(jnp.expand_dims(kept, tuple(range(1, array.ndim))), array, other)


def finite_rows(*arrays: Array) -> Bool[Array, "n"]:
    """Which rows are finite in all the arrays."""
    finite = [jnp.isfinite(array).all(axis=tuple(range(1, array.ndim))) for array in arrays]
    return functools.reduce(jnp.logical_and, finite)

"""Weighted sums of table rows as a dense formula under plain autodiff."""

import jax.numpy as jnp
from jax import Array


def weighted_sums(table: Array, index: Array, weights: Array) -> Array:
    """Gathers every corner's row at once. The arguments are those of `xla.forward`."""
    corners = jnp.where(index[..., None] >= 0, table.astype(weights.dtype)[index], 0)
    return (weights[..., None] * corners).sum(axis=(1, 2))

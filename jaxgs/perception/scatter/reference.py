"""The ranks of voxels, from `jnp.unique`."""

import jax.numpy as jnp
from jax import Array


def rank(columns: Array) -> Array:
    """As `numbering.from_ranks` asks. There is always a column of -1, and it sorts first."""
    inverse = jnp.unique(columns, axis=1, return_inverse=True, size=columns.shape[1])[1]
    return inverse.reshape(-1).astype(jnp.int32) - 1

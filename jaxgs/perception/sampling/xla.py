"""Weighted sums of table rows in plain JAX, a chunk of results at a time.

Each of Q results sums the four corners of S samples, which are rows of `table` `[R,C]`. `index` and `weights` are
`[Q,S,4]`, and an index of -1 stands for a row of zeros.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import indexing


def forward(table: Array, index: Array, weights: Array, on_cpu: bool) -> Array:
    # A weight of 0 on a real row would not do: that row may hold an infinity.
    table = jnp.pad(table.astype(weights.dtype), ((1, 0), (0, 0)))
    index = index + 1

    def blend(index: Array, weights: Array) -> Array:
        # Spelled out, the four gathers and their sum fuse into one loop.
        a, b, c, d = (weights[..., k, None] * indexing.take(table, index[..., k]) for k in range(4))
        return (a + b) + (c + d)

    def step(state: None, fresh: Array, index: Array, weights: Array) -> tuple[None, Array]:
        if not on_cpu or index.shape[1] == 1:
            return None, blend(index, weights).sum(axis=1)
        # On a CPU, that sum over samples is six times slower than a loop.
        zeros = jnp.zeros_like(table, shape=(len(index), table.shape[1]))
        samples = index.swapaxes(0, 1), weights.swapaxes(0, 1)
        return None, lax.scan(lambda sums, sample: (sums + blend(*sample), None), zeros, samples)[0]

    return indexing.fold(step, None, (index, weights), table.shape[1] * (1 if on_cpu else index.shape[1]), on_cpu)[1]


def backward(table: Array, index: Array, weights: Array, d_sums: Array, on_cpu: bool) -> tuple[Array, Array]:
    """The gradients of `table` and `weights`."""
    result = lax.broadcasted_iota(jnp.int32, index.shape, 0).reshape(-1)
    d_table = indexing.spread(d_sums, result, weights.reshape(-1), index.reshape(-1), len(table), on_cpu)
    d_weights = indexing.dots(table.astype(weights.dtype), index.reshape(-1), d_sums, result, on_cpu).reshape(
        index.shape
    )
    return d_table, jnp.where(index >= 0, d_weights, 0)

"""Gathers and scatters of table rows, a chunk at a time, so that no `[points, C]` array is ever whole."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

State = TypeVar("State")

# Values in one chunk. A CPU's must stay in its L2 cache; an accelerator's must be worth a launch.
_CPU_CHUNK = 2**16
_ACCELERATOR_CHUNK = 2**23
# A CPU's running total takes this many runs at once, of this length: 64 KB, for its L2 cache again.
_CPU_RUNS = 256
_RUN_LENGTH = 64


def take(table: Array, index: Array) -> Array:
    """`table[index]`, without the cost of wrapping. An index outside the table reads its nearest end."""
    return table.at[index].get(mode="clip", wrap_negative_indices=False)


def add(table: Array, index: Array, rows: Array) -> Array:
    """Adds `rows` to `table[index]`. An index outside the table, negative or not, adds nothing."""
    return table.at[index].add(rows, mode="drop", wrap_negative_indices=False)


def spread(table: Array, source: Array, weights: Array, target: Array, size: int, on_cpu: bool) -> Array:
    """Sums `weights[i] * table[source[i]]` into row `target[i]` of `size` rows, if there is such a row."""

    def step(sums: Array, fresh: Array, source: Array, weights: Array, target: Array) -> tuple[Array, None]:
        return add(sums, jnp.where(fresh, target, -1), weights[:, None] * take(table, source)), None

    zeros = jnp.zeros_like(table, shape=(size, table.shape[1]))
    return fold(step, zeros, (source, weights, target), table.shape[1], on_cpu)[0]


def dots(a: Array, in_a: Array, b: Array, in_b: Array, on_cpu: bool) -> Array:
    """The dot product of `a[in_a[i]]` and `b[in_b[i]]` for each i."""

    def step(state: None, fresh: Array, in_a: Array, in_b: Array) -> tuple[None, Array]:
        products = take(a, in_a) * take(b, in_b)
        if not on_cpu:
            return None, products.sum(axis=1)
        # XLA's CPU code for that sum is five times slower than its matrix product.
        return None, jnp.matmul(products, jnp.ones(a.shape[1], a.dtype), precision=lax.Precision.HIGHEST)

    return fold(step, None, (in_a, in_b), a.shape[1], on_cpu)[1]


def fold(
    step: Callable[..., tuple[State, Any]], state: State, arrays: Sequence[Array], width: int, on_cpu: bool
) -> tuple[State, Any]:
    """A `lax.scan` over chunks of `arrays`, each of whose rows stands for `width` values of work.

    `step(state, fresh, *chunks)` returns the next state, and None or one result a row. Padding would
    copy every array, so the last chunk overlaps the one before it, and `fresh` marks its new rows.
    """
    count = len(arrays[0])
    size = min(count, max(1, (_CPU_CHUNK if on_cpu else _ACCELERATOR_CHUNK) // width))

    def run(state: State, begin: Array | int) -> tuple[State, Any, Array]:
        start = jnp.minimum(begin, count - size)
        chunks = [lax.dynamic_slice_in_dim(a, start, size, allow_negative_indices=False) for a in arrays]
        return *step(state, jnp.arange(size, dtype=jnp.int32) >= begin - start, *chunks), start

    def advance(carry: tuple[State, Any], begin: Array) -> tuple[tuple[State, Any], None]:
        state, rows, start = run(carry[0], begin)
        if rows is not None:
            rows = lax.dynamic_update_slice_in_dim(carry[1], rows, start, 0, allow_negative_indices=False)
        return (state, rows), None

    sample = jax.eval_shape(run, state, 0)[1]
    results = jax.tree.map(lambda a: jnp.zeros_like(arrays[0], a.dtype, shape=(count, *a.shape[1:])), sample)
    return lax.scan(advance, (state, results), jnp.arange(0, count, size, dtype=jnp.int32))[0]


def running_total(values: Array, on_cpu: bool) -> Array:
    """`cumsum` of int32 `[N]`. On a CPU, runs that advance side by side in the cache take half the time."""
    if not on_cpu:
        return jnp.cumsum(values, dtype=jnp.int32)

    def chunk(start: Array, runs: Array) -> tuple[Array, Array]:
        totals, within = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(runs[:, 0]), runs.T)
        ends = start + jnp.cumsum(totals, dtype=jnp.int32)
        return ends[-1], within.T + (ends - totals)[:, None]

    runs = min(_CPU_RUNS, -(-len(values) // _RUN_LENGTH))
    chunks = jnp.pad(values, (0, -len(values) % (runs * _RUN_LENGTH))).reshape(-1, runs, _RUN_LENGTH)
    return lax.scan(chunk, jnp.zeros_like(values[0]), chunks)[1].reshape(-1)[: len(values)]

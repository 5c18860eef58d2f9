"""The tile sort in plain JAX: row by row on a CPU, and all rows at once elsewhere."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs.tiles.sort.rows import Rows, flat, pack_by_gather, padded_keys

MIN_WIDTH = 64  # below this, a row's sort costs less than its step of the loop
NARROWER = ((1, 64), (1, 16), (1, 4), (1, 2), (3, 4))  # fractions of the width; each takes time to compile


def sort(rows: Rows, size: int, on_cpu: bool) -> Array:
    return (sort_in_turn if on_cpu else sort_at_once)(rows, size)


def sort_at_once(rows: Rows, size: int) -> Array:
    keys = padded_keys(flat(rows.depths), rows.counts)
    positions = lax.sort_key_val(keys, lax.broadcasted_iota(jnp.int32, keys.shape, 1))[1]
    return pack_by_gather(rows, positions, size)


def sort_in_turn(rows: Rows, size: int) -> Array:
    """Sorts each row at the narrowest of a few widths that holds it, straight into the result."""
    full = rows.depths.shape[-1]
    widths = [full // step * part for part, step in NARROWER if full // step >= MIN_WIDTH] + [full]

    # Under `vmap` every row would otherwise be sorted at every width.
    @jax.custom_batching.sequential_vmap
    def run(rows: Rows) -> Array:
        needs = jnp.sum(rows.counts[:, None] > np.array([[0, *widths[:-1]]], np.int32), axis=1)
        queue = rows.order[jnp.argsort(needs[rows.order], stable=True)]
        packed = jnp.full_like(rows.counts, -1, shape=size + full)
        for level, width in enumerate(widths):
            first, stop = (jnp.sum(needs <= n, dtype=jnp.int32) for n in (level, level + 1))
            packed = lax.fori_loop(first, stop, functools.partial(_place, rows, queue, width), packed)
        return packed[:size]

    return run(rows._replace(depths=flat(rows.depths), ids=flat(rows.ids)))


def _place(rows: Rows, queue: Array, width: int, turn: Array, packed: Array) -> Array:
    row = queue[turn]
    depths, ids = (lax.dynamic_slice(x, (row, np.int32(0)), (1, width)) for x in (rows.depths, rows.ids))
    count, start = rows.counts[row], rows.starts[row]
    ids = ids[0].at[_argsort(padded_keys(depths, count[None])[0])].get(mode="clip").astype(jnp.int32)
    ids = jnp.where(lax.iota(jnp.int32, width) < count, ids, lax.dynamic_slice_in_dim(packed, start, width))
    return lax.dynamic_update_slice_in_dim(packed, ids, start, 0)


def _argsort(keys: Array) -> Array:
    """A stable argsort, digit by digit from the lowest, with each digit and its rank in one word.

    On a CPU, XLA sorts a lone integer array several times faster than keys with values.
    """
    key_bits = 8 * keys.dtype.itemsize
    rank_bits = max(len(keys) - 1, 1).bit_length()
    unsigned = np.dtype(f"u{keys.dtype.itemsize}").type
    digits = lax.bitcast_convert_type(keys, unsigned) ^ unsigned(1 << (key_bits - 1))
    ranks = jnp.arange(len(keys), dtype=unsigned)
    positions = None
    for shift in range(0, key_bits, key_bits - rank_bits):
        current = digits if positions is None else digits.at[positions].get(mode="clip")
        moves = lax.sort((current >> shift) << rank_bits | ranks) & unsigned((1 << rank_bits) - 1)
        positions = moves if positions is None else positions.at[moves].get(mode="clip")
    assert positions is not None
    return positions

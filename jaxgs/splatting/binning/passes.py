"""Lists the Gaussians of each tile, one pass of `capacity` (tile, Gaussian) pairs at a time.

Pairs are numbered Gaussian by Gaussian in depth order, and row by row within a Gaussian's box of
tiles. Pass k holds the pairs from k · capacity on. `capacity` is a power of two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.ordering import sort_pairs
from jaxgs._common.symbolic import is_symbolic, known_or
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT, Splat
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Int, UInt

NEVER = 2**31 - 1  # a pass that is not reached


class Boxes(NamedTuple):
    """Where each Gaussian's pairs are, for Gaussians in depth order."""

    corners: Int[Array, "n 3"]  # the box's first column, first row and number of columns
    starts: UInt[Array, "n"]  # the number of its first pair, modulo 2³²
    first_pass: Int[Array, "n"]  # the pass of that pair; NEVER for a Gaussian with no pair
    passes: Int[Array, ""]
    last_size: Int[Array, ""]  # how many pairs the last pass holds


def number_pairs(boxes: Int[Array, "n 4"], capacity: int) -> Boxes:
    """Numbers the pairs of boxes in depth order. There may be far more than 2³² of them."""
    counts = (boxes[:, 2] * boxes[:, 3]).astype(jnp.uint32)
    totals = jnp.pad(jnp.cumsum(counts, dtype=jnp.uint32), (1, 0))
    wraps = jnp.pad(jnp.cumsum(totals[1:] < totals[:-1], dtype=jnp.uint32), (1, 0))
    bits = capacity.bit_length() - 1
    in_pass = ((wraps << (32 - bits)) | (totals >> bits)).astype(jnp.int32)
    in_pass = jnp.where(wraps < capacity // 2, jnp.minimum(in_pass, NEVER - 1), NEVER - 1)
    rest = (totals[-1] & (capacity - 1)).astype(jnp.int32)
    return Boxes(
        boxes[:, :3],
        totals[:-1],
        jnp.where(counts > 0, in_pass[:-1], NEVER),
        passes=in_pass[-1] + (rest > 0).astype(jnp.int32),
        last_size=jnp.where(rest > 0, rest, capacity),
    )


def list_pass(
    index: Array, table: Array, boxes: Boxes, grid: TileGrid, alpha_min: float, capacity: int
) -> tuple[Int[Array, "capacity"], Int[Array, "tiles+1"]]:
    """The Gaussians of pass `index`, by tile and then by depth, and where each tile's list starts."""
    # A pass starts inside one Gaussian, and at most `capacity` more start inside the pass.
    window = min(known_or(table.shape[0], capacity), capacity)
    if is_symbolic(table.shape[0]):  # a binary search must know its depth
        first = jnp.sum(boxes.first_pass < index, dtype=jnp.int32)
    else:
        first = jnp.searchsorted(boxes.first_pass, index).astype(jnp.int32)
    following = first + jnp.arange(window, dtype=jnp.int32)
    origin = index.astype(jnp.uint32) * capacity
    begins = (boxes.starts.at[following].get(mode="clip") - origin).astype(jnp.int32)
    here = boxes.first_pass.at[following].get(mode="fill", fill_value=NEVER) == index
    # Unless told that the indices are sorted, a TPU's compiler sorts them, which takes long to compile.
    begins = jnp.where(here, begins, capacity)
    marks = jnp.zeros(capacity, jnp.int32).at[begins].set(1, mode="drop", indices_are_sorted=True)
    base = first - 1 + marks[0]
    rank = jnp.cumsum(marks, dtype=jnp.int32) - marks[0]
    owner = base + rank

    slot = jnp.arange(capacity, dtype=jnp.int32)
    within = slot + (origin - take(boxes.starts, owner)).astype(jnp.int32)
    left, top, columns = take(boxes.corners, owner).T
    down = lax.div(within, jnp.maximum(columns, 1))
    column = left + within - down * columns
    row = top + down
    wanted = slot < jnp.where(index < boxes.passes - 1, capacity, boxes.last_size)
    if alpha_min:
        wanted &= gaussian.touches(Splat(*take(table[:, :SPLAT], owner).T), column, row, grid.tile_size, alpha_min)
    tile, rank = sort_pairs(jnp.where(wanted, row * grid.columns + column, grid.tiles), rank, grid.tiles, window - 1)
    offsets = jnp.searchsorted(tile, jnp.arange(grid.tiles + 1, dtype=jnp.int32), method="scan_unrolled")
    return base + rank, offsets.astype(jnp.int32)


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, for rows that are known to be in range."""
    return array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)

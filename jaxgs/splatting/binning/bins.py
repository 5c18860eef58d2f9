"""Binning in one pass, for GPUs: the finest square bins whose (bin, Gaussian) pairs fit in `capacity`.

Bins are as large as a tile, or 2, 4, 8, ... times that, and all tiles of a bin share its list. One bin over
the whole image always fits, so nothing is dropped. There is no loop and no branch, for which a GPU would wait
for the host.

Each entry of a list comes with its Gaussian's box, so that a kernel can skip those that miss its pixels. A
box counts blocks of `BLOCK` × `BLOCK` pixels. It is two words, the first block and the last, each x | y << 16.
In an image of up to 256 blocks a side it also fits in one word, as first | last << 8.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common.ordering import depth_keys
from jaxgs._common.radix import sort_by_key
from jaxgs.splatting.binning import passes
from jaxgs.splatting.compositing import BLOCK
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import Splat
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_NO_BLOCK = 0x7FFF7FFF  # the first block of an empty box; it is past the end of any image
_LOW_BYTES = 0x00FF00FF  # of x and y
_LAST_KEY = 2**32 - 1
_TOO_MANY = 2**30 - 1  # pairs; twice this still fits in int32


class Lists(NamedTuple):
    """Tile t blends, near to far, those of `ids[starts[t]:ends[t]]` that reach it."""

    ids: Int[Array, "capacity"]  # all in range
    boxes: Int[Array, "capacity words"]
    starts: Int[Array, "tiles"]
    ends: Int[Array, "tiles"]
    order: Int[Array, "tiles"]  # the tiles, the longest list first, so that none is left to run alone at the end


class Ranked(NamedTuple):
    """The Gaussians from near to far. Those that are not seen come last."""

    ids: Int[Array, "n"]
    boxes: Int[Array, "n 2"]
    ends: Int[Array, "n"]  # the running total of their pairs
    shift: Int[Array, ""]  # a bin is 2^shift blocks wide


class Steps(NamedTuple):
    """The two steps for which a back end may bring a kernel. XLA would run each as several."""

    # measure(grid, alpha_min, splats, depths) gives the packed boxes; uint32 keys in the order of depth, which are
    # largest for empty boxes; and for each of `shifts(grid)` a row of int32 that adds up to its number of pairs.
    measure: Callable[[TileGrid, float, Array, Array], tuple[Array, Array, Array]]
    # expand(grid, capacity, ranked) gives the bin and the Gaussian of each pair, Gaussian by Gaussian. A bin's
    # number is row · grid.columns + column, whatever its size. Unused pairs are in bin `grid.tiles`.
    expand: Callable[[TileGrid, int, Ranked], tuple[Array, Array]]


def shifts(grid: TileGrid) -> range:
    """Bins are 2^shift blocks wide: from one tile up to the whole image."""
    finest = (grid.tile_size // BLOCK).bit_length() - 1
    return range(finest, finest + (max(grid.rows, grid.columns) - 1).bit_length() + 1)


def choose_capacity(asked: int | None, count: int, grid: TileGrid, pairs_per_gaussian: float = 2.0) -> int:
    """Room for at least one pair for each Gaussian, which the coarsest bin needs.

    Every pair is sorted, used or not, so the default is only as much as trained scenes need for the finest bins.
    Small scenes have large Gaussians, and get a fixed allowance too: 2¹⁹ pairs for tiles of 32 pixels.
    """
    if count >= _TOO_MANY:
        raise ValueError(f"a GPU renders fewer than {_TOO_MANY} Gaussians at a time, got {count}")
    wanted = asked or int(pairs_per_gaussian * count) + 2**24 // grid.tile_size
    return min(max(wanted, count), count * grid.tiles, _TOO_MANY - 1)


def make_lists(
    splats: Float[Array, "n 6"],
    depths: Float[Array, "n"],
    grid: TileGrid,
    alpha_min: float,
    capacity: int,
    *,
    steps: Steps | None = None,
    cull_ellipses: bool = False,
    short_boxes: bool = False,
    longest_first: bool = True,
) -> Lists:
    """The list of each tile.

    `cull_ellipses` gives an empty box to each entry whose ellipse misses its bin. `short_boxes` makes boxes one word
    where they fit in one.
    """
    measure, expand = steps or (_measure, _expand)
    boxes, keys, pairs = measure(grid, alpha_min, splats, depths)
    # Larger bins never have more pairs, so each size that does not fit adds one to the shift.
    shift = shifts(grid)[0] + (_totals(pairs) > capacity).sum(dtype=jnp.int32)
    ranked = _rank(boxes, keys, shift)
    bins, ids = sort_by_key(*expand(grid, capacity, ranked), grid.tiles)
    empty = jnp.array([[_NO_BLOCK, 0]], jnp.int32)
    if short_boxes and max(grid.width, grid.height) <= 256 * BLOCK:
        boxes, empty = ((each[:, :1] & _LOW_BYTES) | (each[:, 1:] << 8) for each in (boxes, empty))
    boxes = passes.take(boxes, ids)
    if cull_ellipses and alpha_min:
        row, column = jnp.divmod(bins.astype(jnp.int32), grid.columns)
        touched = gaussian.touches(Splat(*passes.take(splats, ids).T), column, row, BLOCK << shift, alpha_min)
        boxes = jnp.where(touched[:, None], boxes, empty)

    tiles = lax.iota(jnp.int32, grid.tiles)
    row, column = (index >> (shift - shifts(grid)[0]) for index in jnp.divmod(tiles, grid.columns))
    starts, ends = (passes.take(edges, row * grid.columns + column) for edges in _edges(bins, grid.tiles))
    order = lax.sort_key_val(starts - ends, tiles)[1] if longest_first else tiles
    return Lists(ids, boxes, starts, ends, order)


def box_sides(words: Sequence[Array]) -> tuple[Array, Array, Array, Array]:
    """The first column and row of blocks in boxes of one or two words, and then the last."""
    first, last = words if len(words) == 2 else (words[0] & _LOW_BYTES, (words[0] >> 8) & _LOW_BYTES)
    return first & 0xFFFF, first >> 16, last & 0xFFFF, last >> 16


def _measure(grid: TileGrid, alpha_min: float, splats: Array, depths: Array) -> tuple[Array, Array, Array]:
    left, top, columns, rows = gaussian.tile_boxes(splats, grid._replace(tile_size=BLOCK), alpha_min).T
    first = left | top << 16
    last = (left + columns - 1) | (top + rows - 1) << 16
    seen = (columns > 0) & (rows > 0)
    boxes = jnp.stack([jnp.where(seen, first, _NO_BLOCK), jnp.where(seen, last, 0)], axis=1)
    keys = lax.bitcast_convert_type(depth_keys(depths), jnp.uint32) ^ np.uint32(2**31)
    pairs = _bins_of(boxes[None], np.array(shifts(grid), np.int32)[:, None])[3]
    return boxes, jnp.where(seen, keys, np.uint32(_LAST_KEY)), pairs


def _totals(pairs: Array) -> Array:
    """The sum of each row, or `_TOO_MANY` if it is more. A plain sum could wrap round, and then seem to fit."""
    return lax.reduce(pairs, np.int32(0), lambda a, b: jnp.minimum(a + b, _TOO_MANY), [1])


def _bins_of(boxes: Array, shift: Array | np.ndarray) -> tuple[Array, Array, Array, Array]:
    """The first column and row of bins that each box meets, its number of columns, and its number of bins."""
    left, top, right, bottom = (side >> shift for side in box_sides([boxes[..., 0], boxes[..., 1]]))
    columns = right - left + 1
    return left, top, columns, jnp.where(boxes[..., 0] == _NO_BLOCK, 0, columns * (bottom - top + 1))


def _rank(boxes: Array, keys: Array, shift: Array) -> Ranked:
    ids = sort_by_key(keys, lax.iota(jnp.int32, len(keys)), _LAST_KEY)[1]
    boxes = lax.optimization_barrier(passes.take(boxes, ids))  # or else XLA gathers them again to count their pairs
    return Ranked(ids, boxes, jnp.cumsum(_bins_of(boxes, shift)[3], dtype=jnp.int32), shift)


def _expand(grid: TileGrid, capacity: int, ranked: Ranked) -> tuple[Array, Array]:
    """Marks where each Gaussian's pairs end, and counts the marks. XLA would cut a binary search into many kernels."""
    marked = jnp.where(ranked.boxes[:, 0] == _NO_BLOCK, capacity, ranked.ends)
    marks = jnp.zeros(capacity, jnp.int32).at[marked].set(1, mode="drop", indices_are_sorted=True)
    rank = jnp.minimum(jnp.cumsum(marks, dtype=jnp.int32), len(ranked.ids) - 1)
    left, top, columns, count = _bins_of(passes.take(ranked.boxes, rank), ranked.shift)
    pair = lax.iota(jnp.int32, capacity)
    within = pair - (passes.take(ranked.ends, rank) - count)
    down = lax.div(within, jnp.maximum(columns, 1))
    bins = (top + down) * grid.columns + left + within - down * columns
    return jnp.where(pair < ranked.ends[-1], bins, grid.tiles), passes.take(ranked.ids, rank)


def _edges(bins: Array, count: int) -> tuple[Array, Array]:
    """Where each of `count` bins starts and ends among the sorted `bins`. An empty one has 0 for both."""
    bins = bins.astype(jnp.int32)
    before, after = jnp.pad(bins, (1, 0), constant_values=count), jnp.pad(bins, (0, 1), constant_values=count)
    # Where the bin changes, one starts and another ends. A single scatter writes both, to every other slot.
    slots = jnp.where((before != after)[:, None], jnp.stack([2 * after, 2 * before + 1], axis=1), 2 * count)
    edges = jnp.zeros(2 * count, jnp.int32).at[slots].set(lax.broadcasted_iota(jnp.int32, slots.shape, 0), mode="drop")
    return edges[::2], edges[1::2]

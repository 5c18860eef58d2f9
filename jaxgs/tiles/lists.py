"""Each tile's Gaussians, nearest first, in memory proportional to the lists themselves."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.checks import is_concrete
from jaxgs._common.exports import serializable
from jaxgs._common.ordering import depth_order, owners, sort_pairs
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.splatting.tiling import TileGrid
from jaxgs.tiles.grid import checked_grid
from jaxgs.tiles.indices import MAX_ENTRIES, round_up, saturating_total

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


@serializable
class TileLists(NamedTuple):
    """What `tile_lists` returns.

    Attributes:
        sorted_gs_ids: The tiles' lists, laid end to end and padded with -1.
        tile_counts: The true length of each list.
        overflow: Whether `size` was too small to hold them all.
    """

    sorted_gs_ids: Int[Array, "m"]
    tile_counts: Int[Array, "t"]
    overflow: Bool[Array, ""]


class _Boxes(NamedTuple):
    """The tiles that each Gaussian covers. One that covers none has `across` = `down` = 0."""

    left: Array
    top: Array
    across: Array
    down: Array


@naming_symbolic_sizes
def tile_lists(
    means: Float[Array, "2 n"],
    radii: Float[Array, "n"],
    depths: Float[Array, "1 n"] | Float[Array, "n"],
    width: int,
    height: int,
    tile_size: int = 32,
    *,
    size: int | None = None,
) -> TileLists:
    """Lists the Gaussians of each tile by ascending depth, ties by index.

    A Gaussian is in a tile if the box mean ± radius, clamped to [0, width − 1] × [0, height − 1],
    overlaps it with positive area. One with a NaN mean or radius is in none. Memory grows with N + T + M.

    Args:
        means: x and y in pixels.
        radii: Half the side of each box, as from `radius`.
        depths: What each list is sorted by.
        width, height: The image's size in pixels.
        tile_size: A tile's side: 8, 16, 32 or 64.
        size: M, the length of the ids, which a transformation needs to know beforehand. If it is too small,
            concrete input raises. Traced input sets `overflow`, and gives -1 from the first tile that does
            not fit whole. `tile_counts` stays true, so its sum is the size to ask for.

    Returns:
        `TileLists(sorted_gs_ids [M], tile_counts [T], overflow)`, with the lists end to end and padded with -1.

    Example:
        >>> import numpy as np
        >>> from jaxgs import tiles
        >>> means = np.array([[4.0, 8.0], [4.0, 4.0]])  # the second lies on the edge between two tiles
        >>> lists = tiles.tile_lists(means, np.full(2, 2.0), np.array([5.0, 1.0]), 16, 8, 8, size=4)
        >>> lists.sorted_gs_ids.tolist(), lists.tile_counts.tolist()
        ([1, 0, 1, -1], [2, 1])
    """
    grid = checked_grid(width, height, tile_size)
    shapes = checks.Shapes()
    shapes.check("means", means, "2 N")
    shapes.check("radii", radii, "N")
    shapes.check("depths", depths, "1 N" if getattr(depths, "ndim", 1) == 2 else "N")
    if size is not None:
        size = checks.static_int("size", size, 0, MAX_ENTRIES)
    boxes, counts = _cover(lax.stop_gradient(means), lax.stop_gradient(radii), grid)
    if is_concrete(counts):
        needed = int(np.asarray(counts).sum(dtype=np.int64))
        if needed > MAX_ENTRIES:
            raise ValueError(f"radii give lists of {needed} entries in all, over the limit of {MAX_ENTRIES}")
        if size is not None and size < needed:
            raise ValueError(f"size must be at least {needed}, the length of the lists, got {size}")
        if size is None:
            lists = _tile_lists(boxes, counts, lax.stop_gradient(depths), grid, round_up(needed))
            return lists._replace(sorted_gs_ids=lax.slice_in_dim(lists.sorted_gs_ids, 0, needed))
    elif size is None:
        raise ValueError("size must be given under jit or vmap, where the length of the lists is unknown")
    return _tile_lists(boxes, counts, lax.stop_gradient(depths), grid, size)


@functools.partial(jax.jit, static_argnames="grid")
@on_any_mesh
def _cover(means: Array, radii: Array, grid: TileGrid) -> tuple[_Boxes, Array]:
    """Each Gaussian's box of tiles, and the number of boxes over each tile."""
    dtype = checks.float_dtype(means, radii)
    means = means.astype(dtype)
    radii = radii.astype(dtype)[None]
    last = np.array([[grid.width - 1], [grid.height - 1]], dtype)
    low, high = jnp.clip(means - radii, 0, last), jnp.clip(means + radii, 0, last)
    seen = jnp.all(high > low, axis=0, keepdims=True)
    left, top = jnp.where(seen, jnp.floor(low / grid.tile_size), 0).astype(jnp.int32)
    right, bottom = jnp.where(seen, jnp.ceil(high / grid.tile_size), 0).astype(jnp.int32)

    corners = jnp.zeros((grid.rows + 1, grid.columns + 1), jnp.int32)
    corners = corners.at[top, left].add(1).at[bottom, right].add(1)
    corners = corners.at[top, right].add(-1).at[bottom, left].add(-1)
    counts = lax.cumsum(lax.cumsum(corners, axis=0), axis=1)[:-1, :-1].ravel()
    return _Boxes(left, top, right - left, bottom - top), counts


@functools.partial(jax.jit, static_argnames=("grid", "size"))
@on_any_mesh
def _tile_lists(boxes: _Boxes, counts: Array, depths: Array, grid: TileGrid, size: int) -> TileLists:
    whole = jnp.sum(saturating_total(counts) <= size, dtype=jnp.int32)  # the number of tiles that fit
    if size == 0 or depths.size == 0:
        return TileLists(jnp.full(size, -1, jnp.int32), counts, whole < grid.tiles)
    order = depth_order(depths.ravel().astype(checks.float_dtype(depths)), boxes.across > 0)
    tiles, ranks = sort_pairs(
        *_pairs(_Boxes(*(x[order] for x in boxes)), whole, grid, size), grid.tiles, len(order) - 1
    )
    return TileLists(jnp.where(tiles < grid.tiles, order[ranks], -1), counts, whole < grid.tiles)


def _pairs(boxes: _Boxes, tiles: Array, grid: TileGrid, size: int) -> tuple[Array, Array]:
    """The (tile, box) pairs of the first `tiles` tiles, box by box. Padding has the tile `grid.tiles`."""
    # Tile ids rise along a box's rows, so its tiles below a limit are some rows and part of the next.
    rows = tiles // grid.columns - boxes.top
    part = jnp.clip(tiles % grid.columns - boxes.left, 0, boxes.across)
    areas = jnp.clip(rows * boxes.across + part, 0, boxes.down * boxes.across)
    ends = jnp.cumsum(areas, dtype=jnp.int32)
    box = owners(ends - areas, size)
    slots = jnp.arange(size, dtype=jnp.int32)
    steps = slots - (ends - areas)[box]
    across = jnp.maximum(boxes.across, 1)[box]
    corners = (boxes.top * grid.columns + boxes.left)[box]
    ids = corners + lax.div(steps, across) * grid.columns + lax.rem(steps, across)
    return jnp.where(slots < ends[-1], ids, grid.tiles), box

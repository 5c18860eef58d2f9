"""Exact rasterization in fixed memory: bin and composite one pass after another, and back again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common.ordering import depth_order
from jaxgs._common.symbolic import known_or
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting.backends.record import Cotangents, Gradients, Layers, Pictures, Rasterizer, Wanted, split_like
from jaxgs.splatting.binning import passes
from jaxgs.splatting.binning.passes import NEVER, Boxes
from jaxgs.splatting.compositing import Compositor, PixelState, Tiles
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float, Int

T = TypeVar("T")

MIN_CAPACITY = 2
_USUAL_COUNT = 2**18  # of Gaussians; passes are sized for it where the count is symbolic
_PAIRS_PER_GAUSSIAN = 16  # ample for trained scenes; it sizes what is kept for the backward pass
_MAX_KEPT_PASSES = 8  # their lists take about as much memory as making one pass does
_MAX_PASS_VALUES = 2**28  # a TPU holds a row of the table for each pair: 1 GB of them, or 2 GB rounded up


class Residuals(NamedTuple):
    """What the backward pass needs. The first passes' lists are kept, and later ones made again."""

    order: Int[Array, "n"]
    boxes: Boxes
    ids: Int[Array, "kept capacity"]
    offsets: Int[Array, "kept tiles+1"]
    transmittance: Float[Array, "tiles pixels"]
    last_pass: Int[Array, "tiles pixels"]  # the last pass that the pixel entered, or -1
    taken: Int[Array, "tiles pixels"]  # how far it came in that pass's list


def rasterizer(compositor: Compositor) -> Rasterizer:
    return Rasterizer(functools.partial(_forward, compositor), functools.partial(_backward, compositor))


def _forward(
    compositor: Compositor, on_cpu: bool, options: RenderOptions, layers: Layers
) -> tuple[Pictures, Residuals]:
    table = jnp.concatenate([layers.splats, *layers.values], axis=1)
    grid = TileGrid(options.width, options.height, compositor.tile_size)
    capacity = choose_capacity(on_cpu, options, grid, *table.shape)
    # Alpha is summed as a channel of ones: 1 − T would lose faint pixels, and their depth with them.
    table = jnp.pad(table, ((0, 0), (0, 1)), constant_values=1)
    image = jnp.zeros((grid.tiles, table.shape[1] - SPLAT, grid.tile_size**2), table.dtype)
    draw = functools.partial(compositor.forward, on_cpu, options.thresholds)
    image, saved = front_to_back(options, grid, capacity, table, layers.depths, draw, image, layers.entering)
    *images, alpha = split_like(layers.values, grid.join(image), axis=2)
    return Pictures(images, alpha, grid.join(saved.transmittance[:, None])), saved


def front_to_back(
    options: RenderOptions,
    grid: TileGrid,
    capacity: int,
    table: Array,
    depths: Array,
    draw: Callable[[Tiles, Array, T, Array], tuple[T, Array, Array]],
    image: T,
    entering: Array | None = None,
    rays: Sequence[Array] = (),
) -> tuple[T, Residuals]:
    """Bins the splats that begin the table's rows, and has `draw` add each pass to `image`, as a compositor does.

    `draw` gets the table in the order of depth. `entering` and `rays` are as in `Layers`.
    """
    splats = lax.stop_gradient(table[:, :SPLAT])
    thresholds = options.thresholds
    boxes = gaussian.tile_boxes(splats, grid, thresholds.alpha_min)
    order = depth_order(depths, boxes[:, 2] * boxes[:, 3] > 0)
    numbered = passes.number_pairs(boxes[order], capacity)
    splats, table = splats[order], table[order]
    coords = _coords(grid, rays, table.dtype)

    def unfinished(state: tuple[Array, T, Residuals]) -> Array:
        index, _, saved = state
        return (index < numbered.passes) & (saved.transmittance.max() >= thresholds.pixel_stop)

    def one_pass(state: tuple[Array, T, Residuals]) -> tuple[Array, T, Residuals]:
        index, image, saved = state
        ids, offsets = passes.list_pass(index, splats, numbered, grid, thresholds.alpha_min, capacity)
        tiles = _longest_first(coords, ids, offsets)
        image, transmittance, taken = draw(tiles, table, image, saved.transmittance)
        entered = saved.transmittance >= thresholds.pixel_stop
        saved = saved._replace(
            ids=saved.ids.at[index].set(ids, mode="drop"),
            offsets=saved.offsets.at[index].set(offsets, mode="drop"),
            transmittance=transmittance,
            last_pass=jnp.where(entered, index, saved.last_pass),
            taken=jnp.where(entered, taken, saved.taken),
        )
        return index + 1, image, saved

    pairs = _PAIRS_PER_GAUSSIAN * max(known_or(table.shape[0], _USUAL_COUNT), grid.tiles)
    kept = min(-(-pairs // capacity), _MAX_KEPT_PASSES)
    if entering is None:
        entering = jnp.ones((options.height, options.width, 1), table.dtype)
    # Pixels past the image's edge start opaque, so that they hold up no tile.
    in_image = grid.split(entering)[:, 0]
    start = Residuals(
        order,
        numbered,
        ids=jnp.zeros((kept, capacity), jnp.int32),
        offsets=jnp.zeros((kept, grid.tiles + 1), jnp.int32),
        transmittance=in_image,
        last_pass=jnp.full(in_image.shape, -1, jnp.int32),
        taken=jnp.zeros(in_image.shape, jnp.int32),
    )
    _, image, saved = lax.while_loop(unfinished, one_pass, vary_like((jnp.int32(0), image, start), table))
    return image, saved


def _backward(
    compositor: Compositor,
    on_cpu: bool,
    options: RenderOptions,
    wanted: Wanted,
    saved: Residuals,
    layers: Layers,
    cotangents: Cotangents,
) -> Gradients:
    table = jnp.concatenate([layers.splats, *layers.values], axis=1)
    grid = TileGrid(options.width, options.height, compositor.tile_size)
    undo = functools.partial(compositor.backward, on_cpu, options.thresholds)

    def summed(columns: int) -> Array:
        zeros = jnp.zeros((table.shape[0], columns), table.dtype)
        return by_id(saved, back_to_front(options, grid, table, saved, undo, cotangents, zeros))

    if compositor.sums_values_alone and not wanted.splats:
        sums = summed(table.shape[1] - SPLAT)
        return Gradients(None, split_like(layers.values, sums, axis=1)[:-1], None)
    sums = summed(table.shape[1] + 2 * wanted.absolute)
    *d_values, absolute_sums = split_like(layers.values, sums[:, SPLAT:], axis=1)
    return Gradients(gaussian.splat_gradient(layers.splats, sums), d_values, absolute_sums)


def back_to_front(
    options: RenderOptions,
    grid: TileGrid,
    table: Array,
    saved: Residuals,
    undo: Callable[[Tiles, Array, Array, PixelState, T], tuple[PixelState, T]],
    cotangents: Cotangents,
    sums: T,
    rays: Sequence[Array] = (),
) -> T:
    """Has `undo` add each pass to `sums`, as a compositor's `backward` does. Its rows are in the order of depth.

    The table may have lost channels on the way here.
    """
    capacity = saved.ids.shape[1]
    table = table[saved.order]
    splats = lax.stop_gradient(table[:, :SPLAT])
    coords = _coords(grid, rays, table.dtype)
    d_transmittance = cotangents.d_transmittance
    if d_transmittance is None:
        d_transmittance = jnp.zeros_like(table, shape=(options.height, options.width, 1))
    d_image = grid.split(jnp.concatenate([*cotangents.d_images, d_transmittance[..., :0]], axis=2))

    def one_pass(state: tuple[Array, Array, Array, T]) -> tuple[Array, Array, Array, T]:
        index, transmittance, behind, sums = state
        ids, offsets = lax.cond(
            index < len(saved.ids),
            lambda: (saved.ids[index], saved.offsets[index]),
            lambda: passes.list_pass(index, splats, saved.boxes, grid, options.alpha_min, capacity),
        )
        tiles = _longest_first(coords, ids, offsets)
        taken = jnp.where(index < saved.last_pass, NEVER, jnp.where(index == saved.last_pass, saved.taken, 0))
        after = PixelState(transmittance, behind, jnp.minimum(taken, (tiles.ends - tiles.starts)[:, None]))
        after, sums = undo(tiles, table, d_image, after, sums)
        return index - 1, after.transmittance, after.behind, sums

    behind = grid.split(d_transmittance)[:, 0]
    start = vary_like((saved.last_pass.max(), saved.transmittance, behind, sums), table)
    return lax.while_loop(lambda state: state[0] >= 0, one_pass, start)[3]


def by_id(saved: Residuals, rows: Array) -> Array:
    """Takes rows from the order of depth back to that of the scene."""
    return jnp.zeros_like(rows).at[saved.order].set(rows, unique_indices=True)


def _coords(grid: TileGrid, rays: Sequence[Array], dtype: np.dtype) -> Array:
    return grid.split(jnp.stack(rays, axis=2)) if rays else grid.coords(dtype) + 0.5


def _longest_first(coords: Array, ids: Array, offsets: Array) -> Tiles:
    """The longest lists start first, so that none of them is left to run alone at the end."""
    starts, ends = offsets[:-1], offsets[1:]
    return Tiles(coords, ids, starts, ends, lax.sort_key_val(starts - ends, lax.iota(jnp.int32, len(starts)))[1])


def choose_capacity(on_cpu: bool, options: RenderOptions, grid: TileGrid, count: int, columns: int) -> int:
    count = known_or(count, _USUAL_COUNT)
    if options.capacity is not None:
        wanted = 1 << (options.capacity.bit_length() - 1)
    elif on_cpu:
        # A pass costs its whole capacity, and is the cheaper the better it fits in the cache. But it
        # also visits every tile, and should bring each a few chunks of work.
        wanted = min(max(8 * count, 4 * grid.tiles), max(48 * grid.tiles, 2**17))
    else:
        # Each pass waits for the one before, so most views should need only one or two.
        wanted = min(max(4 * count, 16 * grid.tiles), 2**24, _MAX_PASS_VALUES // columns)
    wanted = max(min(wanted, count * grid.tiles), MIN_CAPACITY)
    return 1 << (wanted - 1).bit_length()

"""Compositing on GPUs from lists with boxes, as `binning/bins.py` makes them. Triton and Mosaic GPU share it.

A tile is four blocks of 8×8 pixels. A patch is one of them or all four, and belongs to one warp, which waits
for no other. The warp tests 32 boxes of its tile's list at a time, blends only the Gaussians whose box meets its
patch, and stops when its own pixels are opaque. Of the `Thresholds`, only the two thresholds for single pixels apply.

Arrays of pixels are `[tiles, channels, 256]`. The last axis is (block row, block column, y, x).
Under `vmap` there are more tiles than the grid has: those of one image follow those of the one before.
"""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxgs.splatting import compositing
from jaxgs.splatting.backends.pallas import gpu
from jaxgs.splatting.backends.pallas.gpu import Launch, Place, Threads
from jaxgs.splatting.backends.pallas.tables import Table, find_column
from jaxgs.splatting.backends.pallas.warp import LANES
from jaxgs.splatting.compositing import BLOCK, PixelState, Thresholds
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float

    from jaxgs.splatting.binning.bins import Lists

BLOCK_PIXELS = BLOCK**2
TILE_PIXELS = 4 * BLOCK**2
_UNROLLED = 4  # Gaussians whose loads overlap on the way forward; each takes registers for its row


def forward(
    launch: Launch,
    owned: int,
    thresholds: Thresholds,
    grid: TileGrid,
    lists: Lists,
    table: Table,
    entering: Array | None = None,
) -> tuple[list[Array], Array, Array]:
    """The images, T, and for each pixel how many entries of its list lead up to the last Gaussian that it blended.

    The table's first part is the splats. There is an image for each further part, and a last one of alpha. That is
    summed as a channel of ones: 1 − T would lose faint pixels, and their depth with them.

    A program has `owned` pixels. Those past the image's edge have a T of 0. The others start with the T in
    `entering`, `[tiles, pixels]`, or with 1.
    """
    widths = [*(part.shape[1] for part in table.parts[1:]), 1]
    groups, width = gpu.channel_groups(sum(widths))
    if is_joined := groups > 1 or not all(widths):  # Pallas takes no empty array
        table = table.joined(jnp.ones((table.shape[0], groups * width - sum(widths[:-1])), jnp.float32))
    tiles = len(lists.order)
    shape = (tiles, TILE_PIXELS)
    blank = [lax.empty((tiles, each, TILE_PIXELS), jnp.float32) for each in ([groups * width] if is_joined else widths)]
    transmittance, taken, *images = gpu.run(
        launch,
        functools.partial(_forward_kernel, thresholds, grid, width),
        "composite_forward",
        gpu.Programs(TILE_PIXELS, owned, groups),
        inputs=(lists, _centres(), table, entering),
        updated=(lax.empty(shape, jnp.float32), lax.empty(shape, jnp.int32), *blank),
    )
    if is_joined:
        images = jnp.split(images[0], list(itertools.accumulate(widths)), axis=1)[:-1]
    return images, transmittance, taken


def backward(
    launch: Launch,
    owned: int,
    thresholds: Thresholds,
    grid: TileGrid,
    lists: Lists,
    table: Table,
    d_image: Array,
    after: PixelState,
    sums: Array,
) -> Array:
    """Adds to the `sums` that `blend` describes."""
    if not d_image.shape[1]:  # Pallas takes no empty array; the kernel reads the table's channels only
        d_image = after.behind[:, None]
    if table.shape[1] - SPLAT > gpu.BACKWARD_CHANNELS or not all(part.size for part in table.parts):
        table = table.joined()
    return gpu.run(
        launch,
        functools.partial(_backward_kernel, thresholds, grid),
        "composite_backward",
        gpu.Programs(TILE_PIXELS, owned),
        inputs=(lists, _centres(), table, d_image, after),
        updated=(sums,),
    )[0]


def _centres() -> Float[Array, "2 pixels"]:
    """The x and y of a tile's pixels, from its corner."""
    row, column, y, x = jnp.indices((2, 2, BLOCK, BLOCK), jnp.float32).reshape(4, TILE_PIXELS)
    return jnp.stack([column * BLOCK + x, row * BLOCK + y]) + 0.5


class _Patch(NamedTuple):
    """The centres of a patch's pixels, and its first and last column and row of blocks in the image."""

    x: Array
    y: Array
    left: Array
    top: Array
    right: Array
    bottom: Array


def _locate(grid: TileGrid, threads: Threads, place: Place, centres: Any) -> _Patch:
    tile = lax.rem(place.tile, grid.tiles)
    left, top = 2 * lax.rem(tile, grid.columns), 2 * lax.div(tile, grid.columns)
    x, y = (
        threads.load(centres, axis, place.pixels) + (BLOCK * corner).astype(jnp.float32)
        for axis, corner in enumerate((left, top))
    )
    first_pixel, pixels = threads.warp_pixels(place.pixels)
    first = lax.div(first_pixel, BLOCK_PIXELS)
    last = first + (pixels // BLOCK_PIXELS - 1)
    return _Patch(x, y, left + (first & 1), top + lax.div(first, 2), left + (last & 1), top + lax.div(last, 2))


class _Cursor(NamedTuple):
    """How far a `_Walk` has come."""

    tested: Array  # how many boxes
    hits: Array  # a bit for each of the last 32 that met the patch and is still to come; the next is the highest


class _Walk:
    """A patch's way through the `length` entries from `start` on, forward or back. It counts steps from 0."""

    def __init__(self, threads: Threads, lists: Any, patch: _Patch, start: Array, length: Array, *, back: bool) -> None:
        self.threads = threads
        self.lists = lists
        self.patch = patch
        self.length = length
        self.back = back
        # Steps past the end read the last step's entry. An empty walk reads some entry that exists.
        self.start = jnp.minimum(start, lists.ids.shape[0] - 1)
        self.last_step = jnp.maximum(length - 1, 0)

    def next_hit(self, cursor: _Cursor) -> tuple[_Cursor, Array]:
        """The next step whose box meets the patch, or `length` if there is none."""
        tested, hits = lax.while_loop(lambda at: (at.hits == 0) & (at.tested < self.length), self._test_boxes, cursor)
        misses = lax.clz(hits | 1)  # under 32, since a shift by 32 is undefined
        step = jnp.where(hits == 0, self.length, tested - LANES + misses)
        return _Cursor(tested, hits & lax.shift_right_logical(jnp.int32(2**31 - 1), misses)), step

    def row(self, step: Array) -> Array:
        """The table's row at a step."""
        return self.lists.ids[self._entry(step)]

    def _entry(self, step: Array) -> Array:
        step = jnp.minimum(step, self.last_step)
        return self.start + self.last_step - step if self.back else self.start + step

    def _test_boxes(self, cursor: _Cursor) -> _Cursor:
        steps = cursor.tested + (LANES - 1) - self.threads.lane()
        entries = self._entry(steps)
        (left, top), (right, bottom) = (_unpack(self.lists.boxes[entries, corner]) for corner in range(2))
        patch = self.patch
        meets = (left <= patch.right) & (right >= patch.left) & (top <= patch.bottom) & (bottom >= patch.top)
        return _Cursor(cursor.tested + LANES, self.threads.ballot(meets & (steps < self.length)))


def _unpack(corner: Array) -> tuple[Array, Array]:
    return corner & 0xFFFF, lax.shift_right_logical(corner, 16)


def _forward_kernel(
    thresholds: Thresholds,
    grid: TileGrid,
    width: int,
    threads: Threads,
    place: Place,
    lists: Any,
    centres: Any,
    table: Any,
    entering: Any,
    transmittance_out: Any,
    taken_out: Any,
    *images: Any,
) -> None:
    tile, pixels, group = place
    patch = _locate(grid, threads, place, centres)
    start = lists.starts[tile]
    walk = _Walk(threads, lists, patch, start, lists.ends[tile] - start, back=False)
    channels = [group * width + c for c in range(width)]

    def value(row: Array, channel: Array | int) -> Array:
        is_alpha = isinstance(channel, int) and SPLAT + channel == table.shape[1]
        return jnp.float32(1) if is_alpha else table[row, SPLAT + channel]

    def unfinished(state: tuple[Any, ...]) -> Array:
        cursor, transmittance, *_ = state
        any_live = threads.warp_max(jnp.where(transmittance >= thresholds.pixel_stop, 1, 0)) > 0
        return any_live & ((cursor.hits != 0) | (cursor.tested < walk.length))

    def blend_some(state: tuple[Any, ...]) -> tuple[Any, ...]:
        cursor, transmittance, taken, layers = state
        steps = []
        for _ in range(_UNROLLED):  # all are found first, since loads do not move across the loop of a search
            cursor, step = walk.next_hit(cursor)
            steps.append(step)
        for step in steps:
            row = walk.row(step)
            splat = gpu.read_splat(table, row)
            splat = splat._replace(log2_opacity=jnp.where(step < walk.length, splat.log2_opacity, -jnp.inf))
            alpha = threads.alpha_at(thresholds, splat, patch.x - splat.x, patch.y - splat.y)
            weight, transmittance, _ = compositing.blend(thresholds, alpha, transmittance)
            layers = [
                threads.multiply_add(weight, value(row, c), layer) for layer, c in zip(layers, channels, strict=True)
            ]
            # The vector comes first: after a scalar, Mosaic GPU would take the result for unsigned.
            taken = jnp.where(weight == 0, taken, step + 1)
        return cursor, transmittance, taken, layers

    # Pixels past the image's edge start opaque, so that they hold up no patch.
    inside = jnp.where((patch.x < grid.width) & (patch.y < grid.height), 1.0, 0.0)
    if entering is not None:
        inside *= threads.load(entering, tile, pixels)
    taken, blank = (threads.pin(jnp.zeros(inside.shape, dtype)) for dtype in (jnp.int32, jnp.float32))
    state = (_Cursor(jnp.int32(0), jnp.int32(0)), inside, taken, [blank] * width)
    _, transmittance, taken, layers = lax.while_loop(unfinished, blend_some, state)
    for layer, c in zip(layers, channels, strict=True):
        image, channel = find_column(images, c)
        image[tile, channel, pixels] = layer

    @pl.when(group == 0)
    def write_once() -> None:
        transmittance_out[tile, pixels] = transmittance
        taken_out[tile, pixels] = taken


def _backward_kernel(
    thresholds: Thresholds,
    grid: TileGrid,
    threads: Threads,
    place: Place,
    lists: Any,
    centres: Any,
    table: Any,
    d_image: Any,
    after: Any,
    sums: Any,
) -> None:
    patch = _locate(grid, threads, place, centres)
    transmittance, behind, taken = (threads.load(part, place.tile, place.pixels) for part in after)
    length = threads.warp_max(taken)
    walk = _Walk(threads, lists, patch, lists.starts[place.tile], length, back=True)
    unblend = gpu.unblender(thresholds, threads, place, patch.x, patch.y, table, d_image, sums)

    def fetch(cursor: _Cursor) -> tuple[Any, ...]:
        cursor, step = walk.next_hit(cursor)
        row = walk.row(step)
        return step, cursor, row, gpu.read_splat(table, row)

    def unblend_one(state: tuple[Any, ...]) -> tuple[Any, ...]:
        (step, cursor, row, splat), *pixels = state
        upcoming = fetch(cursor)  # a compiler may not move loads across the atomics itself
        return upcoming, *unblend(row, splat, length - step <= taken, *pixels)

    first = fetch(_Cursor(jnp.int32(0), jnp.int32(0)))
    lax.while_loop(lambda state: state[0][0] < length, unblend_one, (first, transmittance, behind))

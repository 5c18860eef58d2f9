"""Compositing on GPUs from lists with boxes, as `binning/bins.py` makes them. Triton and Mosaic GPU share it.

A tile is four blocks of 8×8 pixels. A patch is one of them or all four, and belongs to one warp, which waits
for no other. The warp tests 32 boxes of its tile's list at a time, blends only the Gaussians whose box meets its
patch, and stops when its own pixels are opaque. Of the `Thresholds`, only the two thresholds for single pixels apply.

There is one loop in each direction, and `gpu_primitives.py` gives it the primitive. The kernels read and write images
and gradients in the layout in which `record.py` has them, so nothing is rearranged around a launch.
Under `vmap` there are more tiles than the grid has, and more rows of pixels: each image follows the one before.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxgs.splatting import compositing
from jaxgs.splatting.backends.pallas import boxed_arrays, gpu, tables
from jaxgs.splatting.backends.pallas.boxed_arrays import TILE, Stops
from jaxgs.splatting.backends.pallas.gpu import Launch, Place, Sums, Threads
from jaxgs.splatting.backends.pallas.gpu_primitives import Primitive, Terms, primitive_of
from jaxgs.splatting.backends.pallas.warp import LANES
from jaxgs.splatting.backends.record import (
    Cotangents,
    Gradients,
    Layers,
    Pictures,
    Wanted,
    split_like,
)
from jaxgs.splatting.backends.surfaces import DepthLoss, DepthSums
from jaxgs.splatting.binning import bins
from jaxgs.splatting.compositing import BLOCK
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float

    from jaxgs.splatting.options import RenderOptions

T = TypeVar("T")

BLOCK_PIXELS = BLOCK**2
TILE_PIXELS = TILE**2
_UNROLLED = 4  # plain Gaussians whose loads overlap on the way forward; the longer rows of surfaces would spill
_SURFACE_CHANNELS = 8  # of the cotangent, held in registers; a thread has fewer pixels than with plain Gaussians


def forward(
    launch: Launch, owned: int, options: RenderOptions, lists: bins.Lists, layers: Layers
) -> tuple[Pictures, Stops]:
    """Draws the layers. A program has `owned` pixels, and a group of the channels."""
    channels = tables.width(layers.values)
    groups, width = gpu.channel_groups(max(channels, 1))
    drawn = layers
    if is_joined := groups > 1 or not all(part.size for part in layers.values):  # Pallas takes no empty array
        padding = jnp.zeros((len(layers.splats), groups * width - channels), jnp.float32)
        drawn = layers._replace(values=[jnp.concatenate([*layers.values, padding], axis=1)])
    blank = boxed_arrays.blank_pictures(options, lists, drawn)
    results = gpu.run(
        launch,
        functools.partial(_forward_kernel, options, width),
        "composite_forward",
        gpu.Programs(TILE_PIXELS, owned, groups),
        inputs=(lists, _with_flat_pixels(drawn)),
        updated=_flat(blank),
    )
    pictures, stops = _shaped_like(blank, results)
    if is_joined:
        pictures = pictures._replace(images=split_like(layers.values, pictures.images[0], axis=2)[:-1])
    return pictures, stops


def backward(
    launch: Launch,
    owned: int,
    options: RenderOptions,
    wanted: Wanted,
    lists: bins.Lists,
    layers: Layers,
    transmittance: Array,
    stops: Stops,
    cotangents: Cotangents,
) -> Gradients:
    """The gradients, from the `transmittance` and the `stops` that `forward` gave."""
    channels = tables.width(layers.values)
    drawn, d_images = layers, []
    is_joined = channels > _most_held(options) or not all(part.size for part in layers.values)
    if not is_joined:
        d_images = _flat(cotangents.d_images)
    elif channels:
        drawn = layers._replace(values=[jnp.concatenate(layers.values, axis=1)])
        d_images = [_in_blocks(options, jnp.concatenate(cotangents.d_images, axis=2))]
    else:  # Pallas takes no empty array
        drawn = layers._replace(values=[])
    zeros = boxed_arrays.zero_gradients(options, wanted, drawn)
    cotangents = _flat(cotangents._replace(d_images=[]))._replace(d_images=d_images)
    (found,) = gpu.run(
        launch,
        functools.partial(_backward_kernel, options),
        "composite_backward",
        gpu.Programs(TILE_PIXELS, owned),
        inputs=(lists, _with_flat_pixels(drawn), *_flat((transmittance, stops)), cotangents),
        updated=(zeros._replace(d_rays=_flat(zeros.d_rays)),),
    )
    found = _shaped_like(zeros, found)
    if is_joined:
        d_values = found.d_values[0] if channels else layers.values[0]
        found = found._replace(d_values=split_like(layers.values, d_values, axis=1)[:-1])
    return found


def _most_held(options: RenderOptions) -> int:
    return _SURFACE_CHANNELS if options.has_surfaces else gpu.BACKWARD_CHANNELS


def _flat(images: T) -> T:
    """Images and planes as `[pixels, channels]`, which moves nothing."""
    return jax.tree.map(lambda image: image.reshape(image.shape[0] * image.shape[1], -1), images)


def _with_flat_pixels(layers: Layers) -> Layers:
    return layers._replace(entering=_flat(layers.entering), rays=_flat(layers.rays))


def _shaped_like(originals: T, arrays: Any) -> T:
    return jax.tree.map(lambda original, array: array.reshape(original.shape), originals, arrays)


def _in_blocks(options: RenderOptions, image: Float[Array, "rows w c"]) -> Float[Array, "tiles c pixels"]:
    """For channels that are read again for each Gaussian: a patch's pixels are then neighbours in memory."""
    grid = TileGrid(options.width, options.height, TILE)
    tiles = lax.collapse(jax.vmap(grid.split)(image.reshape(-1, grid.height, *image.shape[1:])), 0, 2)
    return tiles.reshape(*tiles.shape[:2], 2, BLOCK, 2, BLOCK).swapaxes(3, 4).reshape(tiles.shape)


class _Patch:
    """The pixels of a program. A tile's pixels are counted in the order (block row, block column, y, x)."""

    def __init__(self, options: RenderOptions, threads: Threads, place: Place) -> None:
        self.threads = threads
        grid = TileGrid(options.width, options.height, TILE)
        image, tile = lax.div(place.tile, grid.tiles), lax.rem(place.tile, grid.tiles)
        left, top = 2 * lax.rem(tile, grid.columns), 2 * lax.div(tile, grid.columns)

        def locate(block: Array) -> tuple[Array, Array]:
            return left + (block & 1), top + (block >> 1)

        # The first and the last column and row of blocks that this warp has.
        first_pixel, count = threads.warp_pixels(place.pixels)
        first_block = lax.div(first_pixel, BLOCK_PIXELS)
        self.left, self.top = locate(first_block)
        self.right, self.bottom = locate(first_block + (count // BLOCK_PIXELS - 1))

        pixel = threads.pin(lax.iota(jnp.int32, place.pixels.size))
        column, row = locate((pixel >> _bits(BLOCK_PIXELS)) + lax.div(place.pixels.start, BLOCK_PIXELS))
        self.x = BLOCK * column + (pixel & (BLOCK - 1))
        self.y = BLOCK * row + ((pixel >> _bits(BLOCK)) & (BLOCK - 1))
        self.inside = (self.x < grid.width) & (self.y < grid.height)
        self.index = (self.y + image * grid.height) * grid.width + self.x

    def zeros(self, dtype: Any = jnp.float32) -> Array:
        return self.threads.pin(jnp.zeros(self.index.shape, dtype))

    def read(self, image: Any, channel: Any = 0) -> Array:
        """A channel of an image. Pixels past the image's edge get 0."""
        found = self.threads.gather(image, jnp.where(self.inside, self.index, 0), channel)
        return jnp.where(self.inside, found, 0)

    def write(self, image: Any, values: Array, channel: Any = 0) -> None:
        self.threads.scatter(image, jnp.where(self.inside, self.index, image.shape[0]), channel, values)

    def primitive(self, options: RenderOptions, layers: Layers) -> Primitive:
        """The primitive, as the rays of these pixels meet it."""
        ray = [self.read(plane) for plane in layers.rays] or [
            each.astype(jnp.float32) + 0.5 for each in (self.x, self.y)
        ]
        return primitive_of(options, self.threads, layers, ray)


def _bits(power_of_two: int) -> int:
    return power_of_two.bit_length() - 1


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
        boxes = self.lists.boxes
        left, top, right, bottom = bins.box_sides([boxes[entries, word] for word in range(boxes.shape[1])])
        patch = self.patch
        meets = (left <= patch.right) & (right >= patch.left) & (top <= patch.bottom) & (bottom >= patch.top)
        return _Cursor(cursor.tested + LANES, self.threads.ballot(meets & (steps < self.length)))


class _Canvas(NamedTuple):
    """What a patch has drawn so far."""

    layers: list[Array]
    transmittance: Array
    taken: Array
    # Without surfaces it has only alpha. That is the sum of the weights, since 1 − T would lose faint pixels.
    sums: DepthSums


def _forward_kernel(
    options: RenderOptions,
    width: int,
    threads: Threads,
    place: Place,
    lists: Any,
    layers: Layers,
    pictures: Pictures,
    stops: Stops,
) -> None:
    thresholds = options.thresholds
    patch = _Patch(options, threads, place)
    primitive = patch.primitive(options, layers)
    start = lists.starts[place.tile]
    walk = _Walk(threads, lists, patch, start, lists.ends[place.tile] - start, back=False)
    channels = [place.group * width + c for c in range(width)]

    def blend(canvas: _Canvas, step: Array) -> _Canvas:
        index = walk.row(step)
        row = primitive.read(index)
        opacity_column = options.shape.COLUMNS - 1
        row[opacity_column] = jnp.where(step < walk.length, row[opacity_column], -jnp.inf)
        alpha, depth = primitive.hit(row)
        weight, transmittance, _ = compositing.blend(thresholds, alpha, canvas.transmittance)
        blended = [
            threads.multiply_add(weight, tables.read(layers.values, index, c), layer)
            for layer, c in zip(canvas.layers, channels, strict=True)
        ]
        # The vector comes first: after a scalar, Mosaic GPU would take the result for unsigned.
        taken = jnp.where(weight == 0, canvas.taken, step + 1)
        if options.has_surfaces:
            sums = canvas.sums.merged(weight, depth).with_median(taken, weight, canvas.transmittance, depth)
        else:
            sums = canvas.sums._replace(alpha=canvas.sums.alpha + weight)
        return _Canvas(blended, transmittance, taken, sums)

    def unfinished(state: tuple[_Cursor, _Canvas]) -> Array:
        cursor, canvas = state
        any_live = threads.warp_max(jnp.where(canvas.transmittance >= thresholds.pixel_stop, 1, 0)) > 0
        return any_live & ((cursor.hits != 0) | (cursor.tested < walk.length))

    def blend_some(state: tuple[_Cursor, _Canvas]) -> tuple[_Cursor, _Canvas]:
        cursor, canvas = state
        steps = []
        # All are found first, since loads do not move across the loop of a search.
        for _ in range(1 if options.has_surfaces else _UNROLLED):
            cursor, step = walk.next_hit(cursor)
            steps.append(step)
        return cursor, functools.reduce(blend, steps, canvas)

    # Pixels past the image's edge start opaque, so that they hold up no patch.
    entering = jnp.where(patch.inside, 1.0, 0.0) if layers.entering is None else patch.read(layers.entering)
    zeros, nowhere = patch.zeros(), patch.zeros(jnp.int32)
    of_depth: list[Any] = [zeros, zeros, zeros, nowhere] if options.has_surfaces else [None] * 4
    canvas = _Canvas([zeros] * width, entering, nowhere, DepthSums(zeros, *of_depth))
    _, canvas = lax.while_loop(unfinished, blend_some, (_Cursor(jnp.int32(0), jnp.int32(0)), canvas))
    for layer, c in zip(canvas.layers, channels, strict=True):
        image, channel = tables.find_column(pictures.images, c)
        patch.write(image, layer, channel)

    @pl.when(place.group == 0)
    def write_once() -> None:
        patch.write(pictures.transmittance, canvas.transmittance)
        patch.write(stops.taken, canvas.taken)
        outputs: Any = (pictures.alpha, *(pictures.statistics or [None] * 3), stops.at_median)
        jax.tree.map(patch.write, DepthSums(*outputs), canvas.sums)


def _backward_kernel(
    options: RenderOptions,
    threads: Threads,
    place: Place,
    lists: Any,
    layers: Layers,
    final_transmittance: Any,
    stops: Stops,
    cotangents: Cotangents,
    gradients: Gradients,
) -> None:
    patch = _Patch(options, threads, place)
    primitive = patch.primitive(options, layers)
    taken, at_median = jax.tree.map(patch.read, stops)
    d_statistics = jax.tree.map(patch.read, cotangents.d_statistics)
    length = threads.warp_max(taken)
    walk = _Walk(threads, lists, patch, lists.starts[place.tile], length, back=True)

    def load_cotangent(channel: Any) -> Array:
        image, channel = tables.find_column(cotangents.d_images, channel)
        is_in_blocks = len(image.shape) == 3
        return threads.load(image, place.tile, channel, place.pixels) if is_in_blocks else patch.read(image, channel)

    through_values = gpu.Values(layers.values, gradients.d_values).backward(
        threads, load_cotangent, _most_held(options)
    )

    def fetch(cursor: _Cursor) -> tuple[Any, ...]:
        cursor, step = walk.next_hit(cursor)
        index = walk.row(step)
        return step, cursor, index, primitive.read(index)

    def unblend_one(state: tuple[Any, ...]) -> tuple[Any, ...]:
        (step, cursor, index, row), transmittance, behind, d_rays = state
        upcoming = fetch(cursor)  # a compiler may not move loads across the atomics itself
        position = length - step
        alpha, depth = primitive.hit(row)
        reached = taken >= position
        alpha = jnp.where(reached, alpha, 0.0)
        transmittance = compositing.unblend_transmittance(alpha, transmittance)
        weight = alpha * transmittance
        d_weight, found = through_values(index, weight)
        d_depth = None
        if d_statistics is not None:
            loss = DepthLoss(d_statistics, at_median)
            d_weight += loss.d_weight(depth)
            d_depth = loss.d_depth(position, reached, weight, depth)
        if gradients.d_splats is not None:
            terms = primitive.gradient(row, gaussian.d_log_alpha(alpha, weight, d_weight - behind), d_depth)
            found += _sums_of(threads, terms, gradients)
            if d_rays:
                d_rays = [total + term for total, term in zip(d_rays, terms.d_ray, strict=True)]
        threads.add_sums(index, found)
        return upcoming, transmittance, compositing.unblend_behind(alpha, d_weight, behind), d_rays

    planes = gradients.d_rays or ()
    behind = patch.zeros() if cotangents.d_transmittance is None else patch.read(cotangents.d_transmittance)
    first = fetch(_Cursor(jnp.int32(0), jnp.int32(0)))
    state = (first, patch.read(final_transmittance), behind, [patch.zeros() for _ in planes])
    *_, d_rays = lax.while_loop(lambda state: state[0][0] < length, unblend_one, state)
    for plane, d_ray in zip(planes, d_rays, strict=True):
        patch.write(plane, d_ray)


def _sums_of(threads: Threads, terms: Terms, gradients: Gradients) -> list[Sums]:
    """Where the terms of a primitive's own gradients are added."""
    d_row, found = terms.d_row, []
    if gradients.absolute is not None:
        # Each pixel's gradient of the centre is computed for these anyway, so its plain sum costs least.
        d_row = [*map(threads.subtotal, terms.d_centre), *d_row[len(terms.d_centre) :]]
        found.append(Sums(gradients.absolute, 0, [threads.subtotal(jnp.abs(each)) for each in terms.d_centre]))
    columns = gradients.d_splats.shape[1]
    if gradients.d_depths is not None:
        found.append(Sums(gradients.d_depths, 0, d_row[columns:]))
    return [Sums(gradients.d_splats, 0, d_row[:columns]), *found]

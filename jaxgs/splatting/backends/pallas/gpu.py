"""Compositing on GPUs: the kernels that Triton and Mosaic GPU share. `compositing.py` describes the interface.

A program owns the pixels of one tile, a few to a thread, in registers, and walks the tile's list one
Gaussian at a time. The backward kernel sums each Gaussian's terms within a warp, and adds them
to its row with atomics. A back end brings a `Launch` and its `Threads`.

`gpu_boxed.py` has the kernels for lists with boxes, and builds on the parts here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxgs._dispatch.varying import shape_like
from jaxgs.splatting import compositing
from jaxgs.splatting.backends.pallas import tables
from jaxgs.splatting.backends.pallas.warp import LANES
from jaxgs.splatting.compositing import GROUP, PixelState, Thresholds, Tiles
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT, Splat

# A larger tile is split among several programs. That needs pixels that stop by themselves, and not with their tile.
_PROGRAM_PIXELS = 1024
# So many channels are held in registers. More would spill.
_FORWARD_CHANNELS = 8
BACKWARD_CHANNELS = 4

# launch(program, name, programs, pixels of each, inputs, updated) -> updated
# It calls program(threads, index, inputs, updated) with refs, once for each index.
Launch = Callable[..., tuple[Array, ...]]


def _lanes() -> Array:
    return lax.iota(jnp.int32, LANES)


def _scatter(ref: Any, rows: Array, column: Any, values: Array) -> None:
    ref[rows, column] = values


class Sums(NamedTuple):
    """What a program adds to neighbouring columns of one array."""

    ref: Any
    column: Any  # the first
    subtotals: Sequence[Array]


class Threads(NamedTuple):
    """What a back end does in its own way, for vectors with one number for each pixel of a program."""

    # (row, sums): atomically, for each of the sums, ref[row, column + i] += the total of subtotals[i]
    add_sums: Callable[[Array, Sequence[Sums]], None]
    # A vector's sum, or each thread's part of it. Only linear steps may come between this and `add_sums`.
    subtotal: Callable[[Array], Array] = jnp.sum
    load: Callable[..., Array] = lambda ref, *index: ref[index]
    pin: Callable[[Array], Array] = lambda vector: vector  # spreads a constant over the threads
    strip_peak: Callable[[Array], Array] = gaussian.strip_peak
    multiply_add: Callable[[Array, Array, Array], Array] = gaussian.multiply_add
    # These two take a row for each pixel, and one column. A scatter drops the rows that are past the end.
    gather: Callable[[Any, Array, Any], Array] = lambda ref, rows, column: ref[rows, column]
    scatter: Callable[[Any, Array, Any, Array], None] = _scatter
    call: Callable[..., Any] = lambda function, *arguments: function(*arguments)  # for one that may hold autodiff

    # The rest is for warps that go their own ways. The defaults treat the whole program as one warp.
    warp_pixels: Callable[[Any], tuple[Array, int]] = lambda pixels: (pixels.start, pixels.size)  # first, count
    warp_max: Callable[[Array], Array] = jnp.max  # of integers
    lane: Callable[[], Array] = _lanes  # each thread's index in its warp
    ballot: Callable[[Array], Array] = lambda flags: jnp.sum(flags.astype(jnp.int32) << _lanes())  # a bit a lane

    def alpha_at(self, thresholds: Thresholds, splat: Splat, dx: Array, dy: Array) -> Array:
        return gaussian.alpha_at(thresholds, splat, dx, dy, jnp.exp2, self.strip_peak, self.multiply_add)


class Programs(NamedTuple):
    """How the work of a tile is shared out."""

    pixels: int  # of a tile
    owned: int  # pixels of a program
    groups: int = 1  # of channels


class Place(NamedTuple):
    """The work of one program."""

    tile: Array
    pixels: Any  # a slice
    group: Array | int  # of channels; static if there is only one


def forward(
    launch: Launch, thresholds: Thresholds, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    channels = image.shape[1]
    groups, width = channel_groups(channels)
    table = jnp.pad(table, ((0, 0), (0, -channels % width)))
    image = jnp.pad(image, ((0, 0), (0, -channels % width), (0, 0)))
    image, transmittance, taken = run(
        launch,
        functools.partial(_forward_kernel, thresholds, width),
        "composite_forward",
        _programs(tiles, groups),
        inputs=(tiles, table, transmittance),
        updated=(image, jnp.zeros_like(transmittance), jnp.zeros(transmittance.shape, jnp.int32)),
    )
    return image[:, :channels], transmittance, taken


def backward(
    launch: Launch, thresholds: Thresholds, tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array
) -> tuple[PixelState, Array]:
    if not d_image.shape[1]:  # Pallas takes no empty array; the kernel reads the table's channels only
        d_image = after.behind[:, None]
    transmittance, behind, sums = run(
        launch,
        functools.partial(_backward_kernel, thresholds),
        "composite_backward",
        _programs(tiles),
        inputs=(tiles, table, d_image, after.taken),
        updated=(after.transmittance, after.behind, sums),
    )
    return PixelState(transmittance, behind, after.taken), sums


def channel_groups(channels: int) -> tuple[int, int]:
    """How many programs share the channels on the way forward, and how many channels each has."""
    groups = pl.cdiv(channels, _FORWARD_CHANNELS)
    return groups, pl.cdiv(channels, groups)


def _programs(tiles: Tiles, groups: int = 1) -> Programs:
    pixels = tiles.coords.shape[2]
    return Programs(pixels, min(pixels, _PROGRAM_PIXELS), groups)


def call_in_place(
    program: Callable[..., None],
    threads: Threads,
    count: int,
    inputs: Any,
    updated: Any,
    overwrites: bool = False,
    **options: Any,
) -> tuple[Array, ...]:
    """A launch through `pallas_call`. If the program `overwrites` all of `updated`, only their shapes are used."""

    def kernel(inputs: Any, _: Any, *updated: Any) -> None:
        program(threads, pl.program_id(0), inputs, updated)

    first = len(jax.tree.leaves(inputs))
    initial = () if overwrites else updated
    aliases = {first + i: i for i in range(len(initial))}
    outputs = tuple(map(shape_like, updated))
    return pl.pallas_call(kernel, outputs, grid=(count,), input_output_aliases=aliases, **options)(inputs, initial)


def run(
    launch: Launch,
    kernel: Callable[..., None],
    name: str,
    programs: Programs,
    inputs: tuple[Any, ...],
    updated: tuple[Any, ...],
) -> tuple[Any, ...]:
    """Runs `kernel(threads, place, *inputs, *updated)`. The first input has the tiles' `order`."""
    pixels, owned, groups = programs
    parts = pixels // owned
    leaves, structure = jax.tree.flatten(updated)

    def program(threads: Threads, index: Array, inputs: tuple[Any, ...], updated: tuple[Any, ...]) -> None:
        # The grid has one axis, since CUDA limits the others to 65,535.
        rest, group = (lax.div(index, groups), lax.rem(index, groups)) if groups > 1 else (index, 0)
        turn, part = lax.div(rest, parts), lax.rem(rest, parts)
        place = Place(inputs[0].order[turn], pl.ds(part * owned, owned), group)
        kernel(threads, place, *inputs, *jax.tree.unflatten(structure, updated))

    count = len(inputs[0].order) * parts * groups
    return jax.tree.unflatten(structure, launch(program, name, count, owned, inputs, tuple(leaves)))


def read_splat(table: Any, row: Array) -> Splat:
    return Splat(*(table[row, column] for column in range(SPLAT)))


def _forward_kernel(
    thresholds: Thresholds,
    width: int,
    threads: Threads,
    place: Place,
    tiles: Any,
    table: Any,
    transmittance_in: Any,
    image: Any,
    transmittance_out: Any,
    taken_out: Any,
) -> None:
    tile, pixels, group = place
    x, y = (threads.load(tiles.coords, tile, axis, pixels) for axis in range(2))
    channels = [group * width + c for c in range(width)]

    def walk(stride: int, end: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            at, transmittance, taken, layers = state
            for k in range(stride):  # unrolled, so that the loads of a group overlap
                row = tiles.ids[at + k]
                splat = read_splat(table, row)
                alpha = threads.alpha_at(thresholds, splat, x - splat.x, y - splat.y)
                weight, transmittance, live = compositing.blend(thresholds, alpha, transmittance)
                layers = [layer + weight * table[row, SPLAT + c] for layer, c in zip(layers, channels, strict=True)]
                taken = jnp.where(live, taken + 1, taken)
            return at + stride, transmittance, taken, layers

        # The largest T is found in the condition: as a carried scalar it crashes the Triton compiler.
        return lax.while_loop(lambda state: (state[0] < end) & (jnp.max(state[1]) >= thresholds.tile_stop), step, state)

    start, end = tiles.starts[tile], tiles.ends[tile]
    layers = [threads.load(image, tile, c, pixels) for c in channels]
    state = (start, threads.load(transmittance_in, tile, pixels), threads.pin(jnp.zeros(x.shape, jnp.int32)), layers)
    state = walk(GROUP, end - ((end - start) & (GROUP - 1)), state)
    _, transmittance, taken, layers = walk(1, end, state)
    for layer, c in zip(layers, channels, strict=True):
        image[tile, c, pixels] = layer

    @pl.when(group == 0)
    def write_once() -> None:
        transmittance_out[tile, pixels] = transmittance
        taken_out[tile, pixels] = taken


def _backward_kernel(
    thresholds: Thresholds,
    threads: Threads,
    place: Place,
    tiles: Any,
    table: Any,
    d_image: Any,
    taken_in: Any,
    transmittance: Any,
    behind: Any,
    sums: Any,
) -> None:
    tile, pixels, _ = place
    x, y = (threads.load(tiles.coords, tile, axis, pixels) for axis in range(2))
    start = tiles.starts[tile]
    taken = threads.load(taken_in, tile, pixels)
    length = jnp.max(taken)
    values = Values([table], [sums], SPLAT)
    through_values = values.backward(threads, lambda c: threads.load(d_image, tile, c, pixels), BACKWARD_CHANNELS)

    def fetch(position: Array) -> tuple[Array, Splat]:
        row = tiles.ids[jnp.clip(start + position, 0, tiles.ids.shape[0] - 1)]
        return row, read_splat(table, row)

    def step(done: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        (row, splat), transmittance, behind = state
        position = length - 1 - done
        upcoming = fetch(position - 1)  # a compiler may not move loads across the atomics itself
        dx, dy = x - splat.x, y - splat.y
        alpha = jnp.where(position < taken, threads.alpha_at(thresholds, splat, dx, dy), 0.0)
        transmittance = compositing.unblend_transmittance(alpha, transmittance)
        weight = alpha * transmittance
        d_weight, found = through_values(row, weight)
        moments = gaussian.moments(gaussian.d_log_alpha(alpha, weight, d_weight - behind), dx, dy)
        found.append(Sums(sums, 0, [threads.subtotal(each) for each in moments]))
        if compositing.wants_absolute(table, sums):
            absolute = gaussian.absolute_gradients(splat, *moments[:2])
            found.append(Sums(sums, table.shape[1], [threads.subtotal(each) for each in absolute]))
        threads.add_sums(row, found)
        return upcoming, transmittance, compositing.unblend_behind(alpha, d_weight, behind)

    state = (fetch(length - 1), threads.load(transmittance, tile, pixels), threads.load(behind, tile, pixels))
    _, transmittance[tile, pixels], behind[tile, pixels] = lax.fori_loop(0, length, step, state)


class Values(NamedTuple):
    """The values that are composited, and the sums of their gradients. Each is a list of refs side by side."""

    parts: Sequence[Any]
    sums: Sequence[Any]
    first: int = 0  # the column of the first channel, in both

    def backward(
        self, threads: Threads, load_cotangent: Callable[[Any], Array], most_held: int
    ) -> Callable[[Array, Array], tuple[Array, list[Sums]]]:
        """A function from a Gaussian's row and weight to `d_weight`, and to the sums that are still to be added.

        Up to `most_held` channels of the cotangent stay in registers. Any others are read again for each Gaussian,
        from the cache, and their sums are added at once. The values and their sums must then be one array each.
        """
        channels = tables.width(self.parts) - self.first
        rounds = -(-max(channels - most_held, 0) // BACKWARD_CHANNELS)
        held = [load_cotangent(c) for c in range(channels - rounds * BACKWARD_CHANNELS)]

        def through_values(row: Array, weight: Array) -> tuple[Array, list[Sums]]:
            def add_channels(d_weight: Array, first: Any, d_layers: list[Array]) -> tuple[Array, list[Sums]]:
                first += self.first
                for c, d_layer in enumerate(d_layers):
                    d_weight = threads.multiply_add(tables.read(self.parts, row, first + c), d_layer, d_weight)
                return d_weight, self._sums(first, [threads.subtotal(weight * d_layer) for d_layer in d_layers])

            def more_channels(index: Array, d_weight: Array) -> Array:
                first = len(held) + index * BACKWARD_CHANNELS
                d_weight, found = add_channels(
                    d_weight, first, [load_cotangent(first + c) for c in range(BACKWARD_CHANNELS)]
                )
                threads.add_sums(row, found)
                return d_weight

            d_weight, found = add_channels(threads.pin(jnp.zeros_like(weight)), 0, held)
            return (lax.fori_loop(0, rounds, more_channels, d_weight) if rounds else d_weight), found

        return through_values

    def _sums(self, column: Any, subtotals: list[Array]) -> list[Sums]:
        """Shares out the subtotals from a column on among the arrays. With several arrays, that is column 0."""
        found = []
        for ref in self.sums:
            found.append(Sums(ref, column, subtotals[: ref.shape[1]]))
            subtotals = subtotals[ref.shape[1] :]
        return [each for each in found if each.subtotals]

"""Compositing on GPUs: the kernels that Triton and Mosaic GPU share. `blend` describes the interface.

A program owns the pixels of one tile, a few to a thread, in registers, and walks the tile's list one
Gaussian at a time. The backward kernel sums each Gaussian's terms within a warp, and makes one
atomic addition for each warp, Gaussian and column. A back end brings a `Launch` and its `Threads`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxgs.kernels import blend
from jaxgs.kernels.blend import GROUP, SPLAT, Rule, Splat, Tiles, Trail
from jaxgs.kernels.transforms import shape_like

_PROGRAM_PIXELS = 1024  # larger tiles are split, which only tiles with no common stop allow
_FORWARD_CHANNELS, _BACKWARD_CHANNELS = 8, 4  # held in registers; more would spill

# launch(program, name, programs, pixels of each, inputs, updated) -> updated
# It calls program(threads, index, inputs, updated) with refs, once for each index.
Launch = Callable[..., tuple[Array, ...]]


class Threads(NamedTuple):
    """What a back end does in its own way, for vectors with one number for each pixel of a program."""

    add_sum: Callable[[Any, Array, Any, Array], None]  # atomically, ref[row, column] += vector.sum()
    load: Callable[..., Array] = lambda ref, *index: ref[index]
    pin: Callable[[Array], Array] = lambda vector: vector  # spreads a constant over the threads
    strip_peak: Callable[[Array], Array] = blend.strip_peak


class _Place(NamedTuple):
    tile: Array
    pixels: Any
    block: Array  # of channels


def forward(
    launch: Launch, rule: Rule, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    channels = image.shape[1]
    blocks = pl.cdiv(channels, _FORWARD_CHANNELS)
    width = pl.cdiv(channels, blocks)
    table = jnp.pad(table, ((0, 0), (0, -channels % width)))
    image = jnp.pad(image, ((0, 0), (0, -channels % width), (0, 0)))
    image, transmittance, taken = _run(
        launch,
        functools.partial(_forward_kernel, rule, width),
        "composite_forward",
        blocks,
        inputs=(tiles, table, transmittance),
        updated=(image, jnp.zeros_like(transmittance), jnp.zeros(transmittance.shape, jnp.int32)),
    )
    return image[:, :channels], transmittance, taken


def backward(
    launch: Launch, rule: Rule, tiles: Tiles, table: Array, cotangent: Array, trail: Trail, sums: Array
) -> tuple[Trail, Array]:
    if not cotangent.shape[1]:  # Pallas takes no empty array; the kernel reads the table's channels only
        cotangent = trail.behind[:, None]
    transmittance, behind, sums = _run(
        launch,
        functools.partial(_backward_kernel, rule),
        "composite_backward",
        1,
        inputs=(tiles, table, cotangent, trail.taken),
        updated=(trail.transmittance, trail.behind, sums),
    )
    return Trail(transmittance, behind, trail.taken), sums


def call_in_place(
    program: Callable[..., None], threads: Threads, count: int, inputs: Any, updated: Any, **options: Any
) -> tuple[Array, ...]:
    """A launch through `pallas_call`."""

    def kernel(inputs: Any, _: Any, *updated: Any) -> None:
        program(threads, pl.program_id(0), inputs, updated)

    first = len(jax.tree.leaves(inputs))
    aliases = {first + i: i for i in range(len(updated))}
    outputs = tuple(map(shape_like, updated))
    return pl.pallas_call(kernel, outputs, grid=(count,), input_output_aliases=aliases, **options)(inputs, updated)


def _run(
    launch: Launch,
    kernel: Callable[..., None],
    name: str,
    channel_blocks: int,
    inputs: tuple[Any, ...],
    updated: tuple[Array, ...],
) -> tuple[Array, ...]:
    """Runs `kernel(threads, place, *inputs, *updated)`. The first input is the `Tiles`."""
    count, _, pixels = inputs[0].coords.shape
    owned = min(pixels, _PROGRAM_PIXELS)
    parts = pixels // owned

    def program(threads: Threads, index: Array, inputs: tuple[Any, ...], updated: tuple[Any, ...]) -> None:
        # The grid has one axis, since CUDA limits the others to 65,535.
        rest, block = lax.div(index, channel_blocks), lax.rem(index, channel_blocks)
        turn, part = lax.div(rest, parts), lax.rem(rest, parts)
        kernel(threads, _Place(inputs[0].order[turn], pl.ds(part * owned, owned), block), *inputs, *updated)

    return launch(program, name, count * parts * channel_blocks, owned, inputs, updated)


def _forward_kernel(
    rule: Rule,
    width: int,
    threads: Threads,
    place: _Place,
    tiles: Any,
    table: Any,
    transmittance_in: Any,
    image: Any,
    transmittance_out: Any,
    taken_out: Any,
) -> None:
    tile, pixels, block = place
    x, y = (threads.load(tiles.coords, tile, axis, pixels) for axis in range(2))
    channels = [block * width + c for c in range(width)]

    def walk(stride: int, end: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            at, transmittance, taken, layers = state
            for k in range(stride):  # unrolled, so that the loads of a group overlap
                row = tiles.ids[at + k]
                splat = Splat(*(table[row, column] for column in range(SPLAT)))
                alpha = blend.alpha_at(rule, splat, x - splat.x, y - splat.y, jnp.exp2, threads.strip_peak)
                weight, transmittance, live = blend.blend(rule, alpha, transmittance)
                layers = [layer + weight * table[row, SPLAT + c] for layer, c in zip(layers, channels, strict=True)]
                taken = jnp.where(live, taken + 1, taken)
            return at + stride, transmittance, taken, layers

        # The largest T is found in the condition: as a carried scalar it crashes the Triton compiler.
        return lax.while_loop(lambda state: (state[0] < end) & (jnp.max(state[1]) >= rule.tile_stop), step, state)

    start, end = tiles.starts[tile], tiles.ends[tile]
    layers = [threads.load(image, tile, c, pixels) for c in channels]
    state = (start, threads.load(transmittance_in, tile, pixels), threads.pin(jnp.zeros(x.shape, jnp.int32)), layers)
    state = walk(GROUP, end - ((end - start) & (GROUP - 1)), state)
    _, transmittance, taken, layers = walk(1, end, state)
    for layer, c in zip(layers, channels, strict=True):
        image[tile, c, pixels] = layer

    @pl.when(block == 0)
    def write_once() -> None:
        transmittance_out[tile, pixels] = transmittance
        taken_out[tile, pixels] = taken


def _backward_kernel(
    rule: Rule,
    threads: Threads,
    place: _Place,
    tiles: Any,
    table: Any,
    cotangent: Any,
    taken_in: Any,
    transmittance: Any,
    behind: Any,
    sums: Any,
) -> None:
    tile, pixels, _ = place
    x, y = (threads.load(tiles.coords, tile, axis, pixels) for axis in range(2))
    start, taken = tiles.starts[tile], threads.load(taken_in, tile, pixels)
    length, channels = jnp.max(taken), table.shape[1] - SPLAT
    # Many channels do not fit in registers, so they are read again for each Gaussian, from the cache.
    held = [threads.load(cotangent, tile, c, pixels) for c in range(channels if channels <= _BACKWARD_CHANNELS else 0)]

    def fetch(position: Array) -> tuple[Array, list[Array]]:
        row = tiles.ids[jnp.clip(start + position, 0, tiles.ids.shape[0] - 1)]
        return row, [table[row, column] for column in range(SPLAT)]

    def step(done: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        (row, entries), transmittance, behind = state
        position = length - 1 - done
        upcoming = fetch(position - 1)  # a compiler may not move loads across the atomics itself
        add = functools.partial(threads.add_sum, sums, row)

        def add_channel(c: Any, value: Array, cotangent: Array, shade: Array) -> Array:
            add(SPLAT + c, weight * cotangent)
            return shade + value * cotangent

        splat = Splat(*entries)
        values = [table[row, SPLAT + c] for c in range(len(held))]
        dx, dy = x - splat.x, y - splat.y
        alpha = jnp.where(position < taken, blend.alpha_at(rule, splat, dx, dy, jnp.exp2, threads.strip_peak), 0.0)
        transmittance = blend.unblend_transmittance(alpha, transmittance)
        weight, shade = alpha * transmittance, threads.pin(jnp.zeros_like(alpha))
        for c, value in enumerate(values):
            shade = add_channel(c, value, held[c], shade)
        if channels > len(held):
            shade = lax.fori_loop(
                0,
                channels,
                lambda c, shade: add_channel(c, table[row, SPLAT + c], threads.load(cotangent, tile, c, pixels), shade),
                shade,
            )
        moments = blend.moments(blend.pull(alpha, weight, shade, behind), dx, dy)
        for column, terms in enumerate(moments):
            add(column, terms)
        if blend.wants_absolute(table, sums):
            for axis, terms in enumerate(blend.absolute_pulls(splat, *moments[:2])):
                add(SPLAT + channels + axis, terms)
        return upcoming, transmittance, blend.unblend_behind(alpha, shade, behind)

    state = (fetch(length - 1), threads.load(transmittance, tile, pixels), threads.load(behind, tile, pixels))
    _, transmittance[tile, pixels], behind[tile, pixels] = lax.fori_loop(0, length, step, state)

"""Compositing as Pallas Triton kernels. `jaxgs.kernels.blend` describes the interface.

A program owns the pixels of one tile, eight to a thread, in registers, and walks the tile's list one
Gaussian at a time. A 16×16 tile is thus a single warp: its sums need shuffles but no barrier, and a
Gaussian's row is loaded once for eight pixels. The backward kernel makes one atomic addition for
each tile, Gaussian and column.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton as pltriton

from jaxgs.kernels import blend
from jaxgs.kernels.blend import GROUP, SPLAT, Rule, Splat, Tiles, Trail
from jaxgs.kernels.choice import Backend
from jaxgs.kernels.transforms import shape_like, vary_like

TILE = 16
_WARP_PIXELS = 256
_PROGRAM_PIXELS = 1024  # larger tiles are split, which only tiles with no common stop allow
_REGISTER_CHANNELS = 8  # more would spill


def forward(
    backend: Backend, rule: Rule, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    channels = image.shape[1]
    blocks = pl.cdiv(channels, _REGISTER_CHANNELS)
    block = pl.cdiv(channels, blocks)
    table = jnp.pad(table, ((0, 0), (0, -channels % block)))
    image = jnp.pad(image, ((0, 0), (0, -channels % block), (0, 0)))
    image, transmittance, taken = _launch(
        backend,
        functools.partial(_forward_kernel, rule, block),
        "composite_forward",
        blocks,
        inputs=(tiles, table, transmittance),
        updated=(image,),
        written=(transmittance, transmittance.astype(jnp.int32)),
    )
    return image[:, :channels], transmittance, taken


def backward(
    backend: Backend, rule: Rule, tiles: Tiles, table: Array, cotangent: Array, trail: Trail, sums: Array
) -> tuple[Trail, Array]:
    if not cotangent.shape[1]:  # Pallas takes no empty array; the kernel reads the table's channels only
        cotangent = trail.behind[:, None]
    transmittance, behind, sums = _launch(
        backend,
        functools.partial(_backward_kernel, rule),
        "composite_backward",
        1,
        inputs=(tiles, table, cotangent, trail.taken),
        updated=(trail.transmittance, trail.behind, sums),
    )
    return Trail(transmittance, behind, trail.taken), sums


def _launch(
    backend: Backend,
    kernel: Callable[..., None],
    name: str,
    channel_blocks: int,
    inputs: tuple[Any, ...],
    updated: tuple[Array, ...],
    written: tuple[Array, ...] = (),
) -> tuple[Array, ...]:
    """Runs `kernel(tile, pixels, *inputs, *updated, *written)`. The first input is the `Tiles`."""
    inputs, updated, written = vary_like((inputs, updated, written))
    count, _, pixels = inputs[0].coords.shape
    owned = min(pixels, _PROGRAM_PIXELS)

    def program(*refs: Any) -> None:
        tile = refs[0].order[pl.program_id(0)]
        kernel(
            tile,
            pl.ds(pl.program_id(1) * owned, owned),
            *refs[: len(inputs)],
            *refs[len(inputs) + len(updated) :],
        )

    first = len(Tiles._fields) + len(inputs) - 1
    return pl.pallas_call(
        program,
        out_shape=tuple(map(shape_like, updated + written)),
        grid=(count, pixels // owned, channel_blocks),
        input_output_aliases={first + i: i for i in range(len(updated))},
        compiler_params=pltriton.CompilerParams(num_warps=pl.cdiv(owned, _WARP_PIXELS), num_stages=1),
        interpret=backend.on_cpu,
        name=name,
    )(*inputs, *updated)


def _forward_kernel(
    rule: Rule,
    block: int,
    tile: Array,
    pixels: pl.Slice,
    tiles: Any,
    table: Any,
    transmittance_in: Any,
    image: Any,
    transmittance_out: Any,
    taken_out: Any,
) -> None:
    x, y = tiles.coords[tile, 0, pixels], tiles.coords[tile, 1, pixels]
    channels = [pl.program_id(2) * block + c for c in range(block)]

    def walk(stride: int, end: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            at, transmittance, taken, layers = state
            for k in range(stride):  # unrolled, so that the loads of a group overlap
                row = tiles.ids[at + k]
                splat = Splat(*(table[row, column] for column in range(SPLAT)))
                alpha = blend.alpha_at(rule, splat, x - splat.x, y - splat.y, jnp.exp2)
                weight, transmittance, live = blend.blend(rule, alpha, transmittance)
                layers = [layer + weight * table[row, SPLAT + c] for layer, c in zip(layers, channels, strict=True)]
                taken += live.astype(jnp.int32)
            return at + stride, transmittance, taken, layers

        # The largest T is found in the condition: as a carried scalar it crashes the Triton compiler.
        return lax.while_loop(lambda state: (state[0] < end) & (jnp.max(state[1]) >= rule.tile_stop), step, state)

    start, end = tiles.starts[tile], tiles.ends[tile]
    layers = [image[tile, c, pixels] for c in channels]
    state = (start, transmittance_in[tile, pixels], jnp.zeros(x.shape, jnp.int32), layers)
    state = walk(GROUP, end - ((end - start) & (GROUP - 1)), state)
    _, transmittance, taken, layers = walk(1, end, state)
    for layer, c in zip(layers, channels, strict=True):
        image[tile, c, pixels] = layer

    @pl.when(pl.program_id(2) == 0)
    def _() -> None:
        transmittance_out[tile, pixels] = transmittance
        taken_out[tile, pixels] = taken


def _backward_kernel(
    rule: Rule,
    tile: Array,
    pixels: pl.Slice,
    tiles: Any,
    table: Any,
    cotangent: Any,
    taken_in: Any,
    transmittance: Any,
    behind: Any,
    sums: Any,
) -> None:
    x, y = tiles.coords[tile, 0, pixels], tiles.coords[tile, 1, pixels]
    start, taken = tiles.starts[tile], taken_in[tile, pixels]
    length, channels = jnp.max(taken), table.shape[1] - SPLAT
    # Many channels do not fit in registers, so they are read again for each Gaussian, from the cache.
    held = [cotangent[tile, c, pixels] for c in range(channels if channels <= _REGISTER_CHANNELS else 0)]

    def fetch(position: Array) -> tuple[Array, list[Array]]:
        row = tiles.ids[jnp.clip(start + position, 0, tiles.ids.shape[0] - 1)]
        return row, [table[row, column] for column in range(SPLAT + len(held))]

    def step(done: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        (row, entries), transmittance, behind = state
        position = length - 1 - done
        upcoming = fetch(position - 1)  # a compiler may not move loads across the atomics itself

        def add(column: Any, terms: Array) -> None:
            pltriton.atomic_add(sums, (row, jnp.int32(column)), jnp.sum(terms))

        def add_channel(c: Any, value: Array, cotangent: Array, shade: Array) -> Array:
            add(SPLAT + c, weight * cotangent)
            return shade + value * cotangent

        splat = Splat(*entries[:SPLAT])
        dx, dy = x - splat.x, y - splat.y
        alpha = jnp.where(position < taken, blend.alpha_at(rule, splat, dx, dy, jnp.exp2), 0.0)
        transmittance = blend.unblend_transmittance(alpha, transmittance)
        weight, shade = alpha * transmittance, jnp.zeros_like(alpha)
        for c, values in enumerate(held):
            shade = add_channel(c, entries[SPLAT + c], values, shade)
        if channels > len(held):
            shade = lax.fori_loop(
                jnp.int32(0),
                jnp.int32(channels),
                lambda c, shade: add_channel(c, table[row, SPLAT + c], cotangent[tile, c, pixels], shade),
                shade,
            )
        moments = blend.moments(blend.pull(alpha, weight, shade, behind), dx, dy)
        for column, terms in enumerate(moments):
            add(column, terms)
        if blend.wants_absolute(table, sums):
            for axis, terms in enumerate(blend.absolute_pulls(splat, *moments[:2])):
                add(SPLAT + channels + axis, terms)
        return upcoming, transmittance, blend.unblend_behind(alpha, shade, behind)

    state = (fetch(length - 1), transmittance[tile, pixels], behind[tile, pixels])
    _, transmittance[tile, pixels], behind[tile, pixels] = lax.fori_loop(jnp.int32(0), length, step, state)

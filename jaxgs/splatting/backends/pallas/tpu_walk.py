"""The TPU's two loops through a tile's list, with the primitive and the outputs as their parameters.

A grid step owns a tile and streams its list in aligned chunks of 128 entries, with the next chunk's
DMA in flight. The chip has no running product, so a chunk is seen in two ways (see `Sheet`):

- One entry at all pixels. A 32×32 tile is exactly one 8×128 register, so the recurrence along the
  list is a few elementwise operations an entry, with no traffic between lanes.
- All entries at a row of 128 pixels. The primitive's `hit` and its derivative are elementwise in this
  128×128 matrix, and every product with the channels goes to the matrix unit.

Fast memory holds two chunks and one group of channels, however long the lists or many the channels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxgs.splatting import compositing
from jaxgs.splatting.backends.pallas.tpu_chunks import LANES, SUBLANES, Sheet, Stream, Window, block
from jaxgs.splatting.backends.pallas.tpu_primitives import Primitive
from jaxgs.splatting.compositing import GROUP, Thresholds
from jaxgs.splatting.primitives import gaussian

_NEVER = 2**31 - 1


def head_rows(primitive: Primitive) -> int:
    """The rows before an entry's values. They hold its columns, or the sums for those and the absolute gradients."""
    return pl.cdiv(primitive.columns + primitive.position, SUBLANES) * SUBLANES


def front_to_back(primitive: Primitive, unroll: bool, span: Any, entries: Any, coords: Any, *refs: Any) -> None:
    """Blends one group of channels of one tile. It sums depths too, unless their refs are None."""
    image_in, transmittance_in, depth_sums_in = refs[:3]
    image, transmittance_out, taken_out, depth_sums_out = refs[3:7]
    buffers, semaphores, *sheets = refs[7:]
    thresholds = primitive.thresholds
    rows = transmittance_in.shape[0]
    stream = Stream(entries, head_rows(primitive), pl.program_id(1), buffers, semaphores)
    alphas, weights = (Sheet(ref, rows) for ref in sheets[:2])
    depths = None if depth_sums_in is None else Sheet(sheets[2], rows)
    start, end = span[0, 0], span[0, 1]

    def listed(chunk: Array) -> Array:
        return (chunk * LANES < end) & (start < end)

    def unfinished(state: tuple[Any, ...]) -> Array:
        chunk, stop, transmittance, *_ = state
        return (jnp.maximum(chunk * LANES, start) < stop) & (jnp.max(transmittance) >= thresholds.pixel_stop)

    def blend_entry(chunk: Array, k: Array, inside: Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        before, taken, depth_sums = state
        weight, after, live = compositing.blend(thresholds, jnp.where(inside, alphas.entry(k)[...], 0.0), before)
        weights.entry(k)[...] = weight
        if depths is not None:
            depth = jnp.where(inside, depths.entry(k)[...], 0.0)
            depth_sums = depth_sums.merged(weight, depth).with_median(chunk * LANES + k - start, weight, before, depth)
        return after, taken + jnp.where(live, inside.astype(jnp.int32), 0), depth_sums

    def blend_chunk(state: tuple[Any, ...]) -> tuple[Any, ...]:
        chunk, stop, transmittance, taken, depth_sums = state
        stream.wait(chunk)
        stream.start(chunk + 1, listed(chunk + 1))
        primitives, values = stream.read(chunk)
        _fill_hits(primitive, unroll, _spread(primitive, primitives), coords, alphas, depths)
        if thresholds.tile_transmittance_min:
            stop = _tile_stop(thresholds, unroll, alphas, transmittance, chunk, start, stop)
        window = Window.of(chunk, start, stop)
        pixels = window.walk(functools.partial(blend_entry, chunk), (transmittance, taken, depth_sums), unroll)

        def add_row(row: Array, _: None) -> None:
            image[:, block(row, LANES)] += _product("ck,kp->cp", values, window.keep(weights.get(row)))

        _over_rows(rows, unroll, add_row)
        return chunk + 1, stop, *pixels

    first = lax.div(start, LANES)
    stream.start(first, listed(first))
    image[...] = image_in[...]
    state: tuple[Any, ...] = (
        first,
        end,
        transmittance_in[...],
        jnp.zeros(taken_out.shape, jnp.int32),
        _read(depth_sums_in),
    )
    chunk, _, transmittance_out[...], taken_out[...], depth_sums = lax.while_loop(unfinished, blend_chunk, state)
    for ref, value in zip(depth_sums_out or (), depth_sums or (), strict=True):
        ref[...] = value
    pl.when(listed(chunk))(lambda: stream.wait(chunk))  # after an early exit, a copy is still in flight


def _tile_stop(
    thresholds: Thresholds, unroll: bool, alphas: Sheet, transmittance: Array, chunk: Array, start: Array, end: Array
) -> Array:
    """Where the list ends under `thresholds.tile_transmittance_min`, as far as this chunk shows.

    A trial run lets each pixel count for itself, so the tile is reduced once a chunk, not once a group.
    """

    def count_open(k: Array, inside: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        transmittance, count = state
        count += jnp.where(transmittance >= thresholds.tile_stop, inside.astype(jnp.float32), 0.0)
        return compositing.blend(thresholds, jnp.where(inside, alphas.entry(k)[...], 0.0), transmittance)[1], count

    window = Window.of(chunk, start, end)
    counts = window.walk(count_open, (transmittance, jnp.zeros_like(transmittance)), unroll)[1]
    reached = window.low + jnp.max(counts).astype(jnp.int32)
    open_entries = chunk * LANES + reached - start
    grouped = (open_entries + GROUP - 1) & -GROUP
    return jnp.where(reached < window.high, start + jnp.where(start + grouped <= end, grouped, open_entries), end)


def back_to_front(primitive: Primitive, unroll: bool, absolute: bool, span: Any, entries: Any, *refs: Any) -> None:
    """Adds one tile's gradients to the totals. The refs of the `DepthLoss` and of `d_coords` may be None."""
    coords, d_image, whole_d_image, taken, transmittance_in, behind_in, _, depth_loss_in = refs[:8]
    transmittance_out, behind_out, all_totals, d_coords = refs[8:12]
    buffers, semaphores, totals, more_semaphores, further_values, further_d_image, *sheets = refs[12:]
    tile = pl.program_id(0)
    rows = taken.shape[0]
    width = d_image.shape[0]
    head = head_rows(primitive)
    stream = Stream(entries, head, 0, buffers, semaphores)
    alphas, d_weights, weights, d_log_alphas = (Sheet(ref, rows) for ref in sheets[:4])
    depths = None if depth_loss_in is None else Sheet(sheets[4], rows)  # each depth is later replaced by its gradient
    start, end = span[0, 0], span[0, 1]
    first = lax.div(start, LANES)
    last = lax.div(end - 1, LANES)
    chunks = jnp.where(start < end, last - first + 1, 0)

    def copy_totals(chunk: Array, outward: bool) -> Any:
        ends = all_totals.at[pl.ds(0, head + width), block(chunk, LANES)], totals
        return pltpu.make_async_copy(*(ends[::-1] if outward else ends), more_semaphores.at[0])

    def copy_now(*pairs: tuple[Any, Any]) -> None:
        """JAX can lower `pltpu.sync_copy` only for a known chip, which a program that is exported may lack."""
        copies = [pltpu.make_async_copy(*ends, more_semaphores.at[1 + i]) for i, ends in enumerate(pairs)]
        for copy in copies:
            copy.start()
        for copy in copies:
            copy.wait()

    def for_further_groups(chunk: Array, source: Any, run: Callable[[Any], None]) -> None:
        """Channels past the first group are rare, so they come without prefetch, one group at a time."""

        def one_group(group: Array, _: None) -> None:
            part = source.at[block(group, width, head), block(chunk, LANES)]
            copy_now((part, further_values), (whole_d_image.at[tile, block(group, width)], further_d_image))
            run(part)

        if whole_d_image.shape[1] > width:
            lax.fori_loop(1, whole_d_image.shape[1] // width, one_group, None)

    def find_d_weights(values: Array, d_image: Any, add: bool) -> None:
        def shade_row(row: Array, _: None) -> None:
            product = _product("ck,cp->kp", values, d_image[:, block(row, LANES)])
            d_weights.set(row, d_weights.get(row) + product if add else product)

        _over_rows(rows, unroll, shade_row)

    def unblend_chunk(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        chunk = last - done
        stream.wait(chunk)
        stream.start(chunk - 1, chunk > first)
        primitives, values = stream.read(chunk)
        columns = _spread(primitive, primitives)
        window = Window.of(chunk, start, end)
        _fill_hits(primitive, unroll, columns, coords, alphas, depths)
        pl.when(done > 0)(lambda: copy_totals(chunk + 1, outward=True).wait())
        copy_totals(chunk, outward=False).start()
        find_d_weights(values, d_image, add=False)
        for_further_groups(chunk, entries, lambda _: find_d_weights(further_values[...], further_d_image, add=True))
        reach = taken[...] + (start - chunk * LANES)
        depth_loss = _read(depth_loss_in)

        def unblend_entry(k: Array, inside: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            transmittance, behind = state
            reached = jnp.where(inside, k, _NEVER) < reach
            alpha = jnp.where(reached, alphas.entry(k)[...], 0.0)
            d_weight = jnp.where(inside, d_weights.entry(k)[...], 0.0)
            transmittance = compositing.unblend_transmittance(alpha, transmittance)
            weights.entry(k)[...] = weight = alpha * transmittance
            if depths is not None:
                depth = depths.entry(k)[...]
                d_weight += jnp.where(reached, depth_loss.d_weight(depth), 0.0)
                depths.entry(k)[...] = depth_loss.d_depth(chunk * LANES + k - start, reached, weight, depth)
            d_log_alphas.entry(k)[...] = gaussian.d_log_alpha(alpha, weight, d_weight - behind)
            return transmittance, compositing.unblend_behind(alpha, d_weight, behind)

        def value_gradients(d_image: Any, total: Array) -> Array:
            def add_row(row: Array, total: Array) -> Array:
                return total + _product("cp,kp->ck", d_image[:, block(row, LANES)], window.keep(weights.get(row)))

            return _over_rows(rows, unroll, add_row, total)

        def add_further_group(part: Any) -> None:
            further_values[...] = value_gradients(further_d_image, further_values[...])
            copy_now((further_values, part))

        state = window.walk(unblend_entry, state, unroll, reverse=True)
        sums = _sum_terms(primitive, unroll, absolute, columns, coords, d_log_alphas, depths, window, d_coords)
        copy_totals(chunk, outward=False).wait()
        for column, total in enumerate(sums):
            totals[column : column + 1] += total
        totals[head:] = value_gradients(d_image, totals[head:])
        copy_totals(chunk, outward=True).start()
        for_further_groups(chunk, all_totals, add_further_group)
        return state

    stream.start(last, chunks > 0)
    if d_coords is not None:
        d_coords[...] = jnp.zeros(d_coords.shape, jnp.float32)
    state = (transmittance_in[...], behind_in[...])
    transmittance_out[...], behind_out[...] = lax.fori_loop(0, chunks, unblend_chunk, state)
    pl.when(chunks > 0)(lambda: copy_totals(first, outward=True).wait())


def _sum_terms(
    primitive: Primitive,
    unroll: bool,
    absolute: bool,
    columns: list[Array],
    coords: Any,
    d_log_alphas: Sheet,
    d_depths: Sheet | None,
    window: Window,
    d_coords: Any,
) -> list[Array]:
    """The primitive's sums over the tile, each `[1, entries]`. It adds the rays' gradients to `d_coords`."""

    def add_row(row: Array, sums: list[Array]) -> list[Array]:
        d_log_alpha = window.keep(d_log_alphas.get(row))
        d_depth = None if d_depths is None else window.keep(d_depths.get(row))
        terms, d_ray = primitive.terms(columns, _ray(coords, row), d_log_alpha, d_depth, absolute)
        if d_coords is not None:
            d_coords[:, block(row, LANES)] += _stacked([each.sum(axis=0, keepdims=True) for each in d_ray])
        return [total + term for total, term in zip(sums, terms, strict=True)]

    zeros = [jnp.zeros_like(columns[0])] * (primitive.columns + primitive.position * absolute)
    sums = _over_rows(d_log_alphas.rows, unroll and primitive.is_short, add_row, zeros)
    return [total.T.sum(axis=0, keepdims=True) for total in sums]


def _stacked(rows: list[Array]) -> Array:
    """Arrays of `[1, 128]` as the first rows of one register."""
    sublane = lax.broadcasted_iota(jnp.int32, (SUBLANES, LANES), 0)
    stacked = jnp.zeros(sublane.shape, jnp.float32)
    for index, row in enumerate(rows):
        stacked = jnp.where(sublane == index, row, stacked)
    return stacked


def _spread(primitive: Primitive, primitives: Array) -> list[Array]:
    """Each column as `[entries, 128]`."""
    return [jnp.broadcast_to(primitives[column : column + 1], (LANES, LANES)).T for column in range(primitive.columns)]


def _ray(coords: Any, row: Array) -> list[Array]:
    """The rays of a row of pixels, each number as `[1, 128]`."""
    numbers = coords[:, block(row, LANES)]
    return [numbers[index : index + 1] for index in range(len(numbers))]


def _fill_hits(
    primitive: Primitive, unroll: bool, columns: list[Array], coords: Any, alphas: Sheet, depths: Sheet | None
) -> None:
    def fill_row(row: Array, _: None) -> None:
        alpha, depth = primitive.hit(columns, _ray(coords, row))
        alphas.set(row, alpha)
        if depths is not None and depth is not None:
            depths.set(row, depth)

    _over_rows(alphas.rows, unroll and primitive.is_short, fill_row)


def _read(refs: Any) -> Any:
    return jax.tree.map(lambda ref: ref[...], refs)


def _over_rows(rows: int, unroll: bool, step: Callable[[Array, Any], Any], state: Any = None) -> Any:
    return lax.fori_loop(0, rows, step, state, unroll=unroll and rows <= SUBLANES)


def _product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)

"""Compositing for TPUs. `jaxgs.splatting.compositing` describes the interface.

XLA gathers the table's rows into list order, once, and adds the gradients back, once. In between, a
grid step owns a tile and streams its list in aligned chunks of 128 entries, with the next chunk's
DMA in flight. The chip has no running product, so a chunk is seen in two ways (see `Sheet`):

- One entry at all pixels. A 32×32 tile is exactly one 8×128 register, so the recurrence along the
  list is a few elementwise operations an entry, with no traffic between lanes.
- All entries at a row of 128 pixels. Alpha and the moments are elementwise in this 128×128 matrix,
  and every product with the channels goes to the matrix unit.

Fast memory holds two chunks and one group of channels, however long the lists or many the channels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxgs._dispatch.varying import shape_like
from jaxgs.splatting import compositing
from jaxgs.splatting.backends.pallas.tpu_chunks import HEAD, LANES, SUBLANES, Sheet, Stream, Window, block
from jaxgs.splatting.compositing import GROUP, STRIP, PixelState, Thresholds, Tiles
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT, Splat

_GROUP_CHANNELS = 128  # the matrix unit's width
_SLAB = 2**19  # entries gathered or scattered at once; XLA pads each to 512 bytes meanwhile
_NEVER = 2**31 - 1
_IN_PLACE = pl.BlockSpec(memory_space=pl.ANY)


def forward(
    interpret: Any, thresholds: Thresholds, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    count, channels, pixels = image.shape
    width, groups = _channel_groups(channels)
    coords = _widen(tiles.coords)
    image = _widen(image, width * groups)
    transmittance = _fold(transmittance)
    state = _per_tile(transmittance.shape)
    layers = pl.BlockSpec((None, width, image.shape[2]), lambda tile, group: (tile, group, 0))
    image, transmittance, taken = pl.pallas_call(
        functools.partial(_forward_kernel, thresholds, not interpret),
        out_shape=(shape_like(image), shape_like(transmittance), shape_like(transmittance.astype(jnp.int32))),
        grid=(count, groups),
        in_specs=[*_common_specs(coords), layers, state],
        out_specs=(layers, state, state),
        scratch_shapes=[*Stream.scratch(width), *[Sheet.scratch(transmittance.shape[1])] * 2],
        input_output_aliases={3: 0},
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=interpret,
        name="composite_forward",
    )(_spans(tiles.starts, tiles.ends), _gather(tiles, table, width * groups), coords, image, transmittance)
    return image[:, :channels, :pixels], _unfold(transmittance, pixels), _unfold(taken, pixels)


def backward(
    interpret: Any, thresholds: Thresholds, tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array
) -> tuple[PixelState, Array]:
    count, channels, pixels = d_image.shape
    width, groups = _channel_groups(channels)
    absolute = compositing.wants_absolute(table, sums)
    coords = _widen(tiles.coords)
    d_image = _widen(d_image, width * groups)
    entries = _gather(tiles, table, width * groups)
    transmittance, behind, taken = map(_fold, after)
    state = _per_tile(transmittance.shape)
    first_group = pl.BlockSpec((None, width, d_image.shape[2]), lambda tile: (tile, 0, 0))
    transmittance, behind, totals = pl.pallas_call(
        functools.partial(_backward_kernel, thresholds, not interpret, absolute),
        out_shape=(shape_like(transmittance), shape_like(behind), shape_like(entries)),
        grid=(count,),
        in_specs=[*_common_specs(coords), first_group, _IN_PLACE, state, state, state, _IN_PLACE],
        out_specs=(state, state, _IN_PLACE),
        scratch_shapes=[
            *Stream.scratch(width),
            pltpu.VMEM((HEAD + width, LANES), jnp.float32),
            pltpu.SemaphoreType.DMA(()),
            pltpu.VMEM((width, LANES), jnp.float32),
            pltpu.VMEM((width, d_image.shape[2]), jnp.float32),
            *[Sheet.scratch(transmittance.shape[1])] * 4,
        ],
        input_output_aliases={8: 2},
        # Neighbouring lists share a chunk of the totals, so tiles must take turns.
        compiler_params=pltpu.CompilerParams(dimension_semantics=("arbitrary",)),
        interpret=interpret,
        name="composite_backward",
    )(
        _spans(tiles.starts, tiles.starts + after.taken.max(axis=1)),
        *(entries, coords, d_image, d_image, taken, transmittance, behind, jnp.zeros_like(entries)),
    )

    def add_slab(first: Array, ids: Array, sums: Array) -> Array:
        slab = lax.dynamic_slice_in_dim(totals, first, len(ids), axis=1)
        parts = [slab[:SPLAT], slab[HEAD : HEAD + channels], slab[SPLAT : SPLAT + 2 * absolute]]
        return sums.at[ids].add(jnp.concatenate(parts).T, mode="promise_in_bounds", wrap_negative_indices=False)

    sums = _for_slabs(tiles, add_slab, sums)
    return PixelState(_unfold(transmittance, pixels), _unfold(behind, pixels), after.taken), sums


def _channel_groups(channels: int) -> tuple[int, int]:
    """The padded width of a group of channels, and the number of groups."""
    groups = max(pl.cdiv(channels, _GROUP_CHANNELS), 1)
    return max(pl.cdiv(channels, groups * SUBLANES), 1) * SUBLANES, groups


def _gather(tiles: Tiles, table: Array, channels: int) -> Array:
    """`[HEAD + channels, entries]`, in whole slabs."""

    def fill_slab(first: Array, ids: Array, entries: Array) -> Array:
        rows = table.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False).T
        splats = jnp.pad(rows[:SPLAT], ((0, HEAD - SPLAT), (0, 0)))
        return lax.dynamic_update_slice(entries, jnp.concatenate([splats, rows[SPLAT:]]), (0, first))

    return _for_slabs(tiles, fill_slab, jnp.zeros((HEAD + channels, len(_slabs(tiles)[0])), table.dtype))


def _slabs(tiles: Tiles) -> tuple[Array, int]:
    """The ids padded to equal slabs of whole chunks, and a slab's size."""
    count = pl.cdiv(len(tiles.ids), _SLAB)
    ids = jnp.pad(tiles.ids, (0, -len(tiles.ids) % (count * LANES)))
    return ids, len(ids) // count


def _for_slabs(tiles: Tiles, step: Callable[[Array, Array, Array], Array], state: Array) -> Array:
    """Calls `step(first entry, ids, state)` up to the end of the lists, which is often far before that of the ids."""
    ids, size = _slabs(tiles)

    def one_slab(index: Array, state: Array) -> Array:
        return step(index * size, lax.dynamic_slice_in_dim(ids, index * size, size), state)

    return lax.fori_loop(0, pl.cdiv(tiles.ends.max(), size), one_slab, state)


def _spans(starts: Array, ends: Array) -> Array:
    return jnp.stack([starts, ends], axis=1)[:, None]


def _widen(array: Array, channels: int | None = None) -> Array:
    """Pads `[tiles, channels, pixels]` to whole rows of pixels. The new pixels are opaque."""
    return jnp.pad(array, ((0, 0), (0, channels - array.shape[1] if channels else 0), (0, -array.shape[2] % LANES)))


def _fold(array: Array) -> Array:
    return _widen(array[:, None]).reshape(len(array), -1, LANES)


def _unfold(array: Array, pixels: int) -> Array:
    return array.reshape(len(array), -1)[:, :pixels]


def _common_specs(coords: Array) -> list[pl.BlockSpec]:
    """For the spans, the entries and the coordinates. Scalar memory holds one span, however many tiles there are."""
    return [_per_tile((len(coords), 1, 2), pltpu.SMEM), _IN_PLACE, _per_tile(coords.shape)]


def _per_tile(shape: tuple[int, ...], memory_space: Any = None) -> pl.BlockSpec:
    return pl.BlockSpec((None, *shape[1:]), lambda tile, *_: (tile, 0, 0), memory_space=memory_space)


def _forward_kernel(thresholds: Thresholds, unroll: bool, span: Any, entries: Any, coords: Any, *refs: Any) -> None:
    image_in, transmittance_in, image, transmittance_out, taken_out, buffers, semaphores, *sheets = refs
    rows = transmittance_in.shape[0]
    stream = Stream(entries, pl.program_id(1), buffers, semaphores)
    alphas, weights = (Sheet(ref, rows) for ref in sheets)
    start, end = span[0, 0], span[0, 1]

    def listed(chunk: Array) -> Array:
        return (chunk * LANES < end) & (start < end)

    def unfinished(state: tuple[Array, ...]) -> Array:
        chunk, stop, transmittance, _ = state
        return (jnp.maximum(chunk * LANES, start) < stop) & (jnp.max(transmittance) >= thresholds.pixel_stop)

    def blend_entry(k: Array, inside: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        transmittance, taken = state
        weight, transmittance, live = compositing.blend(
            thresholds, jnp.where(inside, alphas.entry(k)[...], 0.0), transmittance
        )
        weights.entry(k)[...] = weight
        return transmittance, taken + jnp.where(live, inside.astype(jnp.int32), 0)

    def blend_chunk(state: tuple[Array, ...]) -> tuple[Array, ...]:
        chunk, stop, transmittance, taken = state
        stream.wait(chunk)
        stream.start(chunk + 1, listed(chunk + 1))
        splats, values = stream.read(chunk)
        _fill_alphas(thresholds, unroll, _spread(splats), coords, alphas)
        if thresholds.tile_transmittance_min:
            stop = _tile_stop(thresholds, unroll, alphas, transmittance, chunk, start, stop)
        window = Window.of(chunk, start, stop)
        transmittance, taken = window.walk(blend_entry, (transmittance, taken), unroll)

        def add_row(row: Array, _: None) -> None:
            image[:, block(row, LANES)] += _product("ck,kp->cp", values, window.keep(weights.get(row)))

        _over_rows(rows, unroll, add_row)
        return chunk + 1, stop, transmittance, taken

    first = lax.div(start, LANES)
    stream.start(first, listed(first))
    image[...] = image_in[...]
    state: tuple[Array, ...] = (first, end, transmittance_in[...], jnp.zeros(taken_out.shape, jnp.int32))
    chunk, _, transmittance_out[...], taken_out[...] = lax.while_loop(unfinished, blend_chunk, state)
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


def _backward_kernel(thresholds: Thresholds, unroll: bool, absolute: bool, span: Any, entries: Any, *refs: Any) -> None:
    coords, d_image, whole_d_image, taken, transmittance_in, behind_in, _ = refs[:7]
    transmittance_out, behind_out, all_totals = refs[7:10]
    buffers, semaphores, totals, semaphore, further_values, further_d_image, *sheets = refs[10:]
    tile = pl.program_id(0)
    rows = taken.shape[0]
    width = d_image.shape[0]
    stream = Stream(entries, 0, buffers, semaphores)
    alphas, d_weights, weights, d_log_alphas = (Sheet(ref, rows) for ref in sheets)
    start, end = span[0, 0], span[0, 1]
    first = lax.div(start, LANES)
    last = lax.div(end - 1, LANES)
    chunks = jnp.where(start < end, last - first + 1, 0)

    def copy_totals(chunk: Array, outward: bool) -> Any:
        ends = all_totals.at[pl.ds(0, HEAD + width), block(chunk, LANES)], totals
        return pltpu.make_async_copy(*(ends[::-1] if outward else ends), semaphore)

    def for_further_groups(chunk: Array, source: Any, run: Callable[[Any], None]) -> None:
        """Channels past the first group are rare, so they come without prefetch, one group at a time."""

        def one_group(group: Array, _: None) -> None:
            part = source.at[block(group, width, HEAD), block(chunk, LANES)]
            pltpu.sync_copy((part, whole_d_image.at[tile, block(group, width)]), (further_values, further_d_image))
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
        splats, values = stream.read(chunk)
        splat = _spread(splats)
        window = Window.of(chunk, start, end)
        _fill_alphas(thresholds, unroll, splat, coords, alphas)
        pl.when(done > 0)(lambda: copy_totals(chunk + 1, outward=True).wait())
        copy_totals(chunk, outward=False).start()
        find_d_weights(values, d_image, add=False)
        for_further_groups(chunk, entries, lambda _: find_d_weights(further_values[...], further_d_image, add=True))
        reach = taken[...] + (start - chunk * LANES)

        def unblend_entry(k: Array, inside: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            transmittance, behind = state
            alpha = jnp.where(jnp.where(inside, k, _NEVER) < reach, alphas.entry(k)[...], 0.0)
            d_weight = jnp.where(inside, d_weights.entry(k)[...], 0.0)
            transmittance = compositing.unblend_transmittance(alpha, transmittance)
            weights.entry(k)[...] = weight = alpha * transmittance
            d_log_alphas.entry(k)[...] = gaussian.d_log_alpha(alpha, weight, d_weight - behind)
            return transmittance, compositing.unblend_behind(alpha, d_weight, behind)

        def value_gradients(d_image: Any, total: Array) -> Array:
            def add_row(row: Array, total: Array) -> Array:
                return total + _product("cp,kp->ck", d_image[:, block(row, LANES)], window.keep(weights.get(row)))

            return _over_rows(rows, unroll, add_row, total)

        def add_further_group(part: Any) -> None:
            further_values[...] = value_gradients(further_d_image, further_values[...])
            pltpu.sync_copy(further_values, part)

        state = window.walk(unblend_entry, state, unroll, reverse=True)
        moments = _sum_moments(unroll, absolute, splat, coords, d_log_alphas, window)
        copy_totals(chunk, outward=False).wait()
        for column, total in enumerate(moments):
            totals[column : column + 1] += total
        totals[HEAD:] = value_gradients(d_image, totals[HEAD:])
        copy_totals(chunk, outward=True).start()
        for_further_groups(chunk, all_totals, add_further_group)
        return state

    stream.start(last, chunks > 0)
    state = (transmittance_in[...], behind_in[...])
    transmittance_out[...], behind_out[...] = lax.fori_loop(0, chunks, unblend_chunk, state)
    pl.when(chunks > 0)(lambda: copy_totals(first, outward=True).wait())


def _sum_moments(
    unroll: bool, absolute: bool, splat: Splat, coords: Any, d_log_alphas: Sheet, window: Window
) -> list[Array]:
    """Sums over the tile, each `[1, entries]`. They are taken about each mean, so nothing cancels."""

    def add_row(row: Array, sums: list[Array]) -> list[Array]:
        terms = gaussian.moments(window.keep(d_log_alphas.get(row)), *_offsets(splat, coords, row))
        terms += gaussian.absolute_gradients(splat, *terms[:2]) if absolute else []
        return [total + term for total, term in zip(sums, terms, strict=True)]

    sums = _over_rows(d_log_alphas.rows, unroll, add_row, [jnp.zeros_like(splat.x)] * (SPLAT + 2 * absolute))
    return [total.T.sum(axis=0, keepdims=True) for total in sums]


def _spread(splats: Array) -> Splat:
    """Each field as `[entries, 128]`."""
    return Splat(*(jnp.broadcast_to(splats[column : column + 1], (LANES, LANES)).T for column in range(SPLAT)))


def _offsets(splat: Splat, coords: Any, row: Array) -> tuple[Array, Array]:
    centres = coords[:, block(row, LANES)]
    return centres[:1] - splat.x, centres[1:] - splat.y


def _fill_alphas(thresholds: Thresholds, unroll: bool, splat: Splat, coords: Any, alphas: Sheet) -> None:
    def fill_row(row: Array, _: None) -> None:
        alphas.set(row, gaussian.alpha_at(thresholds, splat, *_offsets(splat, coords, row), jnp.exp2, _strip_peak))

    _over_rows(alphas.rows, unroll, fill_row)


def _strip_peak(alpha: Array) -> Array:
    """A row of pixels is two strips."""
    left = lax.broadcasted_iota(jnp.int32, alpha.shape, 1) < STRIP
    first, second = (jnp.where(half, alpha, 0.0).max(axis=1, keepdims=True) for half in (left, ~left))
    return jnp.where(left, first, second)


def _over_rows(rows: int, unroll: bool, step: Callable[[Array, Any], Any], state: Any = None) -> Any:
    return lax.fori_loop(0, rows, step, state, unroll=unroll and rows <= SUBLANES)


def _product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)

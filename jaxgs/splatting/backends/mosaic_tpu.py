"""Compositing for TPUs: a `Compositor` and a `SurfaceCompositor`, which launch the same two kernels.

XLA gathers the table's rows into list order, once, and adds the gradients back, once. In between, the kernels of
`pallas/tpu_walk.py` go through the lists.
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

from jaxgs._dispatch.varying import shape_like
from jaxgs.splatting import compositing
from jaxgs.splatting.backends.pallas import tpu_walk
from jaxgs.splatting.backends.pallas.tpu_chunks import LANES, SUBLANES, Sheet, Stream
from jaxgs.splatting.backends.pallas.tpu_primitives import AnyPrimitive, Primitive, Splats
from jaxgs.splatting.backends.surfaces import DepthLoss, DepthSums, Surfaces
from jaxgs.splatting.compositing import PixelState, Thresholds, Tiles

_GROUP_CHANNELS = 128  # the matrix unit's width
_SLAB = 2**19  # entries gathered or scattered at once; XLA pads each to 512 bytes meanwhile
_IN_PLACE = pl.BlockSpec(memory_space=pl.ANY)


def forward(interpret: Any, thresholds: Thresholds, *arrays: Any) -> tuple[Array, Array, Array]:
    return _forward(interpret, Splats(thresholds), *arrays)[:3]


def backward(interpret: Any, thresholds: Thresholds, *arrays: Any) -> tuple[PixelState, Array]:
    return _backward(interpret, Splats(thresholds), *arrays)[:2]


def forward_surfaces(interpret: Any, surfaces: Surfaces, tiles: Tiles, table: Array, *arrays: Any) -> Any:
    return _forward(interpret, AnyPrimitive(surfaces), tiles, table[:, surfaces.first_column :], *arrays)


def backward_surfaces(interpret: Any, surfaces: Surfaces, tiles: Tiles, table: Array, *arrays: Any) -> Any:
    return _backward(interpret, AnyPrimitive(surfaces), tiles, table[:, surfaces.first_column :], *arrays)


def _forward(
    interpret: Any,
    primitive: Primitive,
    tiles: Tiles,
    table: Array,
    image: Array,
    transmittance: Array,
    depths: DepthSums | None = None,
) -> tuple[Array, Array, Array, DepthSums | None]:
    count, channels, pixels = image.shape
    width, groups = _channel_groups(channels)
    head = tpu_walk.head_rows(primitive)
    coords = _widen(tiles.coords)
    image = _widen(image, width * groups)
    entering, depth_sums = _fold((transmittance, depths))
    state = _per_tile(entering.shape)
    depth_states = jax.tree.map(lambda _: state, depths)
    layers = pl.BlockSpec((None, width, image.shape[2]), lambda tile, group: (tile, group, 0))
    sheets = [Sheet.scratch(entering.shape[1])] * (2 if depths is None else 3)
    entries = _gather(tiles, table, primitive.columns, head, width * groups)
    image, *states = pl.pallas_call(
        functools.partial(tpu_walk.front_to_back, primitive, not interpret),
        out_shape=jax.tree.map(shape_like, (image, entering, entering.astype(jnp.int32), depth_sums)),
        grid=(count, groups),
        in_specs=[*_common_specs(coords), layers, state, depth_states],
        out_specs=(layers, state, state, depth_states),
        scratch_shapes=[*Stream.scratch(head, width), *sheets],
        input_output_aliases={3: 0},
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary")),
        interpret=interpret,
        name="composite_forward",
    )(_spans(tiles.starts, tiles.ends), entries, coords, image, entering, depth_sums)
    return image[:, :channels, :pixels], *_unfold(states, [transmittance, transmittance, depths])


def _backward(
    interpret: Any,
    primitive: Primitive,
    tiles: Tiles,
    table: Array,
    d_image: Array,
    after: PixelState,
    sums: Array,
    depth_loss: DepthLoss | None = None,
    d_coords: Array | None = None,
) -> tuple[PixelState, Array, Array | None]:
    count, channels, pixels = d_image.shape
    width, groups = _channel_groups(channels)
    absolute = compositing.wants_absolute(table, sums)
    columns = primitive.columns
    head = tpu_walk.head_rows(primitive)
    coords = _widen(tiles.coords)
    d_image = _widen(d_image, width * groups)
    entries = _gather(tiles, table, columns, head, width * groups)
    transmittance, behind, taken = _fold(after)
    state = _per_tile(transmittance.shape)
    depth_states = jax.tree.map(lambda _: state, depth_loss)
    first_group = pl.BlockSpec((None, width, d_image.shape[2]), lambda tile: (tile, 0, 0))
    d_rays = None if d_coords is None else _widen(d_coords, SUBLANES)
    transmittance, behind, totals, d_rays = pl.pallas_call(
        functools.partial(tpu_walk.back_to_front, primitive, not interpret, absolute),
        out_shape=jax.tree.map(shape_like, (transmittance, behind, entries, d_rays)),
        grid=(count,),
        in_specs=[*_common_specs(coords), first_group, _IN_PLACE, state, state, state, _IN_PLACE, depth_states],
        out_specs=(state, state, _IN_PLACE, None if d_rays is None else _per_tile(d_rays.shape)),
        scratch_shapes=[
            *Stream.scratch(head, width),
            pltpu.VMEM((head + width, LANES), jnp.float32),
            pltpu.SemaphoreType.DMA((3,)),  # one for the totals, and two for further groups of channels
            pltpu.VMEM((width, LANES), jnp.float32),
            pltpu.VMEM((width, d_image.shape[2]), jnp.float32),
            *[Sheet.scratch(transmittance.shape[1])] * (4 if depth_loss is None else 5),
        ],
        input_output_aliases={8: 2},
        # Neighbouring lists share a chunk of the totals, so tiles must take turns.
        compiler_params=pltpu.CompilerParams(dimension_semantics=("arbitrary",)),
        interpret=interpret,
        name="composite_backward",
    )(
        _spans(tiles.starts, tiles.starts + after.taken.max(axis=1)),
        *(entries, coords, d_image, d_image, taken, transmittance, behind, jnp.zeros_like(entries), _fold(depth_loss)),
    )

    def add_slab(first: Array, ids: Array, sums: Array) -> Array:
        slab = lax.dynamic_slice_in_dim(totals, first, len(ids), axis=1)
        parts = [slab[:columns], slab[head : head + channels], slab[columns : columns + primitive.position * absolute]]
        return sums.at[ids].add(jnp.concatenate(parts).T, mode="promise_in_bounds", wrap_negative_indices=False)

    if d_coords is not None:
        d_coords += d_rays[:, : d_coords.shape[1], :pixels]
    before = PixelState(_unfold(transmittance, after.transmittance), _unfold(behind, after.behind), after.taken)
    return before, _for_slabs(tiles, add_slab, sums), d_coords


def _channel_groups(channels: int) -> tuple[int, int]:
    """The padded width of a group of channels, and the number of groups."""
    groups = max(pl.cdiv(channels, _GROUP_CHANNELS), 1)
    return max(pl.cdiv(channels, groups * SUBLANES), 1) * SUBLANES, groups


def _gather(tiles: Tiles, table: Array, columns: int, head: int, channels: int) -> Array:
    """`[head + channels, entries]`, in whole slabs. The table's first `columns` go into the head."""

    def fill_slab(first: Array, ids: Array, entries: Array) -> Array:
        rows = table.at[ids].get(mode="promise_in_bounds", wrap_negative_indices=False).T
        primitives = jnp.pad(rows[:columns], ((0, head - columns), (0, 0)))
        return lax.dynamic_update_slice(entries, jnp.concatenate([primitives, rows[columns:]]), (0, first))

    return _for_slabs(tiles, fill_slab, jnp.zeros((head + channels, len(_slabs(tiles)[0])), table.dtype))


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


def _fold(arrays: Any) -> Any:
    """Takes each array that has one number for each pixel to `[tiles, rows, 128]`."""
    return jax.tree.map(lambda array: _widen(array.reshape(len(array), 1, -1)).reshape(len(array), -1, LANES), arrays)


def _unfold(arrays: Any, like: Any) -> Any:
    def unfold(array: Array, like: Array) -> Array:
        return array.reshape(len(array), -1)[:, : like.shape[-1]].reshape(like.shape)

    return jax.tree.map(unfold, arrays, like)


def _common_specs(coords: Array) -> list[pl.BlockSpec]:
    """For the spans, the entries and the coordinates. Scalar memory holds one span, however many tiles there are."""
    return [_per_tile((len(coords), 1, 2), pltpu.SMEM), _IN_PLACE, _per_tile(coords.shape)]


def _per_tile(shape: tuple[int, ...], memory_space: Any = None) -> pl.BlockSpec:
    return pl.BlockSpec((None, *shape[1:]), lambda tile, *_: (tile, 0, 0), memory_space=memory_space)

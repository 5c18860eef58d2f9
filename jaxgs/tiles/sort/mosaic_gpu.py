"""The tile sort for Mosaic GPU: one warpgroup a row, started in the schedule's order.

Threads exchange entries by writing a block to shared memory and reading it back shifted. Mosaic
puts a barrier on both sides of every store.
"""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from jaxgs._dispatch.varying import shape_like
from jaxgs.tiles.sort import network
from jaxgs.tiles.sort.rows import Rows, batch_as_rows, flat, pack_by_gather, padded_keys

MIN_BLOCK = 128  # one entry for each thread of a warpgroup
MAX_BLOCK = 512  # at 1024 a thread takes nearly 200 registers, and few rows share a multiprocessor


def sort(rows: Rows, size: int, interpret: bool | plgpu.InterpretGPUParams) -> Array:
    """`interpret=True` runs the kernel without its register layouts, in Pallas's plain interpreter.

    Mosaic GPU's own interpreter has ordered effects, so a program that holds it in a branch cannot be
    lowered for a GPU. Its parameters select it.
    """
    block = network.block_size(rows.depths.shape[-1], MIN_BLOCK, MAX_BLOCK)
    shared = [plgpu.SMEM((2 * block,), jnp.int32)] * 2

    @functools.partial(batch_as_rows, interpret)
    def argsort(order: Array, counts: Array, keys: Array) -> Array:
        outputs = [shape_like(keys)] * 2
        if interpret is True:
            launch = pl.pallas_call(
                lambda *refs: _kernel(pl.program_id(0), None, *refs),
                out_shape=outputs,
                scratch_shapes=shared,
                grid=order.shape,
                interpret=True,
            )
        else:
            layout = plgpu.Layout.WG_STRIDED((block,), vec_size=1)  # a shift by 1 would misalign wider loads
            launch = plgpu.kernel(
                lambda *refs: _kernel(lax.axis_index("turn"), layout, *refs),
                out_type=outputs,
                scratch_types=shared,
                grid=order.shape,
                grid_names=("turn",),
                compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
                interpret=interpret or None,
                kernel_name="tile_sort",
            )
        return launch(order, counts, keys)[1]

    positions = argsort(rows.order, rows.counts, padded_keys(flat(rows.depths), rows.counts, block))
    return pack_by_gather(rows, positions, size)


def _kernel(turn: Array, layout: Any, order: Any, counts: Any, unsorted: Any, *refs: Any) -> None:
    outputs, shared = refs[:2], refs[2:]
    row = order[turn]
    block = shared[0].shape[0] // 2
    index = lax.broadcasted_iota(jnp.int32, (block,), 0)
    if layout is not None:
        index = plgpu.layout_cast(index, layout)

    def get(ref: Any) -> Array:
        values = ref[...] if layout is None else plgpu.load(ref, layout=layout, optimized=False)
        # Inside `shard_map` a load keeps varying axes that arithmetic drops, and a loop needs one type.
        return values + np.int32(0)

    def span(number: Array) -> Any:
        return pl.ds(number * np.int32(block), block)

    def store(number: Array, values: network.Block) -> None:
        for ref, value in zip(outputs, values, strict=True):
            ref[row, span(number)] = value

    def partners(values: network.Block, distance: int) -> network.Block:
        for ref, value in zip(shared, values, strict=True):
            ref[pl.ds(block // 2, block)] = value
        lower = (index & np.int32(distance)) == np.int32(0)
        after, before = (pl.ds(block // 2 + shift, block) for shift in (distance, -distance))
        return tuple(lax.select(lower, get(ref.at[after]), get(ref.at[before])) for ref in shared)

    machine = network.Machine(
        places=index,
        read=lambda number: (get(unsorted.at[row, span(number)]), number * np.int32(block) + index),
        load=lambda number: tuple(get(ref.at[row, span(number)]) for ref in outputs),
        store=store,
        partners=partners,
    )
    network.sort_row(machine, counts[row], unsorted.shape[1])

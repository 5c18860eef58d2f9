"""The tile sort for TPUs: one grid step a row, in the schedule's order.

Rows stay in device memory and are sorted in place. Fast memory holds one block of keys, positions
and ids, and one row's number and count, however long or many the rows are. The ids travel through
the network with their keys, because a gather afterwards would be slow on this chip.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxgs._dispatch.varying import shape_like
from jaxgs.tiles.sort import network
from jaxgs.tiles.sort.rows import Rows, batch_as_rows, pack_in_turn, padded_keys, widen

LANES = 128
MIN_BLOCK = 8 * LANES  # one register
MAX_BLOCK = 32 * LANES  # a block and its two rolled copies take 36 of the 64 registers


def sort(rows: Rows, size: int, interpret: bool) -> Array:
    block = network.block_size(rows.depths.shape[-1], MIN_BLOCK, MAX_BLOCK)
    shape = (block // LANES, LANES)

    @functools.partial(batch_as_rows, interpret)
    def sort_ids(order: Array, counts: Array, keys: Array, ids: Array) -> Array:
        jobs = jnp.stack([order, counts[order]], axis=1)[:, None]
        job = pl.BlockSpec((None, 1, 2), lambda turn: (turn, np.int32(0), np.int32(0)), memory_space=pltpu.SMEM)
        in_place = pl.BlockSpec(memory_space=pl.ANY)
        return pl.pallas_call(
            _kernel,
            out_shape=[shape_like(keys)] * 3,
            grid=order.shape,
            in_specs=[job, in_place, in_place],
            out_specs=[in_place] * 3,
            scratch_shapes=[pltpu.VMEM((3, *shape), jnp.int32), pltpu.SemaphoreType.DMA((3,))],
            input_output_aliases={1: 0, 2: 2},
            compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel",)),
            interpret=interpret,
            name="tile_sort",
        )(jobs, keys, ids)[2]

    # Padding comes before reshaping: XLA takes minutes to compile a reshape of long rows of odd width.
    keys = padded_keys(rows.depths, rows.counts, block)
    ids = widen(rows.ids.astype(jnp.int32), block)
    keys, ids = (x.reshape(len(rows.order), -1, *shape) for x in (keys, ids))
    return pack_in_turn(rows, sort_ids(rows.order, rows.counts, keys, ids), size)


def _kernel(job: Any, _keys: Any, _ids: Any, *refs: Any) -> None:
    *arrays, buffer, semaphores = refs
    row, count = job[0, 0], job[0, 1]
    sublane, lane = (lax.broadcasted_iota(jnp.int32, buffer.shape[1:], axis) for axis in (0, 1))
    index = sublane * np.int32(LANES) + lane

    def copy(number: Array, parts: tuple[int, ...], outward: bool) -> None:
        copies = []
        for part in map(np.int32, parts):
            ends = arrays[part].at[row, number], buffer.at[part]
            copies.append(pltpu.make_async_copy(*(ends[::-1] if outward else ends), semaphores.at[part]))
            copies[-1].start()
        for started in copies:
            started.wait()

    def read(number: Array) -> network.Block:
        copy(number, (0, 2), outward=False)
        return buffer[0], number * np.int32(index.size) + index, buffer[2]

    def load(number: Array) -> network.Block:
        copy(number, (0, 1, 2), outward=False)
        return buffer[0], buffer[1], buffer[2]

    def store(number: Array, values: network.Block) -> None:
        buffer[0], buffer[1], buffer[2] = values
        copy(number, (0, 1, 2), outward=True)

    def partners(values: network.Block, distance: int) -> network.Block:
        axis, shift = (1, distance) if distance < LANES else (0, distance // LANES)
        lower = (index & np.int32(distance)) == np.int32(0)
        ahead: Any = np.int32(shift)  # a Python int would be int64 under x64
        back = np.int32(index.shape[axis]) - ahead
        return tuple(lax.select(lower, pltpu.roll(x, back, axis), pltpu.roll(x, ahead, axis)) for x in values)

    machine = network.Machine(index, read, load, store, partners)
    network.sort_row(machine, count, arrays[0].shape[1] * index.size)

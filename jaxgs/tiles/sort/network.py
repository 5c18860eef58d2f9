"""The bitonic sorting network of the Pallas tile sorts, for a row of any length.

One program owns one row, and holds at most two blocks of it in registers. It sorts each block, and
then merges runs of 2, 4, 8, ... blocks in place in device memory. Entries compare by (key, position).
No two are equal, so the result is that of a stable sort.

At each stage neighbouring runs go in opposite directions, chosen so that the run with the row's
last entry ascends (H. W. Lang's bitonic sort for arbitrary n). Padding sorts last, so it then never
moves: blocks past the count are skipped, and a row's work depends on its own count alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Block = tuple[Array, ...]  # int32 keys, positions, and whatever else travels with them
_ZERO, _ONE = np.int32(0), np.int32(1)  # Python's would be int64 under x64


class Machine(NamedTuple):
    """How a back end moves the blocks of one row."""

    places: Array  # each entry's place in a block, whose size is a power of two
    read: Callable[[Array], Block]  # the unsorted block with this number
    load: Callable[[Array], Block]  # what `store` last put in the block with this number
    store: Callable[[Array, Block], None]
    partners: Callable[[Block, int], Block]  # for each entry, the one at its place XOR a power of two


def block_size(width: int, least: int, most: int) -> int:
    """The smallest power of two that holds a row, within limits."""
    return min(max(1 << (width - 1).bit_length(), least), most)


def sort_row(machine: Machine, count: Array, width: int) -> None:
    """Sorts and stores the blocks that hold the first `count` entries of a row of `width`."""
    size = machine.places.size
    bits = np.int32(size.bit_length() - 1)
    last = count - _ONE
    blocks = (last >> bits) + _ONE
    stages = sum((last >= np.int32(1 << bit)).astype(jnp.int32) for bit in range((width - 1).bit_length()))

    def merge_within(number: Array, stage: Array, block: Block) -> Block:
        """The steps of a stage whose partners lie in the same block."""
        descending = ((number * np.int32(size) + machine.places) ^ last) >> stage
        for bit in reversed(range(bits)):

            def step(block: Block, bit: int = bit) -> Block:
                keep_larger = (descending ^ (machine.places >> np.int32(bit))) & _ONE
                other = machine.partners(block, 1 << bit)
                return _select(_precedes(other, block) ^ (keep_larger == _ONE), other, block)

            block = lax.cond(stage > np.int32(bit), step, lambda block: block, block)
        return block

    def sort_block(number: Array) -> None:
        end = jnp.minimum(stages, bits) + _ONE
        block = lax.fori_loop(_ONE, end, lambda s, x: merge_within(number, s, x), machine.read(number))
        machine.store(number, block)

    def merge_blocks(stage: Array) -> None:
        def exchange(level: Array) -> None:
            distance = _ONE << (stage - bits - level)

            def pair(number: Array) -> None:
                low = number + (number & -distance)  # the numbers that have no `distance` bit
                a = machine.load(low)
                b = machine.load(low + distance)
                descending = (((low * np.int32(size) + machine.places) ^ last) >> stage) & _ONE
                swap = _precedes(b, a) ^ (descending == _ONE)
                machine.store(low, _select(swap, b, a))
                machine.store(low + distance, _select(swap, a, b))

            whole = (blocks & -(distance + distance)) >> _ONE
            rest = blocks & (distance + distance - _ONE)
            _loop(_ZERO, whole + jnp.maximum(rest - distance, _ZERO), pair)

        _loop(_ONE, stage - bits + _ONE, exchange)
        _loop(_ZERO, blocks, lambda n: machine.store(n, merge_within(n, stage, machine.load(n))))

    _loop(_ZERO, blocks, sort_block)
    if width > size:
        _loop(bits + _ONE, stages + _ONE, merge_blocks)


def _precedes(a: Block, b: Block) -> Array:
    return (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))


def _select(condition: Array, a: Block, b: Block) -> Block:
    return tuple(lax.select(condition, x, y) for x, y in zip(a, b, strict=True))


def _loop(start: np.int32, stop: Array | np.int32, body: Callable[[Array], None]) -> None:
    lax.fori_loop(start, stop, lambda index, _: body(index), None)

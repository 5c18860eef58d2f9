"""How the TPU's compositor holds a tile's list in fast memory, a chunk of 128 entries at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

State = TypeVar("State")

LANES = 128  # the entries of a chunk, and the pixels of a row
SUBLANES = 8
_UNROLL = 8  # enough independent work to hide the latency of loads and divisions


def block(index: Any, size: int, offset: int = 0) -> Any:
    """The `index`-th slice of `size`, in a form whose alignment the compiler can prove."""
    return pl.ds(pl.multiple_of(offset + index * size, LANES if size == LANES and not offset else SUBLANES), size)


class Stream(NamedTuple):
    """Double-buffered copies of the primitives and one group of values, from `[head + channels, entries]`."""

    entries: Any
    head: int  # the rows before the values
    group: Any
    buffers: Any
    semaphores: Any

    @staticmethod
    def scratch(head: int, width: int) -> list[Any]:
        return [pltpu.VMEM((2, head + width, LANES), jnp.float32), pltpu.SemaphoreType.DMA((2, 2))]

    def start(self, chunk: Array, wanted: Array) -> None:
        @pl.when(wanted)
        def _() -> None:
            for copy in self._copies(chunk):
                copy.start()

    def wait(self, chunk: Array) -> None:
        for copy in self._copies(chunk):
            copy.wait()

    def read(self, chunk: Array) -> tuple[Array, Array]:
        """The primitives' columns and the values, with entries along the lanes."""
        return self.buffers[chunk & 1, : self.head], self.buffers[chunk & 1, self.head :]

    def _copies(self, chunk: Array) -> list[Any]:
        slot = chunk & 1
        head = self.head
        width = self.buffers.shape[1] - head
        parts = (pl.ds(0, head), pl.ds(0, head)), (block(self.group, width, head), pl.ds(head, width))
        return [
            pltpu.make_async_copy(
                self.entries.at[source, block(chunk, LANES)], self.buffers.at[slot, target], self.semaphores.at[slot, i]
            )
            for i, (source, target) in enumerate(parts)
        ]


class Sheet(NamedTuple):
    """A number for each entry of a chunk and pixel of a tile. Strided access turns one view into the other."""

    ref: Any
    rows: int

    @staticmethod
    def scratch(rows: int) -> Any:
        return pltpu.VMEM((LANES * _pitch(rows), LANES), jnp.float32)

    def entry(self, k: Array) -> Any:
        """One entry at all pixels: `[rows, 128]`."""
        return self.ref.at[pl.ds(k * _pitch(self.rows), self.rows)]

    def get(self, row: Array) -> Array:
        """All entries at one row of pixels: `[entries, 128]`."""
        return self.ref[pl.ds(row, LANES, _pitch(self.rows)), :]

    def set(self, row: Array, matrix: Array) -> None:
        self.ref[pl.ds(row, LANES, _pitch(self.rows)), :] = matrix


def _pitch(rows: int) -> int:
    return rows | 1  # an odd stride spreads a register's sublanes over the memory's banks


class Window(NamedTuple):
    """The entries `low <= k < high` of a chunk, which belong to the tile. The others are its neighbours'."""

    low: Array
    high: Array

    @classmethod
    def of(cls, chunk: Array, start: Array, end: Array) -> Window:
        return cls(jnp.maximum(start - chunk * LANES, 0), jnp.minimum(end - chunk * LANES, LANES))

    def keep(self, matrix: Array) -> Array:
        """Zeroes the other entries of `[entries, 128]`, whatever they hold."""
        k = lax.broadcasted_iota(jnp.int32, matrix.shape, 0)
        return jnp.where((k >= self.low) & (k < self.high), matrix, 0.0)

    def walk(
        self, step: Callable[[Array, Array, State], State], state: State, unroll: bool, reverse: bool = False
    ) -> State:
        """Calls `step(k, inside, state)` on the window, widened to whole groups of `_UNROLL` entries."""
        first = lax.div(self.low, _UNROLL)
        stop = lax.div(self.high + _UNROLL - 1, _UNROLL)

        def group(index: Array, state: State) -> State:
            def one(offset: Array, state: State) -> State:
                k = index * _UNROLL + offset
                k = (first + stop) * _UNROLL - 1 - k if reverse else k
                return step(k, (k >= self.low) & (k < self.high), state)

            return lax.fori_loop(0, _UNROLL, one, state, unroll=unroll)

        return lax.fori_loop(first, stop, group, state)

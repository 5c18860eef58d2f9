"""The loops through the tiles' lists, with the primitive and the outputs as their parameters.

Tiles of similar list length form a batch, and a batch goes through its lists a chunk of entries at a time. Arrays
inside a step are [tiles of the batch, entries of the chunk or channels, pixels].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting import compositing
from jaxgs.splatting.backends.surfaces import DepthLoss
from jaxgs.splatting.compositing import GROUP, PixelState, Thresholds, Tiles

T = TypeVar("T")
Totals = TypeVar("Totals")

TILE = 8  # pixels on a side
CHUNK = 16  # the blend is unrolled over a chunk, so compile time bounds it
UNROLLED_CHANNELS = 8  # each unrolled channel recomputes T; with more, a matrix product is cheaper
_CPU_BATCH_PIXELS = 2**12  # a step's arrays stay in the L2 cache
_ACCELERATOR_BATCH_PIXELS = 2**19  # a step is long enough to hide its launches


class Primitive(Protocol):
    """How the loops read a row of the table. `rows` is `[tiles, entries, columns]`, and `coords` as in `Tiles`."""

    thresholds: Thresholds
    first_column: int  # of the primitive's own; those before it get no gradient
    opacity_column: int
    first_value: int

    def hit(self, rows: Array, coords: Array) -> tuple[Array, Array | None]:
        """Alpha at each pixel, and the depth there if it has one."""

    def sums(
        self, rows: Array, coords: Array, alpha: Array, before: Array, contrast: Array, d_depth: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """The tiles' sums for its own columns and for the absolute gradients, and any gradient of `coords`.

        The loss's derivative by alpha is `before`, the transmittance before the entry, times `contrast`.
        """


class Chunk(NamedTuple):
    """Some consecutive entries of each tile of a batch. Those past the end of their list have alpha 0."""

    ids: Array  # rows of the table, or one past the last
    values: Array
    alpha: Array
    depth: Any  # None unless the primitive gives it
    transmittance: Array  # before the first entry
    first: Array  # the place of that entry in its list


def front_to_back(
    on_cpu: bool,
    primitive: Primitive,
    add: Callable[[Chunk, T, Totals], tuple[T, Totals]],
    tiles: Tiles,
    table: Array,
    transmittance: Array,
    pixels: T,
    totals: Totals,
) -> tuple[T, Totals, Array, Array]:
    """Has `add` put each chunk into the outputs. It returns those, and then T and `taken` as a compositor does.

    The arrays of `pixels` have a row for each tile, and `add` gets those of the batch. It gets `totals` whole.
    """
    thresholds = primitive.thresholds
    lengths = jnp.where(transmittance.max(axis=1) >= thresholds.tile_stop, tiles.ends - tiles.starts, 0)
    members, needed = _make_batches(on_cpu, tiles, lengths)

    def run_batch(index: Array, state: tuple[Any, Totals]) -> tuple[Any, Totals]:
        batch = _TileBatch(tiles, lengths, members[index])

        def unfinished(carry: tuple[Array, Any, Totals]) -> Array:
            at, (_, transmittance, _), _ = carry
            return jnp.any((at < batch.lengths) & (transmittance.max(axis=1) >= thresholds.tile_stop))

        def step(carry: tuple[Array, Any, Totals]) -> tuple[Array, Any, Totals]:
            at, (pixels, transmittance, taken), totals = carry
            ids, rows, inside = batch.entries(primitive, table, at)
            alpha, depth = lax.optimization_barrier(primitive.hit(rows, batch.coords))
            if thresholds.tile_transmittance_min:
                inside &= _before_tile_stop(thresholds, alpha, transmittance, at, batch.lengths)
                alpha = lax.optimization_barrier(jnp.where(inside[..., None], alpha, 0.0))
            chunk = Chunk(ids, rows[..., primitive.first_value :], alpha, depth, transmittance, at)
            pixels, totals = add(chunk, pixels, totals)
            steps = jnp.zeros_like(taken)
            for k in range(CHUNK):
                _, transmittance, live = compositing.blend(thresholds, alpha[:, k], transmittance)
                steps += live.astype(jnp.int32)
            taken += jnp.minimum(steps, inside.sum(axis=1, keepdims=True, dtype=jnp.int32))
            return at + CHUNK, (pixels, transmittance, taken), totals

        start = vary_like((jnp.int32(0), batch.read(state[0]), state[1]), table)
        _, own, totals = lax.while_loop(unfinished, step, start)
        return batch.write(state[0], own), totals

    start = vary_like(((pixels, transmittance, jnp.zeros(transmittance.shape, jnp.int32)), totals), table)
    (pixels, transmittance, taken), totals = lax.fori_loop(0, needed, run_batch, start)
    return pixels, totals, transmittance, taken


def back_to_front(
    on_cpu: bool,
    primitive: Primitive,
    tiles: Tiles,
    table: Array,
    d_image: Array,
    after: PixelState,
    sums: Array,
    depth_loss: DepthLoss | None = None,
    d_coords: Array | None = None,
) -> tuple[PixelState, Array, Array | None]:
    """A compositor's backward pass, which also adds to `d_coords` if it is given."""
    lengths = after.taken.max(axis=1)
    members, needed = _make_batches(on_cpu, tiles, lengths)
    wants_absolute = compositing.wants_absolute(table[:, primitive.first_column :], sums)
    values_alone = sums.shape[1] == table.shape[1] - primitive.first_value

    def run_batch(index: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        batch = _TileBatch(tiles, lengths, members[index])
        d_pixels, taken, own_loss = batch.read((d_image, after.taken, depth_loss))

        def step(carry: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            at, (transmittance, behind, d_coords), sums = carry
            ids, rows, _ = batch.entries(primitive, table, at)
            entries = (at + _positions())[..., None]
            reached = entries < taken[:, None]
            alpha, depth = primitive.hit(rows, batch.coords)
            alpha, depth = lax.optimization_barrier((jnp.where(reached, alpha, 0.0), depth))
            values = rows[..., primitive.first_value :]
            d_weight = jnp.zeros_like(alpha) if values_alone else _d_weights(values, d_pixels)
            if own_loss is not None:
                d_weight += own_loss.d_weight(depth)
            transmittance, behind, befores, behinds = _unblended(alpha, d_weight, transmittance, behind)
            weights = alpha * befores
            d_depth = None if own_loss is None else own_loss.d_depth(entries, reached, weights, depth)

            columns = [product("bkp,bcp->bkc", weights, d_pixels)]
            if not values_alone:
                own, absolute, more = primitive.sums(rows, batch.coords, alpha, befores, d_weight - behinds, d_depth)
                d_coords = None if d_coords is None else d_coords + more
                columns = [own, *columns, *([absolute] if wants_absolute else [])]
            sums = sums.at[ids].add(jnp.concatenate(columns, axis=2), mode="drop")
            return at - CHUNK, (transmittance, behind, d_coords), sums

        last = (batch.lengths.max() - 1) // CHUNK * CHUNK
        _, own, sums = lax.while_loop(lambda carry: carry[0] >= 0, step, (last, batch.read(state[0]), state[1]))
        return batch.write(state[0], own), sums

    state = vary_like(((after.transmittance, after.behind, d_coords), sums), table, d_image)
    (transmittance, behind, d_coords), sums = lax.fori_loop(0, needed, run_batch, state)
    return PixelState(transmittance, behind, after.taken), sums, d_coords


def weights_of(thresholds: Thresholds, chunk: Chunk) -> tuple[Array, Array]:
    """Each entry's weight, and T before it."""
    befores = _transmittances(thresholds, chunk.alpha, chunk.transmittance)
    return compositing.blend(thresholds, chunk.alpha, befores)[0], befores


def product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)


class _TileBatch:
    """Some tiles that advance together. An index past the last tile is padding, with an empty list."""

    def __init__(self, tiles: Tiles, lengths: Array, members: Array) -> None:
        self.ids = tiles.ids
        self.members = members
        self.coords, self.starts = self.read((tiles.coords, tiles.starts))
        self.lengths = lengths.at[members].get(mode="fill", fill_value=0)

    def read(self, arrays: T) -> T:
        return jax.tree.map(lambda array: array.at[self.members].get(mode="clip"), arrays)

    def write(self, arrays: T, parts: T) -> T:
        return jax.tree.map(lambda array, part: array.at[self.members].set(part, mode="drop"), arrays, parts)

    def entries(self, primitive: Primitive, table: Array, at: Array) -> tuple[Array, Array, Array]:
        """The ids and rows of a chunk from entry `at` on, and which are in their list. The others have alpha 0."""
        inside = at + _positions() < self.lengths[:, None]
        ids = self.ids.at[self.starts[:, None] + at + _positions()].get(mode="clip")
        ids = lax.optimization_barrier(jnp.where(inside, ids, table.shape[0]))
        blank = jnp.zeros((1, 1, table.shape[1]), table.dtype).at[..., primitive.opacity_column].set(-jnp.inf)
        rows = lax.optimization_barrier(table.at[ids].get(mode="clip"))
        return ids, lax.optimization_barrier(jnp.where(inside[..., None], rows, blank)), inside


def _make_batches(on_cpu: bool, tiles: Tiles, lengths: Array) -> tuple[Array, Array]:
    """The tiles of each batch, longest lists first, and the number of batches that have any entries."""
    count, _, pixels = tiles.coords.shape
    size = min(count, max(1, (_CPU_BATCH_PIXELS if on_cpu else _ACCELERATOR_BATCH_PIXELS) // pixels))
    order = lax.sort_key_val(-lengths[tiles.order], tiles.order)[1]
    batches = jnp.pad(order, (0, -count % size), constant_values=count).reshape(-1, size)
    needed = -(-jnp.sum(lengths > 0, dtype=jnp.int32) // size)
    return batches, needed


def _positions() -> Array:
    return jnp.arange(CHUNK, dtype=jnp.int32)[None]


def _transmittances(thresholds: Thresholds, alpha: Array, transmittance: Array) -> Array:
    """T before each entry of the chunk. The barrier stops XLA from recomputing every prefix."""
    befores = [transmittance]
    for k in range(CHUNK - 1):
        befores.append(lax.optimization_barrier(compositing.blend(thresholds, alpha[:, k], befores[-1])[1]))
    return jnp.stack(befores, axis=1)


def _unblended(alpha: Array, d_weight: Array, transmittance: Array, behind: Array) -> tuple[Array, Array, Array, Array]:
    """Goes back through a chunk. It gives T and `behind` in front of it, then each entry's T before and `behind`."""
    befores, behinds = [], []
    for k in reversed(range(CHUNK)):
        behinds.append(behind)
        transmittance, behind = lax.optimization_barrier(
            (
                compositing.unblend_transmittance(alpha[:, k], transmittance),
                compositing.unblend_behind(alpha[:, k], d_weight[:, k], behind),
            )
        )
        befores.append(transmittance)
    return transmittance, behind, jnp.stack(befores[::-1], axis=1), jnp.stack(behinds[::-1], axis=1)


def _before_tile_stop(thresholds: Thresholds, alpha: Array, transmittance: Array, at: Array, lengths: Array) -> Array:
    """Which entries of the chunk come before the tile stops. T only falls, so they are a prefix."""
    is_open = _transmittances(thresholds, alpha, transmittance).max(axis=2) >= thresholds.tile_stop
    grouped = at + _positions() < (lengths - lengths % GROUP)[:, None]
    return jnp.where(grouped, jnp.repeat(is_open[:, ::GROUP], GROUP, axis=1), is_open)


def _d_weights(values: Array, d_pixels: Array) -> Array:
    if values.shape[2] > UNROLLED_CHANNELS:
        return product("bkc,bcp->bkp", values, d_pixels)
    d_weight = jnp.zeros((*values.shape[:2], d_pixels.shape[2]), values.dtype)
    for channel in range(values.shape[2]):
        d_weight += values[..., channel, None] * d_pixels[:, None, channel]
    return d_weight

"""Compositing in plain JAX. `jaxgs.kernels.blend` describes the interface.

Tiles of similar list length form a batch, and a batch goes through its lists a chunk of entries at
a time. Arrays inside a step are [tiles of the batch, entries of the chunk or channels, pixels].
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs.kernels import blend
from jaxgs.kernels.blend import GROUP, SPLAT, Rule, Splat, Tiles, Trail
from jaxgs.kernels.choice import Backend
from jaxgs.kernels.transforms import vary_like

State = TypeVar("State")

TILE = 8
_CHUNK = 16  # the blend is unrolled over a chunk, so compile time bounds it
_CPU_BATCH_PIXELS = 2**12  # a step's arrays stay in the L2 cache
_ACCELERATOR_BATCH_PIXELS = 2**19  # a step is long enough to hide its launches
_UNROLLED_CHANNELS = 8  # each unrolled channel recomputes T; with more, a matrix product is cheaper


def forward(
    backend: Backend, rule: Rule, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    lengths = jnp.where(transmittance.max(axis=1) >= rule.tile_stop, tiles.ends - tiles.starts, 0)

    def run_batch(batch: _Batch, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        def unfinished(carry: tuple[Array, ...]) -> Array:
            at, _, transmittance, _ = carry
            return jnp.any((at < batch.lengths) & (transmittance.max(axis=1) >= rule.tile_stop))

        def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            at, image, transmittance, taken = carry
            _, rows, inside = batch.chunk(table, at)
            alpha = lax.optimization_barrier(batch.alpha(rule, rows))
            if rule.tile_transmittance_min:
                inside &= _before_tile_stop(rule, alpha, transmittance, at, batch.lengths)
                alpha = lax.optimization_barrier(jnp.where(inside[..., None], alpha, 0.0))
            image = _add_layers(rule, alpha, rows[..., SPLAT:], image, transmittance)
            steps = jnp.zeros_like(taken)
            for k in range(_CHUNK):
                _, transmittance, live = blend.blend(rule, alpha[:, k], transmittance)
                steps += live.astype(jnp.int32)
            taken += jnp.minimum(steps, inside.sum(axis=1, keepdims=True, dtype=jnp.int32))
            return at + _CHUNK, image, transmittance, taken

        start = vary_like((jnp.int32(0), *batch.read(state)), table)
        return batch.write(state, lax.while_loop(unfinished, step, start)[1:])

    taken = jnp.zeros(transmittance.shape, jnp.int32)
    return _for_batches(backend, tiles, lengths, run_batch, vary_like((image, transmittance, taken), table))


def backward(
    backend: Backend, rule: Rule, tiles: Tiles, table: Array, cotangent: Array, trail: Trail, sums: Array
) -> tuple[Trail, Array]:
    def run_batch(batch: _Batch, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        cotangents, taken = batch.read((cotangent, trail.taken))

        def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            at, transmittance, behind, sums = carry
            ids, rows, _ = batch.chunk(table, at)
            reached = (at + _positions())[..., None] < taken[:, None]
            alpha = lax.optimization_barrier(jnp.where(reached, batch.alpha(rule, rows), 0.0))
            shade = _shade(rows[..., SPLAT:], cotangents)
            befores, behinds = [], []
            for k in reversed(range(_CHUNK)):
                behinds.append(behind)
                transmittance, behind = lax.optimization_barrier(
                    (
                        blend.unblend_transmittance(alpha[:, k], transmittance),
                        blend.unblend_behind(alpha[:, k], shade[:, k], behind),
                    )
                )
                befores.append(transmittance)
            weight = alpha * jnp.stack(befores[::-1], axis=1)
            pull = blend.pull(alpha, weight, shade, jnp.stack(behinds[::-1], axis=1))

            columns = [batch.moments(rule, rows, pull), _product("bkp,bcp->bkc", weight, cotangents)]
            if blend.wants_absolute(table, sums):
                splat, dx, dy = batch.offsets(rows)
                pulls = blend.absolute_pulls(splat, *blend.moments(pull, dx, dy)[:2])
                columns += [term.sum(axis=2, keepdims=True) for term in pulls]
            sums = sums.at[ids].add(jnp.concatenate(columns, axis=2), mode="drop")
            return at - _CHUNK, transmittance, behind, sums

        last = (batch.lengths.max() - 1) // _CHUNK * _CHUNK
        start = (last, *batch.read(state[:2]), state[2])
        _, transmittance, behind, sums = lax.while_loop(lambda carry: carry[0] >= 0, step, start)
        transmittance, behind = batch.write(state[:2], (transmittance, behind))
        return transmittance, behind, sums

    state = vary_like((trail.transmittance, trail.behind, sums), table, cotangent)
    transmittance, behind, sums = _for_batches(backend, tiles, trail.taken.max(axis=1), run_batch, state)
    return Trail(transmittance, behind, trail.taken), sums


class _Batch:
    """Some tiles that advance together. An index past the last tile is padding, with an empty list."""

    def __init__(self, tiles: Tiles, lengths: Array, members: Array) -> None:
        self.ids, self.members = tiles.ids, members
        self.coords, self.starts = self.read((tiles.coords, tiles.starts))
        self.lengths = lengths.at[members].get(mode="fill", fill_value=0)

    def read(self, arrays: Any) -> Any:
        return jax.tree.map(lambda array: array.at[self.members].get(mode="clip"), arrays)

    def write(self, arrays: Any, parts: Any) -> Any:
        return jax.tree.map(lambda array, part: array.at[self.members].set(part, mode="drop"), arrays, parts)

    def chunk(self, table: Array, at: Array) -> tuple[Array, Array, Array]:
        """The ids and rows from entry `at` on, and which are in their list. The others have alpha 0."""
        inside = at + _positions() < self.lengths[:, None]
        ids = self.ids.at[self.starts[:, None] + at + _positions()].get(mode="clip")
        ids = lax.optimization_barrier(jnp.where(inside, ids, len(table)))
        blank = jnp.zeros((1, 1, table.shape[1]), table.dtype).at[..., SPLAT - 1].set(-jnp.inf)
        rows = lax.optimization_barrier(table.at[ids].get(mode="clip"))
        return ids, lax.optimization_barrier(jnp.where(inside[..., None], rows, blank)), inside

    def offsets(self, rows: Array) -> tuple[Splat, Array, Array]:
        splat = Splat(*(rows[..., column, None] for column in range(SPLAT)))
        return splat, self.coords[:, :1] - splat.x, self.coords[:, 1:] - splat.y

    def alpha(self, rule: Rule, rows: Array) -> Array:
        return blend.alpha_at(rule, *self.offsets(rows))

    def moments(self, rule: Rule, rows: Array, pull: Array) -> Array:
        """The sums of `blend.moments` over each tile's pixels."""
        if rule.strip_alpha_min:  # tiles of any size and shape, in which shifting moments would cancel
            return jnp.stack([term.sum(axis=2) for term in blend.moments(pull, *self.offsets(rows)[1:])], axis=2)
        # One matrix product gives the moments about the tile's centre; then they shift to the mean.
        centre = self.coords.mean(axis=2, keepdims=True)
        x, y = self.coords[0] - centre[0]
        powers = jnp.stack(blend.moments(jnp.ones_like(x), x, y), axis=1)
        mx, my, mxx, mxy, myy, total = jnp.moveaxis(_product("bkp,pm->bkm", pull, powers), 2, 0)
        u, v = centre[:, 0] - rows[..., 0], centre[:, 1] - rows[..., 1]
        along_x, along_y = mx + u * total, my + v * total
        second = [mxx + u * (mx + along_x), mxy + v * mx + u * along_y, myy + v * (my + along_y)]
        return jnp.stack([along_x, along_y, *second, total], axis=2)


def _for_batches(
    backend: Backend, tiles: Tiles, lengths: Array, run: Callable[[_Batch, State], State], state: State
) -> State:
    """Runs every tile that has entries, longest lists first."""
    count, _, pixels = tiles.coords.shape
    size = min(count, max(1, (_CPU_BATCH_PIXELS if backend.on_cpu else _ACCELERATOR_BATCH_PIXELS) // pixels))
    order = lax.sort_key_val(-lengths[tiles.order], tiles.order)[1]
    batches = jnp.pad(order, (0, -count % size), constant_values=count).reshape(-1, size)
    needed = -(-jnp.sum(lengths > 0, dtype=jnp.int32) // size)
    return lax.fori_loop(0, needed, lambda i, state: run(_Batch(tiles, lengths, batches[i]), state), state)


def _positions() -> Array:
    return jnp.arange(_CHUNK, dtype=jnp.int32)[None]


def _add_layers(rule: Rule, alpha: Array, values: Array, image: Array, transmittance: Array) -> Array:
    if image.shape[1] > _UNROLLED_CHANNELS:
        weight = blend.blend(rule, alpha, _transmittances(rule, alpha, transmittance))[0]
        return image + _product("bkc,bkp->bcp", values, weight)
    # XLA makes one vectorized loop of this, with the image in registers.
    transmittance = transmittance[:, None]
    for k in range(_CHUNK):
        weight, transmittance, _ = blend.blend(rule, alpha[:, k, None], transmittance)
        image += weight * values[:, k, :, None]
    return image


def _transmittances(rule: Rule, alpha: Array, transmittance: Array) -> Array:
    """T before each entry of the chunk. The barrier stops XLA from recomputing every prefix."""
    befores = [transmittance]
    for k in range(_CHUNK - 1):
        befores.append(lax.optimization_barrier(blend.blend(rule, alpha[:, k], befores[-1])[1]))
    return jnp.stack(befores, axis=1)


def _before_tile_stop(rule: Rule, alpha: Array, transmittance: Array, at: Array, lengths: Array) -> Array:
    """Which entries of the chunk come before the tile stops. T only falls, so they are a prefix."""
    clear = _transmittances(rule, alpha, transmittance).max(axis=2) >= rule.tile_stop
    grouped = at + _positions() < (lengths - lengths % GROUP)[:, None]
    return jnp.where(grouped, jnp.repeat(clear[:, ::GROUP], GROUP, axis=1), clear)


def _shade(values: Array, cotangents: Array) -> Array:
    if values.shape[2] > _UNROLLED_CHANNELS:
        return _product("bkc,bcp->bkp", values, cotangents)
    shade = jnp.zeros((*values.shape[:2], cotangents.shape[2]), values.dtype)
    for channel in range(values.shape[2]):
        shade += values[..., channel, None] * cotangents[:, None, channel]
    return shade


def _product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)

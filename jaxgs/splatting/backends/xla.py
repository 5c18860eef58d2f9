"""Compositing in plain JAX. `jaxgs.splatting.compositing` describes the interface.

Tiles of similar list length form a team, and a team goes through its lists a chunk of entries at
a time. Arrays inside a step are [tiles of the team, entries of the chunk or channels, pixels].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting import compositing
from jaxgs.splatting.compositing import GROUP, Compositor, PixelState, Thresholds, Tiles
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT, Splat

T = TypeVar("T")

CHUNK = 16  # the blend is unrolled over a chunk, so compile time bounds it
_CPU_TEAM_PIXELS = 2**12  # a step's arrays stay in the L2 cache
_ACCELERATOR_TEAM_PIXELS = 2**19  # a step is long enough to hide its launches
_UNROLLED_CHANNELS = 8  # each unrolled channel recomputes T; with more, a matrix product is cheaper


def forward(
    on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    lengths = jnp.where(transmittance.max(axis=1) >= thresholds.tile_stop, tiles.ends - tiles.starts, 0)
    members, needed = make_teams(on_cpu, tiles, lengths)

    def run_team(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        team = Team(tiles, lengths, members[index])

        def unfinished(carry: tuple[Array, ...]) -> Array:
            at, _, transmittance, _ = carry
            return jnp.any((at < team.lengths) & (transmittance.max(axis=1) >= thresholds.tile_stop))

        def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            at, image, transmittance, taken = carry
            _, rows, inside = team.chunk(table, at)
            alpha = lax.optimization_barrier(gaussian.alpha_at(thresholds, *team.offsets(rows)))
            if thresholds.tile_transmittance_min:
                inside &= _before_tile_stop(thresholds, alpha, transmittance, at, team.lengths)
                alpha = lax.optimization_barrier(jnp.where(inside[..., None], alpha, 0.0))
            image = _add_layers(thresholds, alpha, rows[..., SPLAT:], image, transmittance)
            steps = jnp.zeros_like(taken)
            for k in range(CHUNK):
                _, transmittance, live = compositing.blend(thresholds, alpha[:, k], transmittance)
                steps += live.astype(jnp.int32)
            taken += jnp.minimum(steps, inside.sum(axis=1, keepdims=True, dtype=jnp.int32))
            return at + CHUNK, image, transmittance, taken

        start: tuple[Array, ...] = vary_like((jnp.int32(0), *team.read(state)), table)
        return team.write(state, lax.while_loop(unfinished, step, start)[1:])

    taken = jnp.zeros(transmittance.shape, jnp.int32)
    return lax.fori_loop(0, needed, run_team, vary_like((image, transmittance, taken), table))


def backward(
    on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array
) -> tuple[PixelState, Array]:
    lengths = after.taken.max(axis=1)
    members, needed = make_teams(on_cpu, tiles, lengths)

    def run_team(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        team = Team(tiles, lengths, members[index])
        d_pixels, taken = team.read((d_image, after.taken))

        def step(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            at, transmittance, behind, sums = carry
            ids, rows, _ = team.chunk(table, at)
            reached = (at + _positions())[..., None] < taken[:, None]
            alpha = lax.optimization_barrier(
                jnp.where(reached, gaussian.alpha_at(thresholds, *team.offsets(rows)), 0.0)
            )
            d_weight = _d_weights(rows[..., SPLAT:], d_pixels)
            transmittance, behind, befores, behinds = unblended(alpha, d_weight, transmittance, behind)
            weight = alpha * befores
            d_log_alpha = gaussian.d_log_alpha(alpha, weight, d_weight, behinds)

            columns = [team.moments(thresholds, rows, d_log_alpha), _product("bkp,bcp->bkc", weight, d_pixels)]
            if compositing.wants_absolute(table, sums):
                splat, dx, dy = team.offsets(rows)
                terms = gaussian.absolute_gradients(splat, *gaussian.moments(d_log_alpha, dx, dy)[:2])
                columns += [term.sum(axis=2, keepdims=True) for term in terms]
            sums = sums.at[ids].add(jnp.concatenate(columns, axis=2), mode="drop")
            return at - CHUNK, transmittance, behind, sums

        last = (team.lengths.max() - 1) // CHUNK * CHUNK
        start: tuple[Array, ...] = (last, *team.read(state[:2]), state[2])
        _, transmittance, behind, sums = lax.while_loop(lambda carry: carry[0] >= 0, step, start)
        transmittance, behind = team.write(state[:2], (transmittance, behind))
        return transmittance, behind, sums

    state = vary_like((after.transmittance, after.behind, sums), table, d_image)
    transmittance, behind, sums = lax.fori_loop(0, needed, run_team, state)
    return PixelState(transmittance, behind, after.taken), sums


COMPOSITOR = Compositor(tile_size=8, forward=forward, backward=backward)


class Team:
    """Some tiles that advance together. An index past the last tile is padding, with an empty list."""

    def __init__(self, tiles: Tiles, lengths: Array, members: Array) -> None:
        self.ids, self.members = tiles.ids, members
        self.coords, self.starts = self.read((tiles.coords, tiles.starts))
        self.lengths = lengths.at[members].get(mode="fill", fill_value=0)

    def read(self, arrays: T) -> T:
        return jax.tree.map(lambda array: array.at[self.members].get(mode="clip"), arrays)

    def write(self, arrays: T, parts: Sequence[Array]) -> T:
        return jax.tree.map(lambda array, part: array.at[self.members].set(part, mode="drop"), arrays, parts)

    def chunk(self, table: Array, at: Array) -> tuple[Array, Array, Array]:
        """The ids and rows from entry `at` on, and which are in their list. The others have alpha 0."""
        inside = at + _positions() < self.lengths[:, None]
        ids = self.ids.at[self.starts[:, None] + at + _positions()].get(mode="clip")
        ids = lax.optimization_barrier(jnp.where(inside, ids, table.shape[0]))
        blank = jnp.zeros((1, 1, table.shape[1]), table.dtype).at[..., SPLAT - 1].set(-jnp.inf)
        rows = lax.optimization_barrier(table.at[ids].get(mode="clip"))
        return ids, lax.optimization_barrier(jnp.where(inside[..., None], rows, blank)), inside

    def offsets(self, rows: Array) -> tuple[Splat, Array, Array]:
        splat = Splat(*(rows[..., column, None] for column in range(SPLAT)))
        return splat, self.coords[:, :1] - splat.x, self.coords[:, 1:] - splat.y

    def moments(self, thresholds: Thresholds, rows: Array, d_log_alpha: Array) -> Array:
        """The sums of `gaussian.moments` over each tile's pixels."""
        if thresholds.strip_alpha_min:  # tiles of any size and shape, in which shifting moments would cancel
            return jnp.stack(
                [term.sum(axis=2) for term in gaussian.moments(d_log_alpha, *self.offsets(rows)[1:])], axis=2
            )
        # One matrix product gives the moments about the tile's centre; then they shift to the mean.
        centre = self.coords.mean(axis=2, keepdims=True)
        x, y = self.coords[0] - centre[0]
        powers = jnp.stack(gaussian.moments(jnp.ones_like(x), x, y), axis=1)
        mx, my, mxx, mxy, myy, total = jnp.moveaxis(_product("bkp,pm->bkm", d_log_alpha, powers), 2, 0)
        u, v = centre[:, 0] - rows[..., 0], centre[:, 1] - rows[..., 1]
        along_x, along_y = mx + u * total, my + v * total
        second = [mxx + u * (mx + along_x), mxy + v * mx + u * along_y, myy + v * (my + along_y)]
        return jnp.stack([along_x, along_y, *second, total], axis=2)


def make_teams(on_cpu: bool, tiles: Tiles, lengths: Array) -> tuple[Array, Array]:
    """The tiles of each team, longest lists first, and the number of teams that have any entries."""
    count, _, pixels = tiles.coords.shape
    size = min(count, max(1, (_CPU_TEAM_PIXELS if on_cpu else _ACCELERATOR_TEAM_PIXELS) // pixels))
    order = lax.sort_key_val(-lengths[tiles.order], tiles.order)[1]
    teams = jnp.pad(order, (0, -count % size), constant_values=count).reshape(-1, size)
    needed = -(-jnp.sum(lengths > 0, dtype=jnp.int32) // size)
    return teams, needed


def _positions() -> Array:
    return jnp.arange(CHUNK, dtype=jnp.int32)[None]


def _add_layers(thresholds: Thresholds, alpha: Array, values: Array, image: Array, transmittance: Array) -> Array:
    if image.shape[1] > _UNROLLED_CHANNELS:
        weight = compositing.blend(thresholds, alpha, transmittances(thresholds, alpha, transmittance))[0]
        return image + _product("bkc,bkp->bcp", values, weight)
    # XLA makes one vectorized loop of this, with the image in registers.
    transmittance = transmittance[:, None]
    for k in range(CHUNK):
        weight, transmittance, _ = compositing.blend(thresholds, alpha[:, k, None], transmittance)
        image += weight * values[:, k, :, None]
    return image


def transmittances(thresholds: Thresholds, alpha: Array, transmittance: Array) -> Array:
    """T before each entry of the chunk. The barrier stops XLA from recomputing every prefix."""
    befores = [transmittance]
    for k in range(CHUNK - 1):
        befores.append(lax.optimization_barrier(compositing.blend(thresholds, alpha[:, k], befores[-1])[1]))
    return jnp.stack(befores, axis=1)


def unblended(alpha: Array, d_weight: Array, transmittance: Array, behind: Array) -> tuple[Array, Array, Array, Array]:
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
    is_open = transmittances(thresholds, alpha, transmittance).max(axis=2) >= thresholds.tile_stop
    grouped = at + _positions() < (lengths - lengths % GROUP)[:, None]
    return jnp.where(grouped, jnp.repeat(is_open[:, ::GROUP], GROUP, axis=1), is_open)


def _d_weights(values: Array, d_pixels: Array) -> Array:
    if values.shape[2] > _UNROLLED_CHANNELS:
        return _product("bkc,bcp->bkp", values, d_pixels)
    d_weight = jnp.zeros((*values.shape[:2], d_pixels.shape[2]), values.dtype)
    for channel in range(values.shape[2]):
        d_weight += values[..., channel, None] * d_pixels[:, None, channel]
    return d_weight


def _product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, precision=lax.Precision.HIGHEST)

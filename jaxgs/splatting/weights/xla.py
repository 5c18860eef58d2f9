"""Plain JAX, with the passes and the loop of `render`."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs.splatting.backends import in_passes, surfaces_in_passes
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.backends.surfaces import Surfaces
from jaxgs.splatting.backends.xla import walk
from jaxgs.splatting.backends.xla.surfaces import AnyPrimitive
from jaxgs.splatting.compositing import Tiles
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.tiling import TileGrid


class _Pixels(NamedTuple):
    values: Array  # [tiles, channels, pixels]; the others have no channels
    heaviest: Array  # the largest weight so far
    top: Array  # the rank by depth of the Gaussian that has it, or −1


class _Totals(NamedTuple):
    """Arrays with a row for each rank."""

    sums: Array  # of weight × values
    peak: Array


_State = tuple[_Pixels, _Totals]


def weigh(on_cpu: bool, options: RenderOptions, layers: Layers, values: Array) -> tuple[Array, ...]:
    def add(chunk: walk.Chunk, pixels: _Pixels, totals: _Totals) -> _State:
        weights = lax.optimization_barrier(walk.weights_of(options.thresholds, chunk)[0])
        values, heaviest, top = pixels
        for k in range(walk.CHUNK):
            top = jnp.where(weights[:, k] > heaviest, chunk.ids[:, k, None], top)
            heaviest = jnp.maximum(heaviest, weights[:, k])
        sums = totals.sums.at[chunk.ids].add(walk.product("bkp,bcp->bkc", weights, values), mode="drop")
        peak = totals.peak.at[chunk.ids].max(weights.max(axis=2), mode="drop")
        return _Pixels(values, heaviest, top), _Totals(sums, peak)

    def draw(tiles: Tiles, table: Array, state: _State, transmittance: Array) -> tuple[_State, Array, Array]:
        pixels, totals, transmittance, taken = walk.front_to_back(
            on_cpu, AnyPrimitive(Surfaces(options)), add, tiles, table, transmittance, *state
        )
        return (pixels, totals), transmittance, taken

    grid = TileGrid(options.width, options.height, walk.TILE)
    # A first channel of ones sums to the total.
    values = grid.split(jnp.pad(values, ((0, 0), (0, 0), (1, 0)), constant_values=1))
    pixels = _Pixels(values, jnp.zeros_like(values[:, 0]), jnp.full(values[:, 0].shape, -1, jnp.int32))
    table = surfaces_in_passes.table_of(layers)
    totals = _Totals(jnp.zeros((table.shape[0], values.shape[1]), table.dtype), jnp.zeros_like(layers.depths))
    capacity = in_passes.choose_capacity(on_cpu, options, grid, *table.shape)
    (pixels, totals), saved = in_passes.front_to_back(
        options, grid, capacity, table, layers.depths, draw, (pixels, totals), rays=layers.rays
    )
    sums, peak = (in_passes.by_id(saved, rows) for rows in totals)
    top = grid.join(pixels.top[:, None])[..., 0]
    return sums[:, 0], peak, jnp.where(top < 0, -1, saved.order[top]), sums[:, 1:]

"""Plain JAX, with the passes and the teams of tiles of `render`."""

from __future__ import annotations

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.ordering import depth_order
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting import compositing
from jaxgs.splatting.backends import xla
from jaxgs.splatting.backends.lists import in_passes
from jaxgs.splatting.binning import passes
from jaxgs.splatting.compositing import Thresholds, Tiles
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.tiling import TileGrid


class _Pixels(NamedTuple):
    """Arrays of `[tiles, pixels]`."""

    transmittance: Array
    heaviest: Array  # the largest weight so far
    top: Array  # the rank by depth of the Gaussian that has it, or −1


# The pixels, and for each rank its sums of weight × values and its peak.
_State = tuple[_Pixels, Array, Array]


def weigh(on_cpu: bool, options: RenderOptions, splats: Array, depths: Array, values: Array) -> tuple[Array, ...]:
    grid, thresholds = TileGrid(options.width, options.height, xla.COMPOSITOR.tile_size), options.thresholds
    capacity = in_passes.choose_capacity(on_cpu, options, grid, *splats.shape)
    boxes = gaussian.tile_boxes(splats, grid, thresholds.alpha_min)
    order = depth_order(depths, boxes[:, 2] * boxes[:, 3] > 0)
    numbered, splats = passes.number_pairs(boxes[order], capacity), splats[order]
    # A first channel of ones sums to the total. It is zero past the image's edge, where pixels start opaque.
    values = grid.split(jnp.pad(values, ((0, 0), (0, 0), (1, 0)), constant_values=1))
    coords = grid.coords(splats.dtype) + 0.5

    def unfinished(carry: tuple[Array, _State]) -> Array:
        index, (pixels, _, _) = carry
        return (index < numbered.passes) & (pixels.transmittance.max() >= thresholds.pixel_stop)

    def one_pass(carry: tuple[Array, _State]) -> tuple[Array, _State]:
        index, state = carry
        lists = passes.list_pass(index, splats, numbered, grid, thresholds.alpha_min, capacity)
        return index + 1, _weigh_lists(
            on_cpu, thresholds, in_passes.longest_first(coords, *lists), splats, values, state
        )

    pixels = _Pixels(values[:, 0], jnp.zeros_like(values[:, 0]), jnp.full(values[:, 0].shape, -1, jnp.int32))
    start = pixels, jnp.zeros((splats.shape[0], values.shape[1]), splats.dtype), jnp.zeros_like(depths)
    _, (pixels, sums, peak) = lax.while_loop(unfinished, one_pass, vary_like((jnp.int32(0), start), splats))
    sums, peak = (jnp.zeros_like(rows).at[order].set(rows, unique_indices=True) for rows in (sums, peak))
    top = grid.join(pixels.top[:, None])[..., 0]
    return sums[:, 0], peak, jnp.where(top < 0, -1, order[top]), sums[:, 1:]


def _weigh_lists(
    on_cpu: bool, thresholds: Thresholds, tiles: Tiles, splats: Array, values: Array, state: _State
) -> _State:
    lengths = jnp.where(state[0].transmittance.max(axis=1) >= thresholds.pixel_stop, tiles.ends - tiles.starts, 0)
    members, needed = xla.make_teams(on_cpu, tiles, lengths)

    def run_team(index: Array, state: _State) -> _State:
        team = xla.Team(tiles, lengths, members[index])
        own_values = team.read(values)

        def unfinished(carry: tuple[Array, _State]) -> Array:
            at, (pixels, _, _) = carry
            return jnp.any((at < team.lengths) & (pixels.transmittance.max(axis=1) >= thresholds.pixel_stop))

        def step(carry: tuple[Array, _State]) -> tuple[Array, _State]:
            at, (pixels, sums, peak) = carry
            ranks, rows, _ = team.chunk(splats, at)
            alpha = lax.optimization_barrier(gaussian.alpha_at(thresholds, *team.offsets(rows)))
            before = xla.transmittances(thresholds, alpha, pixels.transmittance)
            weights, after, _ = lax.optimization_barrier(compositing.blend(thresholds, alpha, before))
            _, heaviest, top = pixels
            for k in range(xla.CHUNK):
                top = jnp.where(weights[:, k] > heaviest, ranks[:, k, None], top)
                heaviest = jnp.maximum(heaviest, weights[:, k])
            sums = sums.at[ranks].add(jnp.einsum("bkp,bcp->bkc", weights, own_values, precision="highest"), mode="drop")
            peak = peak.at[ranks].max(weights.max(axis=2), mode="drop")
            return at + xla.CHUNK, (_Pixels(after[:, -1], heaviest, top), sums, peak)

        start = vary_like((jnp.int32(0), (team.read(state[0]), state[1], state[2])), splats)
        _, (pixels, sums, peak) = lax.while_loop(unfinished, step, start)
        return team.write(state[0], pixels), sums, peak

    return lax.fori_loop(0, needed, run_team, state)

"""Any primitive, with the statistics of depth. Autodiff gives the derivative of its `hit`."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting.backends import in_passes
from jaxgs.splatting.backends.record import (
    MEDIAN,
    Cotangents,
    DepthStatistics,
    Gradients,
    Layers,
    Pictures,
    Wanted,
    split_like,
)
from jaxgs.splatting.backends.xla import walk
from jaxgs.splatting.compositing import PixelState, Tiles
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.tiling import TileGrid


class _Surfaces:
    """The `walk.Primitive` for rows of any bounds, the primitive's columns, its centre's depth and the values."""

    def __init__(self, options: RenderOptions) -> None:
        self.options = options
        self.thresholds = options.thresholds
        self.first_column = gaussian.SPLAT if options.has_bounds else 0
        self.opacity_column = self.first_column + options.shape.COLUMNS - 1
        self.first_value = self.opacity_column + 2

    def hit(self, rows: Array, coords: Array) -> tuple[Array, Array]:
        return self._hit(*self._arguments(rows, coords))

    def sums(
        self, rows: Array, coords: Array, alpha: Array, before: Array, contrast: Array, d_depth: Array | None
    ) -> tuple[Array, Array, Array]:
        _, through_hit = jax.vjp(self._hit, *self._arguments(rows, coords))
        d_alpha = jnp.where(alpha > 0, before * contrast, 0.0)
        d_centres, d_others, d_coords = through_hit((d_alpha, jnp.zeros_like(alpha) if d_depth is None else d_depth))
        totals = [each.sum(axis=2, keepdims=True) for each in d_centres]
        absolute = jnp.stack([jnp.abs(each).sum(axis=2) for each in d_centres], axis=2)
        return jnp.concatenate([*totals, d_others], axis=2), absolute, d_coords

    def _arguments(self, rows: Array, coords: Array) -> tuple[list[Array], Array, Array]:
        """Each pixel gets a copy of the centre's columns, so that their gradient is each pixel's own."""
        past_centre = self.first_column + self.options.shape.POSITION
        shape = *rows.shape[:2], coords.shape[2]
        centres = [jnp.broadcast_to(rows[..., i, None], shape) for i in range(self.first_column, past_centre)]
        return vary_like((centres, rows[..., past_centre : self.first_value], coords))

    def _hit(self, centres: list[Array], others: Array, coords: Array) -> tuple[Array, Array]:
        *columns, centre_depth = (each[..., None] for each in jnp.unstack(others, axis=2))
        ray = jnp.split(coords, coords.shape[1], axis=1)
        exponent, depth = self.options.shape.hit([*centres, *columns], ray, centre_depth, self.options.near)
        alpha = gaussian.capped_alpha(exponent)
        return jnp.where(alpha >= self.options.alpha_min, alpha, 0.0), jnp.broadcast_to(depth, alpha.shape)


class _Canvas(NamedTuple):
    """Arrays of `[tiles, channels, pixels]`. All but the first have one channel."""

    image: Array
    alpha: Array
    statistics: DepthStatistics
    median_row: Array  # of the table, or −1


def forward(on_cpu: bool, options: RenderOptions, layers: Layers) -> tuple[Pictures, Any]:
    grid = TileGrid(options.width, options.height, walk.TILE)
    table = _table(layers)

    def add(chunk: walk.Chunk, canvas: _Canvas, _: None) -> tuple[_Canvas, None]:
        weights, befores = walk.weights_of(options.thresholds, chunk)
        return _add(canvas, chunk, lax.optimization_barrier(weights), befores), None

    def draw(tiles: Tiles, table: Array, canvas: _Canvas, transmittance: Array) -> tuple[_Canvas, Array, Array]:
        canvas, _, transmittance, taken = walk.front_to_back(
            on_cpu, _Surfaces(options), add, tiles, table, transmittance, canvas, None
        )
        return canvas, transmittance, taken

    zeros = jnp.zeros((grid.tiles, 1, grid.tile_size**2), table.dtype)
    image = zeros.repeat(sum(part.shape[1] for part in layers.values), axis=1)
    blank = _Canvas(image, zeros, DepthStatistics(zeros, zeros, zeros), jnp.full(zeros.shape, -1, jnp.int32))
    capacity = in_passes.choose_capacity(on_cpu, options, grid, *table.shape)
    canvas, saved = in_passes.front_to_back(
        options, grid, capacity, table, layers.depths, draw, blank, layers.entering, layers.rays
    )
    image, alpha, statistics, transmittance = jax.tree.map(grid.join, (*canvas[:3], saved.transmittance[:, None]))
    images = split_like(layers.values, image, axis=2)[:-1]
    return Pictures(images, alpha, transmittance, statistics), (saved, canvas.median_row)


def backward(
    on_cpu: bool, options: RenderOptions, wanted: Wanted, saved: Any, layers: Layers, cotangents: Cotangents
) -> Gradients:
    grid = TileGrid(options.width, options.height, walk.TILE)
    table = _table(layers)
    primitive = _Surfaces(options)
    residuals, median_row = saved
    depths = None
    if cotangents.d_statistics is not None:
        depths = jax.tree.map(grid.split, cotangents.d_statistics), median_row

    def undo(tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Any) -> tuple[PixelState, Any]:
        after, *sums = walk.back_to_front(on_cpu, primitive, tiles, table, d_image, after, sums[0], depths, sums[1])
        return after, sums

    width = table.shape[1] - (primitive.first_column if wanted.splats else primitive.first_value)
    sums = jnp.zeros((table.shape[0], width + options.shape.POSITION * wanted.absolute), table.dtype)
    d_rays = jnp.zeros((grid.tiles, len(layers.rays), grid.tile_size**2), table.dtype) if wanted.rays else None
    sums, d_rays = in_passes.back_to_front(
        options, grid, table, residuals, undo, cotangents, [sums, d_rays], layers.rays
    )
    sums = in_passes.by_id(residuals, sums)
    if not wanted.splats:
        return Gradients(None, split_like(layers.values, sums, axis=1)[:-1], None)
    d_splats, d_depths, *d_values, absolute_sums = split_like(_columns(layers), sums, axis=1)
    planes = None if d_rays is None else jnp.unstack(grid.join(d_rays), axis=2)
    return Gradients(d_splats, d_values, absolute_sums, d_depths[:, 0], planes)


def _columns(layers: Layers) -> list[Array]:
    return [layers.splats, layers.depths[:, None], *layers.values]


def _table(layers: Layers) -> Array:
    return jnp.concatenate(jax.tree.leaves([layers.bounds, _columns(layers)]), axis=1)


def _add(canvas: _Canvas, chunk: walk.Chunk, weights: Array, befores: Array) -> _Canvas:
    """Adds a chunk. Its own mean and spread of depth are merged with those before it (Chan et al. 1979)."""
    image, alpha, (mean, spread, median), median_row = canvas
    image += walk.product("bkc,bkp->bcp", chunk.values, weights)
    total = weights.sum(axis=1, keepdims=True)
    own_mean = (weights * chunk.depth).sum(axis=1, keepdims=True) / jnp.where(total > 0, total, 1.0)
    own_spread = (weights * (chunk.depth - own_mean) * (chunk.depth - own_mean)).sum(axis=1, keepdims=True)
    share = total / jnp.where(total > 0, alpha + total, 1.0)
    step = own_mean - mean
    for k in range(walk.CHUNK):
        early = (weights[:, k, None] > 0) & (befores[:, k, None] > MEDIAN)
        median = jnp.where(early, chunk.depth[:, k, None], median)
        median_row = jnp.where(early, chunk.ids[:, k, None, None], median_row)
    spread += own_spread + alpha * share * step * step
    return _Canvas(image, alpha + total, DepthStatistics(mean + share * step, spread, median), median_row)

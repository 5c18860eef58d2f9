"""The passes of `in_passes.py` for any primitive, with the statistics of depth."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends import in_passes
from jaxgs.splatting.backends.record import (
    Cotangents,
    DepthStatistics,
    Gradients,
    Layers,
    Pictures,
    Rasterizer,
    Wanted,
    split_like,
)
from jaxgs.splatting.backends.surfaces import DepthLoss, DepthSums, Surfaces
from jaxgs.splatting.compositing import Compositor, PixelState, Tiles
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.tiling import TileGrid


class SurfaceCompositor(NamedTuple):
    """A `Compositor` for the table that `Surfaces` reads. The arrays for depth are `[tiles, 1, pixels]`.

    `sums` has the gradient of each column after the bounds. It may have more columns, for the absolute gradients of the
    centre. `backward` gets a `DepthLoss` if the loss uses depth, and `d_coords` to add to if the rays have a gradient.
    """

    tile_size: int
    # (on_cpu, surfaces, tiles, table, image, transmittance, depths) -> image, transmittance, taken, depths
    forward: Callable[..., tuple[Array, Array, Array, DepthSums]]
    # (on_cpu, surfaces, tiles, table, d_image, state, sums, depth_loss, d_coords) -> state, sums, d_coords
    backward: Callable[..., tuple[PixelState, Array, Array | None]]
    sums_values_alone: bool = False


def rasterizer(for_splats: Compositor, for_surfaces: SurfaceCompositor) -> Rasterizer:
    """A rasterizer that serves all options, each with the compositor that suits them."""
    plain = in_passes.rasterizer(for_splats)

    def either(of_surfaces: Callable[..., Any], of_splats: Callable[..., Any]) -> Callable[..., Any]:
        def call(on_cpu: bool, options: RenderOptions, *arguments: Any) -> Any:
            function = functools.partial(of_surfaces, for_surfaces) if options.has_surfaces else of_splats
            return function(on_cpu, options, *arguments)

        return call

    return Rasterizer(either(_forward, plain.forward), either(_backward, plain.backward))


def _forward(
    compositor: SurfaceCompositor, on_cpu: bool, options: RenderOptions, layers: Layers
) -> tuple[Pictures, Any]:
    grid = TileGrid(options.width, options.height, compositor.tile_size)
    table = table_of(layers)

    def draw(tiles: Tiles, table: Array, canvas: Any, transmittance: Array) -> tuple[Any, Array, Array]:
        image, depths = canvas
        image, transmittance, taken, depths = compositor.forward(
            on_cpu, Surfaces(options), tiles, table, image, transmittance, depths
        )
        # The next pass counts from the end of this list.
        return (image, depths._replace(median_entry=depths.median_entry - _lengths(tiles))), transmittance, taken

    zeros = jnp.zeros((grid.tiles, 1, grid.tile_size**2), table.dtype)
    image = zeros.repeat(sum(part.shape[1] for part in layers.values), axis=1)
    depths = DepthSums(zeros, zeros, zeros, zeros, jnp.full(zeros.shape, -1, jnp.int32))
    capacity = in_passes.choose_capacity(on_cpu, options, grid, *table.shape)
    (image, depths), saved = in_passes.front_to_back(
        options, grid, capacity, table, layers.depths, draw, (image, depths), layers.entering, layers.rays
    )
    images = split_like(layers.values, grid.join(image), axis=2)[:-1]
    statistics = DepthStatistics(*map(grid.join, (depths.mean, depths.spread, depths.median)))
    pictures = Pictures(images, grid.join(depths.alpha), grid.join(saved.transmittance[:, None]), statistics)
    return pictures, (saved, depths.median_entry)


def _backward(
    compositor: SurfaceCompositor,
    on_cpu: bool,
    options: RenderOptions,
    wanted: Wanted,
    saved: Any,
    layers: Layers,
    cotangents: Cotangents,
) -> Gradients:
    grid = TileGrid(options.width, options.height, compositor.tile_size)
    table = table_of(layers)
    surfaces = Surfaces(options)
    residuals, median_entry = saved
    d_statistics = jax.tree.map(grid.split, cotangents.d_statistics)

    def undo(tiles: Tiles, table: Array, d_image: Array, after: PixelState, totals: Any) -> tuple[PixelState, Any]:
        sums, d_rays, median_entry = totals
        median_entry += _lengths(tiles)
        depth_loss = None if d_statistics is None else DepthLoss(d_statistics, median_entry)
        after, sums, d_rays = compositor.backward(
            on_cpu, surfaces, tiles, table, d_image, after, sums, depth_loss, d_rays
        )
        return after, (sums, d_rays, median_entry)

    values_alone = compositor.sums_values_alone and not wanted.splats
    width = table.shape[1] - (surfaces.first_value if values_alone else surfaces.first_column)
    sums = jnp.zeros((table.shape[0], width + options.shape.POSITION * wanted.absolute), table.dtype)
    d_rays = jnp.zeros((grid.tiles, len(layers.rays), grid.tile_size**2), table.dtype) if wanted.rays else None
    sums, d_rays, _ = in_passes.back_to_front(
        options, grid, table, residuals, undo, cotangents, (sums, d_rays, median_entry), layers.rays
    )
    sums = in_passes.by_id(residuals, sums)
    if values_alone:
        return Gradients(None, split_like(layers.values, sums, axis=1)[:-1], None)
    d_splats, d_depths, *d_values, absolute_sums = split_like(_columns(layers), sums, axis=1)
    planes = None if d_rays is None else jnp.unstack(grid.join(d_rays), axis=2)
    return Gradients(d_splats, d_values, absolute_sums, d_depths[:, 0], planes)


def _columns(layers: Layers) -> list[Array]:
    return [layers.splats, layers.depths[:, None], *layers.values]


def table_of(layers: Layers) -> Array:
    return jnp.concatenate(jax.tree.leaves([layers.bounds, _columns(layers)]), axis=1)


def _lengths(tiles: Tiles) -> Array:
    return (tiles.ends - tiles.starts)[:, None, None]

"""The `SurfaceCompositor`, for any primitive. Autodiff gives the derivative of its `hit`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting.backends.surfaces import DepthSums, Surfaces
from jaxgs.splatting.backends.surfaces_in_passes import SurfaceCompositor
from jaxgs.splatting.backends.xla import walk
from jaxgs.splatting.compositing import PixelState, Tiles


class AnyPrimitive:
    """The `walk.Primitive` for the rows that `Surfaces` reads."""

    def __init__(self, surfaces: Surfaces) -> None:
        self.surfaces = surfaces
        self.thresholds = surfaces.options.thresholds
        self.first_column = surfaces.first_column
        self.first_value = surfaces.first_value
        self.opacity_column = surfaces.first_value - 2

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
        past_centre = self.first_column + self.surfaces.options.shape.POSITION
        shape = *rows.shape[:2], coords.shape[2]
        centres = [jnp.broadcast_to(rows[..., i, None], shape) for i in range(self.first_column, past_centre)]
        return vary_like((centres, rows[..., past_centre : self.first_value], coords))

    def _hit(self, centres: list[Array], others: Array, coords: Array) -> tuple[Array, Array]:
        columns = [*centres, *(each[..., None] for each in jnp.unstack(others, axis=2))]
        exponent, depth = self.surfaces.hit(columns, jnp.split(coords, coords.shape[1], axis=1))
        return self.surfaces.alpha(exponent), depth


def _forward(
    on_cpu: bool, surfaces: Surfaces, tiles: Tiles, table: Array, image: Array, transmittance: Array, depths: DepthSums
) -> tuple[Array, Array, Array, DepthSums]:
    primitive = AnyPrimitive(surfaces)

    def add(chunk: walk.Chunk, canvas: tuple[Array, DepthSums], _: None) -> tuple[tuple[Array, DepthSums], None]:
        image, depths = canvas
        weights, befores = walk.weights_of(primitive.thresholds, chunk)
        weights = lax.optimization_barrier(weights)
        image += walk.product("bkc,bkp->bcp", chunk.values, weights)
        return (image, _add_depths(depths, chunk, weights, befores)), None

    (image, depths), _, transmittance, taken = walk.front_to_back(
        on_cpu, primitive, add, tiles, table, transmittance, (image, depths), None
    )
    return image, transmittance, taken, depths


def _add_depths(depths: DepthSums, chunk: walk.Chunk, weights: Array, befores: Array) -> DepthSums:
    """The chunk's own mean and spread are merged with those before it."""
    total = weights.sum(axis=1, keepdims=True)
    mean = (weights * chunk.depth).sum(axis=1, keepdims=True) / jnp.where(total > 0, total, 1.0)
    spread = (weights * (chunk.depth - mean) * (chunk.depth - mean)).sum(axis=1, keepdims=True)
    for k in range(walk.CHUNK):
        depths = depths.with_median(chunk.first + k, weights[:, k, None], befores[:, k, None], chunk.depth[:, k, None])
    return depths.merged(total, mean, spread)


def _backward(on_cpu: bool, surfaces: Surfaces, *arrays: Any) -> tuple[PixelState, Array, Array | None]:
    return walk.back_to_front(on_cpu, AnyPrimitive(surfaces), *arrays)


COMPOSITOR = SurfaceCompositor(walk.TILE, _forward, _backward, sums_values_alone=True)

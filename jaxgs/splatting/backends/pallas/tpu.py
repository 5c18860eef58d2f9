"""The TPU's rasterizer. Like those of `compositors.py`, its kernels are imported and traced only where they run."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends import surfaces_in_passes
from jaxgs.splatting.backends.pallas.compositors import MOSAIC_TPU
from jaxgs.splatting.backends.surfaces import DepthSums, Surfaces
from jaxgs.splatting.backends.surfaces_in_passes import SurfaceCompositor
from jaxgs.splatting.compositing import PixelState, Tiles


def _forward(on_cpu: bool, surfaces: Surfaces, *arrays: Any) -> Any:
    def like(tiles: Tiles, table: Array, image: Array, transmittance: Array, depths: DepthSums) -> Any:
        return image, transmittance, jnp.zeros(transmittance.shape, jnp.int32), depths

    return MOSAIC_TPU._call("forward_surfaces", (on_cpu, surfaces), like, *arrays)


def _backward(on_cpu: bool, surfaces: Surfaces, *arrays: Any) -> Any:
    def like(tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array, _: Any, d_coords: Any) -> Any:
        return after, sums, d_coords

    return MOSAIC_TPU._call("backward_surfaces", (on_cpu, surfaces), like, *arrays)


RASTERIZER = surfaces_in_passes.rasterizer(
    MOSAIC_TPU.compositor, SurfaceCompositor(MOSAIC_TPU.tile_size, _forward, _backward)
)

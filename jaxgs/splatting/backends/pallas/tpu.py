"""The TPU's rasterizer. Its kernels are imported and traced only for the platform that runs them."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends import surfaces_in_passes
from jaxgs.splatting.backends.pallas.compositors import MOSAIC_TPU, PallasKernels
from jaxgs.splatting.backends.surfaces import DepthSums, Surfaces
from jaxgs.splatting.backends.surfaces_in_passes import SurfaceCompositor
from jaxgs.splatting.compositing import PixelState, Tiles


class _WithSurfaces(PallasKernels):
    """Stands for a module that also has the two functions of a `SurfaceCompositor`."""

    @property
    def surface_compositor(self) -> SurfaceCompositor:
        return SurfaceCompositor(self.tile_size, self.forward_surfaces, self.backward_surfaces)

    def forward_surfaces(self, on_cpu: bool, surfaces: Surfaces, *arrays: Any) -> Any:
        def like(tiles: Tiles, table: Array, image: Array, transmittance: Array, depths: DepthSums) -> Any:
            return image, transmittance, jnp.zeros(transmittance.shape, jnp.int32), depths

        return self._call("forward_surfaces", (on_cpu, surfaces), like, *arrays)

    def backward_surfaces(self, on_cpu: bool, surfaces: Surfaces, *arrays: Any) -> Any:
        def like(
            tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array, depth_loss: Any, d_coords: Any
        ) -> Any:
            return after, sums, d_coords

        return self._call("backward_surfaces", (on_cpu, surfaces), like, *arrays)


_KERNELS = _WithSurfaces(MOSAIC_TPU.module, MOSAIC_TPU.tile_size)
RASTERIZER = surfaces_in_passes.rasterizer(_KERNELS.compositor, _KERNELS.surface_compositor)

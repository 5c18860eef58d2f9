"""The Pallas compositors, behind functions that import and trace a kernel only for the platform that runs it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxgs._dispatch.deferred import deferred
from jaxgs._dispatch.registry import imported_on_use
from jaxgs.splatting.backends.pallas import boxed_arrays
from jaxgs.splatting.backends.pallas.batching import in_one_launch
from jaxgs.splatting.backends.record import Gradients, Layers, Pictures, Wanted
from jaxgs.splatting.binning.bins import Lists
from jaxgs.splatting.compositing import Compositor, PixelState, Thresholds, Tiles
from jaxgs.splatting.options import RenderOptions

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class PallasKernels:
    """Stands for a module with the same four functions, in which `on_cpu` is Pallas's `interpret`.

    Only those for GPUs have the boxed two, which `gpu_boxed.py` describes.
    """

    module: str
    tile_size: int

    @property
    def compositor(self) -> Compositor:
        return Compositor(self.tile_size, self.forward, self.backward)

    def forward(
        self, on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, image: Array, transmittance: Array
    ) -> tuple[Array, Array, Array]:
        def like(tiles: Tiles, table: Array, image: Array, transmittance: Array) -> tuple[Array, Array, Array]:
            return image, transmittance, jnp.zeros(transmittance.shape, jnp.int32)

        return self._call("forward", (on_cpu, thresholds), like, tiles, table, image, transmittance)

    def backward(
        self,
        on_cpu: bool,
        thresholds: Thresholds,
        tiles: Tiles,
        table: Array,
        d_image: Array,
        after: PixelState,
        sums: Array,
    ) -> tuple[PixelState, Array]:
        arrays = tiles, table, d_image, after, sums
        return self._call("backward", (on_cpu, thresholds), lambda *arrays: arrays[-2:], *arrays)

    def forward_boxed(
        self, on_cpu: bool, options: RenderOptions, lists: Lists, layers: Layers
    ) -> tuple[Pictures, boxed_arrays.Stops]:
        like = functools.partial(boxed_arrays.blank_pictures, options)
        return self._call("forward_boxed", (on_cpu, options), like, lists, layers)

    def backward_boxed(
        self, on_cpu: bool, options: RenderOptions, wanted: Wanted, lists: Lists, layers: Layers, *pixels: Any
    ) -> Gradients:
        def like(lists: Lists, layers: Layers, *pixels: Any) -> Gradients:
            return boxed_arrays.zero_gradients(options, wanted, layers)

        return self._call("backward_boxed", (on_cpu, options, wanted), like, lists, layers, *pixels)

    def _call(self, name: str, static: tuple[Any, ...], like: Callable[..., T], *arrays: Any) -> T:
        """`like(*arrays)` has the shapes of the kernel's results. They grow with the arrays under `vmap`."""
        kernel = functools.partial(imported_on_use(self.module, name), *static)
        return in_one_launch(lambda *arrays: deferred(kernel, like(*arrays), *arrays), *arrays)


MOSAIC_TPU = PallasKernels("jaxgs.splatting.backends.mosaic_tpu", tile_size=32)  # a tile fills one register
TRITON = PallasKernels("jaxgs.splatting.backends.triton", tile_size=16)
MOSAIC_GPU = PallasKernels("jaxgs.splatting.backends.mosaic_gpu", tile_size=16)

"""Rendering with the Pallas kernels for GPUs: one pass of binning, and one kernel each way.

Pallas does the compositing. The steps around it are the fused CUDA kernels where those work, and plain JAX elsewhere.
They are plain JAX in an exported program too, since `jax.export` refuses CUDA kernels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._cuda import device
from jaxgs._dispatch.deferred import deferred
from jaxgs.splatting.backends import plain_projector
from jaxgs.splatting.backends.cuda import bin_steps, project
from jaxgs.splatting.backends.pallas.compositors import PallasKernels
from jaxgs.splatting.backends.pallas.tables import Table
from jaxgs.splatting.backends.projector import Projector
from jaxgs.splatting.backends.record import (
    Cotangents,
    Gradients,
    Layers,
    Pictures,
    Rasterizer,
    Renderer,
    Wanted,
    split_like,
)
from jaxgs.splatting.binning import bins
from jaxgs.splatting.compositing import BLOCK, PixelState
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_TILE = 2 * BLOCK
_PROJECTORS = project.PROJECTOR, plain_projector.PROJECTOR


class Residuals(NamedTuple):
    """What the backward pass needs."""

    lists: bins.Lists
    transmittance: Float[Array, "tiles pixels"]
    taken: Int[Array, "tiles pixels"]  # the entries of its tile's list up to the last that the pixel blended


def fuses_on_a_gpu(on_cpu: bool) -> bool:
    """The interpreter keeps to plain JAX, so that it needs no C++ compiler."""
    return not on_cpu and device.works_in_every_process()


def renderer(kernels: PallasKernels, fuses: Callable[[bool], bool] = fuses_on_a_gpu) -> Renderer:
    """`fuses(on_cpu)` says whether to project and to list the pairs in CUDA kernels."""

    def project_forward(on_cpu: bool, options: RenderOptions, *arrays: Any) -> Any:
        fused, plain = (functools.partial(each.forward, on_cpu, options) for each in _PROJECTORS)
        return _fused_or_plain(fuses(on_cpu), fused, plain, *arrays)

    def project_backward(on_cpu: bool, options: RenderOptions, wanted: frozenset[str], *arrays: Any) -> Any:
        fused, plain = (functools.partial(each.backward, on_cpu, options, wanted) for each in _PROJECTORS)
        return _fused_or_plain(fuses(on_cpu), fused, plain, *arrays)

    rasterizer = Rasterizer(functools.partial(_forward, kernels, fuses), functools.partial(_backward, kernels))
    return Renderer(Projector(project_forward, project_backward, plain_projector.PROJECTOR.tangents), rasterizer)


def _fused_or_plain(fuses: bool, fused: Callable[..., Any], plain: Callable[..., Any], *arrays: Any) -> Any:
    if not fuses:
        return plain(*arrays)
    like = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), jax.eval_shape(fused, *arrays))
    return deferred(fused, like, *arrays, when_exported=plain)


def _forward(
    kernels: PallasKernels,
    fuses: Callable[[bool], bool],
    on_cpu: bool,
    options: RenderOptions,
    layers: Layers,
) -> tuple[Pictures, Residuals]:
    splats, depths, values, *_ = layers
    grid = TileGrid(options.width, options.height, _TILE)
    capacity = bins.choose_capacity(options.capacity, len(splats), grid)
    plain = functools.partial(
        bins.make_lists, grid=grid, alpha_min=options.alpha_min, capacity=capacity, cull_ellipses=True
    )
    fused = functools.partial(plain, steps=bin_steps.on(on_cpu))
    lists = _fused_or_plain(fuses(on_cpu), fused, plain, splats, depths)
    table = Table([splats, *values])
    entering = None if layers.entering is None else to_blocks(grid, layers.entering)[:, 0]
    tiled, transmittance, taken = kernels.forward_boxed(on_cpu, options.thresholds, grid, lists, table, entering)
    *images, alpha = (from_blocks(grid, part) for part in tiled)
    return Pictures(images, alpha, from_blocks(grid, transmittance[:, None])), Residuals(lists, transmittance, taken)


def _backward(
    kernels: PallasKernels,
    on_cpu: bool,
    options: RenderOptions,
    wanted: Wanted,
    saved: Residuals,
    layers: Layers,
    cotangents: Cotangents,
) -> Gradients:
    splats, _, values, *_ = layers
    d_images, d_transmittance, _ = cotangents
    grid = TileGrid(options.width, options.height, _TILE)
    table = Table([splats, *values])
    no_channels = jnp.zeros((options.height, options.width, 0), splats.dtype)
    d_image = to_blocks(grid, jnp.concatenate([no_channels, *d_images], axis=2))
    behind = jnp.zeros_like(saved.transmittance) if d_transmittance is None else to_blocks(grid, d_transmittance)[:, 0]
    after = PixelState(saved.transmittance, behind, saved.taken)
    sums = jnp.zeros((len(splats), table.shape[1] + 2 * wanted.absolute), splats.dtype)
    sums = kernels.backward_boxed(on_cpu, options.thresholds, grid, saved.lists, table, d_image, after, sums)
    *d_values, absolute_sums = split_like(values, sums[:, SPLAT:], axis=1)
    return Gradients(gaussian.splat_gradient(splats, sums), d_values, absolute_sums)


def to_blocks(grid: TileGrid, image: Float[Array, "h w c"]) -> Float[Array, "tiles c pixels"]:
    """Cuts an image into tiles, whose pixels come block by block. Those past the image's edges are 0."""
    return _swap_order(grid.split(image), (2, BLOCK, 2))


def from_blocks(grid: TileGrid, tiles: Float[Array, "tiles c pixels"]) -> Float[Array, "h w c"]:
    return grid.join(_swap_order(tiles, (2, 2, BLOCK)))


def _swap_order(tiles: Array, axes: tuple[int, int, int]) -> Array:
    """Between pixels in the order (block row, y, block column, x) and (block row, block column, y, x)."""
    return tiles.reshape(*tiles.shape[:2], *axes, BLOCK).swapaxes(3, 4).reshape(tiles.shape)

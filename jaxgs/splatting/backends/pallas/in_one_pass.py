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
from jaxgs.splatting.backends.pallas.boxed_arrays import TILE, Stops
from jaxgs.splatting.backends.pallas.compositors import PallasKernels
from jaxgs.splatting.backends.projector import Projector
from jaxgs.splatting.backends.record import Cotangents, Gradients, Layers, Pictures, Rasterizer, Renderer, Wanted
from jaxgs.splatting.binning import bins
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float

_PROJECTORS = project.PROJECTOR, plain_projector.PROJECTOR


class Residuals(NamedTuple):
    """What the backward pass needs."""

    lists: bins.Lists
    transmittance: Float[Array, "h w 1"]
    stops: Stops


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

    rasterizer = Rasterizer(
        functools.partial(_forward, kernels, fuses), functools.partial(_backward, kernels), skips_culled=True
    )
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
    grid = TileGrid(options.width, options.height, TILE)
    capacity = bins.choose_capacity(options.capacity, len(layers.splats), grid)
    plain = functools.partial(
        bins.make_lists, grid=grid, alpha_min=options.alpha_min, capacity=capacity, cull_ellipses=True, short_boxes=True
    )
    fused = functools.partial(plain, steps=bin_steps.on(on_cpu))
    lists = _fused_or_plain(fuses(on_cpu), fused, plain, layers.binned, layers.depths)
    pictures, stops = kernels.forward_boxed(on_cpu, options, lists, _read_by_kernels(options, layers))
    return pictures, Residuals(lists, pictures.transmittance, stops)


def _backward(
    kernels: PallasKernels,
    on_cpu: bool,
    options: RenderOptions,
    wanted: Wanted,
    saved: Residuals,
    layers: Layers,
    cotangents: Cotangents,
) -> Gradients:
    layers = _read_by_kernels(options, layers._replace(entering=None))
    stops = saved.stops._replace(at_median=None) if cotangents.d_statistics is None else saved.stops
    found = kernels.backward_boxed(on_cpu, options, wanted, saved.lists, layers, saved.transmittance, stops, cotangents)
    return found if found.d_depths is None else found._replace(d_depths=found.d_depths[:, 0])


def _read_by_kernels(options: RenderOptions, layers: Layers) -> Layers:
    """Leaves out what only the lists need. Where the depths stay, they are a column."""
    depths: Any = layers.depths[:, None] if options.has_surfaces else None
    return layers._replace(depths=depths, bounds=None)

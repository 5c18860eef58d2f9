"""What a rendering back end provides.

`render` has two halves. The first treats each Gaussian by itself, and gives its splat (see `primitives/gaussian.py`),
colour, depth and radii; a culled Gaussian gets zeros, and a log opacity of −∞. The second composites arrays of values
with those splats, and is all of `rasterize`. Each half has a forward and a backward function, whose first
argument says whether it is lowered for a CPU.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common.culling import keep_rows
from jaxgs.splatting.backends.projector import Projector
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.table import PRIMITIVES
from jaxgs.splatting.projection import Projection

MEDIAN = 0.5  # the last contributor with more transmittance than this before it gives the median depth


class Lookup(NamedTuple):
    """Finds the pixels of a list's made-up image that lie in a box of the true image. See pixel_lists.py."""

    axes: Array  # `[2,3]`: along x and along y, the least and greatest positions, and the number of cells in a pixel
    above: Array  # `[cells+1]`: how many positions come before each cell along y
    left: Array  # `[bands,cells+1]`: the same along x, within each band
    positions: Array  # `[2,pixels+16]`: x and y, band by band, and then padding for the widest vector


class Layers(NamedTuple):
    """What is composited, a row for each primitive."""

    splats: Array  # the primitive's columns
    depths: Array  # of the centres; they get a gradient only where the options have surfaces
    values: list[Array]
    bounds: Array | None = None  # if the options have them
    # `[H,W,1]`: the transmittance with which each pixel starts, if not 1. It is a constant to autodiff. Only `forward`
    # reads it: `backward` finds its way back from the final transmittance.
    entering: Array | None = None
    # A pixel's ray is six numbers: a direction and an origin. They are (x, y, 1) of its centre and (0, 0, 0), apart
    # from the first 0, 2, 3 or 6, which these `[H,W]` planes replace. Only options that have surfaces come with any.
    rays: tuple[Array, ...] = ()
    # With this, `binned` still lies in a list's true image. Only a rasterizer that `reads_lookup` ever gets one.
    lookup: Lookup | None = None

    @property
    def binned(self) -> Array:
        """The Gaussians on the screen by which tiles list the primitives."""
        return self.splats if self.bounds is None else self.bounds

    def with_culled_zeroed(self) -> Layers:
        """The values of a culled row may be anything, even NaN. Here they are zeros."""
        splats = self.splats
        kept = splats.opacities > 0 if isinstance(splats, Projection) else splats[:, -1] > -jnp.inf
        return self._replace(values=keep_rows(kept, self.values))


class DepthStatistics(NamedTuple):
    """The depths at which a pixel meets the primitives. All are 0 where nothing is drawn.

    They are summed as a running mean and a `spread`, the weighted sum of squares about that mean (West 1979). Unlike a
    mean of squares, that does not cancel for a thin surface far away. Without `options.geometry` only the mean is used,
    and a back end may give zeros for the others.
    """

    mean: Array
    spread: Array
    median: Array


class Pictures(NamedTuple):
    """What compositing gives. All arrays have a channel axis."""

    images: list[Array]  # one for each array of values
    alpha: Array
    transmittance: Array
    statistics: DepthStatistics | None = None  # where the options have surfaces


class DepthCotangents(NamedTuple):
    """How the loss depends on a pixel's depths. A contributor with weight w, at δ from the mean, gets

    d w = δ · (by_mean + δ · d_spread),    d depth = w · (by_mean + 2 δ · d_spread),

    and `d_median` too if it is the median.
    """

    mean: Array
    by_mean: Array  # the mean's cotangent over alpha
    d_spread: Array
    d_median: Array


class Cotangents(NamedTuple):
    """The loss's derivatives by the pictures. None stands for zeros."""

    d_images: list[Array]
    d_transmittance: Array | None
    d_statistics: DepthCotangents | None = None


class Wanted(NamedTuple):
    """Which gradients a backward pass is asked for. It is static."""

    splats: bool  # with those of the depths
    absolute: bool  # only with `splats`
    values: tuple[bool, ...]  # for each array of values
    rays: bool = False  # only with `splats`


class Gradients(NamedTuple):
    """Nothing reads those that are not `Wanted`, so they may be None."""

    d_splats: Any
    d_values: list[Any]
    absolute: Any  # the sums of each pixel's |gradient| of the centre's columns
    d_depths: Array | None = None  # where the options have surfaces
    d_rays: Sequence[Array] | None = None


def split_like(parts: Sequence[Array], array: Array, axis: int) -> list[Array]:
    """Cuts an axis into a piece for the columns of each of `parts`, and the rest."""
    return jnp.split(array, list(itertools.accumulate(part.shape[1] for part in parts)), axis=axis)


def picture_shapes(options: RenderOptions, layers: Layers) -> Pictures:
    """The shapes of a kernel's pictures."""

    def image(channels: int) -> Any:
        return jax.ShapeDtypeStruct((options.height, options.width, channels), jnp.float32)

    statistics = DepthStatistics(image(1), image(1), image(1)) if options.has_surfaces else None
    return Pictures([image(part.shape[1]) for part in layers.values], image(1), image(1), statistics)


def dual_picture_shapes(options: RenderOptions, layers: Layers, tangents: int) -> dict[str, Any]:
    """Those shapes by name, and then those of so many tangents, whose names begin with `d_`."""
    shapes = picture_shapes(options, layers)._asdict()
    stacked = functools.partial(jax.tree.map, lambda each: each.update(shape=(tangents, *each.shape)))
    return shapes | {f"d_{name}": stacked(shape) for name, shape in shapes.items()}


def pictures_in(results: dict[str, Any], prefix: str = "") -> Pictures:
    """The pictures among a kernel's results."""
    return Pictures(*(results[prefix + name] for name in Pictures._fields))


def at_positions(positions: Sequence[int], arrays: Sequence[Array], count: int) -> list[Any]:
    """A list of `count` entries, with each array at its position and None elsewhere."""
    return [arrays[positions.index(i)] if i in positions else None for i in range(count)]


def blend_settings(options: RenderOptions) -> dict[str, float]:
    """What the C++ and CUDA compositors draw, and where their pixels stop."""
    return {
        "primitive": list(PRIMITIVES).index(options.primitive),
        "surfaces": options.has_surfaces,
        "near": options.near,
        "pixel_stop": options.thresholds.pixel_stop,
    }


class Rasterizer(NamedTuple):
    """The second half."""

    # (on_cpu, options, layers) -> pictures, and whatever the backward pass needs
    forward: Callable[[bool, RenderOptions, Layers], tuple[Pictures, Any]]
    # (on_cpu, options, wanted, saved, layers, cotangents). It gets only the values whose images the loss uses.
    backward: Callable[[bool, RenderOptions, Wanted, Any, Layers, Cotangents], Gradients]
    # (on_cpu, options, layers, tangents) -> the pictures and their tangents. All tangents have a leading axis.
    # Those of the rays are left out if none of them moves.
    # It is None for plain JAX, which needs none, and for kernels that have no forward mode.
    tangents: Callable[[bool, RenderOptions, Layers, Layers], tuple[Pictures, Pictures]] | None = None
    skips_culled: bool = False  # whether it never reads the values of culled rows; if not, it gets zeros there
    reads_lookup: bool = False  # whether it takes `Layers.lookup`; if not, it gets bounds in the made-up image


class Renderer(NamedTuple):
    """The functions of a rendering back end."""

    projector: Projector
    rasterizer: Rasterizer

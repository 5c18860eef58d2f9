"""The results of the kernels in `gpu_boxed.py`. Their shapes are needed before Pallas is imported.

Under `vmap` the arguments hold several items, one after another along the first axis, and so do these arrays.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends.record import Gradients, Layers, Pictures, Wanted, picture_shapes
from jaxgs.splatting.binning.bins import Lists
from jaxgs.splatting.compositing import BLOCK
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Int

TILE = 2 * BLOCK


class Stops(NamedTuple):
    """Positions in each pixel's list. They count from 1, so that 0 stands for none."""

    taken: Int[Array, "h w"]  # of the last primitive that the pixel blended
    at_median: Any  # of the one that gave its median depth, if the options have surfaces


def blank_pictures(options: RenderOptions, lists: Lists, layers: Layers) -> tuple[Pictures, Stops]:
    """Zeros in the shapes of the forward kernel's results."""
    rows = options.height * (len(lists.order) // TileGrid(options.width, options.height, TILE).tiles)
    pictures = jax.tree.map(
        lambda image: jnp.zeros((rows, *image.shape[1:]), image.dtype), picture_shapes(options, layers)
    )
    positions = jnp.zeros((rows, options.width), jnp.int32)
    return pictures, Stops(positions, positions if options.has_surfaces else None)


def zero_gradients(options: RenderOptions, wanted: Wanted, layers: Layers) -> Gradients:
    """What the backward kernel adds to. It sums the gradients of all the values that it gets."""
    like = Gradients(
        layers.splats if wanted.splats else None,
        layers.values,
        layers.splats[:, : options.shape.POSITION] if wanted.absolute else None,
        layers.depths if wanted.splats else None,
        layers.rays if wanted.rays else None,
    )
    return jax.tree.map(jnp.zeros_like, like)

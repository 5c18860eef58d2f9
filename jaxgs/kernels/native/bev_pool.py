"""BEV pooling of `depth` `[M]` and `feat` `[R,C]` into a grid `[B,C,Z,Y,X]`. None is empty."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs.kernels.native import library
from jaxgs.kernels.xla.bev_pool import Ranks


def forward(depth: Array, feat: Array, ranks: Ranks, shape: tuple[int, ...]) -> Array:
    """`shape` is (B, Z, Y, X, C)."""
    batch, *space, channels = shape
    (grid,) = _call("bev_pool_forward", [(batch, channels, math.prod(space))], depth, feat, ranks)
    return grid.reshape(batch, channels, *space)


def backward(depth: Array, feat: Array, ranks: Ranks, d_grid: Array) -> tuple[Array, Array]:
    """The gradients of `depth` and `feat`."""
    d_grid = d_grid.reshape(*d_grid.shape[:2], -1)
    d_depth, d_feat = _call("bev_pool_backward", [depth.shape, feat.shape], depth, feat, ranks, d_grid)
    return d_depth, d_feat


def _call(
    kernel: str, shapes: list[tuple[int, ...]], depth: Array, feat: Array, ranks: Ranks, *others: Array
) -> list[Array]:
    indices = [jnp.zeros(0, np.int32) if array is None else array for array in ranks]
    outputs = [(shape, np.float32) for shape in shapes]
    return library.call(kernel, outputs, depth, feat, *indices, *others, intervals=ranks.starts is not None)

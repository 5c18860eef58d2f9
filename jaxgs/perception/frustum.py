"""From a camera rig to the index arrays of `bev_pool_v2`, with static shapes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks, indexing
from jaxgs._common.exports import serializable
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.varying import vary_like
from jaxgs.perception import arguments
from jaxgs.perception.grid import Rounding, VoxelGrid, locate, make_grid
from jaxgs.scene.rotations import matmul

if TYPE_CHECKING:
    from jaxtyping import Float, Int


@serializable
class BevRanks(NamedTuple):
    """The arguments of `bev_pool_v2` with these names. A point outside the grid has -1 in `ranks_bev`."""

    ranks_depth: Int[Array, "p"]
    ranks_feat: Int[Array, "p"]
    ranks_bev: Int[Array, "p"]
    interval_starts: Int[Array, "i"] | None
    interval_lengths: Int[Array, "i"] | None


def frustum_points(
    intrinsics: Float[Array, "b n 3 3"],
    cam2ego: Float[Array, "b n 4 4"],
    depths: Float[Array, "d"],
    image_size: Any,
    feature_size: Any,
    *,
    post_rots: Float[Array, "b n 3 3"] | None = None,
    post_trans: Float[Array, "b n 3"] | None = None,
    bda: Float[Array, "b k k"] | None = None,
    align_corners: bool = True,
) -> Float[Array, "b n d h w 3"]:
    """The position in the ego frame of each feature pixel at each of `depths` (camera z).

    Args:
        intrinsics: The pinhole matrices of B rigs of N cameras.
        cam2ego: Each camera's pose in the ego frame.
        depths: The camera z of each of the D planes.
        image_size: The static (height, width) of the augmented image.
        feature_size: The static (height, width) of the feature map.
        post_rots, post_trans: Image augmentation: (u, v, depth) becomes `post_rots @ it + post_trans`.
        bda: Augmentation of the ego frame, 3×3 or 4×4, which is applied last.
        align_corners: Features run from the first pixel to the last, as in BEVDet. If False, they sit at
            the centres of their patches.

    Returns:
        x, y and z of every point, for `bev_ranks`.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> intrinsics, cam2ego = np.eye(3)[None, None], np.eye(4)[None, None]
        >>> points = perception.frustum_points(intrinsics, cam2ego, np.array([2.0]), (4, 8), (2, 2))
        >>> np.round(points[0, 0, 0, 1, 1].tolist(), 2).tolist()  # pixel (7, 3) at depth 2
        [14.0, 6.0, 2.0]
    """
    shapes = checks.Shapes()
    shapes.check("intrinsics", intrinsics, "B N 3 3")
    shapes.check("cam2ego", cam2ego, "B N 4 4")
    shapes.check("depths", depths, "D")
    if post_rots is not None:
        shapes.check("post_rots", post_rots, "B N 3 3")
    if post_trans is not None:
        shapes.check("post_trans", post_trans, "B N 3")
    if bda is not None:
        shapes.check("bda", bda, "B 3 3" if np.shape(bda)[-1:] == (3,) else "B 4 4")
    positive = functools.partial(checks.static_int, low=1)
    image = arguments.static_tuple("image_size", image_size, "height, width", positive)
    features = arguments.static_tuple("feature_size", feature_size, "height, width", positive)
    rig = intrinsics, cam2ego, post_rots, post_trans, bda
    return _frustum_points(rig, depths, image, features, checks.flag("align_corners", align_corners))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@functools.partial(on_any_mesh, samples=0)
def _frustum_points(
    rig: Any, depths: Array, image: tuple[int, ...], features: tuple[int, ...], align_corners: bool
) -> Array:
    dtype = checks.float_dtype(*rig, depths)
    intrinsics, cam2ego, post_rots, post_trans, bda, depths = jax.tree.map(lambda a: a.astype(dtype), (*rig, depths))
    v, u = (
        np.linspace(0, pixels - 1, count) if align_corners else (np.arange(count) + 0.5) * pixels / count - 0.5
        for pixels, count in zip(image, features, strict=True)
    )
    point: list[Any] = [
        u.astype(dtype).reshape(1, 1, 1, 1, -1),
        v.astype(dtype).reshape(1, 1, 1, -1, 1),
        depths.reshape(1, 1, -1, 1, 1),
    ]
    if post_trans is not None:
        point = [value - post_trans[:, :, axis, None, None, None] for axis, value in enumerate(point)]
    if post_rots is not None:
        point = _transform(_inverse(post_rots), point)
    point = [point[0] * point[2], point[1] * point[2], point[2]]
    rays = matmul(cam2ego[..., :3, :3], _inverse(intrinsics))
    point = _transform(jnp.concatenate([rays, cam2ego[..., :3, 3:]], axis=-1), point)
    if bda is not None:
        point = _transform(bda[:, None], point)
    return jnp.stack(point, axis=-1)


def _transform(matrices: Array, point: list[Array]) -> list[Array]:
    """Applies each camera's matrix, and its fourth column if it has one, to a point given by component."""
    m = matrices[..., None, None, None]
    moved = [m[:, :, i, 0] * point[0] + m[:, :, i, 1] * point[1] + m[:, :, i, 2] * point[2] for i in range(3)]
    return moved if matrices.shape[-1] == 3 else [value + m[:, :, i, 3] for i, value in enumerate(moved)]


def _inverse(matrices: Array) -> Array:
    """The inverses of 3×3 matrices by cofactors, which need no solver library on any platform."""
    cofactors = jnp.cross(jnp.roll(matrices, -1, axis=-2), jnp.roll(matrices, -2, axis=-2))
    determinant = jnp.sum(matrices[..., :1, :] * cofactors[..., :1, :], axis=-1, keepdims=True)
    return cofactors.mT / determinant


@naming_symbolic_sizes
def bev_ranks(
    points: Float[Array, "b n d h w 3"],
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    *,
    rounding: Rounding = "floor",
    intervals: bool = True,
) -> BevRanks:
    """Ranks frustum points by cell, in the grid that `voxelization` makes from the same two arguments.

    Args:
        points: Positions in the ego frame, as from `frustum_points`.
        voxel_size: A cell's static (x, y, z).
        coors_range: The grid's static (x0, y0, z0, x1, y1, z1).
        rounding: `"trunc"` rounds toward zero as BEVDet does, which doubles the width of cell 0 on each
            axis. Its checkpoints depend on that.
        intervals: False skips the sort and gives None for both arrays of intervals. `bev_pool_v2` then
            returns the same sums, and a rig that changes every step costs much less.

    Returns:
        `BevRanks(ranks_depth, ranks_feat, ranks_bev, interval_starts, interval_lengths)`, with a rank for
        every point. Points are sorted stably by cell. Those outside the grid come last, with -1 in
        `ranks_bev`. Intervals are padded with length 0.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> points = np.array([[2.5, 0.5, 0.5], [9.0, 0.5, 0.5], [0.5, 0.5, 0.5]]).reshape(1, 1, 3, 1, 1, 3)
        >>> ranks = perception.bev_ranks(points, (1, 1, 1), (0, 0, 0, 3, 1, 1))
        >>> ranks.ranks_depth.tolist(), ranks.ranks_bev.tolist()
        ([2, 0, 1], [0, 2, -1])
    """
    checks.Shapes().check("points", points, "B N D H W 3")
    grid = make_grid(voxel_size, coors_range)
    checks.one_of("rounding", rounding, get_args(Rounding))
    arguments.check_count("points", points.size // 3, "points")
    arguments.check_count("voxel_size and coors_range", len(points) * math.prod(grid.shape), "cells a batch")
    return _bev_ranks(points, grid, rounding, checks.flag("intervals", intervals))


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
@on_any_mesh
def _bev_ranks(points: Array, grid: VoxelGrid, rounding: Rounding, intervals: bool) -> BevRanks:
    batch, cameras, bins, height, width, _ = points.shape
    x, y, z = locate(points.reshape(-1, 3), grid, rounding)
    point = jnp.arange(len(x), dtype=jnp.int32)
    sample = point // (cameras * bins * height * width)
    cell = jnp.where(x >= 0, ((sample * grid.shape[2] + z) * grid.shape[1] + y) * grid.shape[0] + x, -1)
    starts = lengths = None
    if intervals:
        # Read as unsigned, -1 sorts last.
        keys, point = lax.sort_key_val(*vary_like((cell.astype(jnp.uint32), point)))
        cell = keys.astype(jnp.int32)
        new = cell != jnp.pad(cell, (1, 0), constant_values=-1)[:-1]
        interval = jnp.where(cell >= 0, jnp.cumsum(new, dtype=jnp.int32) - 1, -1)
        empty = jnp.zeros_like(cell, shape=min(len(cell), batch * math.prod(grid.shape)))
        lengths = indexing.add(empty, interval, jnp.ones_like(cell))
        starts = jnp.cumsum(lengths, dtype=jnp.int32) - lengths
    pixels = height * width
    return BevRanks(point, point // (bins * pixels) * pixels + point % pixels, cell, starts, lengths)

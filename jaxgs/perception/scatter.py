"""Reduction of point features by voxel, the second half of dynamic voxelization."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import checks, indexing, radix
from jaxgs._common.exports import serializable
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.batches import per_item
from jaxgs._dispatch.meshes import on_any_mesh

if TYPE_CHECKING:
    from jaxtyping import Float, Int

Reduce = Literal["max", "sum", "mean"]


@serializable
class ScatteredVoxels(NamedTuple):
    """The result of `dynamic_scatter`. Rows from `voxel_num` on are padding: 0, and -1 in `coors`."""

    feats: Float[Array, "size c"]
    coors: Int[Array, "size k"]
    voxel_num: Int[Array, ""]
    point_to_voxel: Int[Array, "n"]  # -1 for a dropped point


@naming_symbolic_sizes
def dynamic_scatter(
    feats: Float[Array, "n c"], coors: Int[Array, "n k"], reduce: Reduce = "max", *, size: int | None = None
) -> ScatteredVoxels:
    """Reduces the features of points with equal `coors`, and drops those with a negative coordinate.

    Args:
        feats: The points' features. Integers of under 32 bits are summed in int32.
        coors: Each point's voxel, in any number of columns. A leading batch column keeps clouds apart.
        reduce: `"max"`, `"sum"` or `"mean"`. Under `"max"` the first maximal point takes the gradient.
        size: The number of rows returned; N by default. If it is too small, a plain call raises; a traced
            one loses the last voxels, and `voxel_num` exceeds `size`.

    Returns:
        `ScatteredVoxels(feats [size,C], coors [size,K], voxel_num, point_to_voxel [N])`, with the voxels in
        lexicographic order. Rows from `voxel_num` on are padding: 0, and -1 in `coors`.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> feats, coors = np.array([[1.0], [2.0], [4.0]]), np.array([[7], [3], [7]])
        >>> voxels = perception.dynamic_scatter(feats, coors, "sum")
        >>> voxels.feats.tolist(), voxels.coors.tolist()
        ([[2.0], [5.0], [0.0]], [[3], [7], [-1]])
    """
    shapes = checks.Shapes()
    shapes.check("feats", feats, "N C")
    shapes.check("coors", coors, "N K")
    if shapes["K"] == 0:
        raise ValueError(f"coors must have at least one column, got shape {list(coors.shape)}")
    checks.one_of("reduce", reduce, get_args(Reduce))
    size = shapes["N"] if size is None else checks.static_int("size", size, 0, checks.INT32_MAX)
    result = _dynamic_scatter(feats, checks.as_int32("coors", coors), reduce, size)
    if size < shapes["N"] and checks.is_concrete(result.voxel_num) and result.voxel_num > size:
        raise ValueError(f"size must be at least the number of voxels, {result.voxel_num}, got {size}")
    return result


@functools.partial(jax.jit, static_argnums=(2, 3))
@on_any_mesh
def _dynamic_scatter(feats: Array, coors: Array, reduce: Reduce, size: int) -> ScatteredVoxels:
    # One more point, which is dropped, gives empty voxels a row of zeros to read.
    count = len(coors)
    feats, coors = jnp.pad(feats, ((0, 1), (0, 0))), jnp.pad(coors, ((0, 1), (0, 0)), constant_values=-1)
    voxel = _number(coors)
    voxel_num = voxel.max() + 1
    voxel = jnp.where(voxel < size, voxel, -1)
    index = jnp.arange(count + 1, dtype=jnp.int32)
    # A gather needs a row to read, even when none is asked for.
    rows = max(size, 1)

    def first(candidates: Array) -> Array:
        return jnp.minimum(jax.ops.segment_min(candidates, voxel, size), count)

    if reduce == "max":
        values = lax.stop_gradient(feats)
        best = jax.ops.segment_max(values, voxel, rows)
        winners = first(jnp.where((values == indexing.take(best, voxel)) | jnp.isnan(values), index[:, None], count))
        reduced = jnp.take_along_axis(feats, winners, axis=0)
    else:
        floating = jnp.issubdtype(feats.dtype, jnp.floating)
        # Sums of bytes or flags would wrap in their own type.
        whole = feats.dtype if feats.dtype.itemsize >= 4 else jnp.int32
        wide = checks.float_dtype(feats) if floating or reduce == "mean" else whole
        reduced = jax.ops.segment_sum(feats.astype(wide), voxel, rows)[:size]
        if reduce == "mean":
            reduced /= jnp.maximum(jax.ops.segment_sum(jnp.ones_like(voxel), voxel, size), 1)[:, None].astype(wide)
        reduced = reduced.astype(feats.dtype if floating else wide)
    return ScatteredVoxels(reduced, indexing.take(coors, first(index)), voxel_num, voxel[:count])


def _number(coors: Array) -> Array:
    """Each row's rank among the distinct rows without a negative entry, or -1."""
    columns = jnp.where(jnp.all(coors >= 0, axis=1)[None], coors.T, -1)
    # Each device must sort its own items of a batch.
    return per_item(functools.partial(lax.platform_dependent, cuda=_rank_by_radix, default=_rank_packed), columns)


def _rank_by_radix(columns: Array) -> Array:
    """A GPU would wait for the host to choose between two sorts, and its radix sort takes only one key."""
    order = radix.lexical_order(list(columns.astype(jnp.uint32) + 1), [2**31] * len(columns))
    return _ranks_of(columns[:, order], order)


def _rank_packed(columns: Array) -> Array:
    widths = 32 - lax.clz(columns.max(axis=1, initial=0))
    packed = columns[0]
    for column, width in zip(columns[1:], widths[1:], strict=True):
        packed = packed << width | column
    # One key sorts several times faster than many, and the cells of usual grids fit in one.
    return lax.cond(widths.sum() < 32, lambda: _rank(packed[None]), lambda: _rank(columns))


def _rank(keys: Array) -> Array:
    """Ranks the columns of `keys` `[K,N]`, and gives -1 to those that start with -1."""
    index = jnp.arange(keys.shape[1], dtype=jnp.int32)
    *ordered, order = lax.sort((*keys, index), num_keys=len(keys))
    return _ranks_of(jnp.stack(ordered), order)


def _ranks_of(ordered: Array, order: Array) -> Array:
    changes = jnp.any(jnp.diff(ordered, prepend=-1) != 0, axis=0)
    return indexing.add(jnp.zeros_like(order), order, jnp.cumsum(changes, dtype=jnp.int32) - 1)

"""`dynamic_scatter`: its checks, and the reduction of each voxel's features."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks, indexing
from jaxgs._common.exports import serializable
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Implementation
from jaxgs.perception.scatter.backends import BACKENDS, Number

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
    feats: Float[Array, "n c"],
    coors: Int[Array, "n k"],
    reduce: Reduce = "max",
    *,
    size: int | None = None,
    implementation: Implementation | None = None,
) -> ScatteredVoxels:
    """Reduces the features of points with equal `coors`, and drops those with a negative coordinate.

    Args:
        feats: The points' features. Integers of under 32 bits are summed in int32.
        coors: Each point's voxel, in any number of columns. A leading batch column keeps clouds apart.
        reduce: `"max"`, `"sum"` or `"mean"`. Under `"max"` the first maximal point takes the gradient.
        size: The number of rows returned; N by default. If it is too small, a plain call raises; a traced
            one loses the last voxels, and `voxel_num` exceeds `size`.
        implementation: The kernels to use; by default the platform's own.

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
    plan = BACKENDS.choose(implementation, np.float32)  # kernels see only `coors`, so they serve features of any type
    result = _dynamic_scatter(feats, checks.as_int32("coors", coors), reduce, size, plan)
    if size < shapes["N"] and checks.is_concrete(result.voxel_num) and result.voxel_num > size:
        raise ValueError(f"size must be at least the number of voxels, {result.voxel_num}, got {size}")
    return result


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
@on_any_mesh
def _dynamic_scatter(feats: Array, coors: Array, reduce: Reduce, size: int, plan: Plan[Number]) -> ScatteredVoxels:
    # A gather needs a row to read, even when none is asked for.
    rows = max(size, 1)
    voxels = plan.dispatch(lambda choice, coors: choice.functions(coors, size))(coors)
    voxel = voxels.point_to_voxel
    if reduce == "max":
        reduced = _maximum(feats, voxel, jnp.arange(rows, dtype=jnp.int32) < voxels.voxel_num)[:size]
    else:
        floating = jnp.issubdtype(feats.dtype, jnp.floating)
        # Sums of bytes or flags would wrap in their own type.
        whole = feats.dtype if feats.dtype.itemsize >= 4 else jnp.int32
        wide = checks.float_dtype(feats) if floating or reduce == "mean" else whole
        reduced = jax.ops.segment_sum(feats.astype(wide), voxel, rows)[:size]
        if reduce == "mean":
            reduced /= jnp.maximum(voxels.num_points, 1)[:, None].astype(wide)
        reduced = reduced.astype(feats.dtype if floating else wide)
    return ScatteredVoxels(reduced, voxels.coors, voxels.voxel_num, voxel)


@jax.custom_jvp
def _maximum(feats: Array, voxel: Array, occupied: Array) -> Array:
    """Each voxel's maximum, or 0 if it has no point. Only the derivative needs to know which point has it."""
    maxima = jax.ops.segment_max(feats, voxel, len(occupied))
    return jnp.where(occupied[:, None], maxima, jnp.zeros((), feats.dtype))


@_maximum.defjvp
def _maximum_jvp(primals: tuple[Array, Array, Array], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    feats, voxel, occupied = primals
    maxima = _maximum(*primals)
    point = lax.broadcasted_iota(jnp.int32, feats.shape, 0)
    is_maximal = (feats == indexing.take(maxima, voxel)) | jnp.isnan(feats)
    first = jax.ops.segment_min(jnp.where(is_maximal, point, len(feats)), voxel, len(occupied))
    # The transpose of this sum reads whole rows, where that of a gather by `first` would write single values.
    d_firsts = jnp.where(indexing.take(first, voxel) == point, tangents[0], 0)
    return maxima, jax.ops.segment_sum(d_firsts, voxel, len(occupied))

"""`gaussian_sort`: the checks, the layout of the result, and the choice of kernel."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.checks import as_int32, is_concrete
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.batches import per_sample
from jaxgs._dispatch.meshes import Axes, sharded_alike
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Implementation
from jaxgs.tiles.indices import MAX_ENTRIES, check_counts, round_up, saturating_total
from jaxgs.tiles.schedule import check_schedule, split_schedule
from jaxgs.tiles.sort.backends import BACKENDS, Sort
from jaxgs.tiles.sort.rows import Rows

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Real


@naming_symbolic_sizes
def gaussian_sort(
    lb_sched: Int[Array, "b c bins+2t"],
    tile_counts: Int[Array, "b c t"] | Int[Array, "b c t 1"],
    tile_depths: Float[Array, "b c t g"],
    tile_gaussian_ids: Real[Array, "b c t g"],
    sorted_offset: Int[Array, "b*c"],
    max_tile_gauss: int,
    *,
    size: int | None = None,
    implementation: Implementation | None = None,
) -> Int[Array, "m"]:
    """Sorts each tile's Gaussians stably by depth, and packs the ids of all tiles end to end.

    A `size` or `max_tile_gauss` that is too small raises if the counts are concrete. If they are
    traced, a short `size` cuts the end off, and a tile over the bound is filled with -1.

    Args:
        lb_sched: From `get_render_schedule`, for B batches of C cameras.
        tile_counts: How many leading entries of each row count. The rest may hold anything.
        tile_depths: A row of candidates for each tile, sorted here in ascending order. Negative and
            infinite depths sort as numbers, −0 ties with +0, and NaN is last.
        tile_gaussian_ids: The candidates' ids: integers, or floats that hold integers.
        sorted_offset: The inclusive running total of each view's count.
        max_tile_gauss: Static, and at least the largest count. It is rounded up to a power of two, to
            spare recompiles.
        size: The static length of the result. It is needed when `sorted_offset` and the counts are traced.
        implementation: The kernels to use; by default the platform's own.

    Returns:
        The ids as int32, by batch, camera and tile: `sorted_offset[-1]` of them, or `size` with -1 as padding.

    Example:
        >>> import numpy as np
        >>> from jaxgs import tiles
        >>> counts = np.array([[[3, 2]]])
        >>> depths = np.array([[[[0.7, 0.2, 0.7], [5.0, -1.0, 0.0]]]])
        >>> ids = np.array([[[[10, 11, 12], [20, 21, 0]]]])
        >>> schedule = tiles.get_render_schedule(counts, 2)
        >>> tiles.gaussian_sort(schedule, counts, depths, ids, np.array([5]), 3).tolist()
        [11, 10, 12, 21, 20]
    """
    shapes = checks.Shapes()
    shapes.check("tile_depths", tile_depths, "B C T G")
    shapes.check("tile_gaussian_ids", tile_gaussian_ids, "B C T G")
    shapes.check("tile_counts", tile_counts, "B C T 1" if getattr(tile_counts, "ndim", 3) == 4 else "B C T")
    shapes.check("lb_sched", lb_sched, "B C S")
    shapes.check("sorted_offset", sorted_offset, str(shapes["B"] * shapes["C"]))
    checks.holds("tile_depths", tile_depths, float)
    plan = BACKENDS.choose(implementation, checks.float_dtype(tile_depths))
    lb_sched = check_schedule(lb_sched, shapes["T"])
    counts = as_int32("tile_counts", tile_counts)
    sorted_offset = as_int32("sorted_offset", sorted_offset)
    bound = min(checks.static_int("max_tile_gauss", max_tile_gauss, 0), shapes["G"], MAX_ENTRIES)
    width = min(1 << max(bound - 1, 0).bit_length(), shapes["G"])

    total = None
    if is_concrete(counts):
        known = np.asarray(counts).reshape(tile_depths.shape[:3])
        total = _check_counts(known, sorted_offset, max_tile_gauss, shapes["G"])
        _check_ids(tile_gaussian_ids, known, width)
    elif size is None and is_concrete(sorted_offset):
        total = int(np.asarray(sorted_offset).max(initial=0))
    if size is None and total is None:
        raise ValueError("size must be given under jit or vmap, where sorted_offset[-1] is unknown")
    length = checks.static_int("size", total if size is None else size, 0, MAX_ENTRIES)
    if total is not None and length < total:
        raise ValueError(f"size must be at least {total}, the sum of tile_counts, got {length}")

    # NumPy rows are cut here, so that the columns past the bound never reach the device.
    depths, ids = (x[..., :width] if isinstance(x, np.ndarray) else x for x in (tile_depths, tile_gaussian_ids))
    capacity = round_up(length) if size is None else length
    packed = _gaussian_sort(lb_sched, counts, depths, ids, np.int32(bound), width, capacity, plan)
    return lax.slice_in_dim(packed, 0, length) if length < capacity else packed


def _check_counts(counts: np.ndarray, sorted_offset: Any, max_tile_gauss: int, columns: int) -> int:
    """Returns the sum of `counts`, if they agree with the other arguments."""
    check_counts("tile_counts", counts)
    largest = counts.max(initial=0)
    if largest > columns:
        raise ValueError(f"tile_counts must be at most G = {columns} as in tile_depths, got {largest}")
    if largest > max_tile_gauss:
        raise ValueError(f"max_tile_gauss must be at least {largest}, the largest count, got {max_tile_gauss}")
    offsets = np.cumsum(counts.sum(axis=-1, dtype=np.int64))
    if is_concrete(sorted_offset) and not np.array_equal(sorted_offset, offsets):
        raise ValueError(
            f"sorted_offset must be {offsets}, the inclusive running total of each view's tile_counts, "
            f"got {sorted_offset}"
        )
    return int(offsets.max(initial=0))


def _check_ids(ids: Any, counts: np.ndarray, width: int) -> None:
    """Raises if a concrete id that counts would change on its way to int32."""
    if not is_concrete(ids) or np.can_cast(ids.dtype, np.int32):
        return
    with jax.ensure_compile_time_eval(), np.errstate(invalid="ignore"):
        if (_misfits if isinstance(ids, np.ndarray) else _misfits_on_device)(ids, counts, width):
            raise ValueError("tile_gaussian_ids must hold whole numbers that fit int32 within tile_counts")


def _misfits(ids: Any, counts: Any, width: int) -> Any:
    ids = ids[..., :width]
    narrow = ids.astype(np.int32)
    changed = (narrow.astype(ids.dtype) != ids) | ((narrow < 0) != (ids < 0))
    return (changed & (counts[..., None] > np.arange(width, dtype=np.int32).reshape(1, 1, 1, -1))).any()


_misfits_on_device = jax.jit(_misfits, static_argnames="width")


@functools.partial(jax.jit, static_argnames=("width", "size", "plan"))
def _gaussian_sort(
    lb_sched: Array, counts: Array, depths: Array, ids: Array, bound: Array, width: int, size: int, plan: Plan[Sort]
) -> Array:
    if size == 0 or counts.size == 0 or width == 0:
        return jnp.full(size, -1, jnp.int32)
    (lb_sched, depths, ids), counts = sharded_alike((lb_sched, depths, ids), counts)
    counts = jnp.maximum(counts.ravel(), 0)
    starts = jnp.minimum(jnp.pad(saturating_total(counts), (1, 0))[:-1], size)
    counts, starts = (x.reshape(depths.shape[:3]) for x in (jnp.where(counts <= bound, counts, 0), starts))
    views = lb_sched, counts, starts, depths[..., :width].astype(checks.float_dtype(depths)), ids[..., :width]
    return per_sample(functools.partial(_sort_block, plan, size), lax.stop_gradient(views))[1]


def _sort_block(plan: Plan[Sort], size: int, axes: Axes, views: tuple[Array, ...], _: None) -> tuple[None, Array]:
    """Sorts the rows of some samples, and joins them with those of the other devices."""
    lb_sched, counts, starts, depths, ids = views
    tiles = depths.shape[2]
    order = jax.vmap(lambda view: split_schedule(view, tiles).order)(lax.collapse(lb_sched, 0, 2))
    order += tiles * lax.broadcasted_iota(jnp.int32, order.shape, 0)
    # The views take turns, so that the heavy tiles of all start early.
    rows = Rows(order.T.ravel(), counts.ravel(), starts.ravel(), depths, ids)
    packed = plan.dispatch(lambda choice, rows: choice.functions(rows, size, choice.on_cpu))(rows)
    if axes:  # a slot is -1 on all devices but one
        packed = lax.psum(jnp.where(lax.iota(jnp.int32, size) < rows.starts[0], 0, packed + 1), axes) - 1
    return None, packed

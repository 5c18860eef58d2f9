"""BEV pooling, after BEVPoolv2 (Huang and Huang, 2022)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.batches import per_sample
from jaxgs._dispatch.meshes import Axes, on_any_mesh, sharded_alike
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.support import Implementation
from jaxgs._dispatch.varying import vary_like
from jaxgs.perception import arguments
from jaxgs.perception.pooling import reference, ring
from jaxgs.perception.pooling.backends import BACKENDS, Pooling
from jaxgs.perception.pooling.ranks import Ranks

if TYPE_CHECKING:
    from jaxtyping import Float, Int


@naming_symbolic_sizes
def bev_pool_v2(
    depth: Float[Array, "b n d h w"],
    feat: Float[Array, "b n h w c"],
    ranks_depth: Int[Array, "p"],
    ranks_feat: Int[Array, "p"],
    ranks_bev: Int[Array, "p"],
    bev_feat_shape: Sequence[int],
    interval_starts: Int[Array, "i"] | None = None,
    interval_lengths: Int[Array, "i"] | None = None,
    *,
    implementation: Implementation | None = None,
) -> Float[Array, "b c z y x"]:
    """Lifts camera features into a grid, without building the `[points, C]` frustum in either direction.

    Point i adds `depth.flat[ranks_depth[i]] * feat.reshape(-1, C)[ranks_feat[i]]` to one cell of the flat
    `[B,Z,Y,X]` grid. A negative or too large rank adds nothing. `bev_ranks` makes all five index arrays.
    They may also be floats that hold whole numbers. The backward pass keeps only the inputs.

    Args:
        depth: The weight of each of D depths at each feature pixel of N cameras.
        feat: The cameras' features. float16 and bfloat16 are summed in float32, which the result then has.
        ranks_depth: Each point's index in the flat `depth`.
        ranks_feat: Each point's row of `feat`.
        ranks_bev: Each point's cell. Without intervals, the points may come in any order.
        bev_feat_shape: The static (B, Z, Y, X, C).
        interval_starts, interval_lengths: Disjoint runs of points, in any order, each of which goes to the cell
            `ranks_bev[start]`. A point in no interval adds nothing, intervals that name one cell add up,
            and one of length 0 is padding.
        implementation: The kernels to use; by default the platform's own. Only `"reference"` has a `jvp`.

    Returns:
        The sum in each cell, with channels first.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> depth = np.array([0.25, 0.75]).reshape(1, 1, 2, 1, 1)  # one pixel, at two depths
        >>> feat = np.full((1, 1, 1, 1, 1), 8.0)
        >>> ranks = np.array([0, 1]), np.array([0, 0]), np.array([2, 0])
        >>> perception.bev_pool_v2(depth, feat, *ranks, (1, 1, 1, 3, 1))[0, 0, 0, 0].tolist()
        [6.0, 0.0, 2.0]
    """
    shapes = checks.Shapes()
    shapes.check("depth", depth, "B N D H W")
    shapes.check("feat", feat, "B N H W C")
    natural = functools.partial(checks.static_int, low=0)
    shape = arguments.static_tuple("bev_feat_shape", bev_feat_shape, "B, Z, Y, X, C", natural)
    if (shape[0], shape[4]) != (shapes["B"], shapes["C"]):
        raise ValueError(
            f"bev_feat_shape must be (B, Z, Y, X, C) with B = {shapes['B']} and C = {shapes['C']} "
            f"as in feat, got {shape}"
        )
    arguments.check_count("bev_feat_shape", math.prod(shape[:4]), "cells")
    arguments.check_count("depth", depth.size, "values")
    if (interval_starts is None) != (interval_lengths is None):
        raise ValueError("interval_starts and interval_lengths must be given together, got only one")

    def indices(name: str, array: Any, pattern: str) -> Any:
        shapes.check(name, array, pattern)
        return checks.as_int32(name, _whole(name, array) if jnp.issubdtype(array.dtype, jnp.floating) else array)

    ranks = Ranks(
        indices("ranks_depth", ranks_depth, "P"),
        indices("ranks_feat", ranks_feat, "P"),
        indices("ranks_bev", ranks_bev, "P"),
        None if interval_starts is None else indices("interval_starts", interval_starts, "I"),
        None if interval_lengths is None else indices("interval_lengths", interval_lengths, "I"),
    )
    if ranks.starts is not None and checks.is_concrete(ranks.starts, ranks.lengths):
        _check_intervals(np.asarray(ranks.starts), np.asarray(ranks.lengths), shapes["P"])
    plan = BACKENDS.choose(implementation, checks.float_dtype(depth, feat))
    return _bev_pool_v2(depth, feat, ranks, shape, plan)


def _whole(name: str, indices: Any) -> Any:
    """BEVDet computes its ranks in floats. A traced one is rounded towards zero, and a traced NaN adds nothing."""
    if not checks.is_concrete(indices):
        return jnp.where(jnp.isnan(indices), -1, indices.astype(jnp.int32))
    indices = np.asarray(indices, np.float64)
    if (wrong := indices[(indices != np.trunc(indices)) | (abs(indices) > checks.INT32_MAX)]).size:
        raise ValueError(f"{name} must hold whole numbers that fit int32, got {wrong[0]}")
    return indices.astype(np.int32)


def _check_intervals(starts: np.ndarray, lengths: np.ndarray, points: int) -> None:
    if (shortest := lengths.min(initial=0)) < 0:
        raise ValueError(f"interval_lengths must not be negative, got {shortest}")
    order = np.flatnonzero(lengths)[np.argsort(starts[lengths > 0], kind="stable")]
    starts = starts[order].astype(np.int64)
    lengths = lengths[order]
    ends = starts + lengths
    bad = (starts < np.append(0, ends)[:-1]) | (ends > points)
    if bad.any():
        raise ValueError(
            f"interval_starts and interval_lengths must give disjoint intervals of the {points} "
            f"points, got one with start {starts[bad][0]} and length {lengths[bad][0]}"
        )


@functools.partial(jax.jit, static_argnums=(3, 4))
def _bev_pool_v2(depth: Array, feat: Array, ranks: Ranks, shape: tuple[int, ...], plan: Plan[Pooling]) -> Array:
    dtype = checks.float_dtype(depth, feat)
    (depth, feat), ranks = vary_like(sharded_alike((depth.astype(dtype), arguments.as_features(feat, dtype)), ranks))
    if 0 in (depth.size, feat.size, ranks.bev.size, *shape):
        return jnp.moveaxis(jnp.zeros_like(depth, shape=shape), -1, 1)
    if plan.is_reference:
        return on_any_mesh(reference.pool, samples=0)(depth, feat.astype(dtype), ranks, shape)
    return _pool(plan, shape, depth, feat, ranks)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _pool(plan: Plan[Pooling], shape: tuple[int, ...], depth: Array, feat: Array, ranks: Ranks) -> Array:
    return _pool_forward(plan, shape, depth, feat, ranks)[0]


def _pool_forward(
    plan: Plan[Pooling], shape: tuple[int, ...], depth: Array, feat: Array, ranks: Ranks
) -> tuple[Array, tuple[Array, Array, Ranks]]:
    def run(choice: Choice[Pooling], depth: Array, feat: Array, ranks: Ranks) -> Array:
        block = (len(depth), *shape[1:])
        depth = depth.reshape(-1)
        feat = feat.reshape(-1, shape[4])
        return choice.functions.forward(depth, feat, ranks, block, choice.on_cpu)

    def step(ranks: Ranks, depth: Array, feat: Array, bev: Array) -> ring.Blocks:
        return depth, feat, bev + plan.dispatch(run)(depth, feat, ranks)

    def pool(axes: Axes, samples: tuple[Array, Array], ranks: Ranks) -> tuple[Array, None]:
        if not axes:
            return plan.dispatch(run)(*samples, ranks), None
        empty = jnp.zeros((len(samples[0]), shape[4], *shape[1:4]), samples[0].dtype)
        return ring.visit(axes, ranks, _sizes(*samples, empty), step, (*samples, empty))[2], None

    return per_sample(pool, (depth, feat), ranks)[0], (depth, feat, ranks)


def _pool_backward(
    plan: Plan[Pooling], shape: tuple[int, ...], inputs: tuple[Array, Array, Ranks], d_bev: Array
) -> tuple[Array, Array, None]:
    def run(choice: Choice[Pooling], depth: Array, feat: Array, d_bev: Array, ranks: Ranks) -> tuple[Array, Array]:
        flat = depth.reshape(-1), feat.reshape(-1, shape[4]), ranks
        d_depth, d_feat = choice.functions.backward(*flat, d_bev, choice.on_cpu)
        return d_depth.reshape(depth.shape), d_feat.reshape(feat.shape)

    def step(ranks: Ranks, depth: tuple[Array, Array], feat: tuple[Array, Array], d_bev: Array) -> ring.Blocks:
        d_depth, d_feat = plan.dispatch(run)(depth[0], feat[0], d_bev, ranks)
        return (depth[0], depth[1] + d_depth), (feat[0], feat[1] + d_feat), d_bev

    def gradients(axes: Axes, samples: tuple[Array, Array, Array], ranks: Ranks) -> tuple[tuple[Array, Array], None]:
        if not axes:
            return plan.dispatch(run)(*samples, ranks), None
        depth, feat = ((array, jnp.zeros_like(array, samples[0].dtype)) for array in samples[:2])
        (_, d_depth), (_, d_feat), _ = ring.visit(axes, ranks, _sizes(*samples), step, (depth, feat, samples[2]))
        return (d_depth, d_feat), None

    (d_depth, d_feat), _ = per_sample(gradients, (*inputs[:2], d_bev), inputs[2])
    return d_depth, d_feat.astype(inputs[1].dtype), None


def _sizes(depth: Array, feat: Array, bev: Array) -> tuple[int, ...]:
    return depth.size, feat.size // feat.shape[4], bev.size // bev.shape[1]


_pool.defvjp(_pool_forward, _pool_backward)

"""The sums of bilinear samples that both sampling operators come to, and their `custom_vjp`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._dispatch.batches import per_sample
from jaxgs._dispatch.meshes import Axes, on_any_mesh
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Autodiff
from jaxgs._dispatch.varying import vary_like
from jaxgs.perception import arguments
from jaxgs.perception.sampling import corners, reference, xla
from jaxgs.perception.sampling.backends import BACKENDS, Sampler
from jaxgs.perception.sampling.corners import Layout, Samples


class Summation(NamedTuple):
    """How to compute and differentiate the sums. It is static."""

    plan: Plan[Sampler]
    autodiff: Autodiff


def choose(implementation: str | None, autodiff: Autodiff, *arrays: Array) -> Summation:
    """Checks an operator's two keywords."""
    checks.one_of("autodiff", autodiff, get_args(Autodiff))
    return Summation(BACKENDS.choose(implementation, checks.float_dtype(*arrays), autodiff), autodiff)


def sum_samples(table: Array, samples: Samples, sizes: Array, layout: Layout, summation: Summation) -> Array:
    """As `Sampler.forward`, but the table's rows and the results each have two axes.

    So `table` is `[B,_,_,C]`, the positions are `[B,P,Q,...,2]` and the sums are `[B,P,Q,C]`. With
    `layout.channels_first`, C is the second axis of the table and of the sums.
    """
    dtype = samples.positions.dtype
    table, samples, sizes = vary_like((arguments.as_features(table, dtype), samples, sizes))
    is_empty = 0 in (samples.positions.size, table.size)
    if not is_empty and not summation.plan.is_reference and summation.autodiff == "reverse":
        return _sums(summation.plan, layout, table, samples, sizes)
    channel_axis = 1 if layout.channels_first else 3
    table = jnp.moveaxis(table, channel_axis, 3)
    if is_empty:
        sums = jnp.zeros_like(table, dtype, shape=(*samples.positions.shape[:3], table.shape[3]))
    else:
        sum_rows = reference.weighted_sums if summation.plan.is_reference else _in_xla
        sums = _under_plain_autodiff(table, samples, sizes, layout.heads, sum_rows)
    return jnp.moveaxis(sums, 3, channel_axis)


def _in_xla(*arrays: Array) -> Array:
    on_cpu, elsewhere = (functools.partial(xla.forward, on_cpu=flag) for flag in (True, False))
    return lax.platform_dependent(*arrays, cpu=on_cpu, default=elsewhere)


@functools.partial(on_any_mesh, samples=0)
def _under_plain_autodiff(
    table: Array, samples: Samples, sizes: Array, heads: int, sum_rows: Callable[..., Array]
) -> Array:
    """Open to every kind of autodiff, which `per_sample` is not. XLA can split it, as no loop runs over the batch."""
    index, weights = corners.find(_by_level(samples, len(sizes)), sizes, heads)
    return jax.vmap(sum_rows)(lax.collapse(table, 1, 3), index, weights).reshape(*samples.positions.shape[:3], -1)


def _by_level(samples: Samples, levels: int) -> Samples:
    """With the axes that `Samples` states."""
    shape = len(samples.positions), math.prod(samples.positions.shape[1:3]), levels, -1
    weights = None if samples.weights is None else samples.weights.reshape(shape)
    return Samples(samples.positions.reshape(*shape, 2), weights)


def _merged(array: Array, layout: Layout) -> Array:
    """A table or the sums, with one axis for the rows."""
    return lax.collapse(array, 2, 4) if layout.channels_first else lax.collapse(array, 1, 3)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(plan: Plan[Sampler], layout: Layout, table: Array, samples: Samples, sizes: Array) -> Array:
    forward = plan.dispatch(lambda choice, *arrays: choice.functions.forward(*arrays, layout, choice.on_cpu))

    def run(axes: Axes, block: tuple[Array, Samples], sizes: Array) -> tuple[Array, None]:
        table, samples = block
        sums = forward(_merged(table, layout), _by_level(samples, len(sizes)), sizes)
        results = samples.positions.shape[1:3]
        return sums.reshape(len(table), *((-1, *results) if layout.channels_first else (*results, -1))), None

    return per_sample(run, (table, samples), sizes)[0]


def _sums_forward(plan: Plan[Sampler], layout: Layout, *inputs: Any) -> tuple[Array, tuple[Any, ...]]:
    return _sums.fun(plan, layout, *inputs), inputs  # not the `custom_vjp` itself, which would bar `jax.hessian`


def _sums_backward(
    plan: Plan[Sampler], layout: Layout, inputs: tuple[Array, Samples, Array], d_sums: Array
) -> tuple[Array, Samples, None]:
    backward = plan.dispatch(lambda choice, *arrays: choice.functions.backward(*arrays, layout, choice.on_cpu))

    def run(axes: Axes, block: tuple[Array, Samples, Array], sizes: Array) -> tuple[tuple[Array, Samples], None]:
        table, samples, d_sums = block
        flat = backward(_merged(table, layout), _by_level(samples, len(sizes)), _merged(d_sums, layout), sizes)
        return jax.tree.map(lambda d, like: d.reshape(like.shape).astype(like.dtype), flat, (table, samples)), None

    table, samples, sizes = inputs
    d_table, d_samples = per_sample(run, (table, samples, d_sums), sizes)[0]
    return d_table, d_samples, None


_sums.defvjp(_sums_forward, _sums_backward)

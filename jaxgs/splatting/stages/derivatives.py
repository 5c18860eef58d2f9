"""A stage's values and gradients come from kernels. Its other derivatives come from plain JAX, with no switch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxgs._dispatch.deferred import deferred
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting.stages.backends import Launch
from jaxgs.splatting.stages.definitions import Inputs, Stage


def with_kernels(plan: Plan[Launch], stage: Stage, inputs: Inputs) -> Any:
    """`stage.plain(inputs)`, from the kernels of each platform that has them."""
    return _values(plan, stage, vary_like(inputs))


def _dispatch(plan: Plan[Launch], kernel: Any, plain: Any, like: Any, *arguments: Any) -> Any:
    """`jax.export` refuses kernels, so an exported program has `plain` in their place."""

    def run(choice: Choice[Launch], *arguments: Any) -> Any:
        has_kernel = choice.backend.platform is not None
        function = (
            functools.partial(kernel, functools.partial(choice.functions, choice.on_cpu)) if has_kernel else plain
        )
        return deferred(function, like(arguments[0]), *arguments, when_exported=plain)

    return plan.dispatch(run)(*arguments)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _values(plan: Plan[Launch], stage: Any, inputs: Inputs) -> Any:
    return _dispatch(plan, stage.forward, stage.plain, stage.like, inputs)


def _jvp_rule(plan: Plan[Launch], stage: Any, primals: tuple[Inputs], tangents: tuple[Inputs]) -> tuple[Any, Any]:
    (inputs,) = primals
    result = _values(plan, stage, inputs)
    saved = stage.saved(result)
    leaves, structure = jax.tree.flatten(inputs)
    names = [name for name in sorted(inputs) for _ in jax.tree.leaves(inputs[name])]  # of each leaf
    moving = {i: d for i, d in enumerate(jax.tree.leaves(tangents)) if not isinstance(d, SymbolicZero)}
    wanted = {names[i] for i in moving}

    @jax.jit
    def tangent_of(moving: dict[int, Array]) -> Any:
        def of_moved(moved: dict[int, Array]) -> Any:
            changed = [moved.get(i, leaf) for i, leaf in enumerate(leaves)]
            return stage.plain(jax.tree.unflatten(structure, changed), saved)

        return jax.jvp(of_moved, [{i: leaves[i] for i in moving}], [moving])[1]

    def only_wanted(arrays: Inputs) -> Inputs:
        return {name: arrays[name] for name in wanted}

    def by_kernel(run: Any, *arguments: Any) -> Inputs:
        return stage.backward(run, wanted, *arguments)

    def by_plain(inputs: Inputs, saved: Any, cotangent: Any) -> Inputs:
        return only_wanted(jax.vjp(lambda inputs: stage.plain(inputs, saved), inputs)[1](cotangent)[0])

    def gradient_of(cotangent: Any) -> dict[int, Array]:
        found = jax.tree.leaves(inputs | _dispatch(plan, by_kernel, by_plain, only_wanted, inputs, saved, cotangent))
        return {i: found[i] for i in moving}

    return result, _with_transpose(tangent_of, gradient_of, moving, result)


_values.defjvp(_jvp_rule, symbolic_zeros=True)


def _with_transpose(linear: Callable[[Any], Any], transpose: Callable[[Any], Any], x: Any, like: Any) -> Any:
    """`linear(x)`, which has the shapes of `like`. Reverse mode calls `transpose`, and never differentiates that.

    JAX's one way to give a transpose that also passes `vmap` and `jvp` is `custom_linear_solve`. With A for `linear`,
    this solves (u, v − A u) = (x, 0), which gives v = A x.
    """

    def plus(left: Any, right: Any) -> Any:
        return jax.tree.map(jnp.add, left, right)

    # JAX transposes a solve only if its whole right side depends on `x`. An empty sum does, and costs nothing.
    zero = jax.tree.leaves(x)[0].ravel()[:0].sum()
    zeros = jax.tree.map(lambda array: jnp.broadcast_to(zero, array.shape), like)
    return lax.custom_linear_solve(
        lambda pair: (pair[0], jax.tree.map(jnp.subtract, pair[1], linear(pair[0]))),
        (x, zeros),
        solve=lambda _, pair: (pair[0], plus(pair[1], linear(pair[0]))),
        transpose_solve=lambda _, pair: (plus(pair[0], transpose(pair[1])), pair[1]),
    )[1]

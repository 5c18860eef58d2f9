"""Runs a problem forward and backward, and measures how far two results lie apart."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgs.selfcheck.problems import Problem


def both_ways(problem: Problem, implementation: str | None) -> Callable[[Any, Any], tuple[Any, Any]]:
    """A function of the problem's two groups of arguments: the outputs, and the gradients for fixed cotangents."""

    def run(differentiable: tuple[Any, ...], others: tuple[Any, ...]) -> tuple[Any, Any]:
        def forward(*differentiable: Any) -> Any:
            return problem.run(*differentiable, *others, implementation=implementation)

        if not differentiable:
            return forward(), ()
        outputs, pullback = jax.vjp(forward, *differentiable)
        rng = np.random.default_rng(1)
        return outputs, pullback(jax.tree.map(lambda output: rng.normal(size=output.shape).astype("f4"), outputs))

    return run


def compile_call(
    problem: Problem, implementation: str | None, device: jax.Device, copies: int | None = None
) -> Callable[[], tuple[Any, Any]]:
    """`both_ways`, compiled for the device and bound to the problem's arguments, or to a batch of `copies` of them."""
    function = both_ways(problem, implementation)
    arguments = (problem.differentiable, problem.others)
    if copies:
        function = jax.vmap(function)
        arguments = jax.tree.map(lambda array: np.stack([array] * copies), arguments)
    arguments = jax.device_put(arguments, device)
    return functools.partial(jax.jit(function).lower(*arguments).compile(), *arguments)


def largest_error(got: Any, wanted: Any) -> float | None:
    """The largest difference, over the largest wanted value in the same array. None if there are no arrays.

    It is NaN if a value is NaN, and at least 1 if an integer differs. `got` may be a batch of results.
    """
    errors = []
    for a, b in zip(jax.tree.leaves(jax.device_get(got)), jax.tree.leaves(wanted), strict=True):
        scale = np.abs(b).max() if np.issubdtype(b.dtype, np.floating) and b.any() else 1
        errors.append(np.abs(np.float64(a) - b).max() / scale)
    return float(np.max(errors)) if errors else None

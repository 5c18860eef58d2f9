"""Calls that are traced only when a program is lowered for the platform that runs them.

`lax.platform_dependent` traces every branch. Without this, a first call on a CPU would import
Pallas and trace the GPU's and the TPU's kernels, only to drop them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array

from jaxgs._dispatch import primitives
from jaxgs._dispatch.varying import vary_like

T = TypeVar("T")


def deferred(function: Callable[..., T], like: T, *args: Any, when_exported: Callable[..., T] | None = None) -> T:
    """`function(*args)`, which must have the structure, shapes and types of `like`.

    All of them are 32-bit. The function never sees x64 or `shard_map`'s varying axes, which parts of
    Pallas do not handle. It has no rule for autodiff, which goes around it.

    `when_exported` takes its place in a program for `jax.export`, which refuses some kinds of kernel.
    """
    like, args = vary_like((like, args))
    inputs, structure = jax.tree.flatten(args)

    def flat(function: Callable[..., T], *inputs: Array) -> list[Array]:
        with jax.enable_x64(False):
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, inputs)))

    if isinstance(primitive := primitives.load("deferred"), str):  # the function is traced now, which costs only time
        outputs = flat(function, *inputs)
    else:
        versions = tuple(functools.partial(flat, version) for version in (function, when_exported or function))
        outputs = primitive.call(versions, jax.tree.leaves(like), inputs)
    return jax.tree.unflatten(jax.tree.structure(like), outputs)


def unless_exported(kernel: Callable[..., T], plain: Callable[..., T], operands: int) -> Callable[..., T]:
    """`kernel`, whose place `plain` takes in an exported program. The arguments after `operands` are static."""

    def call(*args: Any) -> T:
        def bound(function: Callable[..., T]) -> Callable[..., T]:
            return lambda *arrays: function(*arrays, *args[operands:])

        shapes = jax.eval_shape(bound(kernel), *args[:operands])
        like = jax.tree.map(lambda shape: jax.numpy.zeros(shape.shape, shape.dtype), shapes)
        return deferred(bound(kernel), like, *args[:operands], when_exported=bound(plain))

    return call

"""What loops and kernels need in order to work inside `shard_map`, and as primitives."""

import functools
from typing import Any, TypeVar

import jax
from jax import lax
from jax.extend.core import Primitive

T = TypeVar("T")


def vary_like(tree: T, *others: Any) -> T:
    """Marks all of `tree` as varying over each mesh axis that any part of it or of `others` varies over.

    Inside `shard_map`, a loop's state and a `custom_vjp`'s arguments need that from the start.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves((tree, others))))

    def vary(leaf: Any) -> Any:
        missing = tuple(axes - _varying_axes(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return jax.tree.map(vary, tree)


def _varying_axes(leaf: Any) -> frozenset[Any]:
    return jax.typeof(leaf).manual_axis_type.varying


def shape_like(array: Any) -> jax.ShapeDtypeStruct:
    """Describes a kernel's output that has the shape, type and varying axes of `array`."""
    return jax.ShapeDtypeStruct(array.shape, array.dtype, manual_axis_type=jax.typeof(array).manual_axis_type)


def run_alone(primitive: Primitive, *operands: Any, **params: Any) -> Any:
    """Evaluates a primitive that has only a lowering. It is for `jax.disable_jit`, since every operator is jitted."""
    with jax.disable_jit(False):
        return jax.jit(functools.partial(primitive.bind, **params))(*operands)

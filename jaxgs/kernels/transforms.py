"""What loops and kernels need in order to work under `vmap` and inside `shard_map`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax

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


def one_at_a_time(function: Callable[..., T]) -> Callable[..., T]:
    """Makes `vmap` run `function` on one item after another.

    A batched `while_loop` would copy its whole state on each step, and run each item for as long as
    the slowest. This way the working memory is also that of one item.
    """

    def run(*args: Any) -> T:
        leaves, tree = jax.tree.flatten(args)

        @jax.custom_batching.custom_vmap
        def flat(*leaves: Any) -> Any:
            return function(*jax.tree.unflatten(tree, leaves))

        # Under `jacfwd` only tangents are batched, which JAX's own `sequential_vmap` cannot take.
        @flat.def_vmap
        def _(size: int, batched: list[bool], *leaves: Any) -> tuple[Any, Any]:
            mapped = {i: leaf for i, leaf in enumerate(leaves) if batched[i]}

            def one(item: dict[int, Any]) -> Any:
                return flat(*(item.get(i, leaf) for i, leaf in enumerate(leaves)))

            results = lax.map(one, mapped) if mapped else flat.fun(*leaves)
            return results, jax.tree.map(lambda _: bool(mapped), results)

        return flat(*leaves)

    return run

"""Forward mode for a kernel that has a twin on dual numbers. The twin takes all of `jacfwd`'s tangents in one call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxgs._dispatch.derivatives import with_jvp_of
from jaxgs._dispatch.varying import vary_like

T = TypeVar("T")
_Twin = Callable[[list[Array], dict[int, Array]], tuple[Any, Any]]  # on the leaves, and on their tangents by position


def with_tangent_kernel(
    kernel: Callable[..., T], twin: Callable[[Any, Any], tuple[T, T]], plain: Callable[..., T]
) -> Callable[..., T]:
    """`kernel`, with a `custom_jvp`. It belongs inside `Plan.dispatch`, which adds `jax.linearize` and meshes.

    Args:
        kernel: A function from pytrees of arrays to a pytree of floats.
        twin: `twin(arguments, tangents)` returns the results and their tangents. Every tangent, in and out, has a
            leading axis of the same length, which is at least 1. An array that does not move has None for a tangent.
        plain: The same function as `kernel` in plain JAX. It gives the higher derivatives.
    """

    def rule(arguments: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[T, T]:
        leaves, structure = jax.tree.flatten(arguments)
        moving = {i: d for i, d in enumerate(jax.tree.leaves(tangents)) if not isinstance(d, SymbolicZero)}

        def on_leaves(leaves: list[Array], moving: dict[int, Array]) -> tuple[T, T]:
            d_leaves = [moving.get(i) for i in range(len(leaves))]
            return twin(jax.tree.unflatten(structure, leaves), jax.tree.unflatten(structure, d_leaves))

        def by_twin(leaves: list[Array], moving: dict[int, Array]) -> tuple[T, T]:
            results, d_results = _gathering_tangents(on_leaves)(leaves, {i: d[None] for i, d in moving.items()})
            return vary_like((results, jax.tree.map(lambda d: d[0], d_results)), leaves, moving)

        def by_plain(leaves: list[Array], moving: dict[int, Array]) -> tuple[T, T]:
            def of_moved(moved: dict[int, Array]) -> T:
                return plain(*jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]))

            return jax.jvp(of_moved, [{i: leaves[i] for i in moving}], [moving])

        return with_jvp_of(by_plain, by_twin)(leaves, moving)

    call = jax.custom_jvp(lambda *arguments: kernel(*arguments))
    call.defjvp(rule, symbolic_zeros=True)
    return call


def _gathering_tangents(twin: _Twin) -> _Twin:
    """`twin`, for which a `vmap` over tangents alone makes their leading axis longer."""
    call = jax.custom_batching.custom_vmap(twin)

    @call.def_vmap
    def _(size: int, batched: Any, leaves: list[Array], moving: dict[int, Array]) -> tuple[Any, Any]:
        mapped_leaves, mapped_tangents = batched
        moving = {i: d if mapped_tangents[i] else jnp.broadcast_to(d, (size, *d.shape)) for i, d in moving.items()}
        count = next(iter(moving.values())).shape[1]
        if any(mapped_leaves):
            # The tangents' own axis stays in front, where a `vmap` further out can still lengthen it.
            each_item = jax.vmap(twin, ([0 if has_axis else None for has_axis in mapped_leaves], 1), (0, 1))
            results, d_results = _gathering_tangents(each_item)(leaves, _swapped(moving))
            d_results = _swapped(d_results)
        else:
            merged = jax.tree.map(lambda d: d.reshape(size * count, *d.shape[2:]), moving)
            if size == 0:  # the results are still needed
                merged = jax.tree.map(lambda d: jnp.zeros_like(d, shape=(1, *d.shape[1:])), merged)
            results, d_results = call(leaves, merged)
            d_results = jax.tree.map(lambda d: d[: size * count].reshape(size, count, *d.shape[1:]), d_results)
        has_axis = jax.tree.map(lambda _: any(mapped_leaves), results), jax.tree.map(lambda _: True, d_results)
        return (results, d_results), has_axis

    return call


def _swapped(arrays: T) -> T:
    return jax.tree.map(lambda array: array.swapaxes(0, 1), arrays)

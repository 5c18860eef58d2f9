"""Runs loops and kernels under `vmap`, and on each device's part of a batch.

On one device JAX's public `custom_vmap` is enough, and a jaxpr shows the function itself. A batch that may be
split over devices goes through the primitive in `jaxgs._dispatch.primitives.split`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxgs._dispatch import primitives
from jaxgs._dispatch.meshes import Axes, mesh_of
from jaxgs._dispatch.varying import vary_like

T = TypeVar("T")


def per_item(
    function: Callable[..., T], *args: Any, in_turn: bool = False, at_once: Mapping[str, Callable[..., T]] | None = None
) -> T:
    """`function(*args)`, which under `vmap` each device runs on its own items. It has no reverse mode.

    With `in_turn` a device takes one item after another, and so needs the working memory of only one. A batched
    `while_loop` would copy its whole state on each step, and run each item for as long as the slowest.

    `at_once` names the platforms that have no such loop, each with a function that gives the same results there.
    They call that function on all items together.
    """
    at_once = at_once or {}
    if isinstance(primitives.load("split"), str):
        # Under `jacfwd`, `custom_vmap` fails on an argument that holds a None. So it gets only the arrays.
        leaves, structure = jax.tree.flatten(vary_like(args))

        def on_leaves(version: Callable[..., T]) -> Callable[..., T]:
            return lambda *leaves: version(*jax.tree.unflatten(structure, leaves))

        versions = {platform: on_leaves(version) for platform, version in at_once.items()}
        return _with_vmap_rule(on_leaves(function), in_turn, versions, None)(*leaves)
    staged = functools.partial(_staged, function, in_turn, at_once, jax.config.jax_enable_x64)
    if not _mesh(args).empty:
        return staged(*args)
    # `custom_vmap` has a `jvp` of its own, but under it `jax.linearize` fails, and `grad` gives an obscure error.
    call = jax.custom_jvp(_with_vmap_rule(function, in_turn, at_once, staged))
    call.defjvp(functools.partial(_jvp_rule, staged), symbolic_zeros=True)
    return call(*args)


def per_sample(function: Callable[..., tuple[Any, Any]], samples: Any, shared: Any = None) -> tuple[Any, Any]:
    """As `per_item`, for a function with a batch axis of its own, which leads in all of `samples`.

    `function(axes, samples, shared)` gets a block of the samples, and the mesh axes that the blocks lie along.
    It returns the results that have the batch axis, and those that are the same on all devices.
    """
    if _mesh((samples, shared)).empty and not has_several_devices():
        return function((), samples, shared)
    if isinstance(split := primitives.load("split"), str):
        _refuse_a_split_batch((samples, shared))
        return function((), *vary_like((samples, shared)))
    return split.stage(function, samples, shared, False, {})


def has_several_devices() -> bool:
    """With several, `jit`'s `in_shardings` may split a batch, and its arrays' types would not show it."""
    return jax.device_count() > 1


def _mesh(arrays: Any) -> jax.sharding.AbstractMesh:
    return mesh_of(map(jax.typeof, jax.tree.leaves(arrays)))


def _refuse_a_split_batch(arrays: Any) -> None:
    """For when the primitive is missing. XLA would otherwise gather the whole batch on every device."""
    mesh = _mesh(arrays)
    if any(size > 1 for name, size in mesh.shape.items() if name not in mesh.manual_axes):
        raise NotImplementedError(
            f"a batch cannot be split over a mesh, because {primitives.load('split')}: "
            "put the call inside jax.shard_map, or install a newer jaxgs or an older JAX"
        )


def _staged(
    function: Callable[..., T], in_turn: bool, at_once: Mapping[str, Callable[..., T]], x64: bool, *args: Any
) -> T:
    def without_samples(function: Callable[..., T]) -> Callable[[Axes, None, Any], tuple[None, T]]:
        return lambda axes, samples, shared: (None, function(*shared))

    split = primitives.load("split")
    assert not isinstance(split, str)
    versions = {platform: without_samples(version) for platform, version in at_once.items()}
    with jax.enable_x64(x64):
        return split.stage(without_samples(function), None, args, in_turn, versions)[1]


def _with_vmap_rule(
    function: Callable[..., T], in_turn: bool, at_once: Mapping[str, Callable[..., T]], staged: Callable[..., T] | None
) -> Callable[..., T]:
    call = jax.custom_batching.custom_vmap(function)
    x64 = jax.config.jax_enable_x64

    @call.def_vmap
    def _(size: int, batched: list[Any], *args: Any) -> tuple[T, Any]:
        (leaves, structure), has_axis = jax.tree.flatten(args), jax.tree.leaves(batched)
        mapped = {i: leaf for i, leaf in enumerate(leaves) if has_axis[i]}

        def on_item(version: Callable[..., T]) -> Callable[[dict[int, Array]], T]:
            return lambda item: version(*jax.tree.unflatten(structure, [item.get(i, x) for i, x in enumerate(leaves)]))

        with jax.enable_x64(x64):  # an outer `vmap` may call this rule after the caller's setting has ended
            if not mapped:  # `jacfwd` batches only the tangents, and JAX does that itself
                results = (call if staged else function)(*args)  # without `staged`, JAX would come back to this rule
            elif staged and has_several_devices():
                results = jax.vmap(on_item(staged))(mapped)
            elif in_turn:
                _refuse_a_split_batch(args)
                whole = {platform: jax.vmap(on_item(version)) for platform, version in at_once.items()}
                results = lax.platform_dependent(mapped, default=functools.partial(lax.map, on_item(call)), **whole)
            else:
                _refuse_a_split_batch(args)
                results = jax.vmap(on_item(function))(mapped)
        return results, jax.tree.map(lambda _: bool(mapped), results)

    return call


def _jvp_rule(function: Callable[..., T], primals: Any, tangents: Any) -> tuple[T, T]:
    """`jax.jvp` in only those arguments that have a tangent."""
    leaves, structure = jax.tree.flatten(primals)
    moving = {i: d for i, d in enumerate(jax.tree.leaves(tangents)) if not isinstance(d, SymbolicZero)}

    def with_moved(moved: dict[int, Array]) -> T:
        return function(*jax.tree.unflatten(structure, [moved.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(with_moved, [{i: leaves[i] for i in moving}], [moving])

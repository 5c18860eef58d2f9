"""Rules of differentiation for kernels, which JAX cannot differentiate by itself."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.custom_derivatives import SymbolicZero

from jaxgs._dispatch import primitives

T = TypeVar("T")


def with_jvp_of(plain: Callable[..., T], kernel: Callable[..., T]) -> Callable[..., T]:
    """`kernel`, with the derivative of `plain`, the same function in plain JAX. `jax.hessian` needs that.

    Arguments that are not arrays are static.
    """

    def run(*args: Any) -> T:
        leaves, structure = jax.tree.flatten(args)
        arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
        static = {i: leaf for i, leaf in enumerate(leaves) if i not in arrays}

        def on_arrays(function: Callable[..., T]) -> Callable[[dict[int, jax.Array]], T]:
            return lambda arrays: function(
                *jax.tree.unflatten(structure, [(static | arrays)[i] for i in range(len(leaves))])
            )

        call = jax.custom_jvp(on_arrays(kernel))
        call.defjvp(lambda primals, tangents: jax.jvp(on_arrays(plain), primals, tangents))
        return call(arrays)

    return run


def for_reverse_mode(arguments: T) -> T:
    """The arguments of a `custom_vjp`. Under forward mode they raise an error that names `autodiff="forward"`."""
    if isinstance(primitive := primitives.load("reverse_only"), str):  # JAX's own error is raised instead
        return arguments
    identity = jax.custom_jvp(lambda array: array)
    identity.defjvp(lambda primals, tangents: (primals[0], primitive.mark(*primals, *tangents)))
    return jax.tree.map(identity, arguments)


def depending_only_on(sources: Any, results: T) -> T:
    """`results`, which count as constants unless one of `sources` is being differentiated.

    JAX takes all results of a custom rule to depend on all its arguments, so later rules would work out their
    gradients for nothing.
    """
    return jax.tree.map(lambda result: _gated(sources, result), results)


def _gated_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    d_sources, d_result = tangents
    if all(isinstance(d, SymbolicZero) for d in jax.tree.leaves(d_sources)):
        d_result = SymbolicZero(jax.typeof(primals[1]).to_tangent_aval())
    return _gated(*primals), d_result


_gated = jax.custom_jvp(lambda sources, result: result)
_gated.defjvp(_gated_jvp, symbolic_zeros=True)

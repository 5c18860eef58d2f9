"""Rewrites a function without the operations of autodiff that Mosaic GPU cannot lower."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.extend.core import Literal

T = TypeVar("T")

_REPLACEMENTS: dict[str, Callable[..., Array]] = {
    "add_any": lax.add,
    "stop_gradient": lambda x: x,
    "integer_pow": lambda x, y: 1 / _power(x, -y) if y < 0 else _power(x, y),
}


def call(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`. Its values are the same, but its own derivative may not be."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(program, jax.tree.leaves(arguments)))


def _evaluate(program: Any, arguments: Sequence[Array]) -> list[Array]:
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [each.val if isinstance(each, Literal) else values[each] for each in variables]

    for equation in jaxpr.eqns:
        primitive = equation.primitive
        results = _REPLACEMENTS.get(primitive.name, primitive.bind)(*read(equation.invars), **equation.params)
        values.update(zip(equation.outvars, jax.tree.leaves(results), strict=True))
    return read(jaxpr.outvars)


def _power(x: Array, exponent: int) -> Array:
    return x if exponent == 1 else lax.integer_pow(x, exponent)

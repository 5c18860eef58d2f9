"""An identity on tangents that can only be transposed. Forward mode reaches it first, and it then says what to do."""

from collections.abc import Sequence
from typing import Any, NoReturn

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters.ad import primitive_transposes
from jax.interpreters.batching import fancy_primitive_batchers
from jax.interpreters.mlir import register_lowering


def mark(value: Array, tangent: Array) -> Array:
    """The tangent. Its `value` only tells a `vmap` over items from one over tangents."""
    return _reverse_only.bind(value, tangent)


def _refuse(*args: Any) -> NoReturn:
    raise TypeError('jvp, jacfwd and linearize of a rendering need autodiff="forward", since the default serves grad')


def _vmap_rule(axis: Any, operands: Sequence[Array], dimensions: Sequence[int | None]) -> tuple[Array, int | None]:
    """`grad` of `vmap` batches a value with its tangent. `jacfwd` batches the tangent alone."""
    if dimensions[0] is None and dimensions[1] is not None:
        _refuse()
    return mark(*operands), dimensions[1]


_reverse_only = Primitive("jaxgs_reverse_only")
_reverse_only.def_abstract_eval(lambda value, tangent: tangent)
_reverse_only.def_impl(_refuse)
primitive_transposes[_reverse_only] = lambda cotangent, value, tangent: [None, cotangent]
fancy_primitive_batchers[_reverse_only] = _vmap_rule
register_lowering(_reverse_only, _refuse)

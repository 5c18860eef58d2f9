"""An identity on tangents that can only be transposed. Forward mode reaches it first, and it then says what to do."""

from typing import Any, NoReturn

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters.ad import deflinear2
from jax.interpreters.batching import fancy_primitive_batchers
from jax.interpreters.mlir import register_lowering


def mark(tangent: Array) -> Array:
    return _reverse_only.bind(tangent)


def _refuse(*args: Any) -> NoReturn:
    raise TypeError('jvp, jacfwd and linearize of a rendering need autodiff="forward", since the default serves grad')


_reverse_only = Primitive("jaxgs_reverse_only")
_reverse_only.def_abstract_eval(lambda tangent: tangent)
_reverse_only.def_impl(_refuse)
deflinear2(_reverse_only, lambda cotangent, tangent: [cotangent])
fancy_primitive_batchers[_reverse_only] = _refuse
register_lowering(_reverse_only, _refuse)

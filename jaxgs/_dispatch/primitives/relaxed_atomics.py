"""An atomic add for Pallas's Triton back end that orders no other access to memory.

Pallas gives every atomic acquire-release order, so a warp waits for each one. Sums that only a later kernel reads need
no order.
"""

# JAX 0.12.2 has no Triton back end.
# mypy: disable-error-code="import-not-found"

from typing import Any

import jax
from jax import Array
from jax._src.lib.triton import dialect
from jax._src.pallas.triton import lowering
from jax._src.pallas.triton.primitives import AtomicOpType, atomic_rmw_p
from jax._src.state.primitives import get_ref_and_transforms
from jax.extend.core import Primitive
from jax.interpreters.mlir import ir


def atomic_add(ref: Any, index: tuple[Any, ...], values: Array, *, mask: Array) -> None:
    """Stands for Pallas's function of this name, in a kernel that is compiled and not interpreted."""
    leaves, structure = jax.tree.flatten((*get_ref_and_transforms(ref, index, "atomic_add"), values, mask))
    _relaxed.bind(*leaves, args_tree=structure, atomic_type=AtomicOpType.ADD)


def _lower(*arguments: Any, **parameters: Any) -> Any:
    result = lowering.triton_lowering_rules[atomic_rmw_p](*arguments, **parameters)
    order = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), int(dialect.MemSemantic.RELAXED))
    result.owner.attributes["sem"] = order
    return result


_relaxed = Primitive("jaxgs_relaxed_atomic")
_relaxed.def_effectful_abstract_eval(atomic_rmw_p.abstract_eval)
lowering.register_lowering(_relaxed)(_lower)

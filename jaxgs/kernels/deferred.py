"""Calls that are traced only when a program is lowered for the platform that runs them.

`lax.platform_dependent` traces every branch. Without this, a first call on a CPU would import
Pallas and trace the GPU's and the TPU's kernels, only to drop them.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxgs.kernels.transforms import run_alone, vary_like

T = TypeVar("T")


def deferred(function: Callable[..., T], like: T, *args: Any) -> T:
    """`function(*args)`, which must have the structure, shapes and types of `like`.

    All of them are 32-bit. The function never sees x64 or `shard_map`'s varying axes, which parts of
    Pallas do not handle. It has no rule for `vmap`, autodiff or several devices: those go around it.
    """
    like, args = vary_like((like, args))
    inputs, structure = jax.tree.flatten(args)

    def flat(*inputs: Any) -> list[Any]:
        return jax.tree.leaves(function(*jax.tree.unflatten(structure, inputs)))

    outputs = _deferred.bind(*inputs, function=flat, results=tuple(map(jax.typeof, jax.tree.leaves(like))))
    return jax.tree.unflatten(jax.tree.structure(like), outputs)


def _lower(context: Any, *inputs: Any, function: Callable[..., Any], results: Any) -> Any:
    plain = [jax.core.ShapedArray(array.shape, array.dtype) for array in context.avals_in]
    with jax.enable_x64(False), warnings.catch_warnings():
        # The notice is for a kernel's author. Once Triton is gone, the default becomes Mosaic GPU.
        warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated", DeprecationWarning)
        return mlir.lower_fun(function)(context.replace(avals_in=plain), *inputs)


_deferred = Primitive("jaxgs_deferred")
_deferred.multiple_results = True
_deferred.def_abstract_eval(lambda *inputs, function, results: results)
_deferred.def_impl(functools.partial(run_alone, _deferred))
mlir.register_lowering(_deferred, _lower)

"""The primitive behind `jaxgs._dispatch.deferred`. It traces its function only when it is lowered."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters.batching import fancy_primitive_batchers
from jax.interpreters.mlir import lower_fun, register_lowering

from jaxgs._dispatch.meshes import finest_mesh, mesh_of
from jaxgs._dispatch.primitives.eager import compile_and_run

Versions = tuple[Callable[..., list[Array]], ...]  # the function, and the one that takes its place in an export


def call(versions: Versions, like: list[Array], inputs: list[Array]) -> list[Array]:
    return _deferred.bind(*inputs, versions=versions, results=tuple(map(jax.typeof, like)))


def _vmap_rule(
    axis: Any, inputs: Any, dimensions: Any, *, versions: Versions, results: Any
) -> tuple[list[Array], list[int | None]]:
    """Defers the batched function."""
    if all(dimension is None for dimension in dimensions):
        return _deferred.bind(*inputs, versions=versions, results=results), [None] * len(results)
    batched = tuple(
        result.update(
            shape=(axis.size, *result.shape), sharding=result.sharding.update(spec=jax.P(None, *result.sharding.spec))
        )
        for result in results
    )
    versions = tuple(jax.vmap(function, tuple(dimensions)) for function in versions)
    return _deferred.bind(*inputs, versions=versions, results=batched), [0] * len(results)


def _lower(context: Any, *inputs: Any, versions: Versions, results: Any) -> Any:
    function = versions[context.module_context.lowering_parameters.for_export]
    types = [ShapedArray(array.shape, array.dtype) for array in context.avals_in]
    devices = getattr(context.module_context.axis_context, "num_devices", 1)
    if devices > 1 and mesh_of(context.avals_in).empty:
        # Only `jit` was told of the other devices. XLA refuses to partition a kernel, so each device runs all of it.
        function = jax.shard_map(
            function, mesh=finest_mesh(devices), in_specs=jax.P(), out_specs=jax.P(), check_vma=False
        )
    with jax.enable_x64(False), warnings.catch_warnings():
        # The notice is for a kernel's author. Once Triton is gone, the default moves on by itself.
        warnings.filterwarnings("ignore", "The Pallas Triton backend is deprecated", DeprecationWarning)
        return lower_fun(function)(context.replace(avals_in=types), *inputs)


_deferred = Primitive("jaxgs_deferred")
_deferred.multiple_results = True
_deferred.def_abstract_eval(lambda *inputs, versions, results: results)
_deferred.def_impl(functools.partial(compile_and_run, _deferred))
fancy_primitive_batchers[_deferred] = _vmap_rule
register_lowering(_deferred, _lower)

"""The primitive that runs a loop or a kernel on each device's part of a batch.

XLA cannot partition a kernel, or a loop over a batch: it would gather the whole batch on every device. So the
function stays one primitive, which only takes note of each `vmap` around it. At lowering the devices are known,
and the primitive becomes a `shard_map` of the batched function.

`custom_partitioning` cannot do this. It leaves a Python callback in the program, which keeps the program out of
the compilation cache and out of `jax.export`.

An explicit mesh axis, or `vmap`'s `spmd_axis_name`, says how a batch is split. With automatic axes XLA decides
after lowering, so batches are split as finely as the mesh allows, the outermost first.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters.ad import Zero, primitive_jvps, primitive_transposes
from jax.interpreters.batching import fancy_primitive_batchers
from jax.interpreters.mlir import lower_fun, register_lowering
from jax.interpreters.partial_eval import custom_partial_eval_rules
from jax.sharding import AbstractMesh, AxisType

from jaxgs._dispatch.meshes import Axes, finest_mesh, mesh_of
from jaxgs._dispatch.primitives.eager import compile_and_run
from jaxgs._dispatch.varying import vary_like


class _BatchAxis(NamedTuple):
    """A leading axis, and which of the operands and results have it."""

    operands: tuple[bool, ...]
    results: tuple[bool, ...]
    mapper: Callable[..., Any] | None  # `_at_once` or `_in_turn`; None for an axis that the function handles itself
    axes: Axes = ()  # the mesh axes that `vmap` says it is split over


class _Staged(NamedTuple):
    """The primitive's parameter: the function, and the transformations that have been applied to it so far."""

    function: Callable[..., list[Array]]  # takes the mesh axes that split its own batch, and then the operands
    types: tuple[ShapedArray, ...]  # of the results, without the axes that `vmap` added
    batches: tuple[_BatchAxis, ...]  # the outermost first
    in_turn: bool
    x64: bool  # JAX's setting when the function was staged; it may have changed by the time of lowering
    # Each nested `jvp` owns one bit, which is set for the operands and results that are its tangents. 0 is a value.
    operand_orders: tuple[int, ...]
    result_orders: tuple[int, ...]
    primal: _Staged | None = None  # what this is the `jvp` of
    at_once: tuple[tuple[str, Callable[..., Any]], ...] = ()  # platforms, each with its own version of `function`


def stage(
    function: Callable[..., Any], samples: Any, shared: Any, in_turn: bool, at_once: Mapping[str, Callable[..., Any]]
) -> tuple[Any, Any]:
    """Binds the primitive. `jaxgs._dispatch.batches` explains the arguments."""
    operands, structure = jax.tree.flatten(vary_like((samples, shared)))

    @functools.partial(jax.jit, static_argnums=0, inline=True)
    def body(axes: Axes, *operands: Array) -> Any:
        return function(axes, *jax.tree.unflatten(structure, operands))

    def flat(version: Callable[..., Any], axes: Axes, *operands: Array) -> list[Any]:
        return jax.tree.leaves(version(axes, *jax.tree.unflatten(structure, operands)))

    traced = body.trace((), *(_unsharded(jax.typeof(operand)) for operand in operands))
    types = tuple(traced.jaxpr.out_avals)
    own = _BatchAxis(_leading(samples, len(operands)), _leading(traced.out_info[0], len(types)), None)
    call = _Staged(
        lambda *arguments: jax.tree.leaves(body(*arguments)),
        types,
        () if samples is None else (own,),
        in_turn,
        jax.config.jax_enable_x64,
        operand_orders=(0,) * len(operands),
        result_orders=(0,) * len(types),
        at_once=tuple((platform, functools.partial(flat, version)) for platform, version in at_once.items()),
    )
    return jax.tree.unflatten(jax.tree.structure(traced.out_info), _split.bind(*operands, call=call))


def _leading(tree: Any, count: int) -> tuple[bool, ...]:
    """`count` flags, of which the first are set: one for each leaf of `tree`."""
    leaves = len(jax.tree.leaves(tree))
    return (True,) * leaves + (False,) * (count - leaves)


def _unsharded(array: ShapedArray) -> jax.ShapeDtypeStruct:
    """The type that the function sees, which has no sharding. Inside `shard_map` it keeps its varying axes."""
    varying = array.manual_axis_type
    sharding = jax.NamedSharding(array.sharding.mesh, jax.P()) if varying.varying else None
    return jax.ShapeDtypeStruct(
        array.shape, array.dtype, weak_type=array.weak_type, sharding=sharding, manual_axis_type=varying
    )


def _layout(batches: Sequence[_BatchAxis], operands: Sequence[ShapedArray]) -> list[tuple[int, Any]]:
    """Each batch's size, and the explicit mesh axes that it is sharded over, as an entry of a `PartitionSpec`."""
    layout = []
    for depth, batch in enumerate(batches):
        dimensions = [
            (operand.shape[axis], operand.sharding.spec[axis])
            for i, operand in enumerate(operands)
            if batch.operands[i]
            for axis in [sum(outer.operands[i] for outer in batches[:depth])]
        ]
        layout.append(max(dimensions, key=lambda dimension: dimension[1] is not None))
    return layout


def _result_types(*operands: ShapedArray, call: _Staged) -> list[ShapedArray]:
    """The function's result types, with the batch axes in front and sharded as they are in the operands."""
    layout = _layout(call.batches, operands)
    mesh = mesh_of(operands)
    types = []
    for i, result in enumerate(call.types):
        present = [(batch, *entry) for batch, entry in zip(call.batches, layout, strict=True) if batch.results[i]]
        shape = (*(size for batch, size, _ in present if batch.mapper), *result.shape)
        sharding = jax.NamedSharding(mesh, jax.P(*(entry for *_, entry in present)))
        types.append(result.update(shape=shape, sharding=sharding, manual_axis_type=operands[0].manual_axis_type))
    return types


def _vmap_rule(axis: Any, operands: Sequence[Array], dimensions: Sequence[int | None], *, call: _Staged) -> Any:
    """Moves the new axis to the front and notes it. The function itself is batched only at lowering."""
    mapped = tuple(dimension is not None for dimension in dimensions)
    # `jacfwd` batches only tangents. Then only the results' tangents get the axis, and they are computed all at
    # once, because a loop over them would compute the values again for each.
    orders = set(itertools.compress(call.operand_orders, mapped))
    results = tuple(any(order & result == order for order in orders) for result in call.result_orders)
    if orders:
        batch = _BatchAxis(mapped, results, _in_turn if call.in_turn and 0 in orders else _at_once, _named_axes(axis))
        call = _with_batch(call, batch)
    operands = [x if at is None else jnp.moveaxis(x, at, 0) for x, at in zip(operands, dimensions, strict=True)]
    return _split.bind(*vary_like(operands), call=call), _zeros_or_none(results)


def _with_batch(call: _Staged, batch: _BatchAxis) -> _Staged:
    """Notes the axis in `call` and in its primals, whose operands and results are the first of `call`'s."""
    part = batch._replace(operands=batch.operands[: len(call.operand_orders)], results=batch.results[: len(call.types)])
    batches = (part, *call.batches) if any(part.operands) else call.batches
    return call._replace(batches=batches, primal=call.primal and _with_batch(call.primal, batch))


def _named_axes(axis: Any) -> Axes:
    """The mesh axes that a `vmap`'s batch is split over.

    JAX names only explicit axes, and `on_any_mesh` has made them automatic. So they are made explicit while we ask.
    """
    mesh = jax.sharding.get_abstract_mesh()
    with jax.sharding.use_abstract_mesh(mesh.update_axis_types(dict.fromkeys(mesh.auto_axes, AxisType.Explicit))):
        return axis.spmd_name or axis.explicit_mesh_axis or ()


def _zeros_or_none(mapped: Sequence[bool]) -> list[int | None]:
    return [0 if has_axis else None for has_axis in mapped]


def _at_once(batch: _BatchAxis, function: Callable[..., Any], *operands: Array) -> Any:
    return jax.vmap(function, _zeros_or_none(batch.operands), _zeros_or_none(batch.results))(*operands)


def _in_turn(batch: _BatchAxis, function: Callable[..., Any], *operands: Array) -> Any:
    mapped = {i: operand for i, operand in enumerate(operands) if batch.operands[i]}
    return lax.map(lambda item: function(*(item.get(i, operand) for i, operand in enumerate(operands))), mapped)


def _jvp_rule(primals: Sequence[Any], tangents: Sequence[Any], *, call: _Staged) -> tuple[list[Any], list[Any]]:
    """Stages `jax.jvp` of the function, with the tangents as further operands and results."""
    moving = [not isinstance(tangent, Zero) for tangent in tangents]
    floats = [jnp.issubdtype(result.dtype, jnp.floating) for result in call.types]
    indices = list(itertools.compress(range(len(primals)), moving))

    def differentiated(version: Callable[..., Any], axes: Axes, *operands: Array) -> list[Any]:
        def with_moved(moved: dict[int, Any]) -> Any:
            return version(axes, *(moved.get(i, operands[i]) for i in range(len(moving))))

        d_operands = dict(zip(indices, operands[len(moving) :], strict=True))
        results, d_results = jax.jvp(with_moved, [{i: operands[i] for i in indices}], [d_operands])
        return [*results, *itertools.compress(d_results, floats)]

    def doubled(entries: tuple[Any, ...], chosen: list[bool], bit: int = 0) -> tuple[Any, ...]:
        return (*entries, *(entry | bit if bit else entry for entry in itertools.compress(entries, chosen)))

    bit = 1 << max(call.operand_orders).bit_length()
    both = call._replace(
        function=functools.partial(differentiated, call.function),
        types=doubled(call.types, floats),
        batches=tuple(
            batch._replace(operands=doubled(batch.operands, moving), results=doubled(batch.results, floats))
            for batch in call.batches
        ),
        operand_orders=doubled(call.operand_orders, moving, bit),
        result_orders=doubled(call.result_orders, floats, bit),
        primal=call,
        at_once=tuple((platform, functools.partial(differentiated, version)) for platform, version in call.at_once),
    )
    outputs = _split.bind(*primals, *itertools.compress(tangents, moving), call=both)
    results = outputs[: len(floats)]
    d_floats = iter(outputs[len(floats) :])
    zeros = [Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    return results, [next(d_floats) if has else zero for has, zero in zip(floats, zeros, strict=True)]


def _partial_rule(trace: Any, *operands: Any, call: _Staged) -> list[Any]:
    """JAX calls this while linearizing, when the values are known and the tangents are not.

    It computes the values now, and leaves the tangents for later. Without it `jax.linearize` would fail, and
    `grad` would fail here with an internal error instead of the message in `_transpose_rule`.
    """
    results = trace.default_process_primitive(_split, operands, {"call": call})
    if call.primal is None or all(operand.is_known() for operand in operands):
        return results
    values = _partial_rule(trace, *operands[: len(call.primal.operand_orders)], call=call.primal)
    return [*values, *results[len(values) :]]


def _transpose_rule(*args: Any, call: _Staged) -> NoReturn:
    raise TypeError(
        'grad and vjp cannot be applied twice, nor to a rendering with autodiff="forward". For second derivatives use '
        'jax.hessian with implementation="xla" and the default autodiff, or jax.jacfwd twice with autodiff="forward"'
    )


def _lower(context: Any, *operands: Any, call: _Staged) -> Any:
    """Batches the function, and puts a `shard_map` over the mesh axes that no outer `shard_map` has taken."""
    for platform, version in call.at_once:
        if tuple(context.platforms or context.module_context.platforms) == (platform,):
            batches = tuple(batch._replace(mapper=_at_once) for batch in call.batches)
            call = call._replace(function=version, batches=batches)
    mesh = mesh_of(context.avals_in)
    if mesh.empty:  # one device, or the shardings were given to `jit` and not with the arguments
        mesh = finest_mesh(getattr(context.module_context.axis_context, "num_devices", 1))
    free = set(mesh.axis_names) - set(mesh.manual_axes)
    types = [ShapedArray(x.shape, x.dtype, weak_type=x.weak_type) for x in context.avals_in]
    if mesh.size == 1 or not free:
        types = [
            x.update(sharding=x.sharding.update(spec=jax.P())) if x.manual_axis_type.varying else plain
            for x, plain in zip(context.avals_in, types, strict=True)
        ]
        function = _batched(call, ())
        mesh = jax.sharding.get_abstract_mesh()
    else:
        splits = _splits(mesh, call.batches, _layout(call.batches, context.avals_in))
        mesh = mesh.update_axis_types(dict.fromkeys(free, AxisType.Auto))
        function = jax.shard_map(
            _batched(call, splits[-1] if splits and not call.batches[-1].mapper else ()),
            mesh=mesh,
            axis_names=free,
            in_specs=tuple(_specs(splits, [batch.operands for batch in call.batches], len(operands))),
            out_specs=_specs(splits, [batch.results for batch in call.batches], len(call.types)),
            check_vma=False,
        )
    with jax.enable_x64(call.x64), jax.sharding.use_abstract_mesh(mesh):
        return lower_fun(function)(context.replace(avals_in=types), *operands)


def _batched(call: _Staged, axes: Axes) -> Callable[..., Any]:
    function = functools.partial(call.function, axes)
    for batch in reversed(call.batches):
        if batch.mapper:
            function = functools.partial(batch.mapper, batch, function)
    return function


def _specs(splits: Sequence[Axes], present: Sequence[Sequence[bool]], count: int) -> list[jax.P]:
    """The `PartitionSpec` of each of `count` arrays. `present[b][i]` says whether array i has batch axis b."""
    return [jax.P(*(axes or None for axes, has in zip(splits, present, strict=True) if has[i])) for i in range(count)]


def _splits(mesh: AbstractMesh, batches: Sequence[_BatchAxis], layout: Sequence[tuple[Any, Any]]) -> list[Axes]:
    """The mesh axes that each batch is split over.

    Batches keep the axes that were named for them. If none were named, every way to hand the automatic axes to
    the batches is tried, and the one that uses most devices wins. Ties give earlier axes to outer batches.
    """
    given = [
        (entry if isinstance(entry, tuple) else (entry,))
        if entry
        else tuple(x for x in batch.axes if x in mesh.auto_axes)
        for batch, (_, entry) in zip(batches, layout, strict=True)
    ]
    # `spmd_axis_name` may name a number of devices that does not divide the batch, which then stays whole.
    given = [
        axes * (size % math.prod(map(mesh.shape.get, axes)) == 0) for axes, (size, _) in zip(given, layout, strict=True)
    ]
    spare = () if any(batch.axes for batch in batches) else mesh.auto_axes
    takers = sorted((i for i, axes in enumerate(given) if not axes), key=lambda i: not all(batches[i].results))
    options = [
        [(*axes, *(name for name, to in zip(spare, choice, strict=True) if to == i)) for i, axes in enumerate(given)]
        for choice in itertools.product([*takers, None], repeat=len(spare))
    ]

    def devices(splits: list[Axes]) -> int:
        counts = [math.prod(mesh.shape[name] for name in axes) for axes in splits]
        even = all(size % count == 0 for (size, _), count in zip(layout, counts, strict=True))
        return math.prod(counts) if even else 0

    return max(options, key=devices)


_split = Primitive("jaxgs_split")
_split.multiple_results = True
_split.def_abstract_eval(_result_types)
_split.def_impl(functools.partial(compile_and_run, _split))
fancy_primitive_batchers[_split] = _vmap_rule
primitive_jvps[_split] = _jvp_rule
primitive_transposes[_split] = _transpose_rule
custom_partial_eval_rules[_split] = _partial_rule
register_lowering(_split, _lower)

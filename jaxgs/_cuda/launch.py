"""Calls a CUDA kernel from JAX: through XLA on a GPU, and in the emulator on a CPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxgs._cuda import emulator, nvrtc
from jaxgs._cuda.source import Argument, Kernel, Program, specialize
from jaxgs._dispatch.deferred import deferred

_MAX_BLOCKS = 2**31 - 1


def floats(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, jnp.float32)


def launch(
    kernel: Kernel,
    inputs: Mapping[str, Array | Sequence[Array] | None],
    outputs: Mapping[str, ShapeDtypeStruct | Sequence[ShapeDtypeStruct]],
    *,
    emulate: bool,
    accumulate: bool = False,
) -> dict[str, Any]:
    """Runs a kernel and returns its outputs by name. Under any number of `vmap`s it is still one launch.

    Both mappings name members of the kernel's `Arrays`, in their order. With `accumulate` the outputs start as
    zeros; otherwise the kernel must write all of them.
    """
    sources, results = (
        [(member, leaf) for member, tree in arrays.items() for leaf in jax.tree.leaves(tree)]
        for arrays in (inputs, outputs)
    )
    arguments = [Argument(member, x.dtype, x.size, (), written=False) for member, x in sources]
    arguments += [Argument(member, x.dtype, x.size, (), True, accumulate) for member, x in results]
    shapes = [shape for _, shape in results]
    flat = iter(_batchable(kernel, arguments, shapes, (), emulate, *(array for _, array in sources)))
    return {member: jax.tree.map(lambda _: next(flat), tree) for member, tree in outputs.items()}


def _batchable(
    kernel: Kernel,
    arguments: list[Argument],
    shapes: list[ShapeDtypeStruct],
    batch: tuple[int, ...],
    emulate: bool,
    *arrays: Array,
) -> list[Array]:
    """The launch for a `batch`, with a rule that makes another `vmap` one more axis of it."""

    @jax.custom_batching.custom_vmap
    def call(*arrays: Array) -> list[Array]:
        zeros = [jnp.zeros((*batch, *shape.shape), shape.dtype) for shape in shapes]
        if not math.prod(batch):
            return zeros
        program = specialize(kernel, arguments, batch)
        if program.blocks > _MAX_BLOCKS:
            raise ValueError(f"a launch may have {_MAX_BLOCKS} blocks, got {program.blocks}: map over fewer items")
        # Empty arrays are not passed.
        results = [array for array in zeros if array.size]
        initial = results if arguments[-1].accumulated else []
        run = functools.partial(_emulate if emulate else run_on_gpu, program, jax.eval_shape(lambda: results))
        filled = iter(deferred(run, results, [array for array in arrays if array.size], initial))
        return [next(filled) if array.size else array for array in zeros]

    @call.def_vmap
    def _(size: int, batched: list[bool], *arrays: Array) -> tuple[list[Array], list[bool]]:
        has_axis = [*batched, *[True] * len(shapes)]
        outer = [each._replace(batched=(has, *each.batched)) for each, has in zip(arguments, has_axis, strict=True)]
        return _batchable(kernel, outer, shapes, (size, *batch), emulate, *arrays), [True] * len(shapes)

    return call(*arrays)


def _emulate(program: Program, results: list[ShapeDtypeStruct], inputs: list[Array], initial: list[Array]) -> Any:
    return jax.pure_callback(functools.partial(emulator.load(program), results), results, inputs, initial)


def run_on_gpu(program: Program, results: list[ShapeDtypeStruct], inputs: list[Array], initial: list[Array]) -> Any:
    """Has XLA launch the program's PTX, so that no host code need be built. `initial` become the results, if given.

    XLA has tests for this custom call but promises nothing of it. This is the only place that knows its form, and
    a trial of `jaxgs._cuda.device.column_sums` tries it first.
    """
    ptx = nvrtc.compile_ptx(program).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    config = (
        f'{{name = "{program.name}", kernel_type = "ptx", kernel_data = "{ptx}", shared_mem_bytes = 0, '
        f"grid_x = {program.blocks}, grid_y = 1, grid_z = 1, block_x = {program.threads}, block_y = 1, block_z = 1}}"
    )
    return jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        results,
        input_output_aliases={len(inputs) + i: i for i in range(len(initial))},
        custom_call_api_version=2,
        legacy_backend_config=config,
    )(*inputs, *initial)

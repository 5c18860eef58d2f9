"""Launches the GPU's compositing kernels with Mosaic GPU.

A program is one warpgroup of 128 threads, which take turns to hold two neighbouring pixels. One
register of a warp is then a strip of 64 pixels. Mosaic GPU has neither a scalar atomic nor a
reduction within a warp, so those two are written with shuffles, below Pallas. No interpreter can run
them: there, plain sums and maxima stand in.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.mosaic.gpu import utils
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, llvm, vector

from jaxgs.kernels.blend import Rule, Tiles, Trail
from jaxgs.kernels.gpu import composite

_PAIR = 2
_MIN_PIXELS = 128 * _PAIR
_ADD_FROM_FIRST_LANE = """{
    .reg .u32 lane;
    .reg .pred first;
    mov.u32 lane, %laneid;
    setp.eq.u32 first, lane, 0;
    @first red.relaxed.gpu.global.add.f32 [$0], $1;
}"""


def forward(
    interpret: Any, rule: Rule, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    coords, *state = _widen((tiles.coords, image, transmittance))
    results = composite.forward(
        functools.partial(_launch, interpret), rule, tiles._replace(coords=coords), table, *state
    )
    return _narrow(results, tiles)


def backward(
    interpret: Any, rule: Rule, tiles: Tiles, table: Array, cotangent: Array, trail: Trail, sums: Array
) -> tuple[Trail, Array]:
    coords, cotangent, trail = _widen((tiles.coords, cotangent, trail))
    launch = functools.partial(_launch, interpret)
    trail, sums = composite.backward(launch, rule, tiles._replace(coords=coords), table, cotangent, trail, sums)
    return _narrow(trail, tiles), sums


def _widen(arrays: Any) -> Any:
    """Gives an 8×8 tile a pair of pixels for every thread. The new ones are opaque."""
    return jax.tree.map(lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _MIN_PIXELS)]), arrays)


def _narrow(arrays: Any, tiles: Tiles) -> Any:
    return jax.tree.map(lambda x: x[..., : tiles.coords.shape[2]], arrays)


def _launch(
    interpret: Any, program: Callable[..., None], name: str, count: int, pixels: int, inputs: Any, updated: Any
) -> tuple[Array, ...]:
    """`interpret=True` is Pallas's plain interpreter, which is fast. `InterpretGPUParams` select Mosaic's own."""
    threads = composite.Threads(_add_sum_in_turn)
    if interpret is True:
        return composite.call_in_place(program, threads, count, inputs, updated, interpret=True)
    if not interpret:
        layout = plgpu.Layout.WG_STRIDED((pixels,), vec_size=_PAIR)
        threads = composite.Threads(
            add_sum=functools.partial(_add_sum, layout),
            load=lambda ref, *index: plgpu.load(ref.at[index], layout=layout, optimized=False),
            pin=lambda values: plgpu.layout_cast(values, layout),
            strip_peak=functools.partial(_strip_peak, layout),
        )
    leaves, structure = jax.tree.flatten((inputs, updated))
    refs = tuple(map(jax.new_ref, updated))
    plgpu.kernel(
        lambda *refs: program(threads, lax.axis_index("program"), *jax.tree.unflatten(structure, refs)),
        grid=(count,),
        grid_names=("program",),
        compiler_params=plgpu.CompilerParams(approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane),
        interpret=interpret or None,
        kernel_name=name,
    )(*leaves[: -len(refs)], *refs)
    return tuple(map(jax.freeze, refs))


def _add_sum_in_turn(ref: Any, row: Array, column: Any, terms: Array) -> None:
    """Interpreters run one program after another."""
    ref[row, column] += jnp.sum(terms)


def _add_sum(layout: Any, ref: Any, row: Array, column: Any, terms: Array) -> None:
    @plgpu.inline_mgpu(arg_types=(plgpu.RefType(), layout))
    def add(_: Any, target: Any, terms: Any) -> None:
        total = _across_warp(arith.addf, functools.reduce(arith.addf, terms.registers.flat))
        operands = [utils.memref_ptr(target), total]
        llvm.inline_asm(ir.Type.parse("!llvm.void"), operands, _ADD_FROM_FIRST_LANE, "l,f", has_side_effects=True)

    add(ref.at[row, pl.ds(column, 1)], terms)


def _strip_peak(layout: Any, alpha: Array) -> Array:
    @plgpu.inline_mgpu(arg_types=(layout,), return_type=plgpu.ShapeDtypeStruct(alpha.shape, alpha.dtype, layout))
    def peak(_: Any, alpha: Any) -> Any:
        registers = np.empty_like(alpha.registers)
        for index, pair in np.ndenumerate(alpha.registers):
            registers[index] = vector.broadcast(pair.type, _across_warp(arith.maximumf, pair))
        return mgpu.FragmentedArray(_registers=registers, _layout=alpha.layout, _is_signed=None)

    return peak(alpha)


def _across_warp(combine: Callable[[Any, Any], Any], pair: Any) -> Any:
    """Reduces the pairs of a warp's 32 threads. Each of them gets the result."""
    result = combine(*(vector.extract(pair, [], [i]) for i in range(_PAIR)))
    for distance in (1, 2, 4, 8, 16):
        result = combine(result, utils.shfl_bfly(result, distance))
    return result

"""Launches the GPU's compositing kernels with Mosaic GPU.

A program is one warpgroup of 128 threads, which take turns to hold two neighbouring pixels. One
register of a warp is then a strip of 64 pixels, or one block of a tile with boxed lists.

Mosaic GPU has no scalar atomic, no gather or scatter and no operations on a single warp, so those are written below
Pallas. No interpreter can run them: there, plain sums and maxima stand in, and each warp is a program.

Every thread computes a scalar for itself. With boxed lists, scalars differ between warps, and so do
the lengths of loops. That is sound only while those loops hold no barrier, so these kernels turn off
Pallas's own barriers and must not reduce over a whole program.
"""

import functools
from collections.abc import Callable, Sequence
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
from jaxlib.mlir.dialects import arith, llvm, memref, vector

from jaxgs._dispatch import primitives
from jaxgs._dispatch.varying import shape_like
from jaxgs.splatting.backends.pallas import gpu, gpu_boxed, warp
from jaxgs.splatting.compositing import PixelState, Thresholds, Tiles

_PAIR = 2
_MIN_PIXELS = 128 * _PAIR
# Adds $3 at the address $0 + $1 · $2, unless the lane has no address or nothing to add.
_ADD_TO_ROW = """{
    .reg .pred wanted;
    .reg .u64 address;
    setp.ne.u64 wanted, $0, 0;
    setp.neu.and.f32 wanted, $3, 0f00000000, wanted;
    mad.wide.s32 address, $1, $2, $0;
    @wanted red.relaxed.gpu.global.add.f32 [address], $3;
}"""
_FLOAT_BYTES = 4
_SCALAR = plgpu.Layout.WG_SPLAT(())


def forward(
    interpret: Any, thresholds: Thresholds, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    coords, *state = _widen((tiles.coords, image, transmittance))
    results = gpu.forward(
        functools.partial(_launch, interpret), thresholds, tiles._replace(coords=coords), table, *state
    )
    return _narrow(results, tiles)


def backward(
    interpret: Any, thresholds: Thresholds, tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array
) -> tuple[PixelState, Array]:
    coords, d_image, after = _widen((tiles.coords, d_image, after))
    launch = functools.partial(_launch, interpret)
    after, sums = gpu.backward(launch, thresholds, tiles._replace(coords=coords), table, d_image, after, sums)
    return _narrow(after, tiles), sums


def forward_boxed(interpret: Any, *args: Any) -> Any:
    return gpu_boxed.forward(*_launch_by_warps(interpret, overwrites=True), *args)


def backward_boxed(interpret: Any, *args: Any) -> Any:
    return gpu_boxed.backward(*_launch_by_warps(interpret), *args)


def _launch_by_warps(interpret: Any, overwrites: bool = False) -> tuple[gpu.Launch, int]:
    """The launch for boxed lists, and the pixels of each of its programs."""
    owned = gpu_boxed.BLOCK_PIXELS if interpret is True else gpu_boxed.TILE_PIXELS
    return functools.partial(_launch, interpret, barriers=False, overwrites=overwrites), owned


def _widen(arrays: Any) -> Any:
    """Gives an 8×8 tile a pair of pixels for every thread. The new ones are opaque."""
    return jax.tree.map(lambda x: jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _MIN_PIXELS)]), arrays)


def _narrow(arrays: Any, tiles: Tiles) -> Any:
    return jax.tree.map(lambda x: x[..., : tiles.coords.shape[2]], arrays)


def _launch(
    interpret: Any,
    program: Callable[..., None],
    name: str,
    count: int,
    pixels: int,
    inputs: Any,
    updated: Any,
    barriers: bool = True,
    overwrites: bool = False,
) -> tuple[Array, ...]:
    """`interpret=True` is Pallas's plain interpreter, which is fast. `InterpretGPUParams` select Mosaic's own.

    `gpu.call_in_place` describes `overwrites`.
    """
    threads = gpu.Threads(_add_sums_in_turn)
    if not isinstance(plain_arithmetic := primitives.load("plain_arithmetic"), str):
        threads = threads._replace(call=plain_arithmetic.call)
    if interpret is True:
        return gpu.call_in_place(program, threads, count, inputs, updated, overwrites, interpret=True)
    if not interpret:
        layout = plgpu.Layout.WG_STRIDED((pixels,), vec_size=_PAIR)
        threads = threads._replace(
            add_sums=_add_sums,
            subtotal=_scalar(functools.partial(_within_thread, arith.addf), layout, dtype=np.float32),
            gather=functools.partial(_gather, layout),
            scatter=functools.partial(_scatter, layout),
            load=lambda ref, *index: plgpu.load(ref.at[index], layout=layout, optimized=False),
            pin=lambda values: plgpu.layout_cast(values, layout),
            strip_peak=functools.partial(_strip_peak, layout),
            warp_pixels=_warp_pixels,
            warp_max=functools.partial(_warp_max, layout),
            lane=lambda: _thread() & (warp.LANES - 1),
            ballot=_ballot,
        )
    leaves, structure = jax.tree.flatten((inputs, updated))
    refs = () if overwrites else tuple(map(jax.new_ref, updated))
    outputs = plgpu.kernel(
        lambda *refs: program(threads, lax.axis_index("program"), *jax.tree.unflatten(structure, refs)),
        out_type=tuple(map(shape_like, updated)) if overwrites else (),
        grid=(count,),
        grid_names=("program",),
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=not barriers
        ),
        interpret=interpret or None,
        kernel_name=name,
    )(*leaves[: -len(updated)], *refs)
    return tuple(outputs if overwrites else map(jax.freeze, refs))


def _add_sums_in_turn(row: Array, sums: Sequence[gpu.Sums]) -> None:
    """Interpreters run one program after another."""
    for ref, column, subtotals in sums:
        for i, total in enumerate(subtotals):
            ref[row, column + i] += total


def _add_sums(row: Array, sums: Sequence[gpu.Sums]) -> None:
    """The warp sums all columns together, which leaves each in one lane. One atomic then adds them all."""
    tops = [ref.at[0, pl.ds(column, len(subtotals))] for ref, column, subtotals in sums]
    subtotals = [subtotal for each in sums for subtotal in each.subtotals]

    @plgpu.inline_mgpu(arg_types=(_SCALAR, *[plgpu.RefType()] * len(tops), *[_SCALAR] * len(subtotals)))
    def add(_: Any, row: Any, *arguments: Any) -> None:
        operations = warp.Operations(utils.shfl_bfly, _pick, arith.addf, _integer)
        total, index = warp.scatter_sums(operations, [each.registers.item() for each in arguments[len(sums) :]])
        # A lane's column is the same for every row, so the compiler finds its top and its stride outside the loop.
        address, stride = utils.c(0, ir.IntegerType.get_signless(64)), _integer(0)
        for top, each in zip(arguments, sums, strict=False):
            is_here = arith.cmpi(arith.CmpIPredicate.ult, index, _integer(len(each.subtotals)))
            pointer = utils.getelementptr(utils.memref_ptr(top), [index], ir.F32Type.get())
            address = arith.select(is_here, llvm.ptrtoint(address.type, pointer), address)
            stride = arith.select(is_here, _integer(_FLOAT_BYTES * each.ref.shape[1]), stride)
            index = arith.subi(index, _integer(len(each.subtotals)))
        operands = [address, row.registers.item(), stride, total]
        llvm.inline_asm(ir.Type.parse("!llvm.void"), operands, _ADD_TO_ROW, "l,r,r,f", has_side_effects=True)

    add(row, *tops, *subtotals)


def _gather(layout: Any, ref: Any, rows: Array, column: Any) -> Array:
    """For one pair of pixels in each thread, which loads them as two scalars."""

    def load(which: int) -> Array:
        row = _scalar(lambda rows: _numbers(rows.registers.item())[which], layout)(rows)
        return plgpu.layout_cast(jnp.broadcast_to(ref[row, column], rows.shape), layout)

    is_first = (plgpu.broadcasted_iota(jnp.int32, rows.shape, 0, layout=layout) & 1) == 0
    return jnp.where(is_first, load(0), load(1))


def _scatter(layout: Any, ref: Any, rows: Array, column: Any, values: Array) -> None:
    @plgpu.inline_mgpu(arg_types=(plgpu.RefType(), layout, layout))
    def store(_: Any, target: Any, rows: Any, values: Any) -> None:
        for pairs in zip(rows.registers.flat, values.registers.flat, strict=True):
            for row, value in zip(*map(_numbers, pairs), strict=True):
                with utils.when(arith.cmpi(arith.CmpIPredicate.slt, row, _integer(ref.shape[0]))):
                    memref.store(value, target, [arith.index_cast(ir.IndexType.get(), row)])

    store(ref.at[:, column], rows, values)


def _strip_peak(layout: Any, alpha: Array) -> Array:
    @plgpu.inline_mgpu(arg_types=(layout,), return_type=plgpu.ShapeDtypeStruct(alpha.shape, alpha.dtype, layout))
    def peak(_: Any, alpha: Any) -> Any:
        registers = np.empty_like(alpha.registers)
        for index, pair in np.ndenumerate(alpha.registers):
            registers[index] = vector.broadcast(pair.type, _warp_peak(pair))
        return mgpu.FragmentedArray(_registers=registers, _layout=alpha.layout, _is_signed=None)

    return peak(alpha)


def _warp_peak(pair: Any) -> Any:
    """The largest in the pairs of a warp's 32 threads. Each of them gets the result."""
    result = arith.maximumf(*_numbers(pair))
    for distance in (1, 2, 4, 8, 16):
        result = arith.maximumf(result, utils.shfl_bfly(result, distance))
    return result


def _warp_pixels(pixels: Any) -> tuple[Array, int]:
    count = warp.LANES * _PAIR
    return pixels.start + lax.div(_thread(), warp.LANES) * count, count


def _thread() -> Array:
    return _scalar(utils.thread_idx)()


def _warp_max(layout: Any, values: Array) -> Array:
    def emit(values: Any) -> Any:
        return _instruction("redux.sync.max.s32 $0, $1, -1;", "=r,r", _within_thread(arith.maxsi, values))

    return _scalar(emit, layout)(values)


def _ballot(flag: Array) -> Array:
    return _scalar(lambda x: _instruction("vote.sync.ballot.b32 $0, $1, -1;", "=r,b", x.registers.item()), _SCALAR)(
        flag
    )


def _scalar(emit: Callable[..., Any], *layouts: Any, dtype: Any = np.int32) -> Callable[..., Array]:
    """A Pallas function to a scalar, from one that emits MLIR for arguments with these `layouts`."""

    @plgpu.inline_mgpu(arg_types=layouts, return_type=plgpu.ShapeDtypeStruct((), np.dtype(dtype), _SCALAR))
    def function(_: Any, *arguments: Any) -> Any:
        return mgpu.FragmentedArray.splat(emit(*arguments), (), is_signed=utils.is_signed(dtype))

    return function


def _instruction(ptx: str, constraints: str, operand: Any) -> Any:
    """An instruction that a whole warp runs together. As a side effect, it is not moved into a branch."""
    return llvm.inline_asm(ir.IntegerType.get_signless(32), [operand], ptx, constraints, has_side_effects=True)


def _within_thread(combine: Callable[[Any, Any], Any], values: Any) -> Any:
    """Reduces the part of a vector that each thread holds."""
    return combine(*_numbers(functools.reduce(combine, values.registers.flat)))


def _numbers(pair: Any) -> list[Any]:
    return [vector.extract(pair, [], [i]) for i in range(_PAIR)]


def _pick(bit: int, if_unset: Any, if_set: Any) -> Any:
    is_set = arith.cmpi(arith.CmpIPredicate.ne, arith.andi(utils.thread_idx(), _integer(bit)), _integer(0))
    return arith.select(is_set, if_set, if_unset)


def _integer(value: int) -> Any:
    return utils.c(value, ir.IntegerType.get_signless(32))

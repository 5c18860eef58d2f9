"""Launches the GPU's compositing kernels with Pallas's Triton back end.

On the way back a thread has eight pixels, so a 16×16 tile is a single warp, whose sums need shuffles
but no barrier. On the way forward it has four, since the unrolled loads need the registers.
With boxed lists every program is a single warp, which has one block of pixels on the way forward: with
two, the unrolled loads spill. Surfaces take more registers, so on the way back their warp has one block too.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.experimental.pallas.triton as pltriton
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxgs._dispatch import primitives
from jaxgs.splatting.backends.pallas import gpu, gpu_boxed
from jaxgs.splatting.backends.pallas.gpu_boxed import BLOCK_PIXELS, TILE_PIXELS
from jaxgs.splatting.backends.pallas.warp import LANES
from jaxgs.splatting.options import RenderOptions

_FORWARD_WARP_PIXELS = 128
_BACKWARD_WARP_PIXELS = 256


def forward(interpret: bool, *args: Any) -> Any:
    return gpu.forward(functools.partial(_launch, interpret, _FORWARD_WARP_PIXELS), *args)


def backward(interpret: bool, *args: Any) -> Any:
    return gpu.backward(functools.partial(_launch, interpret, _BACKWARD_WARP_PIXELS), *args)


def forward_boxed(interpret: bool, *args: Any) -> Any:
    launch = functools.partial(_launch, interpret, BLOCK_PIXELS, fuse=True, overwrites=True)
    return gpu_boxed.forward(launch, BLOCK_PIXELS, *args)


def backward_boxed(interpret: bool, options: RenderOptions, *args: Any) -> Any:
    owned = BLOCK_PIXELS if options.has_surfaces else TILE_PIXELS
    return gpu_boxed.backward(functools.partial(_launch, interpret, owned, fuse=True), owned, options, *args)


def _launch(
    interpret: bool,
    warp_pixels: int,
    program: Callable[..., None],
    name: str,
    count: int,
    pixels: int,
    inputs: Any,
    updated: Any,
    fuse: bool = False,
    overwrites: bool = False,
) -> tuple[Array, ...]:
    """`fuse` rounds a product and a sum only once. `gpu.call_in_place` describes `overwrites`."""
    params = pltriton.CompilerParams(num_warps=pl.cdiv(pixels, warp_pixels), num_stages=1)
    options = {"compiler_params": params, "interpret": interpret, "name": name}
    threads = gpu.Threads(functools.partial(_add_sums, interpret), scatter=_scatter)
    if fuse and not interpret:
        threads = threads._replace(multiply_add=_fused_multiply_add)
    return gpu.call_in_place(program, threads, count, inputs, updated, overwrites, **options)


def _fused_multiply_add(*operands: Array) -> Array:
    """XLA compiles Triton kernels with every product rounded, which takes two instructions for this one."""
    vectors = jnp.broadcast_arrays(*operands)
    result = jax.ShapeDtypeStruct(vectors[0].shape, jnp.float32)
    return pltriton.elementwise_inline_asm(
        "fma.rn.f32 $0, $1, $2, $3;", args=vectors, constraints="=f,f,f,f", pack=1, result_shape_dtypes=[result]
    )[0]


def _scatter(ref: Any, rows: Array, column: Any, values: Array) -> None:
    pltriton.store(ref.at[rows, column], values, mask=rows < ref.shape[0])


def _add_sums(interpret: bool, row: Array, sums: Sequence[gpu.Sums]) -> None:
    """One atomic for each array, in which a lane adds a column."""
    relaxed = primitives.load("relaxed_atomics")
    atomic_add = pltriton.atomic_add if interpret or isinstance(relaxed, str) else relaxed.atomic_add
    index = lax.iota(jnp.int32, LANES)
    for ref, column, subtotals in sums:
        totals = jnp.zeros(index.shape, jnp.float32)
        for i, total in enumerate(subtotals):
            totals = jnp.where(index == i, total, totals)
        # The mask also keeps the spare lanes inside the row. The interpreter takes no mask, and drops what is outside.
        atomic_add(ref, (row, column + index), totals, mask=None if interpret else totals != 0)

"""Launches the GPU's compositing kernels with Pallas's Triton back end.

On the way back a thread has eight pixels, so a 16×16 tile is a single warp, whose sums need shuffles
but no barrier. On the way forward it has four, since the unrolled loads need the registers.
With boxed lists every program is a single warp, which has one block of pixels on the way forward: with
two, the unrolled loads spill.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.experimental.pallas.triton as pltriton
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from jaxgs.splatting.backends.pallas import gpu, gpu_boxed
from jaxgs.splatting.backends.pallas.gpu_boxed import BLOCK_PIXELS, TILE_PIXELS

_FORWARD_WARP_PIXELS = 128
_BACKWARD_WARP_PIXELS = 256


def forward(interpret: bool, *args: Any) -> Any:
    return gpu.forward(functools.partial(_launch, interpret, _FORWARD_WARP_PIXELS), *args)


def backward(interpret: bool, *args: Any) -> Any:
    return gpu.backward(functools.partial(_launch, interpret, _BACKWARD_WARP_PIXELS), *args)


def forward_boxed(interpret: bool, *args: Any) -> Any:
    launch = functools.partial(_launch, interpret, BLOCK_PIXELS, fuse=True, overwrites=True)
    return gpu_boxed.forward(launch, BLOCK_PIXELS, *args)


def backward_boxed(interpret: bool, *args: Any) -> Any:
    launch = functools.partial(_launch, interpret, TILE_PIXELS, fuse=True)
    return gpu_boxed.backward(launch, TILE_PIXELS, *args)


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
    threads = gpu.Threads(functools.partial(_add_sums, interpret))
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


def _add_sums(interpret: bool, ref: Any, row: Array, column: Any, vectors: Sequence[Array]) -> None:
    """One atomic for all sums: Pallas gives each atomic acquire-release order, so the warp waits for every one."""
    index = lax.iota(jnp.int32, pl.next_power_of_2(len(vectors)))
    totals = jnp.zeros(index.shape, jnp.float32)
    for i, terms in enumerate(vectors):
        totals = jnp.where(index == i, jnp.sum(terms), totals)
    # The mask also keeps the padding inside the row. The interpreter takes no mask, and drops what is outside.
    pltriton.atomic_add(ref, (row, column + index), totals, mask=None if interpret else totals != 0)

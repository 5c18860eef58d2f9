"""Launches the GPU's compositing kernels with Pallas's Triton back end.

On the way back a thread has eight pixels, so a 16×16 tile is a single warp, whose sums need shuffles
but no barrier. On the way forward it has four, since the unrolled loads need the registers.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax.experimental.pallas.triton as pltriton
import jax.numpy as jnp
from jax import Array
from jax.experimental import pallas as pl

from jaxgs.kernels.gpu import composite

_FORWARD_WARP_PIXELS, _BACKWARD_WARP_PIXELS = 128, 256


def forward(interpret: bool, *args: Any) -> Any:
    return composite.forward(functools.partial(_launch, interpret, _FORWARD_WARP_PIXELS), *args)


def backward(interpret: bool, *args: Any) -> Any:
    return composite.backward(functools.partial(_launch, interpret, _BACKWARD_WARP_PIXELS), *args)


def _launch(
    interpret: bool,
    warp_pixels: int,
    program: Callable[..., None],
    name: str,
    count: int,
    pixels: int,
    inputs: Any,
    updated: Any,
) -> tuple[Array, ...]:
    params = pltriton.CompilerParams(num_warps=pl.cdiv(pixels, warp_pixels), num_stages=1)
    options = {"compiler_params": params, "interpret": interpret, "name": name}
    return composite.call_in_place(program, composite.Threads(_add_sum), count, inputs, updated, **options)


def _add_sum(ref: Any, row: Array, column: Any, terms: Array) -> None:
    pltriton.atomic_add(ref, (row, jnp.int32(column)), jnp.sum(terms))

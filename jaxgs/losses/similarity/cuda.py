"""The structural similarity of two `[H,W,C]` images, with its gradient from the same CUDA kernel."""

from pathlib import Path

import numpy as np
from jax import Array

from jaxgs._cuda.launch import floats, launch
from jaxgs._cuda.source import Kernel
from jaxgs.losses.similarity.mix import Weights, by_name
from jaxgs.losses.similarity.window import C1, C2, TAPS, WINDOW

_STRIP_ROWS = 64  # of a warp, which reads twenty more. Longer strips would leave too few warps for a small image
_WARPS = 4
_REGISTERS = 168


def value(image: Array, other: Array, weights: Weights, on_cpu: bool) -> Array:
    return _launch(image, other, weights, False, on_cpu)[0]


def value_and_gradient(image: Array, other: Array, weights: Weights, on_cpu: bool) -> tuple[Array, Array]:
    """The gradient is in `image`."""
    return _launch(image, other, weights, True, on_cpu)


def _launch(image: Array, other: Array, weights: Weights, gradient: bool, on_cpu: bool) -> tuple[Array, Array]:
    height, width, channels = image.shape
    columns = 32 - (WINDOW - 1) * gradient
    blocks = -(-(-(-height // _STRIP_ROWS) * -(-width // columns) * channels) // _WARPS)
    constants = {"height": height, "width": width, "channels": channels, "strip_rows": _STRIP_ROWS, "c1": C1, "c2": C2}
    constants |= {f"tap{i}": TAPS[i] for i in range(WINDOW // 2 + 1)} | {"gradient": gradient}
    constants |= {"ssim_weight": float(weights.ssim), "l1_weight": float(weights.l1), "bytes": other.dtype == np.uint8}
    kernel = Kernel(Path(__file__).with_name("ssim.cu"), blocks, 32 * _WARPS, constants, _REGISTERS)
    outputs = {"sums": floats(blocks * _WARPS), "d_image": floats(height * gradient, width, channels)}
    sums, d_image = launch(kernel, by_name(image, other), outputs, emulate=on_cpu).values()
    return sums.sum(), d_image

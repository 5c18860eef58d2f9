"""The CUDA kernels for two steps of binning."""

from __future__ import annotations

import functools
import math
from pathlib import Path

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxgs._common import radix
from jaxgs._cuda.launch import launch
from jaxgs._cuda.source import Kernel
from jaxgs.splatting.binning import bins
from jaxgs.splatting.tiling import TileGrid

_THREADS = 256
_SMALLEST_NORMAL = 2.0**-126  # a GPU takes a smaller float32 for 0


def on(on_cpu: bool) -> bins.Steps:
    return bins.Steps(functools.partial(_measure, on_cpu), functools.partial(_expand, on_cpu))


def exponent_min(alpha_min: float) -> float:
    """The exponent of 2 under which alpha counts as 0."""
    return math.log2(max(alpha_min, _SMALLEST_NORMAL))


def _measure(
    on_cpu: bool, grid: TileGrid, alpha_min: float, splats: Array, depths: Array
) -> tuple[Array, Array, Array]:
    count = len(splats)
    shifts = bins.shifts(grid)
    constants = {
        "count": count,
        "width": grid.width,
        "height": grid.height,
        "exponent_min": exponent_min(alpha_min),
        "finest_shift": shifts[0],
        "sizes": len(shifts),
    }
    kernel = Kernel(Path(__file__).with_name("measure.cu"), -(-count // _THREADS), _THREADS, constants)
    outputs = {
        "boxes": ShapeDtypeStruct((count, 2), jnp.int32),
        "keys": ShapeDtypeStruct((count,), jnp.uint32),
        "pairs": ShapeDtypeStruct((len(shifts), kernel.blocks * _THREADS // 32), jnp.int32),
    }
    boxes, keys, pairs = launch(kernel, {"splats": splats, "depths": depths}, outputs, emulate=on_cpu).values()
    return boxes, keys, pairs


def _expand(on_cpu: bool, grid: TileGrid, capacity: int, ranked: bins.Ranked) -> tuple[Array, Array]:
    key = radix.key_type(grid.tiles)
    constants = {
        "count": len(ranked.ids),
        "capacity": capacity,
        "tiles": grid.tiles,
        "columns": grid.columns,
        "key_bytes": key.itemsize,
    }
    kernel = Kernel(Path(__file__).with_name("expand.cu"), -(-capacity // _THREADS), _THREADS, constants)
    outputs = {"pair_bins": ShapeDtypeStruct((capacity,), key), "pair_ids": ShapeDtypeStruct((capacity,), jnp.int32)}
    pair_bins, pair_ids = launch(kernel, ranked._asdict(), outputs, emulate=on_cpu).values()
    return pair_bins, pair_ids

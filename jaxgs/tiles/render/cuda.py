"""`calc_render` on the CUDA compositor of `render`, with a warp for each strip of 64 pixels.

A warp cannot see whether its tile's other strips are opaque. So a first launch, with no channels, finds where each
pixel's transmittance falls under the clip, and the second blends each tile's list up to the last of those places.
"""

import math
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxgs._cuda.launch import floats, launch
from jaxgs._cuda.source import Kernel
from jaxgs.splatting.compositing import GROUP, STRIP, Thresholds, Tiles
from jaxgs.splatting.primitives.gaussian import SPLAT

_WARPS = 4
_BATCH = 8
_REGISTERS = 128


def forward(on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array) -> tuple[Array, Array, Array]:
    if thresholds.tile_transmittance_min:
        tiles = tiles._replace(ends=_clipped_ends(on_cpu, thresholds, tiles, table[:, :SPLAT]))
    image, transmittance, taken = _blend(on_cpu, thresholds, tiles, table, thresholds.pixel_stop)
    return image.swapaxes(1, 2), transmittance, taken


def backward(
    on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, transmittance: Array, taken: Array, d_image: Array
) -> Array:
    sums = {"sums_columns": True, "summed_channels": table.shape[1] - SPLAT}
    sums |= {"absolute": False, "sums_rays": False, "uses_depth": False}
    kernel = _kernel("strips_backward.cu", thresholds, tiles, table, pixel_stop=0.0, **sums)
    inputs = _inputs(tiles, table) | {
        "d_images": d_image.swapaxes(1, 2),
        "transmittance": transmittance,
        "taken": taken,
    }
    outputs = {"d_splats": floats(len(table), SPLAT), "d_values": floats(len(table), table.shape[1] - SPLAT)}
    return jnp.concatenate(list(launch(kernel, inputs, outputs, emulate=on_cpu, accumulate=True).values()), axis=1)


def _clipped_ends(on_cpu: bool, thresholds: Thresholds, tiles: Tiles, splats: Array) -> Array:
    """Where each tile stops: before the first group, or lone entry, that finds all its pixels opaque."""
    _, transmittance, taken = _blend(on_cpu, thresholds, tiles, splats, thresholds.tile_stop)
    length = tiles.ends - tiles.starts
    needed = taken.max(axis=1) - tiles.starts
    tested = jnp.where(needed > length - length % GROUP, needed, needed + -needed % GROUP)
    return jnp.where(transmittance.max(axis=1) < thresholds.tile_stop, tiles.starts + tested, tiles.ends)


def _blend(on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, stop: float) -> tuple[Array, Array, Array]:
    kernel = _kernel("strips_forward.cu", thresholds, tiles, table, pixel_stop=stop)
    pixels = len(tiles.coords), tiles.coords.shape[2]
    outputs = {
        "images": floats(*pixels, table.shape[1] - SPLAT),
        "alpha": floats(*pixels),
        "transmittance": floats(*pixels),
        "taken": ShapeDtypeStruct(pixels, jnp.int32),
    }
    image, _, transmittance, taken = launch(kernel, _inputs(tiles, table), outputs, emulate=on_cpu).values()
    return image, transmittance, taken


def _inputs(tiles: Tiles, table: Array) -> dict[str, Any]:
    lists = {name: getattr(tiles, name) for name in ("ids", "starts", "ends", "order", "coords")}
    return lists | {"bounds": table[:, :SPLAT], "values": table[:, SPLAT:]}


def _kernel(file: str, thresholds: Thresholds, tiles: Tiles, table: Array, **more: float) -> Kernel:
    strips = tiles.coords.shape[2] // STRIP
    warps = min(strips, _WARPS)
    layout = {"pixels": STRIP // 32, "batch": _BATCH, "warps": warps, "strips": strips, "groups": 1}
    channels = {"channels0": table.shape[1] - SPLAT, "channels1": 0, "channels2": 0}
    plain = {"primitive": 0, "surfaces": False, "near": 0.0, "ray_planes": 0}
    constants = {**layout, **channels, **plain, **more, "exponent_min": math.log2(thresholds.strip_alpha_min)}
    return Kernel(
        Path(__file__).with_name(file), len(tiles.coords) * strips // warps, 32 * warps, constants, _REGISTERS
    )

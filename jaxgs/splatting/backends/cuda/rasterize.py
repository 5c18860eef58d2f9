"""Bins in one pass, and composites with a kernel in which each warp culls and blends by itself."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxgs._cuda.launch import floats, launch
from jaxgs._cuda.source import Kernel
from jaxgs.splatting.backends.cuda import bin_steps
from jaxgs.splatting.backends.cuda.tuning import Shape, Tuning
from jaxgs.splatting.backends.record import (
    Cotangents,
    Gradients,
    Layers,
    Pictures,
    Wanted,
    at_positions,
    blend_settings,
    dual_picture_shapes,
    picture_shapes,
    pictures_in,
)
from jaxgs.splatting.binning import bins
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.tiling import TileGrid

_TILE = 32  # as in patch.h
_ARRAYS = 3  # the most arrays of values in one call: colours, depths or normals, and features
# More channels are split into groups, each with warps of its own. Registers bound the first number, and shared
# memory the second.
_FORWARD_CHANNELS = 16
_BACKWARD_CHANNELS = 8
# In forward mode a warp holds each channel for each tangent, so tangents are split into groups too.
_TANGENT_CHANNELS = 4
_TANGENTS = 6
_SURFACE_TANGENTS = 3
# Registers of a thread. Left to itself, the assembler spills in order to fit one more block on a multiprocessor.
_FORWARD_REGISTERS = 80
_BACKWARD_REGISTERS = 128
_WIDE_REGISTERS = 168
_TANGENT_REGISTERS = 255


class Residuals(NamedTuple):
    lists: bins.Lists
    transmittance: Array
    taken: Array  # one more than the position in the lists of each pixel's last contributor
    at_median: Array | None  # the same for its median depth, if the options have surfaces


def make_lists(tuning: Tuning, on_cpu: bool, options: RenderOptions, splats: Array, depths: Array) -> bins.Lists:
    grid = TileGrid(options.width, options.height, _TILE)
    return bins.make_lists(
        splats,
        depths,
        grid,
        options.alpha_min,
        bins.choose_capacity(options.capacity, len(splats), grid, tuning.pairs_per_gaussian),
        steps=bin_steps.on(on_cpu) if tuning.bins_in_cuda else None,
        longest_first=tuning.longest_first,
    )


def forward(tuning: Tuning, on_cpu: bool, options: RenderOptions, layers: Layers) -> tuple[Pictures, Residuals]:
    lists = make_lists(tuning, on_cpu, options, layers.binned, layers.depths)
    kernel = _kernel("composite_forward.cu", tuning.forward, options, layers, _FORWARD_CHANNELS)
    held = tuning.forward.pixels * sum(part.shape[1] for part in layers.values)
    wide = options.has_surfaces or held > 8  # more than colour and depth of two pixels
    kernel = kernel._replace(registers=_WIDE_REGISTERS if wide else _FORWARD_REGISTERS)
    positions = ShapeDtypeStruct((options.height, options.width), jnp.int32)
    outputs = picture_shapes(options, layers)._asdict()
    outputs |= {"taken": positions, "at_median": positions if options.has_surfaces else None}
    inputs = inputs_of(options, lists, layers) | {"entering": layers.entering}
    results = launch(kernel, inputs, outputs, emulate=on_cpu)
    pictures = pictures_in(results)
    return pictures, Residuals(lists, pictures.transmittance, results["taken"], results["at_median"])


def forward_with_tangents(
    tuning: Tuning, on_cpu: bool, options: RenderOptions, layers: Layers, tangents: Layers
) -> tuple[Pictures, Pictures]:
    count = len(tangents.splats)
    groups = -(-count // (_SURFACE_TANGENTS if options.has_surfaces else _TANGENTS))
    more = {"count": len(layers.depths), "tangents": count, "held_tangents": -(-count // groups)}
    more["moves_rays"] = bool(tangents.rays)
    kernel = _kernel("composite_tangents.cu", tuning.tangents, options, layers, _TANGENT_CHANNELS, **more)
    kernel = kernel._replace(blocks=groups * kernel.blocks, registers=_TANGENT_REGISTERS)
    inputs = inputs_of(options, make_lists(tuning, on_cpu, options, layers.binned, layers.depths), layers)
    inputs |= {"entering": layers.entering, "d_splats": tangents.splats, "d_values": tangents.values}
    inputs["d_depths"] = tangents.depths if options.has_surfaces else None
    inputs["d_rays"] = tangents.rays
    results = launch(kernel, inputs, dual_picture_shapes(options, layers, count), emulate=on_cpu)
    return pictures_in(results), pictures_in(results, prefix="d_")


def backward(
    tuning: Tuning,
    on_cpu: bool,
    options: RenderOptions,
    wanted: Wanted,
    saved: Residuals,
    layers: Layers,
    cotangents: Cotangents,
) -> Gradients:
    # The kernel sums the first channels, so the wanted arrays go first.
    order = sorted(range(len(layers.values)), key=lambda i: not wanted.values[i])
    layers = layers._replace(values=[layers.values[i] for i in order])
    cotangents = cotangents._replace(d_images=[cotangents.d_images[i] for i in order])
    summed = layers.values[: sum(wanted.values)]
    more = {
        "sums_columns": wanted.splats,
        "summed_channels": sum(part.shape[1] for part in summed),
        "absolute": wanted.absolute,
        "sums_rays": wanted.rays,
        "uses_depth": cotangents.d_statistics is not None,
    }
    kernel = _kernel("composite_backward.cu", tuning.backward, options, layers, _BACKWARD_CHANNELS, **more)
    kernel = kernel._replace(registers=_WIDE_REGISTERS if options.has_surfaces else _BACKWARD_REGISTERS)
    inputs = inputs_of(options, saved.lists, layers) | cotangents._asdict()
    inputs |= {"transmittance": saved.transmittance, "taken": saved.taken, "at_median": saved.at_median}
    outputs: dict[str, Any] = {
        "d_splats": floats(*layers.splats.shape) if wanted.splats else None,
        "d_values": [floats(*part.shape) for part in summed],
        "absolute": floats(len(layers.depths), options.shape.POSITION) if wanted.absolute else None,
        "d_depths": floats(len(layers.depths)) if wanted.splats and options.has_surfaces else None,
        "d_rays": [floats(*plane.shape) for plane in layers.rays] if wanted.rays else None,
    }
    found = Gradients(**launch(kernel, inputs, outputs, emulate=on_cpu, accumulate=True))
    return found._replace(d_values=at_positions(order[: len(summed)], found.d_values, len(order)))


def inputs_of(options: RenderOptions, lists: bins.Lists, layers: Layers) -> dict[str, Any]:
    own = {"splats": layers.splats, "depths": layers.depths, "rays": layers.rays} if options.has_surfaces else {}
    return lists._asdict() | {"bounds": layers.binned, "values": layers.values} | own


def _kernel(
    file: str, shape: Shape, options: RenderOptions, layers: Layers, most_channels: int, **more: float
) -> Kernel:
    widths = [part.shape[1] for part in layers.values]
    groups = max(1, -(-sum(widths) // most_channels))
    return on_patches(Path(__file__).with_name(file), shape, options, widths, groups, len(layers.rays), **more)


def on_patches(
    file: Path,
    shape: Shape,
    options: RenderOptions,
    widths: Sequence[int],
    groups: int,
    ray_planes: int = 0,
    **more: float,
) -> Kernel:
    """A kernel that includes patch.h, for arrays of values of these `widths`. Each patch has `groups` warps."""
    constants = {
        **shape._asdict(),
        **{f"channels{i}": width for i, width in enumerate([*widths, *[0] * (_ARRAYS - len(widths))])},
        **blend_settings(options),
        "groups": groups,
        "ray_planes": ray_planes,
        "width": options.width,
        "height": options.height,
        "exponent_min": bin_steps.exponent_min(options.alpha_min),
    }
    threads = 32 * shape.warps
    blocks = TileGrid(options.width, options.height, _TILE).tiles * (_TILE**2 // (threads * shape.pixels)) * groups
    return Kernel(file, blocks, threads, constants | more)

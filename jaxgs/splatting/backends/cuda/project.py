"""Projection and spherical harmonics: one kernel for the values, one for gradients and one for tangents."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jax import Array

from jaxgs._cuda.launch import floats, launch
from jaxgs._cuda.source import Kernel
from jaxgs.scene import cells
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians
from jaxgs.splatting.backends import projector
from jaxgs.splatting.options import RenderOptions

THREADS = 128  # their harmonics of degree 4 take 38 of a block's 48 KB of shared memory
_WARP = 32
_OUTLINE_REGISTERS = 168  # left to itself, the assembler spills the pyramid of scene/outlines.h
_TANGENTS_AT_ONCE = 3  # with a simple camera; a thread has too few registers for more


def forward(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    kernel = _kernel("project_forward.cu", options, gaussians, camera, alpha_min=float(options.alpha_min))
    if options.shape.POSITION == 3 and cells.has_grid(camera):
        kernel = kernel._replace(registers=_OUTLINE_REGISTERS)
    shapes = projector.projected_shapes(options, gaussians.count)
    return list(
        _launch(on_cpu, kernel, gaussians, camera, projector.culling_arrays(options, camera, active), shapes).values()
    )


def backward(
    on_cpu: bool,
    options: RenderOptions,
    wanted: frozenset[str],
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: list[Array],
) -> dict[str, Any]:
    shapes = projector.gradient_shapes(wanted, gaussians, camera)
    (numbers,) = shapes.get("d_camera", (0,))
    wants = {f"wants_{name}": name in wanted for name in projector.by_name(gaussians, camera)}
    kernel = _kernel("project_backward.cu", options, gaussians, camera, camera_numbers=numbers, **wants)
    d_splats, d_colors, d_depths = cotangents
    inputs = {"radii": radii, "d_splats": d_splats, "d_colors": d_colors, "d_depths": d_depths}
    outputs = _launch(on_cpu, kernel, gaussians, camera, inputs, shapes)
    return projector.gradients_by_name(outputs, camera)


def tangents(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, radii: Array, tangents: dict[str, Any]
) -> dict[str, Array]:
    inputs = {"radii": radii} | projector.tangent_arrays(tangents, camera)
    count = projector.count_of(tangents)
    most = _TANGENTS_AT_ONCE if camera.is_simple else 1
    constants = {
        "tangents": count,
        "at_once": max(size for size in range(1, most + 1) if count % size == 0),
        "camera_numbers": 0 if inputs["d_camera"] is None else inputs["d_camera"].shape[1],
    }
    kernel = _kernel("project_tangents.cu", options, gaussians, camera, **constants)
    shapes = projector.tangent_shapes(options, gaussians.count, tangents)
    return _launch(on_cpu, kernel, gaussians, camera, inputs, shapes)


def _kernel(file: str, options: RenderOptions, gaussians: Gaussians, camera: Camera, **more: float) -> Kernel:
    constants = {
        "count": gaussians.count,
        "stored": 3 * gaussians.sh.shape[1],
        "degree": options.sh_degree,
        "antialias": options.antialias,
        **projector.kind_settings(options, camera),
    }
    return Kernel(Path(__file__).with_name(file), -(-gaussians.count // THREADS), THREADS, constants | more)


def _launch(
    on_cpu: bool,
    kernel: Kernel,
    gaussians: Gaussians,
    camera: Camera,
    inputs: Mapping[str, Array | None],
    shapes: dict[str, tuple[int, ...]],
) -> dict[str, Array]:
    """Runs a kernel on the scene and on more `inputs`. Its outputs have these `shapes`."""
    return launch_with_camera_sums(on_cpu, kernel, projector.scene_arrays(gaussians, camera) | dict(inputs), shapes)


def launch_with_camera_sums(
    on_cpu: bool, kernel: Kernel, inputs: Mapping[str, Array | None], shapes: dict[str, tuple[int, ...]]
) -> dict[str, Array]:
    """Runs a kernel whose outputs have these `shapes`. Each warp writes its own share of `d_camera`."""
    warps = kernel.blocks * THREADS // _WARP
    shapes = {name: (warps, *shape) if name == "d_camera" else shape for name, shape in shapes.items()}
    outputs = launch(kernel, inputs, {name: floats(*shape) for name, shape in shapes.items()}, emulate=on_cpu)
    return {name: array.sum(axis=0) if name == "d_camera" else array for name, array in outputs.items()}


PROJECTOR = projector.Projector(forward, backward, tangents)

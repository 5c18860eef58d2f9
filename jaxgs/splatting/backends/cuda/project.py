"""Projection and spherical harmonics, in one kernel each way."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxgs._cuda.launch import launch
from jaxgs._cuda.source import Kernel
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.backends.projector import kind_settings, projected_shapes, scene_arrays
from jaxgs.splatting.options import RenderOptions

_THREADS = 128  # their harmonics of degree 4 take 38 of a block's 48 KB of shared memory
_CAMERA_SUMS = 18  # the first three rows of the view matrix, and the first two of K


def forward(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    kernel = _kernel("project_forward.cu", options, gaussians, camera, alpha_min=float(options.alpha_min))
    shapes = projected_shapes(options, gaussians.count).items()
    outputs = {name: ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes}
    inputs = scene_arrays(gaussians, camera) | {"active": active}
    return list(launch(kernel, inputs, outputs, emulate=on_cpu).values())


def backward(
    on_cpu: bool,
    options: RenderOptions,
    wanted: frozenset[str],
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: list[Array],
) -> dict[str, Any]:
    wants = {f"wants_{name}": name in wanted for name in (*ARRAYS, "camera")}
    kernel = _kernel("project_backward.cu", options, gaussians, camera, **wants)
    d_splats, d_colors, d_depths = cotangents
    inputs = scene_arrays(gaussians, camera) | {
        "radii": radii,
        "d_splats": d_splats,
        "d_colors": d_colors,
        "d_depths": d_depths,
    }
    shapes = {name: inputs[name].shape for name in ARRAYS} | {"camera": (kernel.blocks * _THREADS // 32, _CAMERA_SUMS)}
    outputs = {f"d_{name}": ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items() if name in wanted}
    results = launch(kernel, inputs, outputs, emulate=on_cpu)
    if "camera" in wanted:
        d_viewmat, d_intrinsics = jnp.split(results["d_camera"].sum(axis=0), [12])
        d_viewmat, d_intrinsics = jnp.pad(d_viewmat, (0, 4)), jnp.pad(d_intrinsics, (0, 3))
        results["d_camera"] = camera.replace(viewmat=d_viewmat.reshape(4, 4), K=d_intrinsics.reshape(3, 3))
    return {name: results[f"d_{name}"] for name in wanted}


def _kernel(file: str, options: RenderOptions, gaussians: Gaussians, camera: Camera, **more: float) -> Kernel:
    constants = {
        "count": gaussians.count,
        "stored": 3 * gaussians.sh.shape[1],
        "degree": options.sh_degree,
        "antialias": options.antialias,
        **kind_settings(options, camera),
        "width": camera.width,
        "height": camera.height,
        "near": camera.near,
        "far": camera.far,
    }
    return Kernel(Path(__file__).with_name(file), -(-gaussians.count // _THREADS), _THREADS, constants | more)

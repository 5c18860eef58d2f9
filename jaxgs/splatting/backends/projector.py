"""What a back end provides for the first half of `render`, which treats each Gaussian by itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from jax import Array

from jaxgs.scene import lenses
from jaxgs.scene.camera import Camera, Model
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.splatting.primitives.table import PRIMITIVES


def projected_shapes(options: RenderOptions, count: int) -> dict[str, tuple[int, ...]]:
    """The results of the first half, in their order."""
    splats = (count, options.shape.COLUMNS)
    bounds = {"bounds": (count, SPLAT)} if options.shape.HAS_BOUNDS else {}
    return {"splats": splats, "colors": (count, 3), "depths": (count,), **bounds, "radii": (count, 2)}


def by_name(gaussians: Gaussians, camera: Camera) -> dict[str, Any]:
    """The inputs whose derivatives can be asked for separately: each array of the Gaussians, and the whole camera."""
    return {name: getattr(gaussians, name) for name in ARRAYS} | {"camera": camera}


def scene_arrays(gaussians: Gaussians, camera: Camera) -> dict[str, Any]:
    """The inputs of the first half, by the names that the C++ and CUDA kernels know."""
    of_camera = {"viewmat": camera.viewmat, "intrinsics": camera.K, "optics": lenses.for_kernels(camera)}
    return {name: getattr(gaussians, name) for name in ARRAYS} | of_camera


def kind_settings(options: RenderOptions, camera: Camera) -> dict[str, int]:
    """Which lens and which primitive those kernels project with."""
    return {
        "model": get_args(Model).index(camera.model),
        "distorted": camera.distortion is not None,
        "rolling": camera.viewmat_end is not None,
        "primitive": list(PRIMITIVES).index(options.primitive),
    }


class Projector(NamedTuple):
    """The first half."""

    # (on_cpu, options, gaussians, camera, active) -> the arrays of `projected_shapes`
    forward: Callable[[bool, RenderOptions, Gaussians, Camera, Array | None], list[Array]]
    # (on_cpu, options, wanted, gaussians, camera, radii, cotangents of the first three) -> the wanted gradients
    # Both use the names of `by_name`. No work is spent on a gradient that is not wanted.
    backward: Callable[[bool, RenderOptions, frozenset[str], Gaussians, Camera, Array, list[Array]], dict[str, Any]]

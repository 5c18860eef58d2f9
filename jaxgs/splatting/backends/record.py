"""What a rendering back end provides.

`render` has two halves. The first treats each Gaussian by itself, and gives its splat (see `primitives/gaussian.py`),
colour, depth and radii; a culled Gaussian gets zeros, and a log opacity of −∞. The second composites arrays of values
with those splats, and is all of `rasterize`. Each half has a forward and a backward function, whose first
argument says whether it is lowered for a CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, get_args

from jax import Array

from jaxgs.scene import lenses
from jaxgs.scene.camera import Camera, Model
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.splatting.primitives.surfel import Surfel

Images = list[Array]  # one for each array of values, then alpha and T; all with a channel axis
Gradients = tuple[Array, list[Array], Array]  # of the splats and the values, then the probe's absolute sums


def projected_shapes(options: RenderOptions, count: int) -> dict[str, tuple[int, ...]]:
    """The results of the first half, in their order. Surfels also have bounds: Gaussians that reach as far."""
    columns, bounds = (
        (len(Surfel._fields), {"bounds": (count, SPLAT)}) if options.primitive == "surfel" else (SPLAT, {})
    )
    return {"splats": (count, columns), "colors": (count, 3), "depths": (count,), **bounds, "radii": (count, 2)}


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
        "surfel": options.primitive == "surfel",
    }


class Projector(NamedTuple):
    """The first half."""

    # (on_cpu, options, gaussians, camera, active) -> the arrays of `projected_shapes`
    forward: Callable[[bool, RenderOptions, Gaussians, Camera, Array | None], list[Array]]
    # (on_cpu, options, camera_moves, gaussians, camera, radii, cotangents of the first three) -> d_gaussians, d_camera
    # Unless `camera_moves`, nothing reads d_camera. It is asked for only with Gaussians and a simple camera.
    backward: Callable[[bool, RenderOptions, bool, Gaussians, Camera, Array, list[Array]], tuple[Gaussians, Camera]]


class Rasterizer(NamedTuple):
    """The second half."""

    # (on_cpu, options, splats, depths, values) -> images, and whatever the backward pass needs
    forward: Callable[[bool, RenderOptions, Array, Array, list[Array]], tuple[Images, Any]]
    # (on_cpu, options, absolute, saved, splats, values, d_images, d_transmittance) -> gradients
    # It gets only the values whose images the loss uses. The absolute sums have no columns unless asked for.
    backward: Callable[[bool, RenderOptions, bool, Any, Array, list[Array], list[Array], Array | None], Gradients]


class Renderer(NamedTuple):
    """The functions of a rendering back end."""

    projector: Projector
    rasterizer: Rasterizer

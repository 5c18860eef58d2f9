"""The first half of `render`, in C++."""

from collections.abc import Mapping
from typing import Any

from jax import Array

from jaxgs._native import library
from jaxgs._native.library import floats
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians
from jaxgs.splatting.backends import projector
from jaxgs.splatting.options import RenderOptions


def _project(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    shapes = projector.projected_shapes(options, gaussians.count)
    inputs = projector.culling_arrays(options, camera, active)
    results = _call("project_forward", options, gaussians, camera, inputs, shapes)
    return [results[name] for name in shapes]


def _project_backward(
    on_cpu: bool,
    options: RenderOptions,
    wanted: frozenset[str],
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: list[Array],
) -> dict[str, Any]:
    d_splats, d_colors, d_depths = cotangents
    inputs = {"radii": radii, "d_splats": d_splats, "d_colors": d_colors, "d_depths": d_depths}
    shapes = projector.gradient_shapes(wanted, gaussians, camera)
    return projector.gradients_by_name(_call("project_backward", options, gaussians, camera, inputs, shapes), camera)


def _project_tangents(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, radii: Array, tangents: dict[str, Any]
) -> dict[str, Array]:
    inputs = {"radii": radii} | projector.tangent_arrays(tangents, camera)
    shapes = projector.tangent_shapes(options, gaussians.count, tangents)
    return _call("project_tangents", options, gaussians, camera, inputs, shapes, tangents=projector.count_of(tangents))


def _call(
    kernel: str,
    options: RenderOptions,
    gaussians: Gaussians,
    camera: Camera,
    inputs: Mapping[str, Array | None],
    shapes: dict[str, tuple[int, ...]],
    **settings: float,
) -> dict[str, Array]:
    """Runs a kernel on the scene and on more `inputs`. Its outputs have these `shapes`."""
    settings |= {name: getattr(options, name) for name in ("sh_degree", "antialias", "alpha_min")}
    settings |= projector.kind_settings(options, camera)
    outputs = {name: floats(*shape) for name, shape in shapes.items()}
    return library.call(kernel, projector.scene_arrays(gaussians, camera) | dict(inputs), outputs, **settings)


PROJECTOR = projector.Projector(_project, _project_backward, _project_tangents)

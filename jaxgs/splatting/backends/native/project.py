"""The first half of `render`, in C++."""

from typing import Any

from jax import Array

from jaxgs._native import library
from jaxgs._native.library import floats
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.backends.projector import Projector, kind_settings, projected_shapes, scene_arrays
from jaxgs.splatting.options import RenderOptions


def _project(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    outputs = {name: floats(*shape) for name, shape in projected_shapes(options, gaussians.count).items()}
    inputs = scene_arrays(gaussians, camera) | {"active": active}
    results = library.call("project_forward", inputs, outputs, **_projection_settings(options, camera))
    return [results[name] for name in outputs]


def _project_backward(
    on_cpu: bool,
    options: RenderOptions,
    wanted: frozenset[str],
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: list[Array],
) -> dict[str, Any]:
    scene = scene_arrays(gaussians, camera)
    d_splats, d_colors, d_depths = cotangents
    inputs = scene | {"radii": radii, "d_splats": d_splats, "d_colors": d_colors, "d_depths": d_depths}
    outputs = {f"d_{name}": floats(*scene[name].shape) for name in ARRAYS if name in wanted}
    if "camera" in wanted:
        outputs |= {"d_viewmat": floats(4, 4), "d_intrinsics": floats(3, 3)}
    results = library.call("project_backward", inputs, outputs, **_projection_settings(options, camera))
    if "camera" in wanted:
        results["d_camera"] = camera.replace(viewmat=results["d_viewmat"], K=results["d_intrinsics"])
    return {name: results[f"d_{name}"] for name in wanted}


def _projection_settings(options: RenderOptions, camera: Camera) -> dict[str, float]:
    settings = {name: getattr(camera, name) for name in ("width", "height", "near", "far")}
    settings |= {name: getattr(options, name) for name in ("sh_degree", "antialias", "alpha_min")}
    return settings | kind_settings(options, camera)


PROJECTOR = Projector(_project, _project_backward)

"""The first half of `render`, in C++."""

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
    camera_moves: bool,
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: list[Array],
) -> tuple[Gaussians, Camera]:
    scene = scene_arrays(gaussians, camera)
    d_splats, d_colors, d_depths = cotangents
    inputs = scene | {"radii": radii, "d_splats": d_splats, "d_colors": d_colors, "d_depths": d_depths}
    outputs = {f"d_{name}": floats(*array.shape) for name, array in scene.items() if name != "optics"}
    results = library.call("project_backward", inputs, outputs, **_projection_settings(options, camera))
    d_gaussians = Gaussians(**{name: results[f"d_{name}"] for name in ARRAYS})
    return d_gaussians, camera.replace(viewmat=results["d_viewmat"], K=results["d_intrinsics"])


def _projection_settings(options: RenderOptions, camera: Camera) -> dict[str, float]:
    settings = {name: getattr(camera, name) for name in ("width", "height", "near", "far")}
    settings |= {name: getattr(options, name) for name in ("sh_degree", "antialias", "alpha_min")}
    return settings | kind_settings(options, camera)


PROJECTOR = Projector(_project, _project_backward)

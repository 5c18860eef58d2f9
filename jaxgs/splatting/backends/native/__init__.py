"""`implementation="native"`: one C++ kernel that projects and one that sorts, bins and composites, each way."""

from typing import Any, NamedTuple

from jax import Array

from jaxgs._dispatch.registry import Backend
from jaxgs._native import library
from jaxgs._native.library import floats, integers
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.backends.record import (
    Gradients,
    Images,
    Projector,
    Rasterizer,
    Renderer,
    kind_settings,
    projected_shapes,
    scene_arrays,
)
from jaxgs.splatting.options import RenderOptions

_TILE = 32  # every variant's tile divides a square of this side
_PASS_BYTES = 160 * 2**20  # the lists and sums of a pass; they fit in the memory that scratch.cc keeps between calls


class Residuals(NamedTuple):
    """What the backward pass needs. Only the kernels read it."""

    ranked: Array  # the Gaussians that may show, near to far, with their boxes
    visible: Array  # how many of them there are
    taken: Array  # one more than the rank of the last Gaussian that each pixel took, tile by tile
    transmittance: Array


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
    scene, (d_splats, d_colors, d_depths) = scene_arrays(gaussians, camera), cotangents
    inputs = scene | {"radii": radii, "d_splats": d_splats, "d_colors": d_colors, "d_depths": d_depths}
    outputs = {f"d_{name}": floats(*array.shape) for name, array in scene.items() if name != "optics"}
    results = library.call("project_backward", inputs, outputs, **_projection_settings(options, camera))
    d_gaussians = Gaussians(**{name: results[f"d_{name}"] for name in ARRAYS})
    return d_gaussians, camera.replace(viewmat=results["d_viewmat"], K=results["d_intrinsics"])


def _projection_settings(options: RenderOptions, camera: Camera) -> dict[str, float]:
    settings = {name: getattr(camera, name) for name in ("width", "height", "near", "far")}
    settings |= {name: getattr(options, name) for name in ("sh_degree", "antialias", "alpha_min")}
    return settings | kind_settings(options, camera)


def _rasterize(
    on_cpu: bool, options: RenderOptions, splats: Array, depths: Array, values: list[Array]
) -> tuple[Images, Residuals]:
    width, height = options.width, options.height
    outputs: dict[str, Any] = {
        "images": [floats(height, width, part.shape[1]) for part in values],
        "alpha": floats(height, width, 1),
        "transmittance": floats(height, width, 1),
        "ranked": integers(len(splats), 4),
        "visible": integers(),
        "taken": integers(height + -height % _TILE, width + -width % _TILE),
    }
    inputs: dict[str, Any] = {"splats": splats, "depths": depths, "values": values}
    results = library.call("rasterize_forward", inputs, outputs, **rasterizer_settings(options, pair_bytes=4))
    saved = Residuals(**{name: results[name] for name in Residuals._fields})
    return [*results["images"], results["alpha"], saved.transmittance], saved


def _rasterize_backward(
    on_cpu: bool,
    options: RenderOptions,
    absolute: bool,
    saved: Residuals,
    splats: Array,
    values: list[Array],
    d_images: list[Array],
    d_transmittance: Array | None,
) -> Gradients:
    inputs = saved._asdict() | {
        "splats": splats,
        "values": values,
        "d_images": d_images,
        "d_transmittance": d_transmittance,
    }
    outputs: dict[str, Any] = {
        "d_splats": floats(*splats.shape),
        "d_values": [floats(*part.shape) for part in values],
        "absolute": floats(len(splats), 2 * absolute),
    }
    settings = rasterizer_settings(options, pair_bytes=40 + 4 * sum(part.shape[1] for part in values))
    results = library.call("rasterize_backward", inputs, outputs, **settings)
    return results["d_splats"], results["d_values"], results["absolute"]


def rasterizer_settings(options: RenderOptions, pair_bytes: int) -> dict[str, float]:
    capacity = options.capacity or _PASS_BYTES // pair_bytes
    return {"alpha_min": options.alpha_min, "pixel_stop": options.thresholds.pixel_stop, "capacity": capacity}


BACKEND = Backend(
    library.SUPPORT, Renderer(Projector(_project, _project_backward), Rasterizer(_rasterize, _rasterize_backward))
)

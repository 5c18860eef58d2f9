"""The second half of `render`, in C++: one kernel sorts, bins and composites."""

from typing import Any, NamedTuple

from jax import Array

from jaxgs._native import library
from jaxgs._native.library import floats, integers
from jaxgs.splatting.backends.record import (
    Cotangents,
    DepthStatistics,
    Gradients,
    Layers,
    Pictures,
    Rasterizer,
    blend_settings,
)
from jaxgs.splatting.options import RenderOptions

_TILE = 32  # every variant's tile divides a square of this side
_PASS_BYTES = 160 * 2**20  # the lists and sums of a pass; they fit in the memory that scratch.cc keeps between calls


class Residuals(NamedTuple):
    """What the backward pass needs. Only the kernels read it."""

    ranked: Array  # the Gaussians that may show, near to far, with their boxes
    visible: Array  # how many of them there are
    taken: Array  # one more than the rank of the last Gaussian that each pixel took, tile by tile
    at_median: Array  # the same for the Gaussian that gave its median depth; unused unless the options have surfaces
    transmittance: Array


def _rasterize(on_cpu: bool, options: RenderOptions, layers: Layers) -> tuple[Pictures, Residuals]:
    height, width = options.height, options.width
    plane = floats(height, width, 1)
    by_tile = integers(height + -height % _TILE, width + -width % _TILE)
    outputs: dict[str, Any] = {
        "images": [floats(height, width, part.shape[1]) for part in layers.values],
        "alpha": plane,
        "transmittance": plane,
        "statistics": DepthStatistics(plane, plane, plane) if options.has_surfaces else None,  # type: ignore[arg-type]
        "ranked": integers(len(layers.depths), 4),
        "visible": integers(),
        "taken": by_tile,
        # An empty residual would crash JAX 0.11.2's partitioner inside `shard_map`.
        "at_median": by_tile if options.has_surfaces else integers(1),
    }
    inputs = _table(options, layers) | {"depths": layers.depths}
    results = library.call("rasterize_forward", inputs, outputs, **rasterizer_settings(options, pair_bytes=4))
    pictures = Pictures(*(results[name] for name in Pictures._fields))
    return pictures, Residuals(*(results[name] for name in Residuals._fields))


def _rasterize_backward(
    on_cpu: bool, options: RenderOptions, absolute: bool, saved: Residuals, layers: Layers, cotangents: Cotangents
) -> Gradients:
    count, columns = layers.splats.shape
    inputs = _table(options, layers) | saved._asdict() | cotangents._asdict()
    outputs: dict[str, Any] = {
        "d_splats": floats(count, columns),
        "d_values": [floats(*part.shape) for part in layers.values],
        "absolute": floats(count, 2 * absolute),
        "d_depths": floats(count if options.has_surfaces else 0),
    }
    pair_bytes = 16 + 4 * (columns + options.has_surfaces + sum(part.shape[1] for part in layers.values))
    results = library.call("rasterize_backward", inputs, outputs, **rasterizer_settings(options, pair_bytes))
    d_depths = results["d_depths"] if options.has_surfaces else None
    return Gradients(results["d_splats"], results["d_values"], results["absolute"], d_depths)


def _table(options: RenderOptions, layers: Layers) -> dict[str, Any]:
    """The arrays that make up the rows which a `Layer` in blend.h reads."""
    own = [] if layers.bounds is None else [layers.splats]
    depths = [layers.depths[:, None]] if options.has_surfaces else []
    return {"bounds": layers.binned, "columns": [*own, *depths, *layers.values]}


def rasterizer_settings(options: RenderOptions, pair_bytes: int) -> dict[str, float]:
    capacity = options.capacity or _PASS_BYTES // pair_bytes
    return blend_settings(options) | {"alpha_min": options.alpha_min, "capacity": capacity}


RASTERIZER = Rasterizer(_rasterize, _rasterize_backward)

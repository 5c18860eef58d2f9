"""The second half of `render`, in C++: one kernel sorts, bins and composites."""

from typing import Any, NamedTuple

import jax.numpy as jnp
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
    Wanted,
    at_positions,
    blend_settings,
    dual_picture_shapes,
    picture_shapes,
    pictures_in,
)
from jaxgs.splatting.options import RenderOptions

_TILE = 32  # every variant's tile divides a square of this side
_PASS_BYTES = 160 * 2**20  # the lists and sums of a pass; they fit in the memory that scratch.cc keeps between calls
_MANY_CHANNELS = 16  # from here on, an array fills every variant's vectors, and takes the path of features.h


class Residuals(NamedTuple):
    """What the backward pass needs. Only the kernels read it."""

    ranked: Array  # the Gaussians that may show, near to far, with their boxes
    visible: Array  # how many of them there are
    taken: Array  # one more than the rank of the last Gaussian that each pixel took, tile by tile
    at_median: Array  # the same for the Gaussian that gave its median depth; unused without `geometry`
    transmittance: Array


def _rasterize(on_cpu: bool, options: RenderOptions, layers: Layers) -> tuple[Pictures, Residuals]:
    few, many = _by_width(layers.values)
    shapes = picture_shapes(options, layers)
    outputs = shapes._asdict() | _residual_shapes(options, layers)
    outputs["images"] = [shapes.images[i] for i in few]
    outputs["feature_image"] = [shapes.images[i] for i in many]
    inputs = _table(options, layers, few, many) | {"depths": layers.depths, "entering": layers.entering}
    only_mean = options.has_surfaces and not options.geometry
    if only_mean:
        outputs["statistics"] = shapes.alpha  # the weighted sum of depths
    results = _call_forward(options, layers, inputs, outputs)
    if only_mean:
        mean = results["statistics"] / jnp.where(results["alpha"] > 0, results["alpha"], 1.0)
        results["statistics"] = DepthStatistics(mean, jnp.zeros_like(mean), jnp.zeros_like(mean))
    results["images"] = at_positions(few + many, results["images"] + results["feature_image"], len(layers.values))
    return pictures_in(results), Residuals(*(results[name] for name in Residuals._fields))


def _rasterize_tangents(
    on_cpu: bool, options: RenderOptions, layers: Layers, tangents: Layers
) -> tuple[Pictures, Pictures]:
    d_depths = [tangents.depths[..., None]] if options.has_surfaces else []
    inputs = _table(options, layers, list(range(len(layers.values))), []) | {
        "depths": layers.depths,
        "entering": layers.entering,
    }
    inputs["d_columns"] = [tangents.splats, *d_depths, *tangents.values]
    inputs["d_rays"] = tangents.rays
    outputs = dual_picture_shapes(options, layers, len(tangents.splats)) | _residual_shapes(options, layers)
    if options.has_surfaces:  # with tangents, the walk always finds the median
        outputs["at_median"] = outputs["taken"]
    results = _call_forward(options, layers, inputs, outputs)
    return pictures_in(results), pictures_in(results, prefix="d_")


def _call_forward(
    options: RenderOptions, layers: Layers, inputs: dict[str, Any], outputs: dict[str, Any]
) -> dict[str, Any]:
    """Only a backward pass reads the residuals, and most callers read only some of the pictures."""
    return library.call("rasterize_forward", inputs, outputs, "in_xla", **_settings(options, layers, pair_bytes=4))


def _residual_shapes(options: RenderOptions, layers: Layers) -> dict[str, Any]:
    by_tile = integers(options.height + -options.height % _TILE, options.width + -options.width % _TILE)
    return {
        "ranked": integers(len(layers.depths), 4),
        "visible": integers(),
        "taken": by_tile,
        # An empty residual would crash JAX 0.11.2's partitioner inside `shard_map`.
        "at_median": by_tile if options.geometry else integers(1),
    }


def _rasterize_backward(
    on_cpu: bool, options: RenderOptions, wanted: Wanted, saved: Residuals, layers: Layers, cotangents: Cotangents
) -> Gradients:
    count, columns = layers.splats.shape
    few, many = _by_width(layers.values)
    few.sort(key=lambda i: not wanted.values[i])  # the kernel sums the first channels
    inputs = _table(options, layers, few, many) | saved._asdict() | cotangents._asdict()
    inputs["d_images"] = [cotangents.d_images[i] for i in few]
    inputs["d_feature_image"] = [cotangents.d_images[i] for i in many]
    if cotangents.d_statistics is not None and not options.geometry:
        inputs["d_statistics"] = cotangents.d_statistics.mean, cotangents.d_statistics.by_mean
    outputs: dict[str, Any] = {
        "d_splats": floats(count, columns) if wanted.splats else None,
        "d_depths": floats(count) if wanted.splats and options.has_surfaces else None,
        "absolute": floats(count, options.shape.POSITION) if wanted.absolute else None,
        "d_values": [floats(*layers.values[i].shape) for i in few if wanted.values[i]],
        "d_features": [floats(*layers.values[i].shape) for i in many if wanted.values[i]],
        "d_rays": [floats(*plane.shape) for plane in layers.rays if wanted.rays],
    }
    pair_bytes = 16 + 4 * (columns + options.has_surfaces + sum(part.shape[1] for part in layers.values))
    results = library.call("rasterize_backward", inputs, outputs, **_settings(options, layers, pair_bytes))
    summed = [i for i in few + many if wanted.values[i]]
    d_values = at_positions(summed, results["d_values"] + results["d_features"], len(layers.values))
    return Gradients(results["d_splats"], d_values, results["absolute"], results["d_depths"], results["d_rays"])


def _by_width(values: list[Array]) -> tuple[list[int], list[int]]:
    """The positions of the arrays that go into the table, and of the one, if any, that has too many channels for it."""
    many = [i for i, part in enumerate(values) if part.shape[1] >= _MANY_CHANNELS][:1]
    return [i for i in range(len(values)) if i not in many], many


def _table(options: RenderOptions, layers: Layers, few: list[int], many: list[int]) -> dict[str, Any]:
    """The arrays that make up the rows which a `Layer` in blend.h reads, any `Features`, rays and lookup."""
    own = [] if layers.bounds is None else [layers.splats]
    depths = [layers.depths[:, None]] if options.has_surfaces else []
    columns = [*own, *depths, *(layers.values[i] for i in few)]
    features = [layers.values[i] for i in many]
    lookup = {} if layers.lookup is None else {f"lookup_{name}": part for name, part in layers.lookup._asdict().items()}
    return {"bounds": layers.binned, "columns": columns, "features": features, "rays": layers.rays} | lookup


def _settings(options: RenderOptions, layers: Layers, pair_bytes: int) -> dict[str, float]:
    """With a lookup, plain Gaussians are their own bounds even in a list."""
    return rasterizer_settings(options, pair_bytes) | {"has_bounds": layers.bounds is not None}


def rasterizer_settings(options: RenderOptions, pair_bytes: int) -> dict[str, float]:
    capacity = options.capacity or _PASS_BYTES // pair_bytes
    own = {name: getattr(options, name) for name in ("alpha_min", "has_bounds")}
    return blend_settings(options) | own | {"capacity": capacity}


RASTERIZER = Rasterizer(_rasterize, _rasterize_backward, _rasterize_tangents, skips_culled=True, reads_lookup=True)

"""Calls native.cc."""

from typing import Any

from jax import Array

from jaxgs._native import library
from jaxgs._native.library import floats, integers
from jaxgs.splatting.backends.native.rasterize import rasterizer_settings
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.options import RenderOptions


def weigh(on_cpu: bool, options: RenderOptions, layers: Layers, values: Array) -> tuple[Array, ...]:
    count = len(layers.depths)
    height, width, channels = values.shape
    own = [] if layers.bounds is None else [layers.splats]
    inputs: dict[str, Any] = {
        "bounds": layers.binned,
        "columns": [*own, layers.depths[:, None]],  # as a `Layer` of blend.h reads them
        "depths": layers.depths,
        "rays": layers.rays,
        "values": values,
    }
    outputs = {
        "total": floats(count),
        "peak": floats(count),
        "top": integers(height, width),
        "lifted": floats(count, channels),
    }
    results = library.call("contributions", inputs, outputs, **rasterizer_settings(options, 12 + 4 * channels))
    return tuple(results[name] for name in outputs)

"""The compositor, as `jaxgs.kernels.blend` describes it. It starts long lists first whatever `tiles.order` says."""

import numpy as np
from jax import Array

from jaxgs.kernels.blend import Rule, Tiles, Trail
from jaxgs.kernels.choice import Backend
from jaxgs.kernels.native import library

TILE = 16


def forward(
    backend: Backend, rule: Rule, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    outputs = [(image.shape, np.float32), (transmittance.shape, np.float32), (transmittance.shape, np.int32)]
    image, transmittance, taken = _call("composite_forward", outputs, rule, tiles, table, image, transmittance)
    return image, transmittance, taken


def backward(
    backend: Backend, rule: Rule, tiles: Tiles, table: Array, cotangent: Array, trail: Trail, sums: Array
) -> tuple[Trail, Array]:
    outputs = [(array.shape, np.float32) for array in (trail.transmittance, trail.behind, sums)]
    transmittance, behind, sums = _call("composite_backward", outputs, rule, tiles, table, cotangent, *trail, sums)
    return Trail(transmittance, behind, trail.taken), sums


def _call(kernel: str, outputs: library.Outputs, rule: Rule, tiles: Tiles, *arrays: Array) -> list[Array]:
    settings = {name: getattr(rule, name) for name in ("alpha_min", "strip_alpha_min", "pixel_stop", "tile_stop")}
    return library.call(kernel, outputs, tiles.coords, tiles.ids, tiles.starts, tiles.ends, *arrays, **settings)

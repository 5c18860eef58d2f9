"""The whole rasterizer: it sorts, bins and composites. Splats and sums are as in `jaxgs.kernels.blend`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs.kernels.blend import Rule
from jaxgs.kernels.native import library

_TILE = 32  # every variant's tile divides a square of this side
_PASS_BYTES = 160 * 2**20  # the lists and sums of a pass; they fit in the memory that scratch.cc keeps between calls


class Residuals(NamedTuple):
    """What the backward pass needs. Only the kernels read it."""

    ranked: Array  # the Gaussians that may show, near to far, with their boxes
    visible: Array  # how many of them there are
    taken: Array  # one more than the rank of the last Gaussian that each pixel took, tile by tile
    transmittance: Array


def forward(
    width: int, height: int, rule: Rule, capacity: int | None, splats: Array, depths: Array, values: Sequence[Array]
) -> tuple[list[Array], Residuals]:
    """An image for each array of values, then alpha and T; all with a channel axis."""
    pixels = (height + -height % _TILE, width + -width % _TILE)
    saved: list[Any] = [(shape, np.int32) for shape in [(len(splats), 4), (), pixels]]
    drawn: list[Any] = [
        ((height, width, channels), np.float32) for channels in [1, 1, *(part.shape[1] for part in values)]
    ]
    settings = _settings(rule, capacity, pair_bytes=4)
    ranked, visible, taken, clear, alpha, *images = library.call(
        "rasterize_forward", [*saved, *drawn], splats, depths, *values, **settings
    )
    return [*images, alpha, clear], Residuals(ranked, visible, taken, clear)


def backward(
    rule: Rule,
    capacity: int | None,
    absolute: bool,
    splats: Array,
    values: Sequence[Array],
    saved: Residuals,
    of_images: Sequence[Array],
    of_transmittance: Array | None,
) -> tuple[Array, list[Array], Array]:
    """The gradients of the splats and values, and the sums of absolute pulls, which have no columns unless wanted."""
    of_transmittance = jnp.zeros(0, np.float32) if of_transmittance is None else of_transmittance
    shapes = [splats.shape, (len(splats), 2 * absolute), *(part.shape for part in values)]
    of_splats, pulls, *of_values = library.call(
        "rasterize_backward",
        [(shape, np.float32) for shape in shapes],
        *(*saved, splats, of_transmittance, *values, *of_images),
        **_settings(rule, capacity, pair_bytes=40 + 4 * sum(part.shape[1] for part in values)),
    )
    return of_splats, of_values, pulls


def _settings(rule: Rule, capacity: int | None, pair_bytes: int) -> dict[str, float]:
    capacity = capacity or _PASS_BYTES // pair_bytes
    return {"alpha_min": rule.alpha_min, "pixel_stop": rule.pixel_stop, "capacity": capacity}

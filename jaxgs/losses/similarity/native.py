"""The structural similarity of two `[H,W,C]` images, with its gradient from the same sweep."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._native import library
from jaxgs.losses.similarity.mix import Weights, by_name
from jaxgs.losses.similarity.window import C1, C2, TAPS

_STRIP = 80  # rows for a thread; each strip repeats ten rows of the one above


def value(image: Array, other: Array, weights: Weights, on_cpu: bool) -> Array:
    return _call(image, other, weights, (0,))[0]


def value_and_gradient(image: Array, other: Array, weights: Weights, on_cpu: bool) -> tuple[Array, Array]:
    """The gradient is in `image`."""
    return _call(image, other, weights, image.shape)


def _call(image: Array, other: Array, weights: Weights, shape: tuple[int, ...]) -> tuple[Array, Array]:
    inputs = by_name(image, other) | {"taps": jnp.array(TAPS, np.float32)}
    outputs = {"sums": library.floats(-(-len(image) // _STRIP)), "d_image": library.floats(*shape)}
    results = library.call("ssim", inputs, outputs, c1=C1, c2=C2, ssim_weight=weights.ssim, l1_weight=weights.l1)
    return results["sums"].sum(), results["d_image"]

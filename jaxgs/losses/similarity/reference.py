"""SSIM as a dense formula under plain autodiff."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs.losses.similarity.mix import Weights, as_floats, mean_distance
from jaxgs.losses.similarity.window import C1, C2, TAPS, WINDOW


def value(image: Array, other: Array, weights: Weights) -> Array:
    other = as_floats(other).astype(image.dtype)
    x, y = _blur(image), _blur(other)
    covariance = _blur(image * other) - x * y
    variances = _blur(image**2 + other**2) - x * x - y * y
    ssim = jnp.mean((2 * x * y + C1) * (2 * covariance + C2) / ((x * x + y * y + C1) * (variances + C2)))
    return weights.ssim * ssim + weights.l1 * mean_distance(image, other)


def _blur(image: Array) -> Array:
    """Multiplies each axis by a matrix that has a row for each place of the window."""
    down, across = (
        sum(tap * np.eye(size + 1 - WINDOW, size, k, image.dtype) for k, tap in enumerate(TAPS))
        for size in image.shape[:2]
    )
    return jnp.einsum("ih,jw,hwc->ijc", down, across, image, precision="highest")

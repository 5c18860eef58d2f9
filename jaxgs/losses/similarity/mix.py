"""What the kernels compute: a weighted sum of SSIM and L1, so that the trainer's loss takes one sweep of the images."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Weights(NamedTuple):
    """The static factors of the two means."""

    ssim: float
    l1: float


def as_floats(photo: Array) -> Array:
    """Values from 0 to 1, which a uint8 photo holds as 0 to 255."""
    # The minimum keeps the product from fusing with a later subtraction, where white would not be exactly 1.
    return jnp.minimum(photo.astype(jnp.float32) / 255, 1) if photo.dtype == np.uint8 else photo


def by_name(image: Array, other: Array) -> dict[str, Array | None]:
    """The kernels' inputs. They read a uint8 photo as it is."""
    is_bytes = other.dtype == np.uint8
    return {"image": image, "other": None if is_bytes else other, "other_bytes": other if is_bytes else None}


def mean_distance(x: Array, y: Array) -> Array:
    """L1. The gradient of `abs` is 1 at zero, which would darken every pixel that is exactly right."""
    return jnp.mean((x - y) * lax.stop_gradient(jnp.sign(x - y)))

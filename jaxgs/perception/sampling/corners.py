"""Where the samples lie, and the four pixels that each one blends."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class Samples(NamedTuple):
    """Each of an item's Q results sums P samples in each of L maps."""

    positions: Array  # [B,Q,L,P,2]: x and y in pixels, where the first pixel's centre is (0, 0)
    weights: Array | None  # [B,Q,L,P], or None for ones


class Layout(NamedTuple):
    """How the maps lie in a table, which is `[B,R,C]`. It is static.

    The maps lie end to end, each row-major. A pixel has a row for each head, and result q reads head q mod `heads`.
    """

    heads: int
    channels_first: bool  # the table is `[B,C,R]`, and the results are `[B,C,Q]`


def find(samples: Samples, sizes: Array, heads: int) -> tuple[Array, Array]:
    """The table rows and the weights `[B,Q,L·P,4]` of the pixels around each sample. A pixel outside has row -1.

    `sizes` `[L,2]` holds each map's height and width.
    """
    height, width = sizes.T.reshape(2, 1, 1, -1, 1, 1)
    areas = height * width
    column, in_x, weight_x = _neighbours(samples.positions[..., :1], width, [0, 1, 0, 1])
    row, in_y, weight_y = _neighbours(samples.positions[..., 1:], height, [0, 0, 1, 1])
    pixel = jnp.cumsum(areas, axis=2, dtype=jnp.int32) - areas + row * width + column
    head = lax.broadcasted_iota(jnp.int32, pixel.shape, 1) % heads
    index = jnp.where(in_x & in_y, pixel * heads + head, -1)
    weights = weight_x * weight_y
    if samples.weights is not None:
        weights *= samples.weights[..., None]
    return lax.collapse(index, 2, 4), lax.collapse(weights, 2, 4)


def _neighbours(position: Array, size: Array, ahead: list[int]) -> tuple[Array, Array, Array]:
    """Along one axis: each corner's pixel, whether that is inside the map, and its weight."""
    step = np.array(ahead, np.int32).reshape(1, 1, 1, 1, 4)
    # Further out than this nothing changes, and the position might not fit an integer.
    position = jnp.clip(position, -2, (size + 1).astype(position.dtype))
    whole = jnp.floor(position)
    fraction = position - whole
    pixel = whole.astype(jnp.int32) + step
    # A NaN converts to some pixel, whose gradient it must not spoil.
    inside = (pixel >= 0) & (pixel < size) & ~jnp.isnan(fraction)
    return pixel, inside, jnp.where(step == 1, fraction, 1 - fraction)

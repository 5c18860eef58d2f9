"""One step of front-to-back compositing, its derivative, and the interface of a `Compositor`.

A Gaussian's weight at a pixel is alpha · T, where the transmittance T is the product of 1 − alpha over the
Gaussians in front. `jaxgs.splatting.primitives.gaussian` gives alpha. The steps here are elementwise, so a kernel
may lay out pixels and Gaussians as it likes.

A compositor reads a table with a row for each Gaussian: its splat, and then the values to composite.
`forward` adds to `image` `[tiles, channels, pixels]`, and `taken` says how many entries of its tile's list each
pixel went through. `backward` walks those back to front and adds to `sums`, which has a row for each row of the
table: the six `moments`, a gradient for each value, and, if it is two columns wider than the table, the sums of
`absolute_gradients`. A compositor that `sums_values_alone` may also get only the values' columns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

if TYPE_CHECKING:
    from jaxtyping import Float, Int

STRIP = 64  # consecutive pixels that share `Thresholds.strip_alpha_min`
GROUP = 4  # consecutive entries that share `Thresholds.tile_transmittance_min`
BLOCK = 8  # pixels; the unit of a packed box

# A pixel always stops here. What it misses is far under rounding, and T cannot underflow, which
# the backward pass needs in order to divide its way back.
_TRANSMITTANCE_FLOOR = 1e-30


class Thresholds(NamedTuple):
    """What is left out of the sum. It is static, and a threshold of 0 costs nothing."""

    alpha_min: float = 0.0  # a smaller alpha counts as 0
    transmittance_min: float = 0.0  # a pixel stops once its T is under this
    strip_alpha_min: float = 0.0  # alpha counts as 0 in a strip where it is all under this
    tile_transmittance_min: float = 0.0  # a tile stops before a group if its T is all under this

    @property
    def pixel_stop(self) -> float:
        return max(self.transmittance_min, _TRANSMITTANCE_FLOOR)

    @property
    def tile_stop(self) -> float:
        return max(self.tile_transmittance_min, self.pixel_stop)


class Tiles(NamedTuple):
    """The work of a compositor. Tile t blends the table's rows `ids[starts[t]:ends[t]]` in turn."""

    coords: Float[Array, "tiles 2 pixels"]  # x and y; where `Layers` has rays, it has their planes
    ids: Int[Array, "entries"]  # all in range
    starts: Int[Array, "tiles"]
    ends: Int[Array, "tiles"]
    order: Int[Array, "tiles"]  # the order in which to start the tiles


class PixelState(NamedTuple):
    """What the backward pass carries for each pixel, from the back of its list to the front."""

    transmittance: Float[Array, "tiles pixels"]  # after the last entry taken
    behind: Float[Array, "tiles pixels"]  # the loss's derivative by that transmittance, from all that lies behind
    taken: Int[Array, "tiles pixels"]


class Compositor(NamedTuple):
    """Blends given lists. The first argument of each function says whether it is lowered for a CPU."""

    tile_size: int  # the side that suits it best
    # (on_cpu, thresholds, tiles, table, image, transmittance) -> image, transmittance, taken
    forward: Callable[[bool, Thresholds, Tiles, Array, Array, Array], tuple[Array, Array, Array]]
    # (on_cpu, thresholds, tiles, table, d_image, state, sums) -> state, sums
    backward: Callable[[bool, Thresholds, Tiles, Array, Array, PixelState, Array], tuple[PixelState, Array]]
    sums_values_alone: bool = False


def blend(thresholds: Thresholds, alpha: Array, transmittance: Array) -> tuple[Array, Array, Array]:
    """One step front to back: the weight, the next T, and whether the pixel took the step."""
    live = transmittance >= thresholds.pixel_stop
    weight = jnp.where(live, alpha * transmittance, 0.0)
    return weight, jnp.where(live, transmittance * (1 - alpha), transmittance), live


def unblend_transmittance(alpha: Array, transmittance: Array) -> Array:
    """One step back to front: T before a Gaussian, from T after it."""
    return transmittance / (1 - alpha)


def unblend_behind(alpha: Array, d_weight: Array, behind: Array) -> Array:
    """One step back to front: the loss's derivative by T before a Gaussian, from that by T after it.

    `d_weight` is the dot product of the pixel's cotangent and the Gaussian's values. Nothing here is
    scaled by T or subtracted from a total, so almost hidden Gaussians keep their precision.
    """
    return behind + alpha * (d_weight - behind)


def wants_absolute(table: Array, sums: Array) -> bool:
    """Whether `sums` has the two columns for `absolute_gradients`."""
    return sums.shape[1] > table.shape[1]

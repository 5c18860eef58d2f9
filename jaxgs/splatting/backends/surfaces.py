"""The steps that any primitive and the statistics of depth add to compositing.

Like those of `jaxgs.splatting.compositing` they are elementwise, so a compositor may lay out pixels and entries as it
likes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends.record import MEDIAN, DepthCotangents
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian


class Surfaces(NamedTuple):
    """Reads a table whose rows hold any bounds, the primitive's columns, its centre's depth, and then the values."""

    options: RenderOptions

    @property
    def first_column(self) -> int:
        return gaussian.SPLAT if self.options.has_bounds else 0

    @property
    def first_value(self) -> int:
        return self.first_column + self.options.shape.COLUMNS + 1

    def hit(self, columns: Sequence[Array], ray: Sequence[Array]) -> tuple[Array, Array]:
        """The exponent of 2 that gives alpha, and the depth, from the columns between the bounds and the values."""
        exponent, depth = self.options.shape.hit(columns[:-1], ray, columns[-1], self.options.near)
        return exponent, jnp.broadcast_to(depth, exponent.shape)

    def alpha(self, exponent: Array) -> Array:
        alpha = gaussian.capped_alpha(exponent)
        return jnp.where(alpha >= self.options.alpha_min, alpha, 0.0)


class DepthSums(NamedTuple):
    """What each pixel has gathered so far: the sum of its weights, and the `DepthStatistics`."""

    alpha: Array
    mean: Array
    spread: Array
    median: Array
    median_entry: Array  # its place in the tile's list; it is outside the list if it came in another pass, or never

    def merged(self, weight: Array, mean: Array, spread: Array | float = 0.0) -> DepthSums:
        """With one more entry, or with a group of them that has this mean and spread (Chan et al. 1979)."""
        share = weight / jnp.where(weight > 0, self.alpha + weight, 1.0)
        step = mean - self.mean
        spread = self.spread + (spread + self.alpha * share * step * step)
        return self._replace(alpha=self.alpha + weight, mean=self.mean + share * step, spread=spread)

    def with_median(self, entry: Array, weight: Array, before: Array, depth: Array) -> DepthSums:
        """The entry becomes the median where it contributes and the transmittance `before` it is high enough."""
        early = (weight > 0) & (before > MEDIAN)
        median_entry = jnp.where(early, entry, self.median_entry)
        return self._replace(median=jnp.where(early, depth, self.median), median_entry=median_entry)


class DepthLoss(NamedTuple):
    """How the loss depends on an entry through its depth. `DepthCotangents` has the formulas."""

    cotangents: DepthCotangents
    median_entry: Array  # as in `DepthSums`

    def d_weight(self, depth: Array) -> Array:
        d = self.cotangents
        return (depth - d.mean) * (d.by_mean + (depth - d.mean) * d.d_spread)

    def d_depth(self, entry: Array, reached: Array, weight: Array, depth: Array) -> Array:
        """`reached` says which pixels took the entry."""
        d = self.cotangents
        of_median = jnp.where(reached & (entry == self.median_entry), d.d_median, 0.0)
        return weight * (d.by_mean + 2 * (depth - d.mean) * d.d_spread) + of_median

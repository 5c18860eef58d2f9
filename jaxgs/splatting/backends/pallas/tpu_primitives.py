"""What the TPU's loops know of the primitive that they draw.

Each column is a matrix `[entries, 128]` that is constant along a row of pixels, and each number of a ray is `[1, 128]`.
"""

from __future__ import annotations

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs.splatting.backends.surfaces import Surfaces
from jaxgs.splatting.compositing import STRIP, Thresholds
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import LN2, SPLAT, Splat


class Primitive(Protocol):
    """How the loops read the columns before an entry's values."""

    thresholds: Thresholds
    columns: int
    position: int  # the number of its absolute gradients
    is_short: bool  # whether its code is short enough to be repeated for each row of pixels

    def hit(self, columns: list[Array], ray: list[Array]) -> tuple[Array, Array | None]:
        """Alpha at each pixel, and the depth there if it has one."""

    def terms(
        self, columns: list[Array], ray: list[Array], d_log_alpha: Array, d_depth: Array | None, absolute: bool
    ) -> tuple[list[Array], list[Array]]:
        """Each pixel's part of the sums for its columns and of any absolute ones, and each entry's part for the ray."""


class Splats:
    """Plain Gaussians. Their sums are the `gaussian.moments`, which are taken about each mean, so nothing cancels."""

    columns = SPLAT
    position = gaussian.POSITION
    is_short = True

    def __init__(self, thresholds: Thresholds) -> None:
        self.thresholds = thresholds

    def hit(self, columns: list[Array], ray: list[Array]) -> tuple[Array, None]:
        splat = Splat(*columns)
        return gaussian.alpha_at(self.thresholds, splat, *_offsets(splat, ray), jnp.exp2, _strip_peak), None

    def terms(
        self, columns: list[Array], ray: list[Array], d_log_alpha: Array, d_depth: Array | None, absolute: bool
    ) -> tuple[list[Array], list[Array]]:
        splat = Splat(*columns)
        terms = gaussian.moments(d_log_alpha, *_offsets(splat, ray))
        return terms + (gaussian.absolute_gradients(splat, *terms[:2]) if absolute else []), []


class AnyPrimitive:
    """The primitive's columns and its centre's depth. Autodiff gives the derivative of its `hit`."""

    is_short = False

    def __init__(self, surfaces: Surfaces) -> None:
        self.surfaces = surfaces
        self.thresholds = surfaces.options.thresholds
        self.columns = surfaces.first_value - surfaces.first_column
        self.position = surfaces.options.shape.POSITION

    def hit(self, columns: list[Array], ray: list[Array]) -> tuple[Array, Array]:
        exponent, depth = self.surfaces.hit(columns, ray)
        return self.surfaces.alpha(exponent), depth

    def terms(
        self, columns: list[Array], ray: list[Array], d_log_alpha: Array, d_depth: Array | None, absolute: bool
    ) -> tuple[list[Array], list[Array]]:
        # With arguments of one shape the derivative is elementwise too.
        ray = [jnp.broadcast_to(number, d_log_alpha.shape) for number in ray]
        _, through_hit = jax.vjp(self.surfaces.hit, columns, ray)
        d_columns, d_ray = through_hit((LN2 * d_log_alpha, jnp.zeros_like(d_log_alpha) if d_depth is None else d_depth))
        return d_columns + [jnp.abs(each) for each in d_columns[: self.position * absolute]], d_ray


def _offsets(splat: Splat, ray: list[Array]) -> tuple[Array, Array]:
    return ray[0] - splat.x, ray[1] - splat.y


def _strip_peak(alpha: Array) -> Array:
    """A row of pixels is two strips."""
    left = lax.broadcasted_iota(jnp.int32, alpha.shape, 1) < STRIP
    first, second = (jnp.where(half, alpha, 0.0).max(axis=1, keepdims=True) for half in (left, ~left))
    return jnp.where(left, first, second)

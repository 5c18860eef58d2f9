"""The primitive as a parameter of the loops in `gpu_boxed.py`: its alpha at a patch's pixels, and the derivative.

A `row` here is the list of a primitive's numbers, which are the same for all pixels. The log2 of its opacity is last.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends.pallas import gpu
from jaxgs.splatting.backends.pallas.gpu import Threads
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import LN2, Splat


class Terms(NamedTuple):
    """A patch's share of one primitive's gradients."""

    d_columns: list[Array]  # as `Threads.subtotal` gives them
    d_centre: list[Array]  # each pixel's own gradient of the centre's columns
    d_depth: Array | None = None  # of the centre; a subtotal
    d_ray: list[Array] | None = None  # each pixel's own


class Primitive(Protocol):
    """What the loops need of a primitive."""

    def read(self, index: Array) -> list[Array]:
        """A primitive's row."""

    def hit(self, row: list[Array]) -> tuple[Array, Any]:
        """Alpha at each pixel, and the depth there if the options have surfaces."""

    def gradient(self, row: list[Array], d_log_alpha: Array, d_depth: Array | None) -> Terms:
        """From the loss's derivatives by the logarithm of each pixel's alpha, and by its depth."""


def primitive_of(options: RenderOptions, threads: Threads, layers: Layers, ray: list[Array]) -> Primitive:
    """`layers` holds refs, and `ray` the numbers of each pixel's ray."""
    return (_Surfaces if options.has_surfaces else _Splats)(options, threads, layers, ray)


class _Splats(NamedTuple):
    """Gaussians on the screen with no depth. Their derivative is written out, since most calls draw these."""

    options: RenderOptions
    threads: Threads
    layers: Layers
    ray: list[Array]

    def read(self, index: Array) -> list[Array]:
        return list(gpu.read_splat(self.layers.splats, index))

    def hit(self, row: list[Array]) -> tuple[Array, None]:
        splat = Splat(*row)
        return self.threads.alpha_at(self.options.thresholds, splat, *self._offsets(splat)), None

    def gradient(self, row: list[Array], d_log_alpha: Array, d_depth: Array | None) -> Terms:
        splat = Splat(*row)
        moments = gaussian.moments(d_log_alpha, *self._offsets(splat))
        along_x, along_y, *others = map(self.threads.subtotal, moments)
        d_columns = [*gaussian.mean_gradient(splat, along_x, along_y), *(LN2 * each for each in others)]
        return Terms(d_columns, gaussian.mean_gradient(splat, *moments[:2]))

    def _offsets(self, splat: Splat) -> tuple[Array, Array]:
        return self.ray[0] - splat.x, self.ray[1] - splat.y


class _Surfaces(NamedTuple):
    """Any primitive. Its row begins with its centre's depth, and autodiff gives the derivative of its `hit`."""

    options: RenderOptions
    threads: Threads
    layers: Layers
    ray: list[Array]

    def read(self, index: Array) -> list[Array]:
        splats = self.layers.splats
        return [self.layers.depths[index, 0], *(splats[index, column] for column in range(splats.shape[1]))]

    def hit(self, row: list[Array]) -> tuple[Array, Array]:
        exponent, depth = self.threads.call(self._hit, self._at_each_pixel(row), self.ray)
        alpha = gaussian.capped_alpha(exponent)
        return jnp.where(alpha >= self.options.alpha_min, alpha, 0.0), depth

    def gradient(self, row: list[Array], d_log_alpha: Array, d_depth: Array | None) -> Terms:
        def through_hit(row: list[Array], ray: list[Array], *cotangents: Array) -> Any:
            return jax.vjp(self._hit, row, ray)[1](cotangents)

        if d_depth is None:
            d_depth = self.threads.pin(jnp.zeros_like(d_log_alpha))
        d_row, d_ray = self.threads.call(through_hit, self._at_each_pixel(row), self.ray, LN2 * d_log_alpha, d_depth)
        d_centre_depth, *d_columns = (self.threads.subtotal(self.threads.pin(each)) for each in d_row)
        d_centre = [self.threads.pin(each) for each in d_row[1 : 1 + self.options.shape.POSITION]]
        return Terms(d_columns, d_centre, d_centre_depth, d_ray)

    def _hit(self, row: list[Array], ray: list[Array]) -> tuple[Array, Array]:
        return self.options.shape.hit(row[1:], ray, row[0], self.options.near)

    def _at_each_pixel(self, row: list[Array]) -> list[Array]:
        """Each pixel gets a copy of the row, so that autodiff gives its own gradient and sums nothing."""
        return [self.threads.pin(jnp.broadcast_to(number, self.ray[0].shape)) for number in row]

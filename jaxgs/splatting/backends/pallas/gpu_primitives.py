"""The primitive as a parameter of the loops in `gpu_boxed.py`: its alpha at a patch's pixels, and the derivative.

A `row` here is the list of a primitive's numbers, which are the same for all pixels.
Those are its columns, and then its centre's depth if the options have surfaces.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.splatting.backends.pallas import gpu
from jaxgs.splatting.backends.pallas.gpu import Threads
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.backends.surfaces import Surfaces
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import LN2, Splat


class Terms(NamedTuple):
    """A patch's share of one primitive's gradients."""

    d_row: list[Array]  # as `Threads.subtotal` gives them
    d_centre: list[Array]  # each pixel's own gradient of the centre's columns
    d_ray: Sequence[Array] = ()  # each pixel's own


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
        d_row = [*gaussian.mean_gradient(splat, along_x, along_y), *(LN2 * each for each in others)]
        return Terms(d_row, gaussian.mean_gradient(splat, *moments[:2]))

    def _offsets(self, splat: Splat) -> tuple[Array, Array]:
        return self.ray[0] - splat.x, self.ray[1] - splat.y


class _Surfaces(NamedTuple):
    """Any primitive. Autodiff gives the derivative of its `hit`."""

    options: RenderOptions
    threads: Threads
    layers: Layers
    ray: list[Array]

    def read(self, index: Array) -> list[Array]:
        splats = self.layers.splats
        return [*(splats[index, column] for column in range(splats.shape[1])), self.layers.depths[index, 0]]

    def hit(self, row: list[Array]) -> tuple[Array, Array]:
        surfaces = Surfaces(self.options)
        exponent, depth = self.threads.call(surfaces.hit, self._at_each_pixel(row), self.ray)
        return surfaces.alpha(exponent), depth

    def gradient(self, row: list[Array], d_log_alpha: Array, d_depth: Array | None) -> Terms:
        def through_hit(row: list[Array], ray: list[Array], *cotangents: Array) -> Any:
            return jax.vjp(Surfaces(self.options).hit, row, ray)[1](cotangents)

        if d_depth is None:
            d_depth = self.threads.pin(jnp.zeros_like(d_log_alpha))
        d_row, d_ray = self.threads.call(through_hit, self._at_each_pixel(row), self.ray, LN2 * d_log_alpha, d_depth)
        d_row = [self.threads.pin(each) for each in d_row]  # some are constant zeros
        return Terms([self.threads.subtotal(each) for each in d_row], d_row[: self.options.shape.POSITION], d_ray)

    def _at_each_pixel(self, row: list[Array]) -> list[Array]:
        """Each pixel gets a copy of the row, so that autodiff gives its own gradient and sums nothing."""
        return [self.threads.pin(jnp.broadcast_to(number, self.ray[0].shape)) for number in row]

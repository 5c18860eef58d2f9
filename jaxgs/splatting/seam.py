"""A panorama's seam and poles. Each Gaussian is drawn twice, a full turn apart, so no compositor knows of them."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common.columns import stage
from jaxgs._common.vectors import Vector
from jaxgs.scene import intrinsics, rays
from jaxgs.scene.camera import Camera
from jaxgs.splatting.primitives.gaussian import LN2, SPLAT
from jaxgs.splatting.projection import Projection

_TO_CONIC = (-2 * LN2, -LN2, -2 * LN2)  # from the factors of a splat's exponent


def twice(rows: Array) -> Array:
    """Each row and then its copy, which keeps the order among equal depths."""
    count, *shape = rows.shape
    return jnp.concatenate([rows.reshape(count, math.prod(shape))] * 2, axis=1).reshape(2 * count, *shape)


def with_copies(splats: Array | Projection, camera: Camera) -> Array | Projection:
    """Each splat and then its copy, on the other side of the image's middle."""
    if isinstance(splats, Projection):
        conic, shift, share = _wrapped(list(splats.means2d.T), list(splats.conics.T), camera)
        doubled = jax.tree.map(twice, splats.replace(conics=jnp.stack(conic, axis=1)))
        return doubled.replace(
            means2d=doubled.means2d.at[1::2].add(jnp.stack(shift, axis=1)),
            opacities=doubled.opacities.at[1::2].mul(share),
        )
    x, y, *exponent, log2_opacity = stage(list(splats.T))
    conic, shift, share = _wrapped([x, y], [a * b for a, b in zip(_TO_CONIC, exponent, strict=True)], camera)
    faded = jnp.where(share > 0, log2_opacity + jnp.log(jnp.where(share > 0, share, 1.0)) / LN2, -jnp.inf)
    exponent = [a / b for a, b in zip(conic, _TO_CONIC, strict=True)]
    moved, exponent, faded = stage(([x + shift[0], y + shift[1]], exponent, faded))
    return jnp.stack([x, y, *exponent, log2_opacity, *moved, *exponent, faded], axis=1).reshape(-1, SPLAT)


def _wrapped(centre: Vector, conic: Vector, camera: Camera) -> tuple[Vector, Vector, Array]:
    """A Gaussian's conic once it is widened along the azimuth, and its copy's shift and share of opacity.

    Far from the poles it is not widened, and the share is 1. A Gaussian that reaches one covers more azimuth than its
    Jacobian says. And if it reaches all the way round, its copy must fade, or it would count double.
    """
    K = camera.K
    azimuth, elevation = intrinsics.from_pixels(K, centre)
    around, mixed, down = _in_basis(conic, list(K[:2, 0]), list(K[:2, 1]))  # the conic, by angles
    clear = jnp.maximum(down * (math.pi / 2 - jnp.abs(elevation)) ** 2, 1e-12)  # heights to the pole, squared
    factor = stage(jnp.sqrt(clear / (1 + clear)))
    widened = [around * factor**2, mixed * factor, down]
    conic = _in_basis(widened, intrinsics.over_focal(K, [1, 0]), intrinsics.over_focal(K, [0, 1]))
    shift = [jnp.where(azimuth < rays.middle_azimuth(camera), turn, -turn) for turn in 2 * math.pi * K[:2, 0]]
    return conic, shift, stage(-jnp.expm1(-widened[0] * (2 * math.pi) ** 2 / 2))


def _in_basis(conic: Vector, first: Vector, second: Vector) -> Vector:
    """The conic in coordinates that count these two vectors."""
    xx, xy, yy = conic
    pairs = (first, first), (first, second), (second, second)
    return [a[0] * b[0] * xx + (a[0] * b[1] + a[1] * b[0]) * xy + a[1] * b[1] * yy for a, b in pairs]

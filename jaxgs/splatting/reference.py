"""The rendering rules as dense formulas under plain autodiff. Memory is Gaussians × pixels."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs.splatting.backends.record import MEDIAN, DepthStatistics, Layers, Pictures
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import ALPHA_MAX, capped_alpha
from jaxgs.splatting.projection import Projection

MAX_ELEMENTS = 2**31  # Gaussians × pixels; each of several arrays then takes 8 GB
_MAX_EXPONENT = 80.0  # alpha is capped long before, and exp overflows soon after


def dense_alpha(dx: Array, dy: Array, conic: Sequence[Array], opacity: Array) -> Array:
    xx, xy, yy = conic
    exponent = -0.5 * (xx * dx**2 + yy * dy**2) - xy * dx * dy
    falloff = jnp.exp(jnp.minimum(jnp.where(jnp.isnan(exponent), -jnp.inf, exponent), _MAX_EXPONENT))
    return jnp.minimum(ALPHA_MAX, jnp.where(opacity > 0, opacity, 0.0) * falloff)


def dense_transmittance(alpha: Array) -> Array:
    """The product of 1 − alpha over the earlier rows."""
    return jnp.cumprod(jnp.concatenate([jnp.ones_like(alpha[:1]), 1 - alpha[:-1]]), axis=0)


def blend(
    options: RenderOptions, splats: Array | Projection, depths: Array, probe: Array | None, rays: Sequence[Array] = ()
) -> tuple[Array, Array, Array, Array]:
    """The order from near to far, and in that order each one's `[H,W]` alpha, the transmittance before it and depth.

    Plain Gaussians come as their projection, so that the reference shares no formula with their kernels.
    """
    if (elements := len(depths) * options.height * options.width) > MAX_ELEMENTS:
        raise ValueError(
            f'implementation="reference" takes at most {MAX_ELEMENTS} Gaussians × pixels, got {elements}; '
            'use implementation="xla"'
        )
    order = jnp.argsort(depths, stable=True)
    pixel_centres = (jnp.arange(size, dtype=depths.dtype) + 0.5 for size in (options.width, options.height))
    ray = [plane[None] for plane in rays or jnp.meshgrid(*pixel_centres)]
    columns = (splats.means2d if isinstance(splats, Projection) else splats)[order, :, None, None]
    centres, others = jnp.split(columns, [options.shape.POSITION], axis=1)
    if probe is not None:
        centres = _probed(jnp.broadcast_to(centres, (*centres.shape[:2], options.height, options.width)), probe[order])
    depths = depths[order, None, None]
    if isinstance(splats, Projection):
        dx, dy = ray[0] - centres[:, 0], ray[1] - centres[:, 1]
        alpha = dense_alpha(dx, dy, list(splats.conics[order].T[..., None, None]), splats.opacities[order, None, None])
    else:
        own = [*jnp.unstack(centres, axis=1), *jnp.unstack(others, axis=1)]
        exponent, depths = options.shape.hit(own, ray, depths, options.near)
        alpha = capped_alpha(exponent)
    alpha = jnp.where(alpha >= options.alpha_min, alpha, 0.0)
    before = dense_transmittance(alpha)
    return order, jnp.where(before >= options.transmittance_min, alpha, 0.0), before, depths


def draw(options: RenderOptions, layers: Layers, probe: Array | None) -> Pictures:
    order, alpha, before, depths = blend(options, layers.splats, layers.depths, probe, layers.rays)
    weights = alpha * before
    total = weights.sum(axis=0)
    images = [
        jnp.einsum("nhw,nc->hwc", weights, part[order], precision=lax.Precision.HIGHEST) for part in layers.values
    ]
    pictures = Pictures(images, total[..., None], jnp.prod(1 - alpha, axis=0)[..., None])
    if not options.has_surfaces:
        return pictures
    mean = (weights * depths).sum(axis=0) / jnp.where(total > 0, total, 1.0)
    spread = (weights * (depths - mean[None]) ** 2).sum(axis=0)
    early = (alpha > 0) & (before > MEDIAN)
    median = jnp.where(early & (jnp.cumsum(early[::-1], axis=0)[::-1] == 1), depths, 0.0).sum(axis=0)
    return pictures._replace(statistics=DepthStatistics(mean[..., None], spread[..., None], median[..., None]))


@jax.custom_vjp
def _probed(centres: Array, probe: Array) -> Array:
    """The identity. A sum of absolute values is no derivative, so autodiff alone cannot give the probe's."""
    return centres


def _read_probe(_: None, cotangent: Array) -> tuple[Array, Array]:
    return cotangent, jnp.concatenate([cotangent, jnp.abs(cotangent)], axis=1).sum(axis=(2, 3))


_probed.defvjp(lambda centres, probe: (centres, None), _read_probe)

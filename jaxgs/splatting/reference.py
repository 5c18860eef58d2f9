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


def _ordered_offsets(options: RenderOptions, centres: Array, depths: Array, probe: Array | None) -> tuple[Array, Array]:
    """The Gaussians' order from near to far, and in that order the `[N,2,H,W]` pixels minus their centres."""
    if (elements := len(depths) * options.height * options.width) > MAX_ELEMENTS:
        raise ValueError(
            f'implementation="reference" takes at most {MAX_ELEMENTS} Gaussians × pixels, got {elements}; '
            'use implementation="xla"'
        )
    order = jnp.argsort(depths, stable=True)
    x, y = jnp.meshgrid(*(jnp.arange(size, dtype=depths.dtype) + 0.5 for size in (options.width, options.height)))
    offsets = jnp.stack([x, y])[None] - centres[order, :, None, None]
    return order, offsets if probe is None else _probed(offsets, probe[order])


def blend(
    options: RenderOptions, splats: Array | Projection, depths: Array, probe: Array | None
) -> tuple[Array, Array, Array, Array]:
    """The order from near to far, and in that order each one's `[H,W]` alpha, the transmittance before it and depth.

    Plain Gaussians come as their projection, so that the reference shares no formula with their kernels.
    """
    centres = splats.means2d if isinstance(splats, Projection) else splats[:, :2]
    order, offsets = _ordered_offsets(options, centres, depths, probe)
    dx, dy = offsets[:, 0], offsets[:, 1]
    depths = depths[order, None, None]
    if isinstance(splats, Projection):
        alpha = dense_alpha(dx, dy, list(splats.conics[order].T[..., None, None]), splats.opacities[order, None, None])
    else:
        exponent, depths = options.shape.hit(list(splats[order].T[..., None, None]), dx, dy, depths, options.near)
        alpha = capped_alpha(exponent)
    alpha = jnp.where(alpha >= options.alpha_min, alpha, 0.0)
    before = dense_transmittance(alpha)
    return order, jnp.where(before >= options.transmittance_min, alpha, 0.0), before, depths


def draw(options: RenderOptions, layers: Layers, probe: Array | None) -> Pictures:
    order, alpha, before, depths = blend(options, layers.splats, layers.depths, probe)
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
def _probed(offsets: Array, probe: Array) -> Array:
    """The identity. A sum of absolute values is no derivative, so autodiff alone cannot give the probe's."""
    return offsets


def _read_probe(_: None, cotangent: Array) -> tuple[Array, Array]:
    return cotangent, jnp.concatenate([-cotangent, jnp.abs(cotangent)], axis=1).sum(axis=(2, 3))


_probed.defvjp(lambda offsets, probe: (offsets, None), _read_probe)

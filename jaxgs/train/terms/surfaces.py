"""The two losses that keep surfels on surfaces, from 2D Gaussian splatting (Huang et al. 2024)."""

from __future__ import annotations

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxgs.scene import depth_to_normals
from jaxgs.splatting import Rendering
from jaxgs.train.data.batches import Batch
from jaxgs.train.terms.interface import Parameters, Term

_FAINT = 0.05  # under this alpha, a pixel's depth says little of any surface
# Depths that differ by more than this share are separate surfaces, and their gradient shrinks. At full strength
# it would make a faint floater opaque.
_ONE_SURFACE = 0.03


@dataclasses.dataclass(frozen=True)
class NormalConsistency(Term):
    """Turns each normal towards that of the surface which the depths form."""

    weight: float = 0.05
    start: float = 0.25
    geometry = True

    def loss(self, parameters: Parameters, rendering: Rendering, batch: Batch) -> Array:
        assert rendering.normals is not None
        alpha = lax.stop_gradient(rendering.alpha)
        depth = jnp.where(_counts(alpha, batch), rendering.depth, 0)
        wanted = depth_to_normals(depth, batch.camera, primitive=batch.primitive)
        # This is the sum of weight × (1 − cosine) over a pixel's contributors.
        apart = alpha - jnp.sum(rendering.normals * wanted, axis=2)
        return self.weight * jnp.mean(jnp.where(wanted.any(axis=2), apart, 0))


@dataclasses.dataclass(frozen=True)
class DepthDistortion(Term):
    """Draws the contributors of each pixel to one depth. Their distances count relative to that depth."""

    weight: float = 15.0
    start: float = 0.1
    geometry = True

    def loss(self, parameters: Parameters, rendering: Rendering, batch: Batch) -> Array:
        assert rendering.depth_variance is not None
        counts = _counts(rendering.alpha, batch)
        depth = jnp.where(counts, lax.stop_gradient(rendering.depth), 1)
        spread = jnp.where(counts, (rendering.alpha / depth) ** 2 * rendering.depth_variance, 0)
        return self.weight * jnp.mean(spread / (1 + spread / _ONE_SURFACE**2))


def _counts(alpha: Array, batch: Batch) -> Array:
    return (alpha > _FAINT) & batch.targets.get("mask", True)

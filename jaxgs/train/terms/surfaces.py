"""Training surfels: how they start, and the two losses of 2D Gaussian splatting (Huang et al. 2024)."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import extras
from jaxgs.io.datasets import View
from jaxgs.scene import Gaussians, depth_to_normals
from jaxgs.splatting import Rendering
from jaxgs.train.config import Batch
from jaxgs.train.data.frames import position
from jaxgs.train.terms.interface import Parameters, Term

_FAINT = 0.05  # under this alpha, a pixel's depth says little of any surface
# Depths that differ by more than this share are separate surfaces, and pull less and less. At full strength they
# would make a faint floater opaque.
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
        wanted = depth_to_normals(jnp.where(_counts(alpha, batch), rendering.depth, 0), batch.camera)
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


def as_discs(gaussians: Gaussians, views: Sequence[View]) -> Gaussians:
    """With each one's shortest axis as its third. A round one is turned to face the nearest camera."""
    spatial = extras.require("scipy.spatial")
    rotation, log_scales = spatial.transform.Rotation, np.asarray(gaussians.log_scales)
    order = (log_scales.argmin(axis=1)[:, None] + np.arange(1, 4)) % 3
    axes = rotation.from_quat(np.roll(gaussians.quats, -1, axis=1)).as_matrix()
    quats = np.roll(rotation.from_matrix(np.take_along_axis(axes, order[:, None], 2)).as_quat(), 1, axis=1)

    eyes, means = np.array([position(view.camera) for view in views]), np.asarray(gaussians.means)
    x, y, z = (eyes[spatial.KDTree(eyes).query(means)[1]] - means).T
    # The shortest turn from the z axis to that direction, or to its opposite, which gives the same disc.
    facing = np.stack([np.sqrt(x * x + y * y + z * z) + abs(z), -y, x, np.zeros_like(z)], axis=1)
    facing[z < 0, 1:] *= -1
    is_round = (np.ptp(log_scales, axis=1) == 0) & facing.any(axis=1)
    quats[is_round] = facing[is_round] / np.linalg.norm(facing[is_round], axis=1, keepdims=True)
    return gaussians.replace(quats=quats.astype(np.float32), log_scales=np.take_along_axis(log_scales, order, 1))

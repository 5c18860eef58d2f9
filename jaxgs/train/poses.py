"""Refining the camera poses along with the scene."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs import extras
from jaxgs.scene import Camera

if TYPE_CHECKING:
    from jaxtyping import Float


class Poses(NamedTuple):
    """A correction for each view, each with its own Adam state, so that a view moves only when it is seen."""

    corrections: Float[Array, "v 6"]
    optimizer: Any


def corrected(camera: Camera, correction: Float[Array, "6"]) -> Camera:
    """Moves a camera in a normalized frame by a translation and a rotation vector.

    Sliding sideways and panning look almost alike, which makes a narrow valley that Adam crawls
    along. So a slide comes with the pan that keeps the point at depth 1 where it was.
    """
    x, y = correction[:2]
    return camera.retract(correction.at[3].add(y).at[4].add(-x))


@dataclasses.dataclass(frozen=True)
class PoseRefinement:
    """Pure `init` and `update` for `Poses`, over a run of `steps`."""

    steps: int
    rate: float = 2e-3  # radians, or viewing distances, a visit, at most

    def init(self, views: int) -> Poses:
        corrections = jnp.zeros((views, 6), jnp.float32)
        return Poses(corrections, jax.vmap(self._adam().init)(corrections))

    def update(self, poses: Poses, view: Array | int, gradient: Float[Array, "6"], step: Array | int) -> Poses:
        """One step for one view."""
        correction, state = jax.tree.map(lambda rows: rows[view], poses)
        direction, state = self._adam().update(gradient, state)
        # A turn shows even in a blurred scene. A translation shows only as parallax, and would
        # wander off before the scene has depth, so its rate starts at zero.
        angle = math.pi * jnp.minimum(step / self.steps, 1)
        rates = self.rate * jnp.repeat(jnp.stack([jnp.sin(angle), jnp.cos(angle / 2)]) ** 2, 3)
        row = Poses(correction - rates * direction, state)
        return jax.tree.map(lambda rows, new: rows.at[view].set(new.astype(rows.dtype)), poses, row)

    def _adam(self) -> Any:
        # A view is seen once an epoch, and the scene has changed by then, so momentum is short.
        return extras.require("optax").scale_by_adam(b1=0.6, b2=0.95, eps=1e-15)

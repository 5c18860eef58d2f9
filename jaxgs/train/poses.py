"""Refining the camera poses along with the scene.

Sliding a camera sideways looks almost like panning it: only parallax tells them apart, with a few
thousandths of the curvature. A view is seen too seldom for Adam to cross such a valley, so each
visit takes a damped Gauss-Newton step, with a matrix read off the rendered image and its depth.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs.scene import Camera
from jaxgs.splatting import Rendering
from jaxgs.train.optimizer import haste

if TYPE_CHECKING:
    from jaxtyping import Float

# Shares of the run. A turn shows once the scene has a shape, but a translation only once it has depth.
_TURN_FROM, _SLIDE_RISE = 0.03, (0.1, 0.25)
_MOMENTUM_RISE = (0.25, 0.4)  # any sooner, it would gather the errors of a scene that is still taking shape
_MIN_RUN = 1000  # a scene takes shape no sooner in a shorter run, so the shares above are of at least this
_CALM = (0.85, 1.0)
_HELD = 1e3  # the damping that stops a translation
_DAMPING = 2e-4  # of a pan's curvature: well under that of parallax, and all that holds a view of a flat scene
_MAX_MOVE = 0.02  # radians, or viewing distances, a visit
_FINAL_ANCHOR = 0.02  # the share that is left at the end, as for the rate of the means
_RECOVERY = 250  # the steps in which a view comes to accept e times its best residual
_MAX_RISE = 1.25  # but no faster than this a visit
_TINY = 1e-9


class Poses(NamedTuple):
    """A row for each view, which changes only when that view is seen."""

    corrections: Float[Array, "v 6"]
    velocities: Float[Array, "v 6"]
    residuals: Float[Array, "v"]  # the lowest of late


class Alignment(NamedTuple):
    """How a rendering lies on its photo."""

    curvature: Float[Array, "6 6"]  # of the photometric loss in the correction, roughly
    residual: Float[Array, ""]  # the mean absolute difference

    @classmethod
    def of(cls, camera: Camera, rendering: Rendering, photo: Float[Array, "h w 3"]) -> Alignment:
        """Sums JᵀJ / |residual| over the pixels, where J is the image's slope along the flow of a pinhole camera.

        A pixel has one depth, so parallax between translucent layers is missed.
        """
        image, depth = lax.stop_gradient((rendering.image, rendering.depth[:-1, :-1]))
        residuals = jnp.abs(image - photo).mean(axis=2)
        across, down = image[:-1, 1:] - image[:-1, :-1], image[1:, :-1] - image[:-1, :-1]
        weights = (depth > 0) / (residuals[:-1, :-1] + 1 / 255) / residuals.size
        xx, xy, yy = (
            (weights * (first * second).mean(axis=2)).reshape(1, -1)
            for first, second in ((across, across), (across, down), (down, down))
        )
        u, v = _flow(jnp.asarray(camera.K), depth)
        left, right = (u * xx + v * xy, u * xy + v * yy), (u, v)
        # Parallax is a small difference of large terms, which an accelerator's default precision would lose.
        first, second = (jnp.matmul(a, b.T, precision="highest") for a, b in zip(left, right, strict=True))
        return cls(first + second, residuals.mean())


def _flow(K: Array, depth: Float[Array, "h w"]) -> tuple[Float[Array, "6 hw"], Float[Array, "6 hw"]]:
    """How far each pixel moves across, and down, for a unit of each part of a twist."""
    rows, columns = jnp.indices(depth.shape, depth.dtype) + 0.5
    x, y = (columns - K[0, 2]) / K[0, 0], (rows - K[1, 2]) / K[1, 1]
    near, zero = 1 / jnp.where(depth > 0, depth, 1), jnp.zeros_like(depth)
    u = K[0, 0] * jnp.stack([near, zero, -x * near, -x * y, 1 + x * x, -y])
    v = K[1, 1] * jnp.stack([zero, near, -y * near, -1 - y * y, x * y, x])
    return u.reshape(6, -1), v.reshape(6, -1)


def corrected(camera: Camera, correction: Float[Array, "6"]) -> Camera:
    """Moves a camera in a normalized frame by a translation and a rotation vector."""
    return camera.retract(correction)


@dataclasses.dataclass(frozen=True)
class PoseRefinement:
    """Pure `init` and `update` for `Poses`, over a run of `steps`."""

    steps: int
    rate: float = 0.7  # the share of a Gauss-Newton step; at 1.5 the cameras never come to rest
    momentum: float = 0.6  # the scene bends to fit an error that neighbours share, which leaves only a faint pull
    anchor: float = 3e-4  # the pull towards the given pose: about twice `Rates.means`, and scheduled like it

    def init(self, views: int) -> Poses:
        corrections, velocities = jnp.zeros((2, views, 6), jnp.float32)
        return Poses(corrections, velocities, jnp.full(views, jnp.inf, jnp.float32))

    def update(
        self, poses: Poses, view: Array | int, gradient: Float[Array, "6"], alignment: Alignment, step: Array | int
    ) -> Poses:
        """One step for one view. `gradient` is that of this view's own `photometric_loss` in its correction."""
        correction, velocity, best = jax.tree.map(lambda rows: rows[view], poses)
        curvature, residual = alignment
        progress, age = step / self.steps, step / max(self.steps, _MIN_RUN)

        pan = (curvature[3, 3] + curvature[4, 4]) / 2
        slide = jnp.where(age < _SLIDE_RISE[0], _HELD, _DAMPING ** _ramp(age, *_SLIDE_RISE))
        damping = jnp.diag(jnp.where(jnp.arange(6) < 3, slide, _DAMPING))
        scale = jnp.where(pan > 0, pan, jnp.inf)  # a blank view stays where it is
        newton = -jnp.linalg.solve(curvature / scale + damping, gradient / scale)

        # A view that fits worse than it did, as after an opacity reset, would chase the scene's faults.
        rise = min(1 + len(poses.residuals) / _RECOVERY, _MAX_RISE)
        best = jnp.minimum(best * rise, residual + _TINY)
        trust = (best / (residual + _TINY)) ** 4 * (age >= _TURN_FROM)
        trust *= min(1, self.steps / _MIN_RUN)  # a shorter run's scene stays too rough to judge a pose by

        # Adam makes the scene wander by about the rate of its means, and free cameras would follow it. A pull
        # of that size holds a camera that was right, and fades too far to hold back one that was wrong.
        pull = self.anchor * haste(self.steps) * _FINAL_ANCHOR**progress
        newton -= correction * pull / jnp.maximum(jnp.linalg.norm(correction), pull + _TINY)

        calm = 1 - _ramp(progress, *_CALM) / 2
        momentum = self.momentum * _ramp(age, *_MOMENTUM_RISE)
        velocity = calm * (momentum * velocity + self.rate * trust * newton)
        velocity *= _MAX_MOVE / jnp.maximum(jnp.linalg.norm(velocity), _MAX_MOVE)
        row = Poses(correction + velocity, velocity, best)
        return jax.tree.map(lambda rows, new: rows.at[view].set(new.astype(rows.dtype)), poses, row)


def _ramp(progress: Array | float, start: float, end: float) -> Array:
    return jnp.clip((progress - start) / (end - start), 0, 1)

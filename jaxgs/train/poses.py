"""Refines the camera poses along with the scene.

Moving a camera sideways changes its image almost as panning it does. Only parallax tells the two apart, so the
loss is a long valley, whose curvature along its floor is a few thousandths of that across it. Each view is trained
on too seldom for Adam to follow such a valley. So each visit to a view takes a damped Gauss-Newton step, with a
matrix that is estimated from the rendered image and its depth.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.vectors import cross
from jaxgs.scene import Camera, depth_images, intrinsics, lenses
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting import Rendering
from jaxgs.train.optimizer import rate_scale

if TYPE_CHECKING:
    from jaxtyping import Float

# When each part starts, or ramps up, as a fraction of the run.
_ROTATE_FROM = 0.03  # a rotation can be judged as soon as the scene has a rough shape
_TRANSLATION_RAMP = (0.1, 0.25)  # a translation only once its depths are right
_MOMENTUM_RAMP = (0.25, 0.4)  # earlier, momentum would add up the errors of a scene that is still changing
_MIN_RUN = 1000  # steps; a scene forms no faster in a shorter run, so the fractions above are of at least this many
_SLOWDOWN_RAMP = (0.85, 1.0)  # steps shrink to half their size at the end

# Damping is relative to the curvature of a pan.
_FROZEN_DAMPING = 1e3  # so large that the camera does not translate
_DAMPING = 2e-4  # well under the curvature from parallax; in front of a flat scene it alone keeps a camera in place
_MAX_MOVE = 0.02  # of one visit, in radians or in viewing distances
_FINAL_ANCHOR = 0.02  # the fraction of the anchor that is left at the end
_RECOVERY = 250  # steps; a view's best residual is slowly forgotten, by letting it rise e-fold in this time
_MAX_RISE = 1.25  # the most that it rises in one visit
_TINY = 1e-9


class Poses(NamedTuple):
    """A row for each view, which changes only when that view is seen."""

    corrections: Float[Array, "v 6"]  # for `Camera.retract`, in the normalized frame
    velocities: Float[Array, "v 6"]
    residuals: Float[Array, "v"]  # the lowest recent `Alignment.residual`


class Alignment(NamedTuple):
    """How well a rendering fits its photo, and how the fit depends on the pose."""

    curvature: Float[Array, "6 6"]  # approximates the photometric loss's Hessian in the correction
    residual: Float[Array, ""]  # the mean absolute difference

    @classmethod
    def of(
        cls,
        camera: Camera,
        rendering: Rendering,
        photo: Float[Array, "h w 3"],
        stride: Array | None = None,
        primitive: Primitive = "gaussian",
    ) -> Alignment:
        """Sums JᵀJ / |residual| over the pixels, which is the Gauss-Newton matrix of an L1 loss.

        J is the image's gradient times the optical flow. A pixel has one depth here, so
        parallax between translucent layers is missed.

        Between pixels that lie a `stride` apart, an edge seems that many times less steep, and that many times as wide.
        So the sum is too small by the stride.
        """
        image, depth = lax.stop_gradient((rendering.image, rendering.depth[:-1, :-1]))
        residuals = jnp.abs(image - photo).mean(axis=2)
        across = image[:-1, 1:] - image[:-1, :-1]
        down = image[1:, :-1] - image[:-1, :-1]
        weights = (depth > 0).astype(image.dtype) / (residuals[:-1, :-1] + 1 / 255) / residuals.size
        xx, xy, yy = (
            (weights * (first * second).mean(axis=2)).reshape(1, -1)
            for first, second in ((across, across), (across, down), (down, down))
        )
        u, v = _flow(camera, depth, primitive)
        left = (u * xx + v * xy, u * xy + v * yy)
        right = (u, v)
        # Parallax is a small difference of large terms, which an accelerator's default precision would lose.
        first, second = (jnp.matmul(a, b.T, precision="highest") for a, b in zip(left, right, strict=True))
        return cls((first + second) * (1 if stride is None else stride), residuals.mean())


def _flow(camera: Camera, depth: Float[Array, "h w"], primitive: Primitive = "gaussian") -> list[Float[Array, "6 hw"]]:
    """The optical flow in x and in y, for a unit translation along each axis and a unit rotation about each."""
    camera = lax.stop_gradient(jax.tree.map(jnp.asarray, camera))
    is_plain = camera.model == "pinhole" and camera.is_simple
    flow = _pinhole_flow(camera, depth) if is_plain else _lens_flow(camera, depth, primitive)
    return intrinsics.times_focal(camera.K, [jnp.stack(parts).reshape(6, -1) for parts in flow])


def _lens_flow(camera: Camera, depth: Float[Array, "h w"], primitive: Primitive) -> list[list[Array]]:
    """At a focal length of 1. A point p moves by t + ω × p, and its image by the lens's Jacobian times that."""
    point, known = depth_images.in_camera(depth, camera, depth_images.goes_by_range(primitive))
    point = [jnp.where(known, each, 1.0).ravel() for each in point]
    return [[*row, *cross(point, row)] for row in lenses.through_lens(point, camera).jacobian]


def _pinhole_flow(camera: Camera, depth: Float[Array, "h w"]) -> list[list[Array]]:
    """The same in closed form, which is faster."""
    rows, columns = jnp.indices(depth.shape, depth.dtype) + 0.5
    x, y = intrinsics.from_pixels(camera.K, [columns, rows])
    inverse_depth = 1 / jnp.where(depth > 0, depth, 1)
    zero = jnp.zeros_like(depth)
    return [
        [inverse_depth, zero, -x * inverse_depth, -x * y, 1 + x * x, -y],
        [zero, inverse_depth, -y * inverse_depth, -1 - y * y, x * y, x],
    ]


@dataclasses.dataclass(frozen=True)
class PoseRefinement:
    """Pure `init` and `update` for `Poses`, over a run of `steps`."""

    steps: int
    rate: float = 0.7  # the fraction of the Gauss-Newton step that is taken; at 1.5 the cameras never settle
    # The scene deforms to fit an error that neighbouring views share. The gradient that is left is weak but steady.
    momentum: float = 0.6
    anchor: float = 3e-4  # a step back towards the given pose, at first twice `Rates.means`

    def init(self, views: int) -> Poses:
        corrections, velocities = jnp.zeros((2, views, 6), jnp.float32)
        return Poses(corrections, velocities, jnp.full(views, jnp.inf, jnp.float32))

    def update(
        self, poses: Poses, view: Array | int, gradient: Float[Array, "6"], alignment: Alignment, step: Array | int
    ) -> Poses:
        """One step for one view. `gradient` is that of this view's own `photometric_loss` in its correction."""
        correction, velocity, best = jax.tree.map(lambda rows: rows[view], poses)
        curvature, residual = alignment
        progress = step / self.steps
        age = step / max(self.steps, _MIN_RUN)

        pan = (curvature[3, 3] + curvature[4, 4]) / 2
        translation_damping = jnp.where(
            age < _TRANSLATION_RAMP[0], _FROZEN_DAMPING, _DAMPING ** _ramp(age, *_TRANSLATION_RAMP)
        )
        damping = jnp.diag(jnp.where(jnp.arange(6) < 3, translation_damping, _DAMPING))
        scale = jnp.where(pan > 0, pan, jnp.inf)  # a blank view stays where it is
        newton = -jnp.linalg.solve(curvature / scale + damping, gradient / scale)

        # A view that fits worse than it did, as after an opacity reset, would move to fit the scene's faults.
        # So its step shrinks until it fits again.
        rise = min(1 + len(poses.residuals) / _RECOVERY, _MAX_RISE)
        best = jnp.minimum(best * rise, residual + _TINY)
        trust = jnp.where(age >= _ROTATE_FROM, (best / (residual + _TINY)) ** 4, 0)
        trust *= min(1, self.steps / _MIN_RUN)  # in a shorter run the scene stays too rough to trust fully

        # Under Adam the scene drifts by about the learning rate of its means, and free cameras would follow it. A
        # step back of that size keeps a right camera in place. It decays, so a wrong one can still move away.
        anchor = self.anchor * rate_scale(self.steps) * _FINAL_ANCHOR**progress
        newton -= correction * anchor / jnp.maximum(jnp.linalg.norm(correction), anchor + _TINY)

        slowdown = 1 - _ramp(progress, *_SLOWDOWN_RAMP) / 2
        momentum = self.momentum * _ramp(age, *_MOMENTUM_RAMP)
        velocity = slowdown * (momentum * velocity + self.rate * trust * newton)
        velocity *= _MAX_MOVE / jnp.maximum(jnp.linalg.norm(velocity), _MAX_MOVE)
        row = Poses(correction + velocity, velocity, best)
        return jax.tree.map(lambda rows, new: rows.at[view].set(new.astype(rows.dtype)), poses, row)


def _ramp(progress: Array | float, start: float, end: float) -> Array:
    return jnp.clip((progress - start) / (end - start), 0, 1)

"""From 3D Gaussians to 2D Gaussians on the screen.

Vectors and matrices are lists of `[N]` arrays here. Every product is then elementwise, which
fuses well and is in full precision on every platform.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.exports import serializable
from jaxgs._common.vectors import Vector, cross, dot
from jaxgs.scene import intrinsics, rotations
from jaxgs.scene.camera import Camera
from jaxgs.scene.lenses import Lens, through_lens

if TYPE_CHECKING:
    from jaxtyping import Float


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Projection:
    """Gaussians on the screen, as `project` returns them. Every field of a culled Gaussian is 0.

    Attributes:
        means2d: The centres, as x and y in pixels.
        conics: xx, xy and yy of the inverse covariance.
        depths: Camera z, or the range for `"equirect"`.
        opacities: The opacities, times the antialiasing factor if that was asked for.
        radii: The half-extents in pixels of where alpha reaches `alpha_min`. They have no gradient.
    """

    means2d: Float[Array, "n 2"]
    conics: Float[Array, "n 3"]
    depths: Float[Array, "n"]
    opacities: Float[Array, "n"]
    radii: Float[Array, "n 2"]

    def replace(self, **fields: Any) -> Projection:
        """Returns a copy in which the named fields have the given values."""
        return dataclasses.replace(self, **fields)


class Spread(NamedTuple):
    """A covariance on the screen, after the blur."""

    variance: Vector  # along x and y
    conic: Vector
    fade: Array  # the antialiasing factor
    sound: Array  # false for a zero quaternion, or a covariance that is not positive definite


class Columns(NamedTuple):
    """Activated Gaussians, one `[N]` array a number."""

    means: Vector
    quats: Vector
    scales: Vector
    opacities: Array

    def on_screen(self, jacobian: list[Vector], blur: float) -> Spread:
        """The covariance is M Mᵀ, where the rows u and v of M = J R S are the axes as the screen sees them."""
        axes = [list(axis) for axis in zip(*rotations.rotation_rows(*self.quats), strict=True)]
        u, v = stage(
            [[dot(row, axis) * scale for axis, scale in zip(axes, self.scales, strict=True)] for row in jacobian]
        )
        sound = functools.reduce(jnp.logical_or, [component != 0 for component in self.quats])
        return Spread([dot(u, u) + blur, dot(v, v) + blur], *_conic_and_fade(blur, u, v), sound)


class CovarianceColumns(NamedTuple):
    """Gaussians with a covariance in place of a rotation and scales."""

    means: Vector
    covariances: list[Vector]  # the rows of a symmetric matrix
    opacities: Array

    def on_screen(self, jacobian: list[Vector], blur: float) -> Spread:
        """J Σ Jᵀ, inverted through its correlation, because the square of a determinant soon overflows."""
        left = stage([[dot(row, column) for column in self.covariances] for row in jacobian])
        xx, xy, yy = stage([dot(left[i], jacobian[j]) for i, j in ((0, 0), (0, 1), (1, 1))])
        over_x, over_y = lax.rsqrt(xx + blur), lax.rsqrt(yy + blur)
        correlation = xy * over_x * over_y
        gap = 1 - correlation**2  # the determinant over the product of the variances
        inverse = 1 / jnp.maximum(gap, jnp.finfo(gap.dtype).eps)
        conic = [over_x**2 * inverse, -correlation * over_x * over_y * inverse, over_y**2 * inverse]
        ratio = ((xx * over_x**2) * (yy * over_y**2) - correlation**2) * inverse
        return Spread([xx + blur, yy + blur], conic, _root_or_zero(jnp.where(xx > 0, ratio, 0.0)), gap > 0)


AnyColumns = Columns | CovarianceColumns


def screen_radii(gaussians: AnyColumns, camera: Camera, antialias: bool, alpha_min: float) -> Vector:
    """Half-extents in pixels, 0 for the Gaussians to cull."""
    kept, (*_, radii) = trial_projection(gaussians, camera, antialias, alpha_min)
    return keep_rows(stage(kept), radii)


def trial_projection(
    gaussians: AnyColumns, camera: Camera, antialias: bool, alpha_min: float
) -> tuple[Array, tuple[Vector, Vector, Array, Array, Vector]]:
    """Which Gaussians to keep, and the fields of their `Projection` in columns, with no gradient.

    Whatever overflows here is culled, and so never meets a zero cotangent, which would make a NaN.
    """
    gaussians, camera = lax.stop_gradient((gaussians, camera))
    point = camera_space(gaussians.means, camera)
    lens = through_lens(stage(point), camera)
    centre, (variance, conic, fade, sound) = _footprint(lens, gaussians, camera)
    opacities = gaussians.opacities * fade if antialias else gaussians.opacities
    reach_squared = 2 * jnp.log(opacities / alpha_min) if alpha_min else jnp.inf
    radii = [jnp.sqrt(reach_squared * along_axis) for along_axis in variance]

    kept = (camera.near < lens.depth) & (lens.depth < camera.far) & (opacities > alpha_min) & lens.sound
    kept &= sound & finite_rows(*point, *centre, *variance, *conic, opacities)
    kept &= (conic[0] > 0) & (conic[2] > 0)  # 0 if the determinant overflowed
    for middle, radius, size in zip(centre, radii, (camera.width, camera.height), strict=True):
        kept &= (middle + radius > 0) & (middle - radius < size)
    return kept, (centre, conic, lens.depth, opacities, radii)


def project_kept(radii: Vector, gaussians: AnyColumns, camera: Camera, antialias: bool) -> Projection:
    """Projects the Gaussians that have a radius. The others go through as a harmless stand-in."""
    kept = radii[0] > 0
    point = keep_rows(kept, camera_space(keep_rows(kept, gaussians.means), camera), 1.0)
    lens = through_lens(stage(point), camera)
    centre, (_, conic, fade, _) = _footprint(lens, keep_rows(kept, gaussians, 1.0), camera)
    opacities = keep_rows(kept, gaussians.opacities) * (fade if antialias else 1.0)
    centre, conic, depths = keep_rows(kept, (centre, conic, lens.depth))
    return Projection(join(centre), join(conic), depths, opacities, join(radii))


def camera_space(means: Vector, camera: Camera) -> Vector:
    return [dot(list(row[:3]), means) + row[3] for row in camera.viewmat[:3]]


def _footprint(lens: Lens, gaussians: AnyColumns, camera: Camera) -> tuple[Vector, Spread]:
    """The centre and the covariance, in pixels."""
    centre = intrinsics.to_pixels(camera.K, lens.normalized)
    columns = [intrinsics.times_focal(camera.K, column) for column in zip(*lens.jacobian, strict=True)]
    jacobian = [[column[i] for column in columns] for i in range(2)]
    turn = [list(column) for column in camera.viewmat[:3, :3].T]
    in_world = [[dot(jacobian[i], column) for column in turn] for i in range(2)]
    return centre, gaussians.on_screen(in_world, camera.blur)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _conic_and_fade(blur: float, u: Vector, v: Vector) -> tuple[Vector, Array]:
    """The inverse of the blurred covariance, and the antialiasing factor."""
    _, sharp, inverse = _determinants(blur, u, v)
    conic = [(dot(v, v) + blur) * inverse, -dot(u, v) * inverse, (dot(u, u) + blur) * inverse]
    return conic, _root_or_zero(sharp * inverse)


@_conic_and_fade.defjvp
def _conic_and_fade_jvp(
    blur: float, rows: tuple[Vector, Vector], d_rows: tuple[Vector, Vector]
) -> tuple[tuple[Vector, Array], tuple[Vector, Array]]:
    """With the conic C = (M Mᵀ + blur · I)⁻¹, P = C M and D = C dM,

        dC = −(D Pᵀ + P Dᵀ),    d fade = fade · blur · ⟨(M Mᵀ)⁻¹ M, D⟩.

    Autodiff would divide by the determinant's square, which overflows in float32 from a width of 60,000 pixels,
    and would find the fade's derivative as the difference of two almost equal terms.
    """
    (u, v), (du, dv) = rows, d_rows
    (xx, xy, yy), fade = results = _conic_and_fade(blur, u, v)
    normal, sharp, inverse = _determinants(blur, u, v)

    def times_adjugate(factor: Array) -> tuple[Vector, Vector]:
        """The rows of factor · adj(M Mᵀ) M."""
        scaled = [factor * component for component in normal]
        return cross(v, scaled), cross(scaled, u)

    p, q = (
        [entry + blur * inverse * axis for entry, axis in zip(solved, row, strict=True)]
        for solved, row in zip(times_adjugate(inverse), rows, strict=True)
    )
    dx, dy = ([left * a + right * b for a, b in zip(du, dv, strict=True)] for left, right in ((xx, xy), (xy, yy)))
    d_conic = [-2 * dot(p, dx), -(dot(q, dx) + dot(p, dy)), -2 * dot(q, dy)]
    by_x, by_y = times_adjugate(blur * fade / jnp.where(sharp > 0, sharp, 1.0))
    return results, (d_conic, dot(by_x, dx) + dot(by_y, dy))


def _determinants(blur: float, u: Vector, v: Vector) -> tuple[Vector, Array, Array]:
    """u × v, the covariance's determinant before the blur, and 1 over the determinant after it."""
    # As a sum of squares the determinant does not cancel for long, thin Gaussians; xx·yy − xy² does.
    normal = cross(u, v)
    sharp = dot(normal, normal)
    return normal, sharp, lax.reciprocal(sharp + blur * (dot(u, u) + dot(v, v)) + blur**2)


def _root_or_zero(ratio: Array) -> Array:
    return jnp.where(ratio > 0, jnp.sqrt(jnp.where(ratio > 0, ratio, 1.0)), 0.0)

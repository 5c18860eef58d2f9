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

from jaxgs._common import checks
from jaxgs._common.columns import join, split, stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.exports import serializable
from jaxgs._common.vectors import Vector, cross, dot
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.scene import intrinsics, rotations
from jaxgs.scene.camera import Camera, check_camera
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


class Columns(NamedTuple):
    """Activated Gaussians, one `[N]` array a number."""

    means: Vector
    quats: Vector
    scales: Vector
    opacities: Array


def project(
    means: Float[Array, "n 3"],
    quats: Float[Array, "n 4"],
    scales: Float[Array, "n 3"],
    opacities: Float[Array, "n"],
    camera: Camera,
    *,
    antialias: bool = False,
    alpha_min: float = 1 / 255,
) -> Projection:
    """Projects Gaussians, given with activated scales and opacities.

    A Gaussian is culled if it is outside the depth range, cannot reach `alpha_min` in the image,
    has a value that is not finite, or has a zero quaternion. It then gets a zero gradient.
    One on a panorama's seam is given once, on the side of its centre; `render` draws it on both.

    Args:
        means: Positions in the world.
        quats: Rotations as wxyz, of any nonzero length.
        scales: Standard deviations along each Gaussian's own axes, not their logarithms.
        opacities: From 0 to 1, not their logits.
        camera: One camera.
        antialias: Multiplies opacity by sqrt(det before the blur / det after it).
        alpha_min: The alpha at which `radii` are measured.

    Returns:
        A `Projection` of `means2d`, `conics`, `depths`, `opacities` and `radii`, all 0 for a culled Gaussian.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> means = np.array([[0.0, 0.0, 0.0], [0.0, 0.0, -5.0]])  # the second is behind the camera
        >>> quats = np.array([[1.0, 0.0, 0.0, 0.0]] * 2)
        >>> projection = jaxgs.project(means, quats, np.full((2, 3), 0.1), np.ones(2), camera)
        >>> np.round(projection.means2d.tolist(), 2).tolist()
        [[4.5, 4.5], [0.0, 0.0]]
    """
    shapes = checks.Shapes()
    shapes.check("means", means, "N 3")
    shapes.check("quats", quats, "N 4")
    shapes.check("scales", scales, "N 3")
    shapes.check("opacities", opacities, "N")
    check_camera(camera)
    alpha_min = checks.static_fraction("alpha_min", alpha_min)
    return _project(means, quats, scales, opacities, camera, checks.flag("antialias", antialias), alpha_min)


@functools.partial(jax.jit, static_argnames=("antialias", "alpha_min"))
@on_any_mesh
def _project(
    means: Array,
    quats: Array,
    scales: Array,
    opacities: Array,
    camera: Camera,
    antialias: bool,
    alpha_min: float,
) -> Projection:
    dtype = checks.float_dtype(means, quats, scales, opacities, *jax.tree.leaves(camera))
    means, quats, scales, opacities, camera = jax.tree.map(
        lambda array: array.astype(dtype), (means, quats, scales, opacities, camera)
    )
    columns = Columns(split(means), split(quats), split(scales), opacities)
    return project_kept(screen_radii(columns, camera, antialias, alpha_min), columns, camera, antialias)


def screen_radii(gaussians: Columns, camera: Camera, antialias: bool, alpha_min: float) -> Vector:
    """Half-extents in pixels, 0 for the Gaussians to cull."""
    kept, (*_, radii) = trial_projection(gaussians, camera, antialias, alpha_min)
    return keep_rows(stage(kept), radii)


def trial_projection(
    gaussians: Columns, camera: Camera, antialias: bool, alpha_min: float
) -> tuple[Array, tuple[Vector, Vector, Array, Array, Vector]]:
    """Which Gaussians to keep, and the fields of their `Projection` in columns, with no gradient.

    Whatever overflows here is culled, and so never meets a zero cotangent, which would make a NaN.
    """
    (means, quats, scales, opacities), camera = lax.stop_gradient((gaussians, camera))
    point = camera_space(means, camera)
    lens = through_lens(stage(point), camera)
    centre, variance, conic, fade = _footprint(lens, quats, scales, camera)
    opacities = opacities * fade if antialias else opacities
    reach_squared = 2 * jnp.log(opacities / alpha_min) if alpha_min else jnp.inf
    radii = [jnp.sqrt(reach_squared * along_axis) for along_axis in variance]

    kept = (camera.near < lens.depth) & (lens.depth < camera.far) & (opacities > alpha_min) & lens.sound
    kept &= functools.reduce(jnp.logical_or, [component != 0 for component in quats])
    kept &= finite_rows(*point, *centre, *variance, *conic, opacities)
    kept &= (conic[0] > 0) & (conic[2] > 0)  # 0 if the determinant overflowed
    for middle, radius, size in zip(centre, radii, (camera.width, camera.height), strict=True):
        kept &= (middle + radius > 0) & (middle - radius < size)
    return kept, (centre, conic, lens.depth, opacities, radii)


def project_kept(radii: Vector, gaussians: Columns, camera: Camera, antialias: bool) -> Projection:
    """Projects the Gaussians that have a radius. The others go through as a harmless stand-in."""
    kept = radii[0] > 0
    point = keep_rows(kept, camera_space(keep_rows(kept, gaussians.means), camera), 1.0)
    lens = through_lens(stage(point), camera)
    centre, _, conic, fade = _footprint(lens, *keep_rows(kept, (gaussians.quats, gaussians.scales), 1.0), camera)
    opacities = keep_rows(kept, gaussians.opacities) * (fade if antialias else 1.0)
    centre, conic, depths = keep_rows(kept, (centre, conic, lens.depth))
    return Projection(join(centre), join(conic), depths, opacities, join(radii))


def camera_space(means: Vector, camera: Camera) -> Vector:
    return [dot(list(row[:3]), means) + row[3] for row in camera.viewmat[:3]]


def _footprint(lens: Lens, quats: Vector, scales: Vector, camera: Camera) -> tuple[Vector, Vector, Vector, Array]:
    """The centre in pixels, the variances along x and y, the conic, and the antialiasing factor."""
    centre = intrinsics.to_pixels(camera.K, lens.normalized)
    columns = [intrinsics.times_focal(camera.K, column) for column in zip(*lens.jacobian, strict=True)]
    jacobian = [[column[i] for column in columns] for i in range(2)]

    # The covariance is M Mᵀ, where the rows u and v of M = J W R S are the axes as the screen sees them.
    turn = [list(column) for column in camera.viewmat[:3, :3].T]
    in_world = [[dot(jacobian[i], column) for column in turn] for i in range(2)]
    axes = [list(axis) for axis in zip(*rotations.rotation_rows(*quats), strict=True)]
    u, v = stage([[dot(row, axis) * scale for axis, scale in zip(axes, scales, strict=True)] for row in in_world])
    return centre, [dot(u, u) + camera.blur, dot(v, v) + camera.blur], *_conic_and_fade(camera.blur, u, v)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _conic_and_fade(blur: float, u: Vector, v: Vector) -> tuple[Vector, Array]:
    """The inverse of the blurred covariance, and the antialiasing factor."""
    _, sharp, inverse = _determinants(blur, u, v)
    conic = [(dot(v, v) + blur) * inverse, -dot(u, v) * inverse, (dot(u, u) + blur) * inverse]
    ratio = sharp * inverse
    return conic, jnp.where(ratio > 0, jnp.sqrt(jnp.where(ratio > 0, ratio, 1.0)), 0.0)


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

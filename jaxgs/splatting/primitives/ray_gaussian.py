"""A Gaussian that is evaluated where it peaks along each pixel's own ray, as in 3DGUT (Wu et al. 2025).

Its columns are its centre, a 3 × 3 matrix A that makes it the unit sphere, and the logarithm of its opacity. For a ray
whose origin minus the centre, and whose direction, A takes to o and d,

    m² = |o × d|² / |d|²,    alpha = opacity · exp(−m² / 2),    depth = −o · d / |d|².

Directions are scaled so that this depth is z, or through a fisheye or a panorama the range. Rays and columns are in the
frame of `camera.viewmat`. For a simple pinhole that frame is also multiplied by K. A pixel's direction is then
(x, y, 1), and needs no array. `ray_gaussian.h` has the same in C++.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.vectors import Vector, cross, dot
from jaxgs.scene import intrinsics, lenses, pixel_rays, rays, rotations, shutter
from jaxgs.scene.camera import Camera
from jaxgs.scene.outlines import outline_of
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import LN2
from jaxgs.splatting.projection import Columns, camera_space

COLUMNS = 13
POSITION = 3
HAS_BOUNDS = True
SCALES = 3

normal_axis = gaussian.normal_axis


def check_camera(camera: Camera) -> None:
    """Every camera has rays."""


def hit(columns: Sequence[Array], ray: Sequence[Array], depth: Array, near: float) -> tuple[Array, Array]:
    """The exponent of 2 that gives alpha, and the depth, where it peaks along the ray."""
    rows = [list(columns[first : first + 3]) for first in (3, 6, 9)]
    offset = [ray[3 + k] - columns[k] if len(ray) > 3 else -columns[k] for k in range(3)]
    o = [dot(row, offset) for row in rows]
    d = [row[0] * ray[0] + row[1] * ray[1] + (row[2] * ray[2] if len(ray) > 2 else row[2]) for row in rows]
    squared = lax.stop_gradient(dot(d, d))
    counts = (-dot(o, d) > near * squared) & (squared > jnp.finfo(squared.dtype).tiny) & (squared < jnp.inf)
    # This brings d to a length of 1, so that its derivative neither overflows nor underflows.
    scale = jnp.where(counts, lax.rsqrt(squared), 0.0)
    d = [each * scale for each in d]
    inverse = 1 / jnp.where(counts, dot(d, d), 1.0)
    moment = cross(o, d)
    exponent = columns[-1] - dot(moment, [each * inverse for each in moment]) / (2 * LN2)
    return jnp.where(counts, exponent, -jnp.inf), -dot(o, d) * inverse * scale


def rays_at(camera: Camera, x: Array, y: Array) -> list[Array]:
    """The leading numbers of the rays at these pixel coordinates. Where the lens has none, the direction is 0."""
    if _is_in_pixels(camera):
        return [x, y]
    direction, origin, exists = pixel_rays.rays_at(camera, x, y)
    return [*(jnp.where(exists, each, 0.0) for each in direction), *origin]


def pixel_steps(means: Vector, camera: Camera) -> list[Vector]:
    """How far the centre's columns move, at the same depth, for one pixel along x and for one along y."""
    point = camera_space(means, camera)
    zero = jnp.zeros_like(point[2])
    if _is_in_pixels(camera):
        return [[point[2], zero, zero], [zero, point[2], zero]]
    lens = lenses.through_lens(stage(point), camera.replace(viewmat_end=None))
    columns = [intrinsics.times_focal(camera.K, column) for column in zip(*lens.jacobian, strict=True)]
    across, down = stage([[column[i] for column in columns] for i in range(2)])
    deeper = rotations.unit(*point) if rays.has_range(camera, by_range=True) else [zero, zero, zero + 1]
    steps = stage([cross(down, deeper), cross(deeper, across)])
    volume = dot(across, steps[0])
    return [[each / volume for each in step] for step in steps]


def project_kept(kept: Array, gaussians: Columns, camera: Camera) -> tuple[Array, Array]:
    """The `[N,13]` columns, and the centres' depths. Those not `kept` go through as a harmless stand-in."""
    point = stage(keep_rows(kept, camera_space(gaussians.means, camera), 1.0))
    columns = _columns(point, _axes(keep_rows(kept, gaussians.quats, 1.0)), gaussians.scales, camera)
    log2_opacity = jnp.where(kept, jnp.log(gaussians.opacities) / LN2, -jnp.inf)
    return join([*keep_rows(kept, columns), log2_opacity]), keep_rows(kept, _depth(point, camera))


def trial_projection(gaussians: Columns, camera: Camera, alpha_min: float) -> tuple[Array, Vector, Vector]:
    """Which Gaussians to keep, the columns of their bounds, and their radii, with no gradient."""
    (means, quats, scales, opacities), camera = lax.stop_gradient((gaussians, camera))
    point = stage(camera_space(means, camera))
    axes = _axes(quats)
    depth = _depth(point, camera)
    kept = (camera.near < depth) & (depth < camera.far) & (opacities > alpha_min)
    kept &= functools.reduce(jnp.logical_or, [component != 0 for component in quats])
    columns = _columns(point, axes, scales, camera)
    sharpness = functools.reduce(jnp.add, [each * each for each in columns[3:]])
    kept &= finite_rows(*columns[:3], dot(scales, scales), sharpness)

    reach_squared = 2 * jnp.log(opacities / alpha_min) if alpha_min else jnp.full_like(opacities, jnp.inf)
    lengths = [jnp.sqrt(reach_squared) * scale for scale in _resolved(scales, point, camera)]
    turn = [list(row) for row in camera.viewmat[:3, :3]]
    semi_axes = stage([[dot(row, axis) * length for row in turn] for axis, length in zip(axes, lengths, strict=True)])
    (centre, ((xx, xy), (_, yy))), bounded, missed = outline_of(point, semi_axes, camera)
    falloff = -reach_squared / (2 * LN2) / (xx * yy - xy * xy)
    bounds = keep_rows(bounded, [*centre, falloff * yy, -2 * falloff * xy, falloff * xx])
    radii = keep_rows(bounded, [jnp.sqrt(xx), jnp.sqrt(yy)], jnp.inf)
    return kept & ~missed, [*bounds, jnp.log(opacities) / LN2], radii


def _is_in_pixels(camera: Camera) -> bool:
    return camera.model == "pinhole" and camera.is_simple


def _axes(quats: Vector) -> list[Vector]:
    return stage([list(axis) for axis in zip(*rotations.rotation_rows(*quats), strict=True)])


def _resolved(scales: Vector, point: Vector, camera: Camera) -> Vector:
    """The scales, but none under the rounding of a position. A scale of 0 then draws a disc, with a finite A."""
    offset = [dot(list(row), point) for row in rotations.inverse(camera.viewmat[:3, :3])]
    size = sum(jnp.abs(each) for each in offset) + functools.reduce(jnp.maximum, scales)
    least = lax.stop_gradient(jnp.finfo(point[0].dtype).eps * size)
    return stage([jnp.where(scale < least, least, scale) for scale in scales])


def _columns(point: Vector, axes: list[Vector], scales: Vector, camera: Camera) -> Vector:
    """All but the opacity's."""
    to_camera = [list(row) for row in rotations.inverse(camera.viewmat[:3, :3]).T]
    # Dividing by a scale would square it in the derivative, which could underflow.
    inverses = [jnp.exp(-jnp.log(scale)) for scale in _resolved(scales, point, camera)]
    rows = stage([[dot(row, axis) * over for row in to_camera] for axis, over in zip(axes, inverses, strict=True)])
    if _is_in_pixels(camera):
        K = camera.K
        point = [*(dot(list(row), point) for row in K[:2]), point[2]]
        sideways = [intrinsics.over_focal(K.T, row[:2]) for row in rows]
        rows = [[x, y, row[2] - K[0, 2] * x - K[1, 2] * y] for (x, y), row in zip(sideways, rows, strict=True)]
    return stage([*point, *rows[0], *rows[1], *rows[2]])


def _depth(point: Vector, camera: Camera) -> Array:
    """The centre's, which only orders and culls. A rolling shutter takes it at the centre's row, or else halfway."""
    point, camera = lax.stop_gradient((point, camera))
    if camera.viewmat_end is not None:
        lens = lenses.through_lens(point, camera)
        point = shutter.Motion.of(camera).seen_at(point, jnp.where(lens.sound, lens.time, 0.5))
    return jnp.sqrt(dot(point, point)) if rays.has_range(camera, by_range=True) else point[2]

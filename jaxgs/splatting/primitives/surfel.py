"""A surfel of 2D Gaussian splatting (Huang et al. 2024): its projection, bounds and alpha. `surfel.h` has the same.

The disc's point at (u, v), in units of its scales, has the depth z · (1 + g · (u, v)) and lies at

    d = M (u, v) / (1 + g · (u, v))

from the projected centre, where z is the centre's depth, M is 2 × 2 and g is the disc's tilt. Solved for a pixel,

    (u, v) = adj(M) d / w,    depth = z · det(M) / w,    with w = det(M) − g · adj(M) d.

Nothing divides by det(M), which is 0 for a disc that is seen edge-on.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.vectors import Vector, cross, dot
from jaxgs.scene import intrinsics, rotations
from jaxgs.scene.camera import Camera
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import LN2
from jaxgs.splatting.projection import Columns, camera_space

_CLEAR = 0.01  # a disc that comes closer to the camera's plane, as 1 − (reach · |g|)², may reach any pixel
# Bounds are wider than they need be, by more than rounding takes: as a whole, and across a thin ellipse.
_SLACK = 1.01
_THINNEST = 1e-4


class Surfel(NamedTuple):
    """A surfel on the screen. u, v and w are linear in d, with these factors."""

    x: Array
    y: Array
    ux: Array
    uy: Array
    vx: Array
    vy: Array
    wx: Array
    wy: Array
    determinant: Array
    sharpness: Array  # 1 over the variance of the filter
    log2_opacity: Array


COLUMNS = len(Surfel._fields)
POSITION = 2
HAS_BOUNDS = True
SCALES = 2

rays_at = gaussian.rays_at


def check_camera(camera: Camera) -> None:
    if camera.model != "pinhole" or not camera.is_simple:
        extra = "distortion" if camera.distortion is not None else "viewmat_end"
        got = f"one with {extra}" if camera.model == "pinhole" else f'the model "{camera.model}"'
        raise ValueError(f'primitive="surfel" needs an undistorted pinhole camera, got {got}')


def normal_axis(log_scales: Sequence[Array]) -> int:
    """A disc lies in the plane of its first two axes."""
    return 2


def hit(columns: Sequence[Array], ray: Sequence[Array], depth: Array, near: float) -> tuple[Array, Array]:
    """The exponent of 2 that gives alpha, and the depth, at the pixel (ray[0], ray[1])."""
    surfel = Surfel(*columns)
    dx, dy = ray[0] - surfel.x, ray[1] - surfel.y
    u, v = surfel.ux * dx + surfel.uy * dy, surfel.vx * dx + surfel.vy * dy
    w = surfel.wx * dx + (surfel.wy * dy + surfel.determinant)
    filtered = lax.stop_gradient(surfel.sharpness) * (dx * dx + dy * dy)
    on_disc = ((u / w) ** 2 + (v / w) ** 2 <= filtered) & (surfel.determinant / w * depth > near)
    # The second factor brings w to 1, so that its derivative neither overflows nor underflows.
    scale = lax.stop_gradient(jnp.where(on_disc, 1 / w, 0.0))
    inverse = scale / jnp.where(on_disc, w * scale, 1.0)
    squared = jnp.where(on_disc, (u * inverse) ** 2 + (v * inverse) ** 2, filtered)
    return surfel.log2_opacity - squared / (2 * LN2), jnp.where(on_disc, surfel.determinant * inverse, 1.0) * depth


def _filter_variance(camera: Camera) -> float:
    """In pixels². At the usual blur it is the paper's 0.5."""
    return camera.blur / 0.6


def _on_screen(point: Vector, quats: Vector, scales: Vector, camera: Camera) -> tuple[Vector, list[Vector], Vector]:
    """A `Surfel` but for its opacity, then M and g."""
    K = camera.K
    inverse = 1 / point[2]
    slopes = [point[i] * inverse for i in range(2)]
    in_world = [list(axis) for axis in zip(*rotations.rotation_rows(*quats), strict=True)]
    axes = stage(
        [[dot(list(row[:3]), in_world[a]) * scales[a] * inverse for row in camera.viewmat[:3]] for a in (0, 1)]
    )
    steps = [intrinsics.times_focal(K, [axis[i] - slopes[i] * axis[2] for i in range(2)]) for axis in axes]
    m = stage([[step[i] for step in steps] for i in range(2)])
    # w follows from the normal. From M it would cancel, for a centre far outside the image.
    normal = cross(*axes)
    determinant = intrinsics.focal_determinant(K) * (normal[0] * slopes[0] + normal[1] * slopes[1] + normal[2])
    wx, wy = K[1, 1] * normal[0] - K[1, 0] * normal[1], K[0, 0] * normal[1] - K[0, 1] * normal[0]
    columns = [*intrinsics.to_pixels(K, slopes), m[1][1], -m[0][1], -m[1][0], m[0][0], wx, wy, determinant]
    return [*columns, jnp.full_like(determinant, 1 / _filter_variance(camera))], m, [axis[2] for axis in axes]


def project_kept(kept: Array, surfels: Columns, camera: Camera) -> tuple[Array, Array]:
    """The `[N,11]` surfels on the screen, and their depths. Those not `kept` go through as a harmless stand-in."""
    point = keep_rows(kept, camera_space(surfels.means, camera), 1.0)
    columns, _, _ = _on_screen(stage(point), keep_rows(kept, surfels.quats, 1.0), surfels.scales, camera)
    log2_opacity = jnp.where(kept, jnp.log(surfels.opacities) / LN2, -jnp.inf)
    return join([*keep_rows(kept, columns), log2_opacity]), keep_rows(kept, point[2])


def trial_projection(surfels: Columns, camera: Camera, alpha_min: float) -> tuple[Array, Vector, Vector]:
    """Which surfels to keep, the columns of their bounds, and their radii, with no gradient."""
    (means, quats, scales, opacities), camera = lax.stop_gradient((surfels, camera))
    point = stage(camera_space(means, camera))
    columns, m, g = stage(_on_screen(point, quats, scales, camera))
    reach_squared = 2 * jnp.log(opacities / alpha_min) if alpha_min else jnp.full_like(opacities, jnp.inf)

    kept = (camera.near < point[2]) & (point[2] < camera.far) & (opacities > alpha_min)
    kept &= functools.reduce(jnp.logical_or, [component != 0 for component in quats])
    kept &= finite_rows(*point, *columns)
    # Each side of the image is a plane through the camera, and some of the disc or its filter must be on the inside.
    for centre, row, size in zip(columns[:2], m, (camera.width, camera.height), strict=True):
        for inside, sign in ((centre, 1), (size - centre, -1)):
            slope_squared = (inside * g[0] + sign * row[0]) ** 2 + (inside * g[1] + sign * row[1]) ** 2
            kept &= inside + jnp.sqrt(reach_squared * jnp.maximum(slope_squared, _filter_variance(camera))) > 0
    bounds, radii = _bounds(columns[:2], m, g, reach_squared, _filter_variance(camera))
    return kept, [*bounds, jnp.log(opacities) / LN2], radii


def _bounds(centre: Vector, m: list[Vector], g: Vector, reach_squared: Array, variance: float) -> tuple[Vector, Vector]:
    """A Gaussian on the screen whose alpha reaches `alpha_min` wherever the surfel's does, and the radii of that.

    With r² = `reach_squared` and k = 1 − r² |g|², the disc's image is an ellipse around c = −r² M g / k, whose squared
    half-extent along a unit vector n is nᵀ (r² M Mᵀ / k + c cᵀ) n. The filter is a circle around 0.
    """
    clear = 1 - reach_squared * (g[0] * g[0] + g[1] * g[1])
    factor = reach_squared / clear
    offset = stage([-factor * (row[0] * g[0] + row[1] * g[1]) for row in m])
    xx, xy, yy = stage(
        [
            _SLACK * (factor * (m[i][0] * m[j][0] + m[i][1] * m[j][1]) + offset[i] * offset[j])
            for i, j in ((0, 0), (0, 1), (1, 1))
        ]
    )
    circle = _SLACK * reach_squared * variance
    padding = circle + 2 * jnp.sqrt(circle * (offset[0] ** 2 + offset[1] ** 2)) + _THINNEST * (xx + yy)
    xx, yy = stage([xx + padding, yy + padding])
    determinant = xx * yy - xy * xy
    bounded = (clear > _CLEAR) & (determinant > 0) & jnp.isfinite(determinant)
    falloff = -reach_squared / (2 * LN2) / determinant
    shift, conic = keep_rows(bounded, (offset, [falloff * yy, -2 * falloff * xy, falloff * xx]))
    radii = keep_rows(bounded, [jnp.abs(offset[0]) + jnp.sqrt(xx), jnp.abs(offset[1]) + jnp.sqrt(yy)], jnp.inf)
    return [centre[0] + shift[0], centre[1] + shift[1], *conic], radii

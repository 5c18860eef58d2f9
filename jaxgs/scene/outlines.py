"""Where in an image the rays can be that meet an ellipsoid, through any lens. `outlines.h` has the same in C++.

The answer is an ellipse that holds all such pixels, and is little larger than it must be. It is found in steps:

1. Seen from the camera's centre, an ellipsoid is exactly an ellipse on any plane. For a pinhole, that is all.
2. A fisheye, a panorama and distortion bend that ellipse. It goes through their Jacobian, and is then widened by as
   much as their second derivative can add.
3. A rolling shutter smears the ellipsoid. The rows that the smear reaches limit the time, which shortens the smear.

An ellipse or ellipsoid is a centre and a symmetric matrix S, its *spread*. Its half-extent along a unit vector n is
sqrt(nᵀ S n). Vectors and matrices are lists of `[N]` arrays. No comparison here counts a NaN as a miss.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import stage
from jaxgs._common.culling import finite_rows
from jaxgs._common.vectors import Vector, dot
from jaxgs.scene import intrinsics, lenses, rays, shutter
from jaxgs.scene.camera import Camera
from jaxgs.scene.distortion import SOLVED, Distortion

Matrix = list[Vector]

_CLEAR = 0.01  # an ellipsoid that comes closer to the camera's plane, as 1 − (its extent / its depth)², has no outline
_ROUNDS = 5  # each shortens a rolling shutter's smear by the image's speed over the shutter's
_BAND = 4.0  # an ellipse that stands for whole rows of a panorama is this many times as wide as they are
_NEAR_POLE = 1e-3  # radians
# An outline is wider than it need be, by more than rounding takes.
_SLACK = 1.01  # as a whole
_THINNEST = 1e-6  # across a needle, as a share of the squared length
_ROUNDED = 1e-4  # so that the determinant does not cancel
_SMALLEST = 0.01  # pixels²


class Ellipse(NamedTuple):
    centre: Vector
    spread: Matrix


class Outline(NamedTuple):
    """In pixels."""

    ellipse: Ellipse
    bounded: Array  # elsewhere the ellipse means nothing, and any pixel's ray may meet the ellipsoid
    missed: Array  # true where no ray of the image does


def outline_of(point: Vector, axes: Matrix, camera: Camera) -> Outline:
    """For ellipsoids with these centres and three semi-axes, in the frame of `camera.viewmat`."""
    if camera.viewmat_end is None:
        return _still(point, _spread_of(axes), camera)
    motion = shutter.Motion.of(camera)
    per_row = shutter.time_per_row(camera)
    turning, shifting = (jnp.sqrt(dot(vector, vector)) for vector in motion)

    def narrowed(_: Array, state: tuple[Array, Array, Outline]) -> tuple[Array, Array, Outline]:
        first, last, before = state
        time = (first + last) / 2
        seen = stage(motion.seen_at(point, time))
        spread = _spread_of(stage([motion.turned(axis, time) for axis in axes]))
        furthest = jnp.sqrt(dot(seen, seen)) + jnp.sqrt(_trace(spread))
        smear = (last - first) / 2 * (shifting + turning * furthest)
        found = _still(seen, _widened(spread, [smear] * 3), camera)
        row = found.ellipse.centre[1] - 0.5
        radius = jnp.sqrt(found.ellipse.spread[1][1])
        first, last = (
            jnp.where(found.bounded, jnp.clip(edge * per_row, first, last), limit)
            for edge, limit in ((row - radius, first), (row + radius, last))
        )
        return first, last, found._replace(missed=found.missed | before.missed)

    zero = jnp.zeros_like(point[0] + axes[0][0])
    unknown = Outline(Ellipse([zero] * 2, [[zero] * 2] * 2), zero > 0, zero > 0)
    start = zero - 0.5 * per_row, zero + (camera.height - 0.5) * per_row, unknown
    return lax.fori_loop(0, _ROUNDS, narrowed, start)[2]


def _still(point: Vector, spread: Matrix, camera: Camera) -> Outline:
    """The outline for a camera that does not move."""
    spread = stage(_plus_diagonal(spread, _THINNEST * _trace(spread)))
    lens = stage(lenses.ideal(point, camera))
    ellipse, tilt = _in_perspective(lens, _depth_slope(point, camera), spread)
    bounded = 1 - tilt > _CLEAR
    missed = jnp.zeros_like(bounded)
    field = lenses.field_of(camera)
    if camera.model == "pinhole":
        bounded &= point[2] > 0
        missed = _is_beside(point, spread, field)
    elif camera.model != "ortho":
        # No point of the ellipsoid lies at a larger angle from its centre than this.
        angle = jnp.sqrt(jnp.maximum(_trace(spread) / dot(point, point) - tilt, 0)) / (1 - jnp.sqrt(tilt))
        if camera.model == "equirect":
            ellipse = _on_panorama(ellipse, lens.normalized[1], angle, field, camera)
        else:
            off_axis = jnp.hypot(*lens.normalized)
            missed = bounded & (off_axis - angle > field.radius)
            bounded &= off_axis + angle < math.pi - _NEAR_POLE
            ellipse = _on_fisheye(ellipse, off_axis + angle, angle)
    if camera.distortion is not None:
        ellipse, beyond = _distorted(stage(ellipse), field, camera)
        missed |= bounded & beyond
    centre, spread = ellipse = stage(_in_pixels(stage(ellipse), camera))
    bounded &= finite_rows(*centre, spread[0][0] * spread[1][1])
    for i, size in enumerate((camera.width, camera.height)):
        radius = jnp.sqrt(spread[i][i])
        missed |= bounded & ((centre[i] + radius < 0) | (centre[i] - radius > size))
    return Outline(ellipse, bounded, missed)


def _depth_slope(point: Vector, camera: Camera) -> Vector:
    """The gradient of the distance by which the lens divides, over that distance."""
    zero = jnp.zeros_like(point[2])
    if camera.model in ("pinhole", "ortho"):
        return [zero, zero, 1 / point[2] if camera.model == "pinhole" else zero]
    return [each / dot(point, point) for each in point]


def _in_perspective(lens: lenses.Lens, slope: Vector, spread: Matrix) -> tuple[Ellipse, Array]:
    """The exact image of an ellipsoid under δ → J δ / (1 + g · δ), where g is the `slope`, and its tilt gᵀ S g.

    With k = 1 − gᵀ S g, it is the ellipse around c = −J S g / k whose spread is J S Jᵀ / k + c cᵀ.
    """
    leaning = stage([dot(row, slope) for row in spread])
    tilt = dot(leaning, slope)
    offset = [-dot(row, leaning) / (1 - tilt) for row in lens.jacobian]
    flat = _mapped(spread, lens.jacobian)
    spread = [[flat[i][j] / (1 - tilt) + offset[i] * offset[j] for j in range(2)] for i in range(2)]
    return stage((Ellipse([lens.normalized[i] + offset[i] for i in range(2)], spread), tilt))


def _is_beside(point: Vector, spread: Matrix, field: lenses.Field) -> Array:
    """Whether it lies wholly outside one of the four planes that bound a pinhole's view."""
    beside = jnp.zeros_like(point[2], bool)
    for i in range(2):
        for edge, sign in ((field.low[i], 1), (field.high[i], -1)):
            extent_squared = spread[i][i] - 2 * edge * spread[i][2] + edge * edge * spread[2][2]
            beside |= sign * (point[i] - edge * point[2]) + jnp.sqrt(_SLACK * extent_squared) < 0
    return beside


def _on_fisheye(ellipse: Ellipse, outermost: Array, angle: Array) -> Ellipse:
    """The image of a great circle curves by at most 1.16 (θ − sin θ cos θ) / sin² θ, which is less than `bend`."""
    bend = outermost * (1 + 1.5 / (math.pi - outermost) ** 2)
    return ellipse._replace(spread=_widened(ellipse.spread, [bend * angle**2 / 2] * 2))


def _on_panorama(ellipse: Ellipse, elevation: Array, angle: Array, field: lenses.Field, camera: Camera) -> Ellipse:
    """Along a great circle, the second derivative of elevation e is at most tan e, and that of azimuth tan e / cos e.

    Near a pole, or where it shows at both sides of the seam, the ellipsoid gets the whole width of its rows.
    """
    cosine = jnp.cos(elevation) - angle
    sag = jnp.minimum(jnp.abs(elevation) + angle, 1) / cosine * angle**2 / 2
    spread = _widened(ellipse.spread, [math.sqrt(2) * sag / cosine, math.sqrt(2) * sag])
    middle = rays.middle_azimuth(camera)
    half_width = field.high[0] - middle
    outermost = jnp.abs(ellipse.centre[0] - middle) + jnp.sqrt(_SLACK * spread[0][0]) + _NEAR_POLE
    plain = (cosine > angle + _NEAR_POLE) & (outermost < 2 * math.pi - half_width)
    height_squared = (angle + _NEAR_POLE) ** 2 / (1 - _BAND**-2)
    band: list[list[Any]] = [[(_BAND * half_width) ** 2, 0.0], [0.0, height_squared]]
    return Ellipse(
        [jnp.where(plain, own, other) for own, other in zip(ellipse.centre, (middle, elevation), strict=True)],
        [[jnp.where(plain, spread[i][j], band[i][j]) for j in range(2)] for i in range(2)],
    )


def _distorted(ellipse: Ellipse, field: lenses.Field, camera: Camera) -> tuple[Ellipse, Array]:
    """The ellipse after distortion, and whether it lies outside the field.

    Only the field matters, and outside it a polynomial is wild. So the Jacobian is that of the field's nearest point.
    """
    centre, spread = ellipse
    distance = jnp.hypot(*centre)
    radius = jnp.sqrt(_SLACK * _trace(spread))
    nearest = [each * field.radius / jnp.maximum(distance, field.radius) for each in centre]
    image = stage(Distortion.of(camera).apply(*nearest))
    jacobian = [[image.xx, image.xy], [image.xy, image.yy]]
    rest = [centre[i] - nearest[i] for i in range(2)]
    centre = [at + row[0] * rest[0] + row[1] * rest[1] for at, row in zip((image.x, image.y), jacobian, strict=True)]
    spread = _widened(_mapped(spread, jacobian), [field.bend * radius**2 / 2 + SOLVED] * 2)
    return Ellipse(centre, spread), distance - radius > field.radius


def _in_pixels(ellipse: Ellipse, camera: Camera) -> Ellipse:
    (xx, xy), (_, yy) = _mapped(ellipse.spread, [list(row) for row in camera.K[:2, :2]])
    padding = _THINNEST * (xx + yy) + _SMALLEST
    xx, yy = ((_SLACK + _ROUNDED) * each + padding for each in (xx, yy))
    return Ellipse(intrinsics.to_pixels(camera.K, ellipse.centre), [[xx, _SLACK * xy], [_SLACK * xy, yy]])


def _spread_of(axes: Matrix) -> Matrix:
    rows = [list(row) for row in zip(*axes, strict=True)]
    return [[dot(left, right) for right in rows] for left in rows]


def _trace(spread: Matrix) -> Any:
    return sum(row[i] for i, row in enumerate(spread))


def _plus_diagonal(spread: Matrix, amount: Array) -> Matrix:
    return [[entry + amount if i == j else entry for j, entry in enumerate(row)] for i, row in enumerate(spread)]


def _mapped(spread: Matrix, rows: Matrix) -> Matrix:
    """J S Jᵀ, for a J with these rows."""

    def product(a: Vector, b: Vector) -> Any:
        return sum(left * right for left, right in zip(a, b, strict=True))

    halfway = stage([[product(row, column) for column in spread] for row in rows])
    return [[product(left, right) for right in rows] for left in halfway]


def _widened(spread: Matrix, radii: Vector) -> Matrix:
    """Holds every point of the spread, moved by any point of an upright ellipsoid with these radii.

    For any positive a and b, (a + b) (A / a + B / b) holds the sum of A and B. These make its trace the least.
    """
    tiny = jnp.finfo(radii[0].dtype).tiny
    own = jnp.sqrt(_trace(spread) + tiny)
    added = jnp.sqrt(sum(radius**2 for radius in radii) + tiny)
    return [
        [(own + added) * (entry / own + (radii[i] ** 2 / added if i == j else 0)) for j, entry in enumerate(row)]
        for i, row in enumerate(spread)
    ]

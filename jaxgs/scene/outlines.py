"""Where in an image the rays can be that meet an ellipsoid, through any lens. `outlines.h` has the same in C++.

The answer is an ellipse that holds all such pixels, and for a small ellipsoid little else. It is found in steps:

1. The rays that meet an ellipsoid form a cone. A pinhole's image of it is exactly an ellipse. For a fisheye or a
   panorama, a pyramid stands around the cone. An ellipse is fitted around the images of its edges, and widened by as
   much as the lens can bend the faces between them.
2. Distortion takes the ellipse through its Jacobian, and widens it by as much as its second derivative can add.
3. A rolling shutter smears the ellipsoid. The rows that the smear reaches limit the time, which shortens the smear.

For a large ellipsoid, those widenings can be far too much. The cells of `cells.py` then give a box instead.

An ellipse or ellipsoid is a centre and a spread, as in `spreads.py`. No comparison here counts a NaN as a miss.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.vectors import Vector, dot
from jaxgs.scene import cells, intrinsics, lenses, rays, shutter
from jaxgs.scene.camera import Camera
from jaxgs.scene.distortion import RINGS, SOLVED, Distortion
from jaxgs.scene.pyramids import CLEAR, following, pyramid_around
from jaxgs.scene.spreads import Matrix, mapped, plus_diagonal, spread_of, trace, widened

_ROUNDS = 4  # each shortens a rolling shutter's smear by the image's speed over the shutter's
_LARGE = 4  # cells; an outline with more pixels than they have is compared with the cells' box
_LARGE_SMEAR = 0.1  # radians; under a rolling shutter, an ellipsoid that may reach further starts from that box
_BAND = 4.0  # an ellipse that stands for whole rows of a panorama is this many times as wide as they are
_NEAR_POLE = 1e-3  # radians
# An outline is wider than it need be, by more than rounding takes.
_SLACK = 1.01  # as a whole
_THINNEST = 1e-6  # across a needle, as a share of the squared length
_ROUNDED = 1e-4  # so that the determinant does not cancel
_POINT = 1e-20  # radians²; the spread of corners that coincide
_SMALLEST = 0.01  # pixels²


class Ellipse(NamedTuple):
    centre: Vector
    spread: Matrix


class Outline(NamedTuple):
    """In pixels, as `outline_of` gives it."""

    ellipse: Ellipse
    bounded: Array  # elsewhere the ellipse means nothing, and any pixel's ray may meet the ellipsoid
    missed: Array  # true where no ray of the image does


class Field(NamedTuple):
    """Holds all that the image shows, at a focal length of 1 and before distortion."""

    low: Vector  # the corners of a box
    high: Vector
    radius: Array  # of a disc around the axis
    bends: Any = None  # these two are as `Distortion.over_image` gives them
    shifts: Any = None


def lens_numbers(camera: Camera) -> Array | None:
    """What outlines.h reads beside the camera: the grid of cells, and with distortion the rest of `Field`."""
    if not cells.has_grid(camera):
        return None
    of_field = () if camera.distortion is None else _field_of(camera)[2:]
    return jnp.hstack(jax.tree.leaves((cells.grid_of(camera), of_field)))


def outline_of(point: Vector, axes: Matrix, camera: Camera) -> Outline:
    """For ellipsoids with these centres and three semi-axes, in the frame of `camera.viewmat`."""
    if camera.viewmat_end is not None:
        return _rolling(point, axes, camera)
    spread = spread_of(axes)
    outline = _still(point, spread, camera)
    if not cells.has_grid(camera):
        return outline
    is_large = _area(outline, camera) > _LARGE * camera.width * camera.height / cells.CELLS
    return _or_box(outline, _box_where(is_large, point, spread, camera), camera)


def _box_where(wanted: Array, point: Vector, spread: Matrix, camera: Camera) -> tuple[Vector, Vector]:
    """The cells' box, which for the others is infinite."""
    low, high = cells.box_of(point, _thickened(spread), cells.grid_of(camera))
    return keep_rows(wanted, low, -jnp.inf), keep_rows(wanted, high, jnp.inf)


def _area(outline: Outline, camera: Camera) -> Array:
    """About how many of the image's pixels it holds."""
    centre, ((xx, xy), (_, yy)) = outline.ellipse
    width, height = (
        jnp.clip(middle + jnp.sqrt(squared), 0, size) - jnp.clip(middle - jnp.sqrt(squared), 0, size)
        for middle, squared, size in zip(centre, (xx, yy), (camera.width, camera.height), strict=True)
    )
    area = jnp.minimum(width * height, math.pi * jnp.sqrt(xx * yy - xy * xy))
    return jnp.where(outline.missed, 0, jnp.where(outline.bounded, area, camera.width * camera.height))


def _or_box(outline: Outline, box: tuple[Vector, Vector], camera: Camera) -> Outline:
    """The outline, or the ellipse through the box's corners if that is smaller."""
    (left, top), (right, bottom) = box
    zero = jnp.zeros_like(left)
    spread = [[_SLACK * (right - left) ** 2 / 2, zero], [zero, _SLACK * (bottom - top) ** 2 / 2]]
    other = Outline(Ellipse([(left + right) / 2, (top + bottom) / 2], spread), jnp.isfinite(left), left > right)
    return jax.tree.map(functools.partial(jnp.where, _area(other, camera) < _area(outline, camera)), other, outline)


def _thickened(spread: Matrix) -> Matrix:
    return stage(plus_diagonal(spread, _THINNEST * trace(spread)))


def _rolling(point: Vector, axes: Matrix, camera: Camera) -> Outline:
    motion = shutter.Motion.of(camera)
    per_row = shutter.time_per_row(camera)
    turning, shifting = (jnp.sqrt(dot(vector, vector)) for vector in motion)

    def narrowed(_: Array, state: tuple[Array, Array, Outline]) -> tuple[Array, Array, Outline]:
        first, last, before = state
        time = (first + last) / 2
        seen = stage(motion.seen_at(point, time))
        spread = spread_of(stage([motion.turned(axis, time) for axis in axes]))
        furthest = jnp.sqrt(dot(seen, seen)) + jnp.sqrt(trace(spread))
        smear = (last - first) / 2 * (shifting + turning * furthest)
        found = _still(seen, widened(spread, [smear] * 3), camera)
        row = found.ellipse.centre[1] - 0.5
        radius = jnp.sqrt(found.ellipse.spread[1][1])
        first, last = (
            jnp.where(found.bounded, jnp.clip(edge * per_row, first, last), limit)
            for edge, limit in ((row - radius, first), (row + radius, last))
        )
        return first, last, found._replace(missed=found.missed | before.missed)

    zero = jnp.zeros_like(point[0] + axes[0][0])
    unknown = Outline(Ellipse([zero] * 2, [[zero] * 2] * 2), zero > 0, zero > 0)
    box = [zero - jnp.inf] * 2, [zero + jnp.inf] * 2
    if cells.has_grid(camera):
        spread, distance = spread_of(axes), jnp.sqrt(dot(point, point))
        is_large = jnp.sqrt(trace(spread)) + (shifting + turning * distance) / 2 > _LARGE_SMEAR * distance
        box = _box_where(is_large, point, spread, camera)
    first, last = ((jnp.clip(corner[1], 0, camera.height) - 0.5) * per_row for corner in box)
    return _or_box(lax.fori_loop(0, _ROUNDS, narrowed, (first, last, unknown))[2], box, camera)


def _field_of(camera: Camera) -> Field:
    """It has no gradient."""
    camera = lax.stop_gradient(jax.tree.map(jnp.asarray, camera))
    corners = jnp.array([[0, 0, camera.width, camera.width], [0, camera.height] * 2], camera.K.dtype)
    corners = jnp.stack(intrinsics.from_pixels(camera.K, list(corners)))
    radius = jnp.sqrt(jnp.square(corners).sum(axis=0).max())
    if camera.distortion is None:
        return Field(list(corners.min(axis=1)), list(corners.max(axis=1)), radius)
    radius, bends, shifts = Distortion.of(camera).over_image(camera, radius)
    return Field([-radius] * 2, [radius] * 2, radius, bends, shifts)


def _still(point: Vector, spread: Matrix, camera: Camera) -> Outline:
    """The outline for a camera that does not move."""
    spread = _thickened(spread)
    field = _field_of(camera)
    curved = {"fisheye": _on_fisheye, "equirect": _on_panorama}.get(camera.model)
    ellipse, bounded, missed = (curved or _on_plane)(point, spread, field, camera)
    if camera.distortion is not None:
        ellipse, beyond = _distorted(stage(ellipse), field, camera)
        missed |= bounded & beyond
    centre, spread = ellipse = stage(_in_pixels(stage(ellipse), camera))
    bounded &= finite_rows(*centre, spread[0][0] * spread[1][1])
    for i, size in enumerate((camera.width, camera.height)):
        radius = jnp.sqrt(spread[i][i])
        missed |= bounded & ((centre[i] + radius < 0) | (centre[i] - radius > size))
    return Outline(ellipse, bounded, missed)


def _on_plane(point: Vector, spread: Matrix, field: Field, camera: Camera) -> Outline:
    """The exact image of an ellipsoid under δ → J δ / (1 + g · δ). For a pinhole g is (0, 0, 1 / z), and for ortho 0.

    With k = 1 − gᵀ S g, it is the ellipse around c = −J S g / k whose spread is J S Jᵀ / k + c cᵀ.
    """
    if camera.model == "ortho":
        everywhere = jnp.ones_like(point[2], bool)
        return Outline(Ellipse(point[:2], [row[:2] for row in spread[:2]]), everywhere, ~everywhere)
    lens = stage(lenses.ideal(point, camera))
    leaning = stage([each / point[2] for each in spread[2]])
    clear = 1 - leaning[2] / point[2]
    offset = stage([-dot(row, leaning) / clear for row in lens.jacobian])
    flat = mapped(spread, lens.jacobian)
    image = [[flat[i][j] / clear + offset[i] * offset[j] for j in range(2)] for i in range(2)]
    ellipse = Ellipse([lens.normalized[i] + offset[i] for i in range(2)], image)
    return Outline(ellipse, (clear > CLEAR) & (point[2] > 0), _is_beside(point, spread, field))


def _is_beside(point: Vector, spread: Matrix, field: Field) -> Array:
    """Whether it lies wholly outside one of the four planes that bound a pinhole's view."""
    beside = jnp.zeros_like(point[2], bool)
    for i in range(2):
        for edge, sign in ((field.low[i], 1), (field.high[i], -1)):
            extent_squared = spread[i][i] - 2 * edge * spread[i][2] + edge * edge * spread[2][2]
            beside |= sign * (point[i] - edge * point[2]) + jnp.sqrt(_SLACK * extent_squared) < 0
    return beside


def _fitted(corners: Vector) -> Ellipse:
    """The corners' own covariance, enlarged until it holds them all."""
    centre = [each.mean(axis=0) for each in corners]
    x, y = stage([each - middle[None] for each, middle in zip(corners, centre, strict=True)])
    xx, xy, yy = (each.sum(axis=0) for each in (x * x, x * y, y * y))
    total = xx + yy + _POINT
    xx, xy, yy = stage([xx / total + _ROUNDED, xy / total, yy / total + _ROUNDED])
    scale = (yy[None] * x * x - 2 * xy[None] * x * y + xx[None] * y * y).max(axis=0) / (xx * yy - xy * xy)
    return Ellipse(centre, [[scale * xx, scale * xy], [scale * xy, scale * yy]])


def _on_fisheye(point: Vector, spread: Matrix, field: Field, camera: Camera) -> Outline:
    """The image of a great circle curves by at most 1.16 (θ − sin θ cos θ) / sin² θ, which is less than `bend`."""
    edges, arcs, axis, exists = pyramid_around(point, spread)
    corners = stage(lenses.ideal(edges, camera).normalized)
    off_axis = jnp.hypot(*corners)
    innermost, outermost = ((off_axis + following(off_axis) + sign * arcs) / 2 for sign in (-1, 1))
    bend = outermost * (1 + 1.5 / (math.pi - outermost) ** 2)
    ellipse = _fitted(corners)
    ellipse = ellipse._replace(spread=widened(ellipse.spread, [(bend * arcs**2 / 8).max(axis=0)] * 2))
    turns = edges[0] * following(edges[1]) - edges[1] * following(edges[0])
    holds_front, holds_back = (axis[2] > 0) & (turns > 0).all(axis=0), (axis[2] < 0) & (turns < 0).all(axis=0)
    bounded = exists & ~holds_back & (outermost < math.pi - _NEAR_POLE).all(axis=0)
    return Outline(ellipse, bounded, exists & ~holds_front & (innermost > field.radius + _NEAR_POLE).all(axis=0))


def _on_panorama(point: Vector, spread: Matrix, field: Field, camera: Camera) -> Outline:
    """Along a great circle, the second derivative of elevation e is at most tan e, and that of azimuth tan e / cos e.

    Near a pole, or where it shows at both sides of the seam, the ellipsoid gets the whole width of its rows.
    """
    edges, arcs, axis, exists = pyramid_around(point, spread)
    azimuth, elevation = stage(lenses.ideal(edges, camera).normalized)
    azimuth -= 2 * math.pi * jnp.round((azimuth - azimuth[:1]) / (2 * math.pi))
    level = jnp.hypot(edges[0], edges[2])
    cosine = (level + following(level) - arcs) / 2
    sag = jnp.minimum((jnp.abs(elevation) + jnp.abs(following(elevation)) + arcs) / 2, 1) / cosine * arcs**2 / 8
    centre, spread = _fitted([azimuth, elevation])
    spread = widened(spread, [math.sqrt(2) * each.max(axis=0) for each in (sag / cosine, sag)])

    middle = rays.middle_azimuth(camera)
    half_width = field.high[0] - middle
    outermost = jnp.abs(centre[0] - middle) + jnp.sqrt(_SLACK * spread[0][0]) + _NEAR_POLE
    encircles = jnp.ptp(azimuth, axis=0) > math.pi - _NEAR_POLE
    plain = ~encircles & (cosine > _NEAR_POLE).all(axis=0) & (outermost < 2 * math.pi - half_width)
    top = ((elevation + following(elevation) - arcs) / 2).min(axis=0)
    top = jnp.where(encircles & (axis[1] < 0), -math.pi / 2, top)
    bottom = ((elevation + following(elevation) + arcs) / 2).max(axis=0)
    bottom = jnp.where(encircles & (axis[1] > 0), math.pi / 2, bottom)
    height_squared = ((bottom - top) / 2 + _NEAR_POLE) ** 2 / (1 - _BAND**-2)
    band: Any = [middle, (top + bottom) / 2], [[(_BAND * half_width) ** 2, 0.0], [0.0, height_squared]]
    ellipse = jax.tree.map(functools.partial(jnp.where, plain), Ellipse(centre, spread), Ellipse(*band))
    return Outline(ellipse, exists, jnp.zeros_like(exists))


def _distorted(ellipse: Ellipse, field: Field, camera: Camera) -> tuple[Ellipse, Array]:
    """The ellipse after distortion, and whether it lies outside the field.

    Only the field matters, and outside it a polynomial is wild. So the Jacobian is that of the field's nearest point.
    A large ellipse does better to stay where it is, and to be widened by as far as any of its points move.
    """
    centre, spread = ellipse
    distance = jnp.hypot(*centre)
    (xx, xy), (_, yy) = spread
    radius = jnp.sqrt(_SLACK * ((xx + yy) / 2 + jnp.hypot((xx - yy) / 2, xy)))
    ring = jnp.nan_to_num((distance + radius) * RINGS / field.radius, nan=RINGS).clip(0, RINGS - 1).astype(jnp.int32)
    nearest = [each * field.radius / jnp.maximum(distance, field.radius) for each in centre]
    image = stage(Distortion.of(camera).apply(*nearest))
    jacobian = [[image.xx, image.xy], [image.xy, image.yy]]
    rest = [centre[i] - nearest[i] for i in range(2)]
    moved = [at + row[0] * rest[0] + row[1] * rest[1] for at, row in zip((image.x, image.y), jacobian, strict=True)]
    sag, shift = field.bends[ring] * radius**2 / 2, field.shifts[ring]
    choose = functools.partial(jnp.where, sag < shift)
    centre, spread, error = jax.tree.map(choose, (moved, mapped(spread, jacobian), sag), (centre, spread, shift))
    return Ellipse(centre, widened(spread, [error + SOLVED] * 2)), distance - radius > field.radius


def _in_pixels(ellipse: Ellipse, camera: Camera) -> Ellipse:
    (xx, xy), (_, yy) = mapped(ellipse.spread, [list(row) for row in camera.K[:2, :2]])
    padding = _THINNEST * (xx + yy) + _SMALLEST
    xx, yy = ((_SLACK + _ROUNDED) * each + padding for each in (xx, yy))
    return Ellipse(intrinsics.to_pixels(camera.K, ellipse.centre), [[xx, _SLACK * xy], [_SLACK * xy, yy]])

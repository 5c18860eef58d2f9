"""OpenCV's lens distortion, of image coordinates at a focal length of 1. `distortion.h` has the same in C++.

Everything here but `over_image` works on NumPy arrays as well as on JAX's.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs.scene.camera import DISTORTION_TERMS, Camera

_ANGLES = np.linspace(0, math.pi, 2049)  # from the axis; where the fold is looked for
_BETWEEN_ANGLES = 1.1  # a largest value over those angles is raised by this factor, for what lies between them
# Steps of Newton's method: along the radius for a table, then for each point, and then in the plane for any tangential
# terms. The table spares each pixel of an image most of them.
_TABLE_SIZE = 2048
_TABLE_STEPS = 12
_RADIAL_STEPS = 3
_TANGENTIAL_STEPS = 5
RINGS = 32
SOLVED = 1e-4  # a tenth of a pixel at a focal length of 1,000


class Distorted(NamedTuple):
    x: Any
    y: Any
    radial: Any  # the factor by which the point moved away from the axis
    xx: Any  # the Jacobian, which is symmetric
    xy: Any
    yy: Any

    @property
    def determinant(self) -> Any:
        return self.xx * self.yy - self.xy * self.xy

    def before(self, dx: Any, dy: Any) -> tuple[Any, Any]:
        """The small step of the point that moves its image by (dx, dy)."""
        inverse = 1 / dx.__array_namespace__().maximum(self.determinant, 1e-6)
        return inverse * (self.yy * dx - self.xy * dy), inverse * (self.xx * dy - self.xy * dx)


class Distortion(NamedTuple):
    """The radial factor is a ratio of polynomials in r², which both start with 1."""

    numerator: tuple[Any, ...]  # four terms
    denominator: tuple[Any, ...]  # three terms
    p1: Any
    p2: Any

    @classmethod
    def of(cls, camera: Camera) -> Distortion:
        """A fisheye's terms distort the equidistant image, in which r is the angle to the axis."""
        given = dict(zip(DISTORTION_TERMS[camera.model], camera.distortion, strict=False))  # type: ignore[arg-type]
        k1, k2, k3, k4, k5, k6, p1, p2 = (
            given.get(name, 0.0) for name in ["k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2"]
        )
        if camera.model == "fisheye":
            return cls((k1, k2, k3, k4), (0.0, 0.0, 0.0), 0.0, 0.0)
        return cls((k1, k2, k3, 0.0), (k4, k5, k6), p1, p2)

    @property
    def is_tangential(self) -> bool:
        """Whether p1 was given at all."""
        return not isinstance(self.p1, float) or self.p1 != 0 or self.p2 != 0

    def apply(self, x: Any, y: Any) -> Distorted:
        squared = x * x + y * y
        p1 = self.p1
        p2 = self.p2
        above, above_slope = _polynomial(self.numerator, squared)
        below, below_slope = _polynomial(self.denominator, squared)
        radial = above / below
        slope = 2 * (above_slope - radial * below_slope) / below
        return Distorted(
            x * radial + 2 * p1 * x * y + p2 * (squared + 2 * x * x),
            y * radial + 2 * p2 * x * y + p1 * (squared + 2 * y * y),
            radial,
            radial + slope * x * x + 2 * p1 * y + 6 * p2 * x,
            slope * x * y + 2 * p1 * x + 2 * p2 * y,
            radial + slope * y * y + 6 * p1 * y + 2 * p2 * x,
        )

    def fold(self, camera: Camera) -> Any:
        """The r² up to which the image keeps moving outwards, to a tenth of a degree. Past it, the model folds back."""
        squared = _squared_radii(camera)
        xp = squared.__array_namespace__()
        _, below, growth = self._growth(squared)
        # In their worst direction, the tangential terms take this much from the growth.
        against = 6 * xp.sqrt((self.p1**2 + self.p2**2) * squared)
        grows = (below > 0) & (growth > against * below * below)
        return xp.max(xp.where(xp.cumsum(~grows) == 0, squared, 0))

    def over_image(self, camera: Camera, corner: Any) -> tuple[Any, Any, Any]:
        """For an image that reaches `corner` from the axis: how far its points lie from the axis before distortion.

        It also gives bounds on the distortion's second derivative, and on how far it moves a point. There are `RINGS`
        of each, and bound k holds out to (k + 1) / `RINGS` of that radius.
        """

        def radial(squared: Any) -> Any:
            return _polynomial(self.numerator, squared)[0] / _polynomial(self.denominator, squared)[0]

        def with_slope(squared: Any) -> tuple[Any, Any]:
            return jax.jvp(radial, [squared], [jnp.ones_like(squared)])

        squared = _squared_radii(camera)
        radii = jnp.sqrt(squared)
        (factor, slope), (_, curve) = jax.jvp(with_slope, [squared], [jnp.ones_like(squared)])
        tangential = jnp.sqrt(self.p1**2 + self.p2**2)
        may_show = radii * factor - 3 * tangential * squared <= corner + SOLVED
        within = (jnp.roll(may_show, 1) | (radii == 0)) & (squared <= self.fold(camera))
        radius = radii.max(where=within, initial=0)
        along, across = jnp.abs(radii * (6 * slope + 4 * curve * squared)), jnp.abs(2 * radii * slope)
        bend = jnp.maximum(along, across) + across + 6 * tangential
        shift = radii * jnp.abs(factor - 1) + 3 * tangential * squared
        limits = radius * jnp.arange(1, RINGS + 1, dtype=radii.dtype) / RINGS
        counts = within[None] & (jnp.roll(radii, 1).at[0].set(0)[None] <= limits[:, None])
        bends, shifts = (_BETWEEN_ANGLES * jnp.where(counts, each[None], 0).max(axis=1) for each in (bend, shift))
        return radius, bends, shifts

    def undo(self, x: Any, y: Any, fold: Any) -> tuple[Any, Any, Any]:
        """The point inside the fold that is distorted to (x, y), by Newton's method, and whether there is one."""
        solve = _solve if x.__array_namespace__() is np else _solve_differentiably
        u, v = solve(self.is_tangential, self, x, y, fold)
        at = self.apply(u, v)
        return u, v, abs(at.x - x) + abs(at.y - y) < SOLVED

    def undo_radius(self, distance: Any, fold: Any) -> Any:
        """The factor that undoes the radial terms at these distances from the axis. No step crosses the fold."""
        xp = distance.__array_namespace__()
        limit = xp.sqrt(fold)

        def improved(radius: Any, distance: Any) -> Any:
            above, below, growth = self._growth(radius * radius)
            step = (distance * below - radius * above) * below / xp.maximum(growth, 1e-6)
            return xp.clip(radius + step, radius / 2, (radius + limit) / 2)

        # The table's distances are evenly spaced in d / (1 + d), so it serves any field of view.
        places = (xp.arange(_TABLE_SIZE, dtype=distance.dtype) + 0.5) / _TABLE_SIZE
        listed = places / (1 - places)
        radii = xp.minimum(listed, limit / 2)
        for _ in range(_TABLE_STEPS):
            radii = improved(radii, listed)
        place = xp.nan_to_num(distance / (1 + distance) * _TABLE_SIZE).astype(xp.int32)
        radius = xp.minimum(xp.take(radii / listed, place, mode="clip") * distance, limit)
        for _ in range(_RADIAL_STEPS):
            radius = improved(radius, distance)
        return radius / xp.maximum(distance, 1e-30)

    def _growth(self, squared: Any) -> tuple[Any, Any, Any]:
        """The radial factor's numerator and denominator, and how fast the radius grows, times the latter's square."""
        above, above_slope = _polynomial(self.numerator, squared)
        below, below_slope = _polynomial(self.denominator, squared)
        return above, below, above * below + 2 * squared * (above_slope * below - above * below_slope)


def _solve(is_tangential: bool, distortion: Distortion, x: Any, y: Any, fold: Any) -> tuple[Any, Any]:
    xp = x.__array_namespace__()
    share = distortion.undo_radius(xp.sqrt(x * x + y * y), fold)
    u, v = share * x, share * y
    for _ in range(_TANGENTIAL_STEPS * is_tangential):
        at = distortion.apply(u, v)
        du, dv = at.before(x - at.x, y - at.y)
        # A step that would cross the fold goes at most halfway there.
        crosses = (u + du) ** 2 + (v + dv) ** 2 > fold
        room = fold - u * u - v * v
        share = xp.where(crosses, room / xp.where(crosses, 4 * xp.sqrt(fold) * (abs(du) + abs(dv)), 1), 1)
        u, v = u + share * du, v + share * dv
    return u, v


_solve_differentiably = jax.custom_jvp(_solve, nondiff_argnums=(0,))


@_solve_differentiably.defjvp
def _solve_jvp(is_tangential: bool, primals: Any, tangents: Any) -> tuple[Any, Any]:
    """By the implicit function theorem, which holds to every order."""
    distortion, *_ = primals
    d_distortion, dx, dy, _ = tangents
    point = _solve_differentiably(is_tangential, *primals)
    at, moved = jax.jvp(lambda terms: terms.apply(*point), [distortion], [d_distortion])
    return point, at.before(dx - moved.x, dy - moved.y)


def _squared_radii(camera: Camera) -> Any:
    """r² at each of `_ANGLES` that the model can see."""
    terms: Any = camera.distortion
    xp = terms.__array_namespace__()
    radii = _ANGLES if camera.model == "fisheye" else np.tan(_ANGLES[: len(_ANGLES) // 2])
    return xp.asarray(radii**2, dtype=np.float64 if xp is np else terms.dtype)


def _polynomial(terms: tuple[Any, ...], t: Any) -> tuple[Any, Any]:
    """1 + terms[0] · t + terms[1] · t² + ..., and its derivative."""
    value = terms[-1]
    slope = 0.0
    for term in (*terms[-2::-1], 1.0):
        value, slope = value * t + term, slope * t + value
    return value, slope

"""A Gaussian on the screen: its alpha, the derivative of that, and its bounds. `gaussian.h` has the same in C++.

It is the six numbers of a `Splat`. With (dx, dy) = pixel − mean,

    alpha = min(0.999, 2^(log2_opacity + xx·dx² + xy·dx·dy + yy·dy²)).

The functions of pixels are elementwise, so a kernel may lay out pixels and Gaussians as it likes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxgs._common.columns import stage
from jaxgs.scene.camera import Camera
from jaxgs.splatting.compositing import STRIP, Thresholds
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float, Int

ALPHA_MAX = 0.999
SPLAT = 6  # the numbers in a `Splat`, which are the first columns of a compositor's table
LN2 = math.log(2)
COLUMNS = SPLAT
POSITION = 2
HAS_BOUNDS = False

# Culling must keep every pixel that a kernel's own rounding lets through.
_EXPONENT_SLACK = 1e-3
_ROUNDING = 1e-6  # relative; bounds the error of a few float32 operations


class Splat(NamedTuple):
    """A 2D Gaussian, with its conic and opacity folded into an exponent of 2."""

    x: Array
    y: Array
    xx: Array
    xy: Array
    yy: Array
    log2_opacity: Array


def splat_columns(
    means: Float[Array, "n 2"], conics: Float[Array, "n 3"], opacities: Float[Array, "n"]
) -> Float[Array, "n 6"]:
    """The table's first columns. An opacity of 0 or less gives alpha 0 and gets no gradient."""
    log_opacity = jnp.where(opacities > 0, jnp.log(jnp.where(opacities > 0, opacities, 1.0)), -jnp.inf)
    table = stage(jnp.concatenate(stage([means, conics, log_opacity[:, None]]), axis=1))
    return table * jnp.array([[1.0, 1.0, -0.5 / LN2, -1 / LN2, -0.5 / LN2, 1 / LN2]], table.dtype)


def exp2(exponent: Array) -> Array:
    """XLA vectorizes `exp` on a CPU, but calls the C library for `jnp.exp2`, four times slower."""
    return jnp.exp(exponent * LN2)


def strip_peak(alpha: Array) -> Array:
    """Each strip's largest alpha at all its pixels, for pixels along the last axis."""
    strips = alpha.reshape(*alpha.shape[:-1], -1, STRIP)
    return jnp.broadcast_to(strips.max(axis=-1, keepdims=True), strips.shape).reshape(alpha.shape)


def multiply_add(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


def alpha_at(
    thresholds: Thresholds,
    splat: Splat,
    dx: Array,
    dy: Array,
    exp2: Callable[[Array], Array] = exp2,
    strip_peak: Callable[[Array], Array] = strip_peak,
    multiply_add: Callable[[Array, Array, Array], Array] = multiply_add,
) -> Array:
    """Alpha at pixel − mean = (dx, dy). It is finite whatever the conic."""
    slope = multiply_add(splat.xx, dx, splat.xy * dy)
    alpha = exp2(multiply_add(splat.yy * dy, dy, multiply_add(dx, slope, splat.log2_opacity)))
    alpha = jnp.where(alpha >= thresholds.alpha_min, jnp.where(alpha < ALPHA_MAX, alpha, ALPHA_MAX), 0.0)
    if thresholds.strip_alpha_min:
        alpha = jnp.where(strip_peak(alpha) >= thresholds.strip_alpha_min, alpha, 0.0)
    return alpha


def rays_at(camera: Camera, x: Array, y: Array) -> list[Array]:
    """A primitive on the screen reads only a pixel's coordinates."""
    return [x, y]


def hit(columns: Sequence[Array], ray: Sequence[Array], depth: Array, near: float) -> tuple[Array, Array]:
    """The exponent of 2 that gives alpha, and the depth, at the pixel (ray[0], ray[1])."""
    splat = Splat(*columns)
    dx, dy = ray[0] - splat.x, ray[1] - splat.y
    return dx * (splat.xx * dx + splat.xy * dy) + (splat.yy * dy * dy + splat.log2_opacity), depth


def capped_alpha(exponent: Array) -> Array:
    """Alpha from the exponent of a `hit`. It is finite, and so is its derivative."""
    alpha = exp2(jnp.where(exponent > -jnp.inf, jnp.minimum(exponent, 1.0), -jnp.inf))
    return jnp.where(alpha < ALPHA_MAX, alpha, ALPHA_MAX)


def normal_axis(log_scales: Sequence[Array]) -> Array:
    """Which of a Gaussian's axes is its normal: the shortest, and the last among equals."""
    first, second, third = log_scales
    return jnp.where(third <= jnp.minimum(first, second), 2, jnp.where(second <= first, 1, 0))


def d_log_alpha(alpha: Array, weight: Array, contrast: Array) -> Array:
    """The loss's derivative by the logarithm of alpha, which is 0 where alpha is capped.

    `contrast` is `d_weight` minus `behind`, as `compositing.unblend_behind` names them.
    """
    return jnp.where(alpha < ALPHA_MAX, weight * contrast, 0.0)


def moments(d_log_alpha: Array, dx: Array, dy: Array) -> list[Array]:
    """Six terms whose sums over pixels give `splat_gradient`."""
    along_x, along_y = d_log_alpha * dx, d_log_alpha * dy
    return [along_x, along_y, along_x * dx, along_x * dy, along_y * dy, d_log_alpha]


def mean_gradient(splat: Splat, along_x: Array, along_y: Array) -> list[Array]:
    """The gradient of x and y, from the first two `moments` or from their sums."""
    return [
        -LN2 * (2 * splat.xx * along_x + splat.xy * along_y),
        -LN2 * (splat.xy * along_x + 2 * splat.yy * along_y),
    ]


def absolute_gradients(splat: Splat, along_x: Array, along_y: Array) -> list[Array]:
    """The size of each pixel's gradient of x and y."""
    return [jnp.abs(gradient) for gradient in mean_gradient(splat, along_x, along_y)]


def splat_gradient(splats: Float[Array, "n 6"], sums: Float[Array, "n columns"]) -> Float[Array, "n 6"]:
    """The gradient of `splat_columns`, from the summed `moments`."""
    position = mean_gradient(Splat(*splats.T), sums[:, 0], sums[:, 1])
    return jnp.concatenate([jnp.stack(position, axis=1), LN2 * sums[:, 2:SPLAT]], axis=1)


def half_extents(splat: Splat, alpha_min: float) -> tuple[list[Array], Array]:
    """How far from its centre alpha may reach `alpha_min`, along x and y, and whether it may anywhere."""
    room = _room(splat, alpha_min)
    determinant = splat.xx * splat.yy * (4 - 4 * _ROUNDING) - splat.xy * splat.xy
    bounded = (determinant > 0) & (splat.xx < 0)
    radii = []
    for centre, other in ((splat.x, splat.yy), (splat.y, splat.xx)):
        radius = jnp.sqrt(-4 * other * room / determinant)
        radii.append(jnp.where(bounded & (radius >= 0), radius + _ROUNDING * (radius + jnp.abs(centre)), jnp.inf))
    return radii, (splat.log2_opacity > -jnp.inf) & ((room > 0) | ~bounded)


def tile_boxes(splats: Float[Array, "n 6"], grid: TileGrid, alpha_min: float) -> Int[Array, "n 4"]:
    """First column, first row, columns and rows of the tiles where alpha may reach `alpha_min`."""
    splat = Splat(*splats.T)
    radii, shows = half_extents(splat, alpha_min)
    lows, spans = [], []
    for centre, radius, size in zip((splat.x, splat.y), radii, (grid.width, grid.height), strict=True):
        first = jnp.ceil(jnp.clip(centre - radius - 0.5, 0, size)).astype(jnp.int32)
        last = jnp.floor(jnp.clip(centre + radius - 0.5, -1, size - 1)).astype(jnp.int32)
        lows.append(first // grid.tile_size)
        spans.append(jnp.where(shows & (first <= last), last // grid.tile_size - lows[-1] + 1, 0))
    return jnp.stack(lows + spans, axis=1)


def _room(splat: Splat, alpha_min: float) -> Array:
    """How far the exponent may fall from its peak before alpha is under `alpha_min`."""
    return splat.log2_opacity + (_EXPONENT_SLACK - math.log2(alpha_min) if alpha_min else jnp.inf)


def touches(splat: Splat, column: Array, row: Array, tile: Array | int, alpha_min: float) -> Array:
    """Whether the ellipse where alpha reaches `alpha_min` meets the rectangle of a tile's pixel centres.

    From outside a rectangle, a concave exponent peaks on one of the two sides that face the mean.
    """
    left = (column * tile).astype(splat.x.dtype) + 0.5 - splat.x
    top = (row * tile).astype(splat.x.dtype) + 0.5 - splat.y
    extent = jnp.asarray(tile - 1, splat.x.dtype)
    right, bottom = left + extent, top + extent
    near_x, near_y = jnp.clip(0.0, left, right), jnp.clip(0.0, top, bottom)

    def exponent(dx: Array, dy: Array) -> Array:
        return (splat.xx * dx * dx + splat.yy * dy * dy) * (1 - _ROUNDING) + splat.xy * dx * dy

    peak = jnp.maximum(
        exponent(near_x, jnp.clip(-0.5 * splat.xy * near_x / splat.yy, top, bottom)),
        exponent(jnp.clip(-0.5 * splat.xy * near_y / splat.xx, left, right), near_y),
    )
    concave = (splat.xx < 0) & (4 * splat.xx * splat.yy > splat.xy * splat.xy)
    return ~(concave & (peak < -_room(splat, alpha_min)))

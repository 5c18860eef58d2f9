"""`render(pixels=)`: a list of positions, arranged as a small made-up image that any compositor can draw.

The positions are sorted by y and cut into bands of equal count. Each band is sorted by x, and fills `_BAND` rows of the
made-up image, column by column. Neighbours in the true image so stay neighbours, however the positions are spread.
A primitive's box in the true image then holds a run of bands, and a run of columns in each. An ellipse around those is
its bounds in the made-up image. The compositor reads each pixel's true position from the rays.
`backends/native/lookup.h` finds the same runs in C++.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, split, stage
from jaxgs._common.ordering import sort_pairs
from jaxgs.scene.camera import Camera
from jaxgs.splatting.backends.record import Layers, Lookup, Pictures
from jaxgs.splatting.binning.passes import take
from jaxgs.splatting.options import MAX_SIDE, RenderOptions
from jaxgs.splatting.primitives import gaussian

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

MAX_PIXELS = 2**26  # the tables' indices then fit in int32
_BAND = 4  # rows; the height of the smallest block of pixels that a compositor blends at once
_CELLS = 4  # along each axis, positions are told apart in this many steps for each pixel of the made-up image


def made_up_size(count: int, camera: Camera) -> tuple[int, int]:
    """The width and height of the made-up image for so many positions. It has about the camera's proportions."""
    count = max(count, 1)
    width = round(math.sqrt(count * camera.width / camera.height))
    width = min(max(width, -(-count // MAX_SIDE)), -(-count // _BAND), MAX_SIDE)
    return width, _BAND * -(-count // (_BAND * width))


class _Axis(NamedTuple):
    """Equal cells along x or y, from the first position to the last."""

    low: Array
    high: Array
    scale: Array  # cells in a pixel of the true image
    cells: int

    @classmethod
    def of(cls, values: Array, inside: Array, pixels: int) -> _Axis:
        low, high = values.min(where=inside, initial=MAX_SIDE), values.max(where=inside, initial=0)
        return cls(low, high, _CELLS * pixels / jnp.maximum(high - low, 1), _CELLS * pixels)

    def cell(self, values: Array) -> Array:
        return jnp.clip((values - self.low) * self.scale, 0, self.cells - 1).astype(jnp.int32)

    def span(self, centres: Array, radii: Array) -> tuple[Array, Array, Array]:
        """The first and last cells within reach, and whether there are any."""
        first, last = centres - radii, centres + radii
        return self.cell(first), self.cell(last), (first <= self.high) & (last >= self.low)


class Arrangement(NamedTuple):
    """Where the positions lie in the made-up image."""

    x: Float[Array, "h w"]  # each pixel's true position
    y: Float[Array, "h w"]
    used: Bool[Array, "h w"]  # false for padding, and for a position that is outside the true image or NaN
    places: Int[Array, "p"]  # each position's pixel, counted row by row
    lookup: Lookup


def arrange(pixels: Float[Array, "p 2"], camera: Camera, width: int, height: int) -> Arrangement:
    """Fills a made-up image of this size. Unused pixels come last in their band, and in the last bands."""
    count = width * height
    bands = height // _BAND
    x, y = split(jnp.pad(pixels, ((0, count - len(pixels)), (0, 0)), constant_values=-1))
    inside = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    x, y = jnp.where(inside, x, 0.5), jnp.where(inside, y, 0.5)
    fixed_x, fixed_y = lax.stop_gradient((x, y))
    across, down = _Axis.of(fixed_x, inside, width), _Axis.of(fixed_y, inside, height)

    slots = jnp.arange(count, dtype=jnp.int32)
    # Ties are shuffled. In their given order, a lidar's beam would fill each band with another part of the width.
    rows = jnp.where(inside, down.cell(fixed_y), down.cells).reshape(width, height).T.ravel()
    rows, by_y = sort_pairs(rows, slots, down.cells, count - 1)
    by_y = by_y % width * height + by_y // width
    columns = take(jnp.where(inside, across.cell(fixed_x), across.cells), by_y)
    keys = slots // (_BAND * width) * (across.cells + 1) + columns
    keys, by_x = sort_pairs(keys, slots, bands * (across.cells + 1) - 1, count - 1)
    in_bands = take(by_y, by_x)
    positions = jnp.pad(jnp.stack([take(fixed_x, in_bands), take(fixed_y, in_bands)]), ((0, 0), (0, 16)))
    order = in_bands.reshape(bands, width, _BAND).swapaxes(1, 2).reshape(count)
    places = jnp.zeros_like(order).at[order].set(slots, unique_indices=True)[: len(pixels)]
    x, y, used = (take(each, order).reshape(height, width) for each in (x, y, inside))
    above = _counts_before(rows, 1, down.cells + 1)[0]
    left = _counts_before(keys, bands, across.cells + 1)
    return Arrangement(x, y, used, places, Lookup(jnp.array([across[:3], down[:3]]), above, left, positions))


def _counts_before(keys: Array, rows: int, cells: int) -> Array:
    """For a table of cells that the sorted `keys` count row by row: how many keys lie earlier in each cell's row."""
    counts = jnp.zeros_like(keys, shape=rows * cells).at[keys].add(1, indices_are_sorted=True).reshape(rows, cells)
    return jnp.cumsum(counts, axis=1, dtype=jnp.int32) - counts


def with_made_up_bounds(options: RenderOptions, layers: Layers) -> Layers:
    """The layers with bounds in the made-up image, in place of any lookup."""
    if layers.lookup is None:
        return layers
    return layers._replace(bounds=bounds_among(layers.lookup, layers.binned, options.alpha_min), lookup=None)


def bounds_among(lookup: Lookup, bounds: Float[Array, "n 6"], alpha_min: float) -> Float[Array, "n 6"]:
    """Bounds in the made-up image, from those in the true one. Each is the ellipse through the corners of a box."""
    splat = gaussian.Splat(*split(lax.stop_gradient(bounds)))
    radii, shows = gaussian.half_extents(splat, alpha_min)
    cells = lookup.left.shape[1] - 1, len(lookup.above) - 1
    axes = [_Axis(low, high, scale, count) for (low, high, scale), count in zip(lookup.axes, cells, strict=True)]
    (left, right, across), (top, bottom, down) = stage(
        [axis.span(centre, radius) for axis, centre, radius in zip(axes, splat, radii, strict=False)]
    )
    band_size = jnp.int32(_BAND * cells[0] // _CELLS)
    start, end = take(lookup.above, top), take(lookup.above, bottom + 1)
    shows &= across & down & (start < end)
    first_band, last_band = stage([jnp.where(shows, lax.div(each, band_size), 0) for each in (start, end - 1)])
    start = _over_bands(jnp.minimum, lookup.left, first_band, last_band, left)
    end = _over_bands(jnp.maximum, lookup.left, first_band, last_band, right + 1)
    shows &= start < end

    centre, falloff = [], []
    for first, last in ((start // _BAND, (end - 1) // _BAND), (_BAND * first_band, _BAND * (last_band + 1) - 1)):
        centre.append((first + last + 1).astype(bounds.dtype) / 2)
        falloff.append(-2 / jnp.maximum((last - first).astype(bounds.dtype), 0.5) ** 2)
    peak = math.log2(alpha_min or 1) + 1  # the exponent falls by 1 from the centre to the corners
    log2_opacity = jnp.where(shows, peak, -jnp.inf).astype(bounds.dtype)
    return join([*centre, falloff[0], jnp.zeros_like(log2_opacity), falloff[1], log2_opacity])


def _over_bands(extreme: Callable[..., Array], table: Array, first: Array, last: Array, cell: Array) -> Array:
    """The least or greatest of `table[first : last + 1, cell]`. Level k has the answers for runs of 2^k bands."""
    bands, cells = table.shape
    levels = [table]
    while 2 ** len(levels) <= bands:
        levels.append(extreme(levels[-1], jnp.roll(levels[-1], -(2 ** (len(levels) - 1)), axis=0)))
    flat = stage(jnp.stack(levels).ravel())
    level = 31 - lax.clz(last - first + 1)
    ends = first, last + 1 - (1 << level)
    return stage(extreme(*(take(flat, (level * bands + band) * cells + cell) for band in ends)))


def in_given_order(arrangement: Arrangement, pictures: Pictures) -> Pictures:
    """The pictures as `[P, channels]`, with nothing drawn at the positions that are not used."""
    used = take(arrangement.used.ravel(), arrangement.places)[:, None]

    def rows(image: Array, empty: float = 0.0) -> Array:
        return jnp.where(used, take(lax.collapse(image, 0, 2), arrangement.places), empty)

    return jax.tree.map(rows, pictures)._replace(transmittance=rows(pictures.transmittance, 1.0))

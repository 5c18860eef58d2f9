"""Between images and tiles. Tiles are row-major in the image, and pixels row-major in a tile."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.splatting.tiling import TileGrid

if TYPE_CHECKING:
    from jaxtyping import Float

TILE_SIZES = (8, 16, 32, 64)
MAX_SIDE = 2**16  # keeps the number of tiles within int32


def checked_grid(width: int, height: int, tile_size: int) -> TileGrid:
    tile_size = checks.static_int("tile_size", tile_size, 1)
    checks.one_of("tile_size", tile_size, TILE_SIZES)
    width = checks.static_int("width", width, 1, MAX_SIDE)
    return TileGrid(width, checks.static_int("height", height, 1, MAX_SIDE), tile_size)


def tile_coords(width: int, height: int, tile_size: int = 32) -> Float[Array, "t 2 p"]:
    """The x and y of each pixel of each tile, for `calc_render`.

    Args:
        width, height: The image's size in pixels, which is padded up to whole tiles.
        tile_size: A tile's side: 8, 16, 32 or 64.

    Returns:
        Whole float32 numbers, with tiles and their pixels both row-major. Add 0.5 for pixel centres.

    Example:
        >>> from jaxgs import tiles
        >>> coords = tiles.tile_coords(12, 8, tile_size=8)
        >>> coords.shape, coords[1, :, 9].tolist()
        ((2, 2, 64), [9.0, 1.0])
    """
    return _tile_coords(checked_grid(width, height, tile_size))


@functools.partial(jax.jit, static_argnames="grid")
def _tile_coords(grid: TileGrid) -> Array:
    return grid.coords(np.dtype(np.float32))


@naming_symbolic_sizes
def to_image(values: Float[Array, "c t p"], width: int, height: int) -> Float[Array, "h w c"]:
    """Puts the tiles that `calc_render` returns side by side, and crops the padding.

    Args:
        values: C channels of T tiles of P pixels. The tile size follows from P.
        width, height: The image's size in pixels.

    Returns:
        The image, with channels last.

    Example:
        >>> from jaxgs import tiles
        >>> image = tiles.to_image(tiles.tile_coords(12, 8, tile_size=8).swapaxes(0, 1), 12, 8)
        >>> image.shape, image[1, 9].tolist()
        ((8, 12, 2), [9.0, 1.0])
    """
    shapes = checks.Shapes()
    shapes.check("values", values, "C T P")
    checks.one_of("the last axis of values", shapes["P"], [side * side for side in TILE_SIZES])
    grid = checked_grid(width, height, math.isqrt(shapes["P"]))
    if shapes["T"] != grid.tiles:
        raise ValueError(
            f"values must have shape [C, T, P] with T = {grid.tiles} for width {width}, height {height} "
            f"and tiles of {grid.tile_size}, got {list(values.shape)}"
        )
    return _to_image(values, grid)


@functools.partial(jax.jit, static_argnames="grid")
@on_any_mesh
def _to_image(values: Array, grid: TileGrid) -> Array:
    return grid.join(values.swapaxes(0, 1))

"""Between images and tiles. Tiles are row-major in the image, and pixels row-major in a tile."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs import checks

if TYPE_CHECKING:
    from jaxtyping import Float

TILE_SIZES = (8, 16, 32, 64)
MAX_SIDE = 2**16  # keeps the number of tiles within int32


class Grid(NamedTuple):
    """An image, padded up to whole tiles."""

    width: int
    height: int
    tile_size: int

    @classmethod
    def checked(cls, width: int, height: int, tile_size: int) -> Grid:
        tile_size = checks.static_int("tile_size", tile_size, 1)
        checks.one_of("tile_size", tile_size, TILE_SIZES)
        width = checks.static_int("width", width, 1, MAX_SIDE)
        return cls(width, checks.static_int("height", height, 1, MAX_SIDE), tile_size)

    @property
    def columns(self) -> int:
        return -(-self.width // self.tile_size)

    @property
    def rows(self) -> int:
        return -(-self.height // self.tile_size)

    @property
    def tiles(self) -> int:
        return self.rows * self.columns


def tile_coords(width: int, height: int, tile_size: int = 32) -> Float[Array, "t 2 p"]:
    """The x and y of each pixel of each tile, as whole float32 numbers. Add 0.5 for pixel centres."""
    return _tile_coords(Grid.checked(width, height, tile_size))


@functools.partial(jax.jit, static_argnames="grid")
def _tile_coords(grid: Grid) -> Array:
    side = grid.tile_size
    row, column, y, x = jnp.indices((grid.rows, grid.columns, side, side), dtype=jnp.float32)
    return jnp.stack([column * side + x, row * side + y], axis=2).reshape(grid.tiles, 2, side * side)


def to_image(values: Float[Array, "c t p"], width: int, height: int) -> Float[Array, "h w c"]:
    """Puts the tiles that `calc_render` returns side by side, and crops the padding."""
    shapes = checks.Shapes()
    shapes.check("values", values, "C T P")
    checks.one_of("the last axis of values", shapes["P"], [side * side for side in TILE_SIZES])
    grid = Grid.checked(width, height, math.isqrt(shapes["P"]))
    if shapes["T"] != grid.tiles:
        raise ValueError(
            f"values must have shape [C, T, P] with T = {grid.tiles} for width {width}, height {height} "
            f"and tiles of {grid.tile_size}, got {list(values.shape)}"
        )
    return _to_image(values, grid)


@functools.partial(jax.jit, static_argnames="grid")
def _to_image(values: Array, grid: Grid) -> Array:
    channels, side = len(values), grid.tile_size
    image = values.reshape(channels, grid.rows, grid.columns, side, side).transpose(1, 3, 2, 4, 0)
    return image.reshape(grid.rows * side, grid.columns * side, channels)[: grid.height, : grid.width]

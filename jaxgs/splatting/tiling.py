"""An image cut into square tiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

if TYPE_CHECKING:
    from jaxtyping import Float


class TileGrid(NamedTuple):
    """An image, padded up to whole tiles. Tiles are row-major in the image, and pixels in a tile."""

    width: int
    height: int
    tile_size: int

    @property
    def columns(self) -> int:
        return -(-self.width // self.tile_size)

    @property
    def rows(self) -> int:
        return -(-self.height // self.tile_size)

    @property
    def tiles(self) -> int:
        return self.rows * self.columns

    def split(self, image: Float[Array, "h w c"]) -> Float[Array, "tiles c pixels"]:
        """Cuts an image into tiles, with zeros past its edges."""
        side = self.tile_size
        channels = image.shape[2]
        padded = jnp.pad(image, ((0, -self.height % side), (0, -self.width % side), (0, 0)))
        blocks = padded.reshape(self.rows, side, self.columns, side, channels).transpose(0, 2, 4, 1, 3)
        return blocks.reshape(self.tiles, channels, side * side)

    def join(self, tiles: Float[Array, "tiles c pixels"]) -> Float[Array, "h w c"]:
        side = self.tile_size
        channels = tiles.shape[1]
        blocks = tiles.reshape(self.rows, self.columns, channels, side, side).transpose(0, 3, 1, 4, 2)
        return blocks.reshape(self.rows * side, self.columns * side, channels)[: self.height, : self.width]

    def coords(self, dtype: np.dtype) -> Float[Array, "tiles 2 pixels"]:
        """The x and y of each pixel, as whole numbers."""
        side = self.tile_size
        row, column, y, x = jnp.indices((self.rows, self.columns, side, side), dtype=dtype)
        return jnp.stack([column * side + x, row * side + y], axis=2).reshape(self.tiles, 2, side * side)

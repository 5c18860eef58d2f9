"""The tile operators, and what a caller needs to get from 2D Gaussians to an image with them."""

from jaxgs.tiles.ellipses import conic, radius
from jaxgs.tiles.grid import tile_coords, to_image
from jaxgs.tiles.lists import TileLists, tile_lists
from jaxgs.tiles.schedule import get_render_schedule, get_render_schedule_cpp

__all__ = [
    "TileLists",
    "conic",
    "get_render_schedule",
    "get_render_schedule_cpp",
    "radius",
    "tile_coords",
    "tile_lists",
    "to_image",
]

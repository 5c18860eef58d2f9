"""The tile operators, and what a caller needs to get from 2D Gaussians to an image with them."""

from jaxgs.tiles.ellipses import conic, radius
from jaxgs.tiles.grid import tile_coords, to_image
from jaxgs.tiles.lists import TileLists, tile_lists
from jaxgs.tiles.render import calc_render
from jaxgs.tiles.schedule import get_render_schedule, get_render_schedule_cpp
from jaxgs.tiles.sort import gaussian_sort

__all__ = [
    "TileLists",
    "calc_render",
    "conic",
    "gaussian_sort",
    "get_render_schedule",
    "get_render_schedule_cpp",
    "radius",
    "tile_coords",
    "tile_lists",
    "to_image",
]

"""`implementation="native"`: one C++ kernel that projects and one that sorts, bins and composites, each way."""

from jaxgs._dispatch.registry import Backend
from jaxgs._native import library
from jaxgs.splatting.backends.native.project import PROJECTOR
from jaxgs.splatting.backends.native.rasterize import RASTERIZER
from jaxgs.splatting.backends.record import Renderer

BACKEND = Backend(library.SUPPORT, Renderer(PROJECTOR, RASTERIZER), batches_at_once=True)

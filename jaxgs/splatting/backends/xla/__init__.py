"""`implementation="xla"`: compositing in plain JAX. `walk.py` has the one loop each way."""

from jaxgs.splatting.backends import surfaces_in_passes
from jaxgs.splatting.backends.xla import surfaces
from jaxgs.splatting.backends.xla.splats import COMPOSITOR

__all__ = ["COMPOSITOR", "RASTERIZER"]

RASTERIZER = surfaces_in_passes.rasterizer(COMPOSITOR, surfaces.COMPOSITOR)._replace(skips_culled=True)

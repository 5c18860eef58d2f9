"""`implementation="xla"`: compositing in plain JAX. `walk.py` has the one loop each way."""

from typing import Any

from jaxgs.splatting.backends import in_passes
from jaxgs.splatting.backends.record import Rasterizer
from jaxgs.splatting.backends.xla import surfaces
from jaxgs.splatting.backends.xla.splats import COMPOSITOR
from jaxgs.splatting.options import RenderOptions

__all__ = ["COMPOSITOR", "RASTERIZER"]

_PLAIN = in_passes.rasterizer(COMPOSITOR)


def _forward(on_cpu: bool, options: RenderOptions, *arguments: Any) -> Any:
    return (surfaces.forward if options.has_surfaces else _PLAIN.forward)(on_cpu, options, *arguments)


def _backward(on_cpu: bool, options: RenderOptions, *arguments: Any) -> Any:
    return (surfaces.backward if options.has_surfaces else _PLAIN.backward)(on_cpu, options, *arguments)


RASTERIZER = Rasterizer(_forward, _backward, skips_culled=True)

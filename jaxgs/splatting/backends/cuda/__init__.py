"""`implementation="cuda"`: CUDA C++ that NVRTC compiles for each call's static arguments."""

import dataclasses
import functools

from jaxgs._cuda import device
from jaxgs._dispatch.registry import Backend
from jaxgs.splatting.backends import plain_projector
from jaxgs.splatting.backends.cuda import project, rasterize
from jaxgs.splatting.backends.cuda.tuning import Shape, Tuning
from jaxgs.splatting.backends.record import Rasterizer, Renderer

__all__ = ["Shape", "Tuning", "backend"]

_DEFAULT = Tuning()


def backend(name: str = device.SUPPORT.name, tuning: Tuning = _DEFAULT) -> Backend[Renderer]:
    """The back end with one set of tuning choices. `python -m benchmarks.gpu` compares several."""
    projector = project.PROJECTOR if tuning.fused_projection else plain_projector.PROJECTOR
    rasterizer = Rasterizer(
        functools.partial(rasterize.forward, tuning),
        functools.partial(rasterize.backward, tuning),
        functools.partial(rasterize.forward_with_tangents, tuning),
        skips_culled=True,
    )
    support = dataclasses.replace(device.SUPPORT, name=name)
    return Backend(support, Renderer(projector, rasterizer), batches_at_once=True)

"""The back ends of `calc_render`. `"xla"`, `"cuda"` and `"mosaic_tpu"` share their compositors with `render`."""

from jaxgs._cuda import device
from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Registry
from jaxgs._dispatch.support import MOSAIC_GPU, MOSAIC_TPU, TRITON, XLA
from jaxgs._native import library
from jaxgs.splatting.backends import xla
from jaxgs.splatting.backends.pallas import compositors
from jaxgs.tiles.render import cuda, native
from jaxgs.tiles.render.record import TileRenderer, in_one_call

BACKENDS: Registry[TileRenderer] = Registry(
    Backend(MOSAIC_TPU, in_one_call(compositors.MOSAIC_TPU.compositor)),
    Backend(TRITON, in_one_call(compositors.TRITON.compositor), batches_at_once=True),
    Backend(MOSAIC_GPU, in_one_call(compositors.MOSAIC_GPU.compositor), batches_at_once=True),
    Backend(device.SUPPORT, TileRenderer(cuda.forward, cuda.backward), batches_at_once=True),
    Backend(library.SUPPORT, in_one_call(native.COMPOSITOR)),
    Backend(XLA, in_one_call(xla.COMPOSITOR)),
    DENSE_REFERENCE,
)

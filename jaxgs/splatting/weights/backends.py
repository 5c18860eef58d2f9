"""The back ends of `contributions`. Each takes its splats from the projector of the same name."""

from collections.abc import Callable

from jax import Array

from jaxgs._cuda import device
from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Registry
from jaxgs._dispatch.support import XLA
from jaxgs._native import library
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.weights import cuda, native, xla

# (on_cpu, options, layers, values) -> total, peak, top, lifted
# There is at least one layer, and the layers have no values. Those to lift are finite, and may have no channels.
Weigh = Callable[[bool, RenderOptions, Layers, Array], tuple[Array, ...]]

BACKENDS: Registry[Weigh] = Registry(
    Backend(device.SUPPORT, cuda.weigh, batches_at_once=True),
    Backend(library.SUPPORT, native.weigh),
    Backend(XLA, xla.weigh),
    DENSE_REFERENCE,
)

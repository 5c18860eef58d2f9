"""The rendering back ends. `record.py` says what each provides."""

from jax.typing import DTypeLike

from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Plan, Registry
from jaxgs._dispatch.support import MOSAIC_GPU, MOSAIC_TPU, TRITON, XLA
from jaxgs.splatting.backends import cuda, native, plain_projector, xla
from jaxgs.splatting.backends.pallas import compositors, in_one_pass, tpu
from jaxgs.splatting.backends.record import Renderer
from jaxgs.splatting.options import RenderOptions

# No GPU has timed them yet. Until one has, Pallas comes before "cuda" wherever JAX supports it.
BACKENDS: Registry[Renderer] = Registry(
    Backend(MOSAIC_TPU, Renderer(plain_projector.PROJECTOR, tpu.RASTERIZER)),
    Backend(TRITON, in_one_pass.renderer(compositors.TRITON), batches_at_once=True),
    Backend(MOSAIC_GPU, in_one_pass.renderer(compositors.MOSAIC_GPU), batches_at_once=True),
    cuda.backend(),
    native.BACKEND,
    Backend(XLA, Renderer(plain_projector.PROJECTOR, xla.RASTERIZER)),
    DENSE_REFERENCE,
)

_COMPLETE = [BACKENDS[name] for name in ("cuda", "native", "xla", "reference")]
# Those that serve `autodiff="forward"`. They pass a trial of their own for that.
FOR_TANGENTS: Registry[Renderer] = Registry(*_COMPLETE)
# Those that also draw with `geometry=True`, and every primitive. They pass a trial of their own for that.
# Here "cuda" comes before Pallas: they take about as many registers, and its derivatives are written out.
FOR_SURFACES: Registry[Renderer] = Registry(
    *(BACKENDS[name] for name in ("mosaic_tpu", "cuda", "triton", "mosaic_gpu", "native", "xla", "reference"))
)
# Ray Gaussians and listed pixels have the same back ends. A registry of their own gives them trials of their own, for
# which no other call waits.
FOR_RAYS: Registry[Renderer] = Registry(*FOR_SURFACES)
FOR_RAY_TANGENTS: Registry[Renderer] = Registry(*FOR_TANGENTS)


def choose(implementation: str | None, dtype: DTypeLike, options: RenderOptions) -> Plan[Renderer]:
    """Checks `implementation`, and returns the plan of a call with these options."""
    along_rays = options.listed or options.primitive == "ray_gaussian"
    if options.autodiff == "forward":
        registry = FOR_RAY_TANGENTS if along_rays else FOR_TANGENTS
        asked = 'autodiff="forward"'
    elif options.has_surfaces:
        registry = FOR_RAYS if along_rays else FOR_SURFACES
        asked = "geometry=True" if options.geometry else "pixels"
        asked = asked if options.primitive == "gaussian" else f'primitive="{options.primitive}"'
    else:
        return BACKENDS.choose(implementation, dtype)
    if implementation in BACKENDS.names and implementation not in registry.names:
        raise ValueError(f'implementation="{implementation}" lacks {asked}; use one of {", ".join(registry.names)}')
    return registry.choose(implementation, dtype)

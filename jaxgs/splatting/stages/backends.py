"""The stages' back ends. Each runs a kernel by its name."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax import Array
from jax.typing import DTypeLike

from jaxgs._common import checks
from jaxgs._cuda import device
from jaxgs._cuda.source import Kernel
from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Plan, Registry
from jaxgs._dispatch.support import XLA, implementation_for
from jaxgs._native import library
from jaxgs.splatting.backends import BACKENDS as RENDERERS
from jaxgs.splatting.backends.cuda import project as in_cuda

Shapes = dict[str, tuple[int, ...]]
# (on_cpu, kernel, inputs, the outputs' shapes, settings) -> the outputs. The first input has a row for each Gaussian.
Launch = Callable[[bool, str, dict[str, Any], Shapes, dict[str, float]], dict[str, Array]]


def _native(on_cpu: bool, kernel: str, inputs: dict[str, Any], shapes: Shapes, settings: dict[str, float]) -> Any:
    return library.call(kernel, inputs, {name: library.floats(*shape) for name, shape in shapes.items()}, **settings)


def _cuda(on_cpu: bool, kernel: str, inputs: dict[str, Any], shapes: Shapes, settings: dict[str, float]) -> Any:
    count = len(next(iter(inputs.values())))
    constants = settings | {"count": count, "camera_numbers": shapes.get("d_camera", (0,))[0]}
    source = Kernel(Path(__file__).with_name(f"{kernel}.cu"), -(-count // in_cuda.THREADS), in_cuda.THREADS, constants)
    return in_cuda.launch_with_camera_sums(on_cpu, source, inputs, shapes)


BACKENDS: Registry[Any] = Registry(
    Backend(device.SUPPORT, _cuda, batches_at_once=True),
    Backend(library.SUPPORT, _native),
    Backend(XLA, None),
    DENSE_REFERENCE,
)


def choose(implementation: str | None, dtype: DTypeLike, count: Any, fits: bool = True) -> Plan[Launch]:
    """The plan of a call for `count` Gaussians. It is plain JAX unless the call `fits` the kernels.

    A Pallas implementation only composites. So here it stands for `"cuda"` where that works, as in `render`.
    """
    checks.one_of("implementation", implementation, (None, *RENDERERS.names))
    implementation = implementation_for(implementation, count)
    if implementation is not None and implementation not in BACKENDS.names:
        with_cuda = RENDERERS[implementation].platform == "cuda" and not BACKENDS["cuda"].obstacle(dtype)
        implementation = "cuda" if with_cuda else XLA.name
    return BACKENDS.choose(implementation if fits and count != 0 else XLA.name, dtype)

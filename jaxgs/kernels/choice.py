"""Which implementation of an operator runs on which platform.

The platform is known only when a program is lowered, so `choose` makes a plan with one back end
for each platform, and `dispatch` stages them all for the lowering to pick from.
"""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxgs import checks
from jaxgs.kernels.batches import per_item
from jaxgs.kernels.native import library

T = TypeVar("T")
Implementation = Literal["xla", "native", "triton", "mosaic_gpu", "mosaic_tpu", "reference"]
Autodiff = Literal["reverse", "forward"]

# The platform that each kernel is written for. On a CPU, Pallas kernels run in an interpreter.
_HOME = {"native": "cpu", "triton": "cuda", "mosaic_gpu": "cuda", "mosaic_tpu": "tpu"}


class Backend(NamedTuple):
    """An implementation on a platform: `"cpu"`, `"cuda"`, `"tpu"`, or `"default"` for all others."""

    platform: str
    implementation: str

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"


Plan = tuple[Backend, ...]


def choose(implementation: str | None, offered: Sequence[str], dtype: Any) -> Plan:
    """Checks the `implementation` argument of an operator and returns its plan, which is hashable.

    `offered` lists the operator's implementations, the preferred ones first. A kernel that comes
    after `"xla"` in that list is never a default.
    """
    checks.one_of("implementation", implementation, (None, *offered))
    if implementation is None:
        plan = {"cpu": "xla", "default": "xla"}
        for name in reversed(offered[: offered.index("xla")]):
            if obstacle(name, dtype) is None:
                plan[_HOME[name]] = name
    elif implementation in _HOME:
        if reason := obstacle(implementation, dtype):
            raise ValueError(f'implementation="{implementation}" {reason}; use implementation="xla"')
        plan = {"cpu": implementation, _HOME[implementation]: implementation}
    else:
        plan = {"cpu": implementation, "default": implementation}
    return tuple(Backend(*entry) for entry in plan.items())


def home(implementation: str) -> str | None:
    """The platform that a kernel is written for, or None for plain JAX."""
    return _HOME.get(implementation)


def obstacle(kernel: str, dtype: Any) -> str | None:
    """Why `kernel` cannot compute in `dtype` here, or None if it can."""
    if np.dtype(dtype) != np.float32:
        return f"computes in float32 only, got {np.dtype(dtype)}"
    if kernel == "native" and isinstance(reason := library.load(), str):
        return reason
    if kernel == "triton" and importlib.util.find_spec("jax.experimental.pallas.triton") is None:
        return f"needs Pallas's Triton back end, which JAX {jax.__version__} lacks"
    if kernel == "mosaic_gpu" and jax.__version_info__ < (0, 11):
        return f"needs JAX 0.11 or newer, got {jax.__version__}"
    if _HOME[kernel] == "cuda" and jax.default_backend() == "gpu":
        device = jax.local_devices()[0]
        capability = str(getattr(device, "compute_capability", ""))
        if not capability.replace(".", "").isdigit() or float(capability) < 8:
            return f"needs an NVIDIA GPU of the Ampere generation or newer, got {device.device_kind}"
        if kernel == "mosaic_gpu" and float(capability) >= 12:
            return f"does not compile for compute capability {capability}, which {device.device_kind} has"
    return None


def dispatch(plan: Plan, run: Callable[..., T], *args: Any, in_turn: bool = False) -> T:
    """Calls `run(backend, *args)` with the back end of the platform that the program is lowered for.

    Batches are as in `per_item`. Reverse-mode autodiff cannot pass through this, so a `custom_vjp` goes around it.
    """
    return per_item(functools.partial(_branch, plan, run), *args, in_turn=in_turn)


def _branch(plan: Plan, run: Callable[..., T], *args: Any) -> T:
    branches = {backend.platform: functools.partial(run, backend) for backend in plan}
    if "default" not in branches:
        first, *rest = jax.tree.leaves(args)
        args = jax.tree.unflatten(jax.tree.structure(args), [jnp.where(_served.bind(plan=plan), first, first), *rest])
    return lax.platform_dependent(*args, **branches)


def _lower_served(context: Any, *, plan: Plan) -> Any:
    """True, or an error that says what to do: JAX's own for a missing branch names only its internals."""
    for platform in context.platforms or context.module_context.platforms:
        if platform not in (backend.platform for backend in plan):
            name = plan[0].implementation
            raise ValueError(f'implementation="{name}" cannot run on {platform}; use implementation="xla" or None')
    return [mlir.ir_constant(np.True_)]


_served = Primitive("jaxgs_served")
_served.def_abstract_eval(lambda plan: jax.core.ShapedArray((), np.bool_))
_served.def_impl(lambda plan: np.True_)
mlir.register_lowering(_served, _lower_served)

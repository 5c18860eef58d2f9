"""What each implementation needs in order to run, whatever the operator.

Those of `"native"` and `"cuda"` stand with their loaders, in `jaxgs._native.library` and `jaxgs._cuda.device`.
"""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from jaxgs._common.symbolic import is_symbolic
from jaxgs._dispatch import cards

Implementation = Literal["xla", "native", "cuda", "triton", "mosaic_gpu", "mosaic_tpu", "reference"]
Autodiff = Literal["reverse", "forward"]


class Call(NamedTuple):
    """What decides whether an implementation can serve a call."""

    platform: str  # "cpu", "cuda" or "tpu"
    dtype: np.dtype
    autodiff: Autodiff = "reverse"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Support:
    """An implementation's name, and where it runs."""

    name: str
    platform: str | None = None  # the one that it is written for, or None for plain JAX, which runs on all
    stand_in: str | None = None  # what runs an accelerator's kernels on a CPU, for testing
    needs: Callable[[str], str | None] = lambda platform: None  # what this machine lacks for a platform, or None
    only_by_name: Callable[[], bool] = lambda: False  # whether a default passes over it on this machine
    warns: bool = False  # whether what `needs` finds is a fault of the machine, of which users are told

    def supports(self, call: Call) -> str | None:
        """None if it serves the call, or else the reason why not, worded to follow its name."""
        if self.platform is not None and call.autodiff == "forward":
            return 'has no autodiff="forward"'
        if self.platform is not None and call.dtype != np.float32:
            return f"computes in float32 only, got {call.dtype}"
        return self.needs(call.platform)


def _triton_needs(platform: str) -> str | None:
    if importlib.util.find_spec("jax.experimental.pallas.triton") is None:
        return f"needs Pallas's Triton back end, which JAX {jax.__version__} lacks"
    return _before_ampere(platform)


def _mosaic_gpu_needs(platform: str) -> str | None:
    if jax.__version_info__ < (0, 11):
        return f"needs JAX 0.11 or newer, got {jax.__version__}"
    return _before_ampere(platform)


def _before_ampere(platform: str) -> str | None:
    if platform == "cuda" and (card := cards.local_card()) and card.capability < (8, 0):
        return f"needs an NVIDIA GPU of the Ampere generation or newer, got {card.name}"
    return None


def _mosaic_gpu_is_unsupported() -> bool:
    """JAX supports it on Hopper and on the data-centre Blackwell cards. It also compiles for Ampere and RTX 50."""
    return (card := cards.local_card()) is not None and not (9, 0) <= card.capability < (11, 0)


_PALLAS = "interpreter"
TRITON = Support(name="triton", platform="cuda", stand_in=_PALLAS, needs=_triton_needs)
MOSAIC_GPU = Support(
    name="mosaic_gpu",
    platform="cuda",
    stand_in=_PALLAS,
    needs=_mosaic_gpu_needs,
    only_by_name=_mosaic_gpu_is_unsupported,
)
MOSAIC_TPU = Support(name="mosaic_tpu", platform="tpu", stand_in=_PALLAS)
XLA = Support(name="xla")
REFERENCE = Support(name="reference")


def implementation_for(implementation: Any, count: Any) -> Any:
    """The implementation that draws `count` Gaussians. Kernels are built for one count, so a symbolic one gets none."""
    if not is_symbolic(count):
        return implementation
    if implementation not in (None, XLA.name):
        raise ValueError(f'a symbolic number of Gaussians needs implementation="xla", got "{implementation}"')
    return XLA.name

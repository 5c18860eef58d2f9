"""The compositors, by implementation. Each is imported on use, so that JAX may drop a back end."""

import importlib
from typing import Any

from jaxgs.kernels.choice import Backend

_MODULES = {"triton": "gpu.composite", "xla": "xla.composite"}
COMPOSITORS = tuple(_MODULES)  # the preferred ones first


def compositor(backend: Backend) -> Any:
    """The module with `forward`, `backward` and its preferred `TILE` size, as `blend` describes."""
    return importlib.import_module(f"jaxgs.kernels.{_MODULES[backend.implementation]}")

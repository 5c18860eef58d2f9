"""The custom JAX primitives, and the coordinator's store. No other code imports JAX's internals.

Those change between releases. So each module is loaded on use, and its caller has a way to do without it.
"""

import functools
import importlib
from types import ModuleType

import jax


@functools.cache
def load(name: str) -> ModuleType | str:
    """One of this package's modules, or else why this JAX cannot load it."""
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except (ImportError, AttributeError) as error:
        return f"JAX {jax.__version__} lacks an internal hook that jaxgs uses ({error})"

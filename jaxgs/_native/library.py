"""Loads the compiled kernels, chooses the variant for this processor, and calls them from JAX."""

import ctypes
import functools
import json
import os
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jaxlib
import numpy as np
from jax import Array, ShapeDtypeStruct

from jaxgs._common import checks
from jaxgs._dispatch.support import Support
from jaxgs._dispatch.varying import vary_like

_TARGET = "jaxgs_native"
_REBUILD = "install jaxgs again, or in a checkout run `python -m jaxgs._native.build`"
_LOADING = threading.Lock()


class Library:
    """The loaded kernels. Compiled programs do not name a variant, so it can change between two of them."""

    def __init__(self, folder: Path, built: Sequence[str]) -> None:
        self._folder = folder
        self._bridge = ctypes.CDLL(str(folder / "bridge.so"))
        self._bridge.jaxgs_supports.restype = ctypes.c_bool
        self.variants = tuple(name for name in built if self._bridge.jaxgs_supports(name.encode()))
        wanted = os.environ.get("JAXGS_NATIVE_VARIANT") or self.variants[-1]
        checks.one_of("JAXGS_NATIVE_VARIANT", wanted, self.variants)
        self.use(wanted)
        # Start JAX's back ends first. If XLA refuses the handler it then raises here, and not from the CPU's start.
        jax.default_backend()
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(self._bridge.jaxgs_handler), platform="cpu")

    def use(self, variant: str) -> None:
        """Switches to one of `variants`. A backward pass must run on the variant of its forward pass."""
        checks.one_of("variant", variant, self.variants)
        self._bridge.jaxgs_use(ctypes.CDLL(str(self._folder / f"{variant}.so")).jaxgs_run)
        self.variant = variant


def load() -> Library | str:
    """The kernels, or else why there are none, worded to follow their name."""
    with _LOADING:
        return _load()


@functools.cache
def _load() -> Library | str:
    from jaxgs._native import build  # not on import, so that it can run as a program

    folder = Path(os.environ.get("JAXGS_NATIVE_DIR") or build.IN_PLACE)
    if not (folder / build.RECORD).exists():
        return f"is not built: {_REBUILD}"
    record = json.loads((folder / build.RECORD).read_text(encoding="utf-8"))
    if "failure" in record:
        return f"was not built when jaxgs was installed, because {record['failure']}"
    if record["sources"] != build.source_digest():
        return _rejected(f"was built from other sources: {_REBUILD}")
    if _release(record["jaxlib"]) > _release(jaxlib.__version__):
        return _rejected(f"was built for jaxlib {record['jaxlib']} or newer, got {jaxlib.__version__}: {_REBUILD}")
    try:
        return Library(folder, record["variants"])
    except OSError as error:
        return _rejected(f"could not be loaded: {error}")
    except jax.errors.JaxRuntimeError as error:
        return _rejected(
            f"was built for jaxlib {record['jaxlib']}, and jaxlib {jaxlib.__version__} refuses it ({error}): "
            "run `python -m jaxgs._native.build` to build it for this one"
        )


def _rejected(reason: str) -> str:
    """Whoever has a build expects its speed, so losing it must not go unnoticed."""
    warnings.warn(f'CPUs default to the slower implementation="xla", because "native" {reason}', stacklevel=2)
    return reason


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


SUPPORT = Support(name="native", platform="cpu", needs=lambda _: reason if isinstance(reason := load(), str) else None)


def call(
    kernel: str,
    inputs: Mapping[str, Array | Sequence[Array] | None],
    outputs: Mapping[str, ShapeDtypeStruct | Sequence[ShapeDtypeStruct]],
    loop: Literal["in_bridge", "in_xla"] = "in_bridge",
    /,
    **settings: float,
) -> dict[str, Any]:
    """Runs a kernel, which asks for each array and setting by its name, and returns the outputs by name.

    A name may stand for a list of arrays, or for None. Under `vmap` the kernel runs on one item after another.
    A `loop` in bridge.cc copies nothing. One in XLA copies each item, but it keeps the outputs that nobody reads
    for only one item at a time.
    """
    if isinstance(reason := load(), str):
        raise RuntimeError(f'implementation="native" {reason}')
    arrays = jax.tree.leaves(inputs)
    shapes, structure = jax.tree.flatten(outputs)
    run = jax.ffi.ffi_call(_TARGET, shapes, vmap_method="sequential" if loop == "in_xla" else "expand_dims")
    numbers = {name: float(value) for name, value in settings.items()}
    numbers["rank"] = float(shapes[0].ndim)  # by which bridge.cc tells the axes of a batch from an item's own
    with jax.named_scope(kernel):
        results = run(*vary_like(arrays), kernel=kernel, inputs=_names(inputs), outputs=_names(outputs), **numbers)
    return jax.tree.unflatten(structure, vary_like(list(results), arrays))


def floats(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, np.float32)


def integers(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, np.int32)


def _names(arrays: Mapping[str, Any]) -> str:
    """The name of each leaf, followed by a space."""
    return "".join(f"{path[0].key} " for path, _ in jax.tree.leaves_with_path(arrays))

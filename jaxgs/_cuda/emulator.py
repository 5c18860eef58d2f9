"""Runs a CUDA kernel's own source on a CPU, for testing. `emulator.h` says how.

It compiles with the host's C++ compiler, and reads `CXX` and `CXXFLAGS`, so a sanitizer can be turned on.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import shlex
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs._cuda.source import INCLUDE, Program

_FLAGS = ("-std=c++20", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE")
_RUNNING = threading.Lock()  # a kernel's shared memory is static, so two devices must not run it at once
_reverse = False


def obstacle() -> str | None:
    """Why nothing can be emulated here, or None."""
    from jaxgs._native import build  # not on import, so that it can run as a program

    try:
        build.find_compiler()
    except build.BuildError as error:
        return f"runs on a CPU only in its emulator, which must be compiled, but {error}"
    return None


@contextlib.contextmanager
def reversed_threads() -> Iterator[None]:
    """Runs blocks, warps and lanes from last to first. A right kernel gives the same result, up to rounding."""
    global _reverse
    before, _reverse = _reverse, True
    try:
        yield
    finally:
        _reverse = before


def load(program: Program) -> Callable[..., list[np.ndarray]]:
    """A function from the results' shapes, the inputs and any initial results to the results."""
    entry = _compile(program.name, program.text, program.folder, program.parameters)

    def run(shapes: Sequence[Any], inputs: Sequence[Any], initial: Sequence[Any]) -> list[np.ndarray]:
        # Each array gets an allocation of its own, whose ends AddressSanitizer guards.
        inputs, initial = ([np.array(array, order="C") for array in arrays] for arrays in (inputs, initial))
        results = initial or [_garbage(shape) for shape in shapes]
        pointers = [array.ctypes.data for array in (*inputs, *initial, *results)]
        with _RUNNING:
            line = entry((ctypes.c_void_p * len(pointers))(*pointers), program.blocks, program.threads, _reverse)
        if line:
            raise RuntimeError(
                f"{program.name} would hang: only some lanes of a warp came to the barrier on line {line}"
            )
        return results

    return run


def _garbage(shape: Any) -> np.ndarray:
    """NaNs or −1s, so that an output which the kernel does not write is noticed."""
    array = np.empty(shape.shape, shape.dtype)
    array.reshape(-1).view(np.uint8)[:] = 0xFF
    return array


@functools.cache
def _compile(name: str, text: str, folder: Path, parameters: tuple[str, ...]) -> Callable[..., int]:
    from jaxgs._native import build

    arguments = ", ".join(f"static_cast<{pointer}>(p[{i}])" for i, pointer in enumerate(parameters))
    source = f"""#include "_cuda/emulator.h"\n{text}
        extern "C" __attribute__((visibility("default"))) int emulate(void** p, int blocks, int threads, int reverse) {{
          return emulator::launch([](void** p) {{ {name}({arguments}); }}, p, blocks, threads, reverse);
        }}"""
    flags = [*_FLAGS, *(f"-I{path}" for path in (folder, INCLUDE)), *shlex.split(os.environ.get("CXXFLAGS", ""))]
    with tempfile.TemporaryDirectory() as temporary:
        file = Path(temporary, "entry.cc")
        library = str(Path(temporary, f"{name}.so"))
        file.write_text(source, encoding="utf-8")
        build.run_compiler([*build.find_compiler(), *flags, str(file), "-o", library])
        return ctypes.CDLL(library).emulate

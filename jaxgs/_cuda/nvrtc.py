"""Compiles CUDA C++ to PTX with NVRTC, the library that `jax[cuda12]` and `jax[cuda13]` install."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.metadata
import json
import re
from collections.abc import Iterator
from pathlib import Path

import jax

from jaxgs._cuda.source import INCLUDE, Program
from jaxgs._dispatch import cache

# A driver compiles PTX for its own card, however new. So one target serves all, and it is the oldest that NVRTC 13 has.
OLDEST_CAPABILITY = (7, 5)
# A driver refuses PTX that is marked as newer than itself, and pip may bring a newer NVRTC. This is the version of
# CUDA 12.0, the oldest that JAX runs on. CI checks with that release's assembler that the kernels need no more.
_PTX_VERSION = "8.0"

_KEPT = "ptx"  # the kind of entry in the cache folder
_PACKAGES = {13: "nvidia-cuda-nvrtc", 12: "nvidia-cuda-nvrtc-cu12"}
_OPTIONS = (
    "--gpu-architecture=compute_{}{}".format(*OLDEST_CAPABILITY),
    "--std=c++20",
    "--device-as-default-execution-space",  # the formulas that the CPU's kernels share have no __device__
    # As in XLA's own GPU code, quotients and roots may be off by two units in the last place.
    "--prec-div=false",
    "--prec-sqrt=false",
    "--ftz=true",
)


@functools.cache
def load() -> ctypes.CDLL | None:
    """NVRTC from pip, or else from a CUDA toolkit on the library path."""
    for file in _candidates():
        with contextlib.suppress(OSError):
            # NVRTC opens its built-ins by name, which finds a pip package's only if they are loaded already.
            for builtins in file.parent.glob("libnvrtc-builtins.so.*") if file.is_absolute() else ():
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(file))
    return None


def _candidates() -> Iterator[Path]:
    for major, package in _PACKAGES.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            files = importlib.metadata.files(package) or ()
            yield from (Path(file.locate()).resolve() for file in files if file.name == f"libnvrtc.so.{major}")
    yield from (Path(f"libnvrtc.so.{major}") for major in _PACKAGES)


def obstacle() -> str | None:
    """Why nothing can be compiled here, or None."""
    if load() is None:
        return 'needs NVRTC, which is missing: run pip install --upgrade "jax[cuda13]", or "jax[cuda12]" for CUDA 12'
    return None


@functools.cache
def version() -> str | None:
    """That of the NVRTC in use. The library tells only its first two numbers, so pip's versions follow them."""
    if (library := load()) is None:
        return None
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    installed = (found.version for name in _PACKAGES.values() for found in importlib.metadata.distributions(name=name))
    return " ".join([f"{major.value}.{minor.value}", *dict.fromkeys(installed)])


def compile_ptx(program: Program) -> str:
    """The program's PTX. It is compiled once, and then kept in memory and in the cache folder."""
    return _kept_or_compiled(program.name, program.text, program.folder)


@functools.cache
def _kept_or_compiled(name: str, text: str, folder: Path) -> str:
    if not jax.config.jax_enable_compilation_cache:
        return _compile(name, text, folder)
    sources = [cache.digest_of_sources(path, (".cu", ".h")) for path in (folder, INCLUDE)]
    key = json.dumps([name, text, sources, version(), _OPTIONS, _PTX_VERSION])
    if (ptx := cache.read(_KEPT, key)) is None:
        ptx = _compile(name, text, folder)
        cache.write(_KEPT, key, ptx)
    return ptx


def _compile(name: str, text: str, folder: Path) -> str:
    if (library := load()) is None:
        raise ValueError(f'implementation="cuda" {obstacle()}')
    options = [option.encode() for option in (*_OPTIONS, *(f"-I{path}" for path in (folder, INCLUDE)))]
    handle = ctypes.c_void_p()

    def check(status: int) -> None:
        if status:
            raise RuntimeError(f"NVRTC failed on {name} with status {status}")

    def read(what: str) -> str:
        size = ctypes.c_size_t()
        check(getattr(library, f"nvrtcGet{what}Size")(handle, ctypes.byref(size)))
        buffer = ctypes.create_string_buffer(size.value)
        check(getattr(library, f"nvrtcGet{what}")(handle, buffer))
        return buffer.value.decode(errors="replace")

    check(library.nvrtcCreateProgram(ctypes.byref(handle), text.encode(), f"{name}_entry.cu".encode(), 0, None, None))
    try:
        if library.nvrtcCompileProgram(handle, len(options), (ctypes.c_char_p * len(options))(*options)):
            raise RuntimeError(f"NVRTC could not compile {name}:\n{read('ProgramLog')}")
        return re.sub(r"^\.version \S+", f".version {_PTX_VERSION}", read("PTX"), flags=re.MULTILINE)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(handle))

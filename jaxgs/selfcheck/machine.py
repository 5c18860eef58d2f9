"""The software and the device that results hold for."""

import contextlib
import functools
import importlib.metadata
import platform

import jax

_PACKAGES = ("jaxgs", "jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin", "libtpu")
_ASSEMBLERS = ("nvidia-cuda-nvcc-cu12", "nvidia-cuda-nvcc")  # XLA and Pallas assemble their kernels with these


@functools.cache
def package_versions() -> str:
    versions = []
    for name in (*_PACKAGES, *_ASSEMBLERS):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{name} {importlib.metadata.version(name)}")
    return ", ".join(versions)


def describe_machine() -> str:
    system = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return f"{package_versions()}, {system}, device {jax.local_devices()[0].device_kind}"

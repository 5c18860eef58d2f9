"""Whether this machine's GPU can run the CUDA kernels."""

from __future__ import annotations

import ctypes
import functools
import warnings
from pathlib import Path

import jax
from jax import Array, lax

from jaxgs._cuda import emulator, nvrtc
from jaxgs._cuda.launch import floats, launch
from jaxgs._cuda.source import Kernel
from jaxgs._dispatch import agreement, cards
from jaxgs._dispatch.registry import imported_on_use
from jaxgs._dispatch.support import Support

_OLDEST_DRIVER = 12_000  # CUDA 12.0, which came with release 525
_probe_failure = imported_on_use("jaxgs.selfcheck.verdicts", "probe_failure")


def obstacle() -> str | None:
    """Why they cannot run and what to install, or None. With no GPU here, only the compiler is asked for."""
    if reason := missing():
        return reason
    if failure := cards.local_card() and _probe_failure():
        return (
            f"{failure}, with JAX {jax.__version__}: "
            "install NVIDIA's newest driver, or a JAX that this jaxgs was tested with"
        )
    return None


def missing() -> str | None:
    """The obstacles that are known without running a kernel."""
    if card := cards.local_card():
        if card.capability < nvrtc.OLDEST_CAPABILITY:
            return f"needs an NVIDIA GPU of the Turing generation (RTX 20, T4) or newer, got {card.name}"
        if 0 < (driver := _driver_version()) < _OLDEST_DRIVER:
            return f"needs a driver for CUDA 12, got one for {driver // 1000}: install NVIDIA's driver 525 or newer"
    return nvrtc.obstacle()


@functools.cache
def works_in_every_process() -> bool:
    """Whether a Pallas back end may use CUDA kernels beside its own."""
    if cards.local_card() is None:
        return obstacle() is None
    if reason := agreement.agreed(f'"{SUPPORT.name}" beside Pallas', obstacle):
        warnings.warn(
            f'This GPU projects Gaussians in plain JAX, which is slower, because "cuda" {reason}', stacklevel=2
        )
    return reason is None


SUPPORT = Support(
    name="cuda",
    platform="cuda",
    stand_in="emulator",
    needs=lambda platform: emulator.obstacle() if platform == "cpu" else obstacle(),
    warns=True,
)


@functools.cache
def _driver_version() -> int:
    """1000 · major + 10 · minor of the newest CUDA that the driver runs, or 0 if it does not say."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


@functools.cache
def driver_release() -> str:
    """Such as "580.65.06", or "" if NVIDIA's management library does not say."""
    release = ctypes.create_string_buffer(80)
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return ""
    if library.nvmlInit_v2() == 0:
        library.nvmlSystemGetDriverVersion(release, len(release))
        library.nvmlShutdown()
    return release.value.decode()


def column_sums(terms: Array) -> Array:
    """Sums the rows of `terms` in a tiny kernel, which tries all that a launch relies on."""
    rows, columns = terms.shape
    kernel = Kernel(Path(__file__).with_name("probe.cu"), blocks=rows, threads=columns, constants={})
    run = functools.partial(launch, kernel, outputs={"sums": floats(columns)}, accumulate=True)
    return lax.platform_dependent(
        {"terms": terms}, cpu=functools.partial(run, emulate=True), cuda=functools.partial(run, emulate=False)
    )["sums"]

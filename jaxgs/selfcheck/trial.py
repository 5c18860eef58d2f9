"""A trial compares one implementation of one operator with `"xla"` on a device, forward and backward."""

from __future__ import annotations

import atexit
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Literal, NamedTuple, TypeVar

import jax

from jaxgs._dispatch.support import XLA
from jaxgs.selfcheck import problems
from jaxgs.selfcheck.comparison import compile_call, largest_error

T = TypeVar("T")
Phase = Literal["compile", "run"]

# Of an array's largest value. Both sides round in float32, exponentials are approximate, atomics add in any order,
# and a pixel may stop one Gaussian sooner. All that stays under a fifth of this; one lost Gaussian is well over it.
TOLERANCE = 1e-3
COMPILE_SECONDS = 600  # a TPU's compiler is slow
RUN_SECONDS = 30  # a problem takes milliseconds, after the driver has assembled its kernels
PROBE = "probe"  # stands for an operator in the trial of the tiny CUDA kernel
_EXHAUSTED = "(?i)RESOURCE_EXHAUSTED|out.of.memory|no space left"


class Trial(NamedTuple):
    operator: str
    implementation: str
    platform: str  # "cuda" or "tpu"


class Verdict(NamedTuple):
    failure: str | None  # what happened, worded to follow the implementation's name; None if it passed
    lasting: bool = True  # False if the kernel is not to blame, as when the device's memory was full


class NoBaselineError(Exception):
    """Even plain JAX cannot run here just now, so there is nothing to compare with."""


def run(trial: Trial, device: jax.Device, starting: Callable[[Phase], None]) -> Verdict:
    """Runs a trial in this process. It calls `starting` before it compiles the kernel, and before it runs it.

    The kernel gets the problem twice under `vmap`, which also tries how it finds its item in a batch.
    """
    make_problem = problems.probe if trial.operator == PROBE else problems.OPERATORS[trial.operator].problem
    try:
        problem = _apart(make_problem, device, COMPILE_SECONDS)
        wanted = _apart(lambda: jax.device_get(compile_call(problem, XLA.name, device)()), device, COMPILE_SECONDS)
    except Exception as error:
        raise NoBaselineError(_one_line(error)) from error

    phase: Phase = "compile"
    try:
        starting(phase)
        call = _apart(lambda: compile_call(problem, trial.implementation, device, copies=2), device, COMPILE_SECONDS)
        phase = "run"
        starting(phase)
        got = _apart(lambda: jax.device_get(call()), device, RUN_SECONDS)
    except TimeoutError as error:
        return Verdict(f"failed to {phase} {error}")
    except Exception as error:  # whatever a compiler or a driver raises
        by_chance = isinstance(error, MemoryError | OSError | Warning) or re.search(_EXHAUSTED, str(error))
        return Verdict(f"failed to {phase} ({_one_line(error)})", lasting=not by_chance)

    for name, *pair in zip(("result", "gradient"), got, wanted, strict=True):
        if (error_size := largest_error(*pair)) is not None and not error_size <= TOLERANCE:
            return Verdict(f"gave a wrong {name} (off by {error_size:.1e} of the largest value)")
    return Verdict(None)


def _apart(function: Callable[[], T], device: jax.Device, seconds: int) -> T:
    """Calls `function` outside the caller's trace, mesh and settings. It raises a `TimeoutError` if that hangs."""
    future: Future[T] = Future()

    def call() -> None:
        # A new thread has none of the caller's contexts, but it has what was set for the whole process.
        with (
            jax.default_device(device),
            jax.transfer_guard("allow"),
            jax.enable_x64(False),
            jax.disable_jit(False),
            jax.debug_nans(False),
            jax.debug_infs(False),
        ):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    thread = threading.Thread(target=call, name="jaxgs-trial", daemon=True)
    thread.start()
    try:
        for _ in range(seconds):  # a second at a time, so that hours in a suspended job count as one
            if wait([future], timeout=1).done:
                return future.result()
    except KeyboardInterrupt:
        atexit.register(thread.join, seconds)  # Python would abort if it ended in the middle of a compile
        raise
    raise TimeoutError(f"within {seconds} s")


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"

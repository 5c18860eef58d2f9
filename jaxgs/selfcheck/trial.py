"""A trial compares one implementation of one operator with `"xla"` on a device, forward and backward."""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs._dispatch.support import XLA
from jaxgs.selfcheck import problems
from jaxgs.selfcheck.comparison import compile_call, largest_error

T = TypeVar("T")

# Of an array's largest value. Both sides round in float32, exponentials are approximate, atomics add in any order,
# and a pixel may stop one Gaussian sooner. All that stays under a fifth of this; one lost Gaussian is well over it.
TOLERANCE = 1e-3
COMPILE_SECONDS = 600  # a TPU's compiler is slow
RUN_SECONDS = 30  # a problem takes milliseconds, after the driver has assembled its kernels
PROBE = "probe"  # stands for an operator in the trial of the tiny CUDA kernel


class Trial(NamedTuple):
    operator: str
    implementation: str
    platform: str  # "cuda" or "tpu"


class Verdict(NamedTuple):
    failure: str | None  # what happened, worded to follow the implementation's name; None if it passed
    lasting: bool = True  # False if the kernel is not to blame, as when the device's memory was full


class NoBaselineError(Exception):
    """Even plain JAX cannot run here just now, so there is nothing to compare with."""


def run(trial: Trial, device: jax.Device, starting: Callable[[], None]) -> Verdict:
    """Runs a trial in this process. It calls `starting` once the device works, before it touches the kernel."""
    make_problem = problems.probe if trial.operator == PROBE else problems.OPERATORS[trial.operator].problem
    deadline = time.monotonic() + COMPILE_SECONDS

    def first_step() -> problems.Problem:
        jnp.negative(np.float32(1)).block_until_ready()
        return make_problem()

    try:
        problem = _start(first_step, device, deadline)()
        starting()
        baseline = _start(lambda: jax.device_get(compile_call(problem, XLA.name, device)()), device, deadline)
        compiled = _start(lambda: compile_call(problem, trial.implementation, device), device, deadline)
        wanted = baseline()
    except Exception as error:
        raise NoBaselineError(_one_line(error)) from error

    failed, limit = "failed to compile", COMPILE_SECONDS
    try:
        call = compiled()
        failed, limit = "failed to run", RUN_SECONDS
        got = _start(lambda: jax.device_get(call()), device, time.monotonic() + RUN_SECONDS)()
    except TimeoutError:
        return Verdict(f"{failed} within {limit} s")
    except Exception as error:  # whatever a compiler or a driver raises
        by_chance = isinstance(error, MemoryError | OSError | Warning) or "out of memory" in str(error).lower()
        return Verdict(f"{failed} ({_one_line(error)})", lasting=not by_chance)

    for name, *pair in zip(("result", "gradient"), got, wanted, strict=True):
        if (error_size := largest_error(*pair)) is not None and not error_size <= TOLERANCE:
            return Verdict(f"gave a wrong {name} (off by {error_size:.1e} of the largest value)")
    return Verdict(None)


def _start(function: Callable[[], T], device: jax.Device, deadline: float) -> Callable[[], T]:
    """Starts `function` outside the caller's trace, mesh and settings.

    Returns a function that waits for the result, and raises a `TimeoutError` at the deadline.
    """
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

    def seconds_left() -> float:
        return max(deadline - time.monotonic(), 0)

    thread = threading.Thread(target=call, name="jaxgs-trial", daemon=True)
    thread.start()
    # After Ctrl+C, Python would abort if it ended in the middle of a compile. It must not wait for ever for a hang.
    atexit.register(lambda: thread.join(seconds_left()))
    return lambda: future.result(seconds_left())


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"

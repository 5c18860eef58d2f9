"""`jaxgs check`: each implementation of each operator against the reference."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from jaxgs._cuda import device as cuda_device
from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Backend
from jaxgs._dispatch.support import REFERENCE
from jaxgs.selfcheck import verdicts
from jaxgs.selfcheck.comparison import compile_call, largest_error
from jaxgs.selfcheck.problems import OPERATORS
from jaxgs.selfcheck.trial import PROBE, Trial

TOLERANCE = 1e-4  # of an array's largest value; a product in TF32 or bfloat16 is well over it
_TIMED_CALLS = 5
_TIMED_MILLISECONDS = 300


class Result(NamedTuple):
    """An error is the largest difference from the reference, over the reference's largest value in that array."""

    operator: str
    implementation: str
    status: str  # "ok", "MISMATCH", "FAILED" or "unavailable"
    note: str  # where it ran, or why it did not
    forward_error: float | None = None
    backward_error: float | None = None
    milliseconds: float | None = None  # forward and backward together, once compiled

    @property
    def wrong(self) -> bool:
        return self.status in ("MISMATCH", "FAILED")


def check(operators: Sequence[str] = ()) -> Iterator[Result]:
    """A result for each implementation of the named operators, or of all, as soon as it is known.

    On an accelerator it also repeats the trials that choose the defaults, and keeps their new verdicts.
    """
    if unknown := [name for name in operators if name not in OPERATORS]:
        raise ValueError(f"operators must be among {', '.join(OPERATORS)}, got {unknown[0]!r}")
    return _check(operators or tuple(OPERATORS))


def _check(names: Sequence[str]) -> Iterator[Result]:
    if cards.local_card() and not cuda_device.missing():
        verdicts.failure(Trial(PROBE, cuda_device.SUPPORT.name, "cuda"), afresh=True)
    retried: list[str] = []
    for name in names:
        # Operators with the same back ends have one default, which needs the verdicts of them all.
        for other, operator in OPERATORS.items():
            if operator.backends is OPERATORS[name].backends and other not in retried:
                retried.append(other)
                _failures(other, afresh=True)
        yield from _check_operator(name)


def _failures(name: str, afresh: bool = False) -> dict[str, str | None]:
    """What went wrong in the trial of each of the operator's kernels that an accelerator here can run."""
    return {
        backend.name: verdicts.failure(Trial(name, backend.name, backend.platform), afresh)
        for backend in filter(OPERATORS[name].wanted, OPERATORS[name].backends)
        if backend.platform in ("cuda", "tpu") and cards.devices(backend.platform) and not _obstacle(backend)
    }


def _check_operator(name: str) -> Iterator[Result]:
    operator = OPERATORS[name]
    problem = operator.problem()
    default = jax.local_devices()[0]
    wanted = jax.device_get(compile_call(problem, REFERENCE.name, default)())

    def compare(implementation: str | None, device: jax.Device, note: str) -> Result:
        label = implementation or "default"
        try:
            got, milliseconds = _time(compile_call(problem, implementation, device))
            forward, backward = (largest_error(*pair) for pair in zip(got, wanted, strict=True))
        except Exception as error:  # whatever a compiler raises is a finding, and the other rows still count
            return Result(name, label, "FAILED", f"{type(error).__name__}: {error}")
        right = all(error is None or error <= TOLERANCE for error in (forward, backward))
        return Result(name, label, "ok" if right else "MISMATCH", note, forward, backward, milliseconds)

    # A kernel that fails its trial is not run again here, where a bad address would spoil all later rows.
    failures = _failures(name)
    if operator.tries_default:
        chosen = operator.backends.default_for(cards.local_platform())
        yield compare(None, default, f'{default.device_kind}, as "{chosen.name}"')
    for backend in filter(operator.wanted, operator.backends):
        if failure := failures.get(backend.name):
            yield Result(name, backend.name, "FAILED", failure)
        elif reason := _obstacle(backend):
            yield Result(name, backend.name, "unavailable", reason)
        else:
            device = jax.local_devices(backend="cpu")[0] if backend.platform == "cpu" else default
            stand_in = backend.support.stand_in if device.platform == "cpu" else None
            yield compare(backend.name, device, stand_in or device.device_kind)


def _obstacle(backend: Backend[Any]) -> str | None:
    if (backend.platform, cards.local_platform()) in (("cuda", "tpu"), ("tpu", "cuda")):
        return f"needs {'a TPU' if backend.platform == 'tpu' else 'an NVIDIA GPU'}"
    return backend.obstacle()


def _time(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the milliseconds of the fastest of a few calls; of one, if it is slow."""
    times: list[float] = []
    while len(times) < _TIMED_CALLS and sum(times) < _TIMED_MILLISECONDS:
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(1e3 * (time.perf_counter() - start))
    return result, min(times)

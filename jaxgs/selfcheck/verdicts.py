"""Whether a kernel may be the default on this process's devices. Each trial runs once, and its verdict is kept."""

from __future__ import annotations

import functools
import json
import os
import threading
from typing import Any

import jax

from jaxgs._cuda import device as cuda_device
from jaxgs._cuda import nvrtc
from jaxgs._cuda.source import INCLUDE
from jaxgs._dispatch import agreement, cache, cards
from jaxgs._dispatch.registry import Backend, Registry
from jaxgs.selfcheck import isolation, problems
from jaxgs.selfcheck.machine import package_versions
from jaxgs.selfcheck.trial import PROBE, Trial, Verdict

KNOWN: dict[str, Verdict] = {}  # in this process, by key
_LOCKS: dict[str, threading.Lock] = {}
_VERDICTS = "verdicts"
_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


@functools.cache
def objection(registry: Registry[Any], backend: Backend[Any], obstacle: str | None) -> str | None:
    """Why no process may take `backend` as its default, or None. `obstacle` is what this machine lacks for it."""
    operators = [name for name, operator in problems.OPERATORS.items() if operator.backends is registry]

    def find() -> str | None:
        assert backend.platform is not None
        failures = (failure(Trial(name, backend.name, backend.platform)) for name in operators)
        return obstacle or next(filter(None, failures), None)

    return agreement.agreed(f'"{backend.name}" for {" and ".join(operators)}', find)


def probe_failure() -> str | None:
    """What went wrong when a tiny CUDA kernel was launched, or None."""
    return failure(Trial(PROBE, cuda_device.SUPPORT.name, "cuda"))


def failure(trial: Trial, afresh: bool = False) -> str | None:
    """What went wrong in the trial on some kind of device here, or None. `afresh` runs it again whatever is known."""
    one_of_each_kind = {device.device_kind: device for device in reversed(cards.devices(trial.platform))}
    for kind, device in one_of_each_kind.items():
        if happened := _verdict(trial, device, afresh).failure:
            subject = "a test kernel" if trial.operator == PROBE else trial.operator
            return f"{happened} in its trial of {subject} on {kind}"
    return None


def _verdict(trial: Trial, device: jax.Device, afresh: bool) -> Verdict:
    key = key_of(trial, device)
    with _LOCKS.setdefault(key, threading.Lock()):
        if afresh:
            objection.cache_clear()
            isolation.forget_attempts(key)
            cache.remove(_VERDICTS, key)
        if afresh or key not in KNOWN:
            kept = None if afresh else cache.read(_VERDICTS, key)
            KNOWN[key] = _find_and_keep(trial, device, key) if kept is None else Verdict(json.loads(kept))
        return KNOWN[key]


def _find_and_keep(trial: Trial, device: jax.Device, key: str) -> Verdict:
    if isolation.has_killed_a_process(key):  # the records stay, in case the verdict cannot be written
        verdict = Verdict("crashed or hung an earlier process")
    else:
        verdict = isolation.in_a_child(trial, device, key, KNOWN) or isolation.in_this_process(trial, device, key)
    if verdict.lasting:
        cache.write(_VERDICTS, key, json.dumps(verdict.failure))
    return verdict


def key_of(trial: Trial, device: jax.Device) -> str:
    """All that could change a verdict."""
    parts = [
        *trial,
        cache.digest_of_sources(INCLUDE, (".py", ".cu", ".h")),
        package_versions(),
        device.device_kind,
        device.client.platform_version,
        [os.environ.get(name) for name in _COMPILER_VARIABLES],
    ]
    if trial.platform == "cuda":
        parts += [cuda_device.driver_release(), nvrtc.version()]
        if trial.operator != PROBE:  # Pallas takes CUDA kernels for some steps, where those work
            parts.append(cuda_device.obstacle() is None)
    return json.dumps(parts)

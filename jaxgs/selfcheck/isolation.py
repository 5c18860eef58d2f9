"""Keeps a kernel that kills or hangs its trial from doing that to the user's program.

A GPU can be shared, so its trials run in a child process, where a bad address spoils nothing. A TPU cannot, and
neither can a GPU in exclusive mode or with full memory. There the trial runs in this process, and leaves a record of
the attempt while it does. A later process that finds the record, and no process behind it, knows what happened.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxgs._dispatch import cache
from jaxgs.selfcheck import trial as trials
from jaxgs.selfcheck.trial import NoBaselineError, Phase, Trial, Verdict

CHILD = "jaxgs.selfcheck.child"
STARTING, VERDICT = "jaxgs is starting the trial", "jaxgs has a verdict: "  # lines that the child prints
_START_SECONDS = 120  # for a child to import JAX and open the device
_ATTEMPTS = "attempts"
_CERTAIN, _DOUBTFUL = ".attempt", ".doubtful"  # suffixes of records: whether only the kernel can have been the cause


def in_a_child(trial: Trial, device: jax.Device, key: str, known: dict[str, Verdict]) -> Verdict | None:
    """The verdict, or None if a child cannot use the device. The child is told the `known` verdicts."""
    if trial.platform != "cuda" or not sys.executable or getattr(sys, "frozen", False):
        return None
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "PYTHONWARNINGS": "ignore",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    request = json.dumps({"trial": trial, "device": device.local_hardware_id, "key": key, "known": known})
    limit = _START_SECONDS + 3 * trials.COMPILE_SECONDS + trials.RUN_SECONDS
    try:
        printed, status = _run_child(request, environment, limit)
    except OSError:
        return None
    if status == -signal.SIGINT:  # this process may have put off its own Ctrl+C
        raise KeyboardInterrupt

    lines = printed.decode(errors="replace").splitlines()
    for line in lines:
        if line.startswith(VERDICT):
            reply = json.loads(line.removeprefix(VERDICT))
            return reply and Verdict(*reply)
    if STARTING not in lines:
        return None
    if status is None:
        return Verdict(f"hung for {limit} s")
    if -status in (signal.SIGTERM, signal.SIGHUP, signal.SIGKILL):  # these come from outside, as when memory is short
        return Verdict(f"was stopped ({signal.strsignal(-status)})", lasting=False)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Verdict(f"crashed its process ({cause})")


def _run_child(request: str, environment: dict[str, str], seconds: int) -> tuple[bytes, int | None]:
    """What the child printed, and its exit status, which is None if it had to be ended."""
    command = [sys.executable, "-P", "-m", CHILD, request]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **streams) as child:
        try:
            for _ in range(seconds):  # a second at a time, so that hours in a suspended job count as one
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return child.communicate(timeout=1)[0], child.returncode
        finally:
            child.kill()
        return child.communicate()[0], None


def in_this_process(trial: Trial, device: jax.Device, key: str) -> Verdict:
    def starting(phase: Phase) -> None:
        # One process that stops aborts the others of its job. That may well happen during a long compile.
        is_doubtful = phase == "compile" and jax.distributed.is_initialized()
        stack.close()
        stack.enter_context(_recorded_attempt(key, _DOUBTFUL if is_doubtful else _CERTAIN))

    try:
        with contextlib.ExitStack() as stack:
            return trials.run(trial, device, starting)
    except NoBaselineError as error:
        return Verdict(f"could not be compared with plain JAX ({error})", lasting=False)


def has_killed_a_process(key: str) -> bool:
    """Whether the records blame this trial: one certain record does, or two doubtful ones."""
    suffixes = [record.suffix for record in _records_of_the_dead(key)]
    return _CERTAIN in suffixes or suffixes.count(_DOUBTFUL) > 1


def forget_attempts(key: str) -> None:
    for record in _records_of_the_dead(key):
        with contextlib.suppress(OSError):
            record.unlink()


def _prefix(key: str) -> str:
    """A shared folder's locks may hold on only one host, so each host reads only its own records."""
    return cache.digest(key + socket.gethostname())


def _records_of_the_dead(key: str) -> list[Path]:
    import fcntl  # not on import, since Windows lacks it; JAX has no accelerators there

    dead = []
    with contextlib.suppress(OSError):
        for record in cache.folder(_ATTEMPTS).glob(f"{_prefix(key)}*.*"):
            with contextlib.suppress(OSError), record.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # this fails while the record's process lives
                dead.append(record)
    return dead


@contextlib.contextmanager
def _recorded_attempt(key: str, suffix: str) -> Iterator[None]:
    """Leaves a record behind only if the process dies. Ctrl+C and a request to terminate leave none."""
    import fcntl

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor, name = tempfile.mkstemp(prefix=_prefix(key), dir=cache.folder(_ATTEMPTS))
            stack.callback(os.close, descriptor)
            unlocked = Path(name)
            record = Path(name + suffix)
            stack.callback(unlocked.unlink, missing_ok=True)
            stack.callback(record.unlink, missing_ok=True)
            # It gets its suffix only once it is locked, or another process could take it for a dead one's.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            unlocked.rename(record)
            stack.enter_context(_removed_on_termination(record))
        yield


@contextlib.contextmanager
def _removed_on_termination(record: Path) -> Iterator[None]:
    def terminate(number: int, _: Any) -> None:
        record.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    # Only the main thread may set a handler. One that JAX's coordinator client has set is invisible to Python.
    may_handle = threading.current_thread() is threading.main_thread() and not jax.distributed.is_initialized()
    unhandled = [n for n in (signal.SIGTERM, signal.SIGHUP) if may_handle and signal.getsignal(n) is signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, terminate)
    try:
        yield
    finally:
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)

"""What the processes of one run settle among themselves. Each must make the same calls in the same order."""

from __future__ import annotations

import ipaddress
import os
import secrets
import sys
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxgs._common import checks
from jaxgs._dispatch import primitives

_HEARTBEAT_SECONDS = 30  # of silence from one process, after which JAX ends the others
_GRACE_SECONDS = 3  # for the others to tell of the same error, before the loss of process 0 aborts them


def connect(coordinator: str | None = None, processes: int | None = None, process_id: int | None = None) -> None:
    """Joins the other processes, before anything else uses JAX.

    Give all three arguments, or none where JAX can find them, as on a TPU pod or under Slurm.

    Args:
        coordinator: `HOST:PORT`, at which the others reach process 0. It listens on that address only.
        processes: How many processes take part.
        process_id: Which of them this is, from 0.
    """
    given = [value is not None for value in (coordinator, processes, process_id)]
    if any(given):
        if not all(given):
            raise ValueError("give all of `coordinator`, `processes` and `process_id`, or none of them")
        host, _, port = str(coordinator).rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise ValueError(f"`coordinator` must be HOST:PORT, got {coordinator}")
        checks.static_int("`process_id`", process_id, 0, checks.static_int("`processes`", processes, 1) - 1)
    # JAX would listen on every interface, whatever the address.
    address = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    # That service takes SIGTERM as a notice for the program to act on, and the process would run on.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if any(given) else None,
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or address,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise ValueError(f"JAX found no cluster ({error}): give `coordinator`, `processes` and `process_id`") from None
    except jax.errors.JaxRuntimeError as error:
        raise OSError(
            f"cannot start the coordinator at {coordinator or 'its address'}: "
            f"is that an address of process 0's machine, and is the port free? ({error})"
        ) from None
    if address and _is_loopback(host := address.rpartition(":")[0].strip("[]")):
        _keep_collectives_on(host)
    if jax.default_backend() == "cpu":
        # On JAX 0.12.1, CPUs deadlock unless their programs agree in every detail: in whether they came from the
        # cache, which only process 0 fills, and in the call stacks that they were traced from.
        jax.config.update("jax_enable_compilation_cache", False)
        jax.config.update("jax_traceback_in_locations_limit", 0)
    wait()  # CPUs allow only 30 s for their first exchange, and loading may put them further apart than that


def _keep_collectives_on(loopback: str) -> None:
    """The devices exchange arrays through sockets of their own, which would listen on an outside address."""
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "=lo")
    if jax.config.values["jax_cpu_collectives_implementation"] != "gloo":
        return
    if isinstance(collectives := primitives.load("collectives"), str):
        warnings.warn(f"{collectives}, so Gloo listens on the address of this machine's name", stacklevel=3)
    else:
        collectives.listen_on(loopback)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def abandon(status: int) -> None:
    """Ends a connected process that failed, and with it the others. On a usual exit it would wait for them."""
    if jax.distributed.is_initialized():
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_GRACE_SECONDS * leads())
        os._exit(status)


def leads() -> bool:
    """Whether this is the process that writes logs and results."""
    return jax.process_index() == 0


def _from_each(number: int) -> np.ndarray:
    numbers = np.array([number], np.uint32)
    return multihost_utils.process_allgather(numbers, tiled=True) if jax.process_count() > 1 else numbers


def wait() -> None:
    """Returns once every process has come here."""
    _from_each(0)


def anyone(flag: bool) -> bool:
    """Whether `flag` is set in any process."""
    return bool(_from_each(flag).any())


def check_same(**values: Any) -> None:
    """Raises in every process unless they all give values that print the same."""
    for name, value in values.items():
        sums = _from_each(zlib.crc32(repr(value).encode()))
        if (others := np.flatnonzero(sums != sums[0])).size:
            raise ValueError(f"processes 0 and {others[0]} differ in their {name.replace('_', ' ')}")


def check_shared(folder: Path) -> None:
    """Raises in every process unless they all see one folder, as each writes its part of a checkpoint there."""
    if jax.process_count() == 1:
        return
    token = folder / f".{_from_each(secrets.randbits(32))[0]}.token"
    if leads():
        token.touch()
    wait()
    seen = _from_each(token.exists())
    if leads():
        token.unlink()
    if not seen.all():
        raise ValueError(f"{folder}: process {seen.argmin()} sees another folder than process 0: use a shared one")

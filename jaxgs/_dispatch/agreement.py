"""The processes of one program must compile the same kernels, so they pass over a kernel together or not at all.

A collective would hang whenever only some of them call an operator, as when one draws previews. So each posts what
it found in the coordinator's store, and waits only a short time for the others to turn up. The first decision stands.
"""

import json
import time
from collections.abc import Callable
from types import ModuleType

import jax

from jaxgs._dispatch import primitives

ARRIVAL_SECONDS = 20  # for the other processes to come to the same call
_FINDING_SECONDS = 3600  # for one that has come to finish its trials, which have shorter limits of their own


def agreed(topic: str, find_objection: Callable[[], str | None]) -> str | None:
    """What any process has against a kernel, or None. `topic` names the kernel, alike in all processes."""
    if not jax.distributed.is_initialized() or jax.process_count() == 1:
        return find_objection()
    if isinstance(store := primitives.load("store"), str):
        return f"cannot be agreed on among processes, because {store}"
    me = jax.process_index()
    store.put(f"{topic}/arrived/{me}", "yes")
    own = find_objection()
    found = own and f"{own} (in process {me})"
    store.put(f"{topic}/found/{me}", json.dumps(found))
    if store.get(f"{topic}/decision", 0) is None:
        store.put(f"{topic}/decision", json.dumps(found or _first_objection(store, topic)))
    if (decision := store.get(f"{topic}/decision", ARRIVAL_SECONDS)) is None:
        raise RuntimeError("the processes could not agree on a kernel, because their coordinator does not answer")
    if own and json.loads(decision) is None:
        raise RuntimeError(
            f"the other processes have already chosen {topic}, but in process {me} it {own}. "
            'Pass implementation="xla" in all processes, or leave this machine out'
        )
    return json.loads(decision)


def _first_objection(store: ModuleType, topic: str) -> str | None:
    deadline = time.monotonic() + ARRIVAL_SECONDS
    for process in range(jax.process_count()):
        if store.get(f"{topic}/arrived/{process}", deadline - time.monotonic()) is None:
            continue
        found = store.get(f"{topic}/found/{process}", _FINDING_SECONDS)
        if objection := json.loads(found) if found else f"was never tried to the end in process {process}":
            return objection
    return None

"""Lets Ctrl+C wait for the end of a step."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Stopped(KeyboardInterrupt):
    """Every process has stopped at the same step, and saved it."""


@contextlib.contextmanager
def deferred() -> Iterator[threading.Event]:
    """Turns the first Ctrl+C into an event. Raised at once, it could strike while the state is given away."""
    event = threading.Event()
    before = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or before is None:
        yield event
        return

    def defer(*_: Any) -> None:
        event.set()
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, defer)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, before)

"""What a browser tab remembers across a reload. Other tabs know nothing of it."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from jaxgs._common import checks
from jaxgs.scene import upright
from jaxgs.viewer import frames


class Choices(NamedTuple):
    mode: str  # one of `frames.MODES`
    up: tuple[float, ...]


def store(client: Any, key: str, choices: Choices) -> None:
    client.local_storage.set_item(key, json.dumps(choices))


def recall(client: Any, key: str, take: Callable[[Choices], None]) -> None:
    """Calls `take` from another thread if the tab has stored choices. A tab that never answers holds nothing up."""

    def ask() -> None:
        # The browser may be gone, forbid storage, or hold something else under the key.
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            mode, up = json.loads(client.local_storage.get_item(key))
            checks.one_of("mode", mode, frames.MODES)
            take(Choices(mode, tuple(upright.vector(up))))

    threading.Thread(target=ask, name="jaxgs viewer memory", daemon=True).start()

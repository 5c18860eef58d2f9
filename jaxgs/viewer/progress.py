"""A run's progress in the panel."""

import collections
import datetime
import time
from typing import Any

from jaxgs._common import checks
from jaxgs.viewer import texts

_PACE_UPDATES = 10  # the time left goes by this many updates, as steps get slower during a run


class ProgressBar:
    """The step, the time left and a bar. They are hidden until the first `show`."""

    def __init__(self, gui: Any) -> None:
        self._line = gui.add_html("", visible=False)
        self._bar = gui.add_progress_bar(0, visible=False)
        self._pace: collections.deque[tuple[int, float]] = collections.deque(maxlen=_PACE_UPDATES)
        self._updates = 0
        self._steps = ""
        self.is_full = False

    def show(self, step: int, total: int) -> None:
        total = checks.static_int("progress[1]", total, 1)
        step = checks.static_int("progress[0]", step, 0, total)
        if self._updates == 1:  # the first step's time went to compiling
            self._pace.clear()
        self._updates += 1
        self._pace.append((step, time.monotonic()))
        steps, seconds = (last - first for first, last in zip(self._pace[0], self._pace[-1], strict=True))
        self.is_full = step == total
        line = self._steps = f"Step {step:,} of {total:,}"
        if steps > 0 and not self.is_full:
            line += f", {datetime.timedelta(seconds=round((total - step) * seconds / steps))} left"
        self._line.content = texts.paragraph(line)
        self._bar.value = 100 * step / total
        self._line.visible = self._bar.visible = True

    def stop(self) -> None:
        """Takes the time left away."""
        self._line.content = texts.paragraph(self._steps)

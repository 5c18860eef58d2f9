"""The progress bar of every command."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

from jaxgs._common import extras

_Item = TypeVar("_Item")
_LOG_LINES = 10  # for a whole job
_REDRAW_SECONDS = 0.5


class Bar:
    """Counts work on standard error, from `done` up to `total`. Use it in a `with` block.

    On a terminal it redraws one line. A log or a pipe would keep every redraw, so there it prints a line after each
    tenth of the work.
    """

    def __init__(self, label: str, total: int, *, unit: str, done: int = 0, hidden: bool = False) -> None:
        self._tqdm = extras.require("tqdm").tqdm
        self._label = label
        self._total = total
        self._unit = unit
        self._done = self._done_at_start = done
        self._started = time.monotonic()
        self._prints_lines = not hidden and not sys.stderr.isatty()
        self._drawn = self._tqdm(
            desc=label,
            total=total,
            initial=done,
            unit=unit,
            mininterval=_REDRAW_SECONDS,
            smoothing=0.05,
            disable=hidden or self._prints_lines,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._drawn.close()

    def advance(self, status: str = "") -> None:
        """Counts one more unit as done. `status` is shown after the count."""
        self._done += 1
        self._drawn.set_postfix_str(status, refresh=False)
        self._drawn.update()
        if self._prints_lines and self._lines_due(self._done) > self._lines_due(self._done - 1):
            line = self._tqdm.format_meter(
                self._done,
                self._total,
                time.monotonic() - self._started,
                prefix=self._label,
                unit=self._unit,
                postfix=status,
                initial=self._done_at_start,
                ncols=0,  # the figures alone, with no bar
            )
            print(line, file=sys.stderr, flush=True)

    def _lines_due(self, done: int) -> int:
        return done * _LOG_LINES // self._total


def over(items: Sequence[_Item], label: str, *, unit: str) -> Iterator[_Item]:
    """Yields the items, and counts them in a `Bar`. A single item gets no bar."""
    with Bar(label, len(items), unit=unit, hidden=len(items) == 1) as bar:
        for item in items:
            yield item
            bar.advance()

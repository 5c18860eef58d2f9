"""A scene as a table in text: a line of the PLY's property names, then a line for each Gaussian."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from jaxgs.io.scenes import properties
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.ply_tables import MAX_HEADER_BYTES

_DELIMITERS = ",;\t"
_TOP_LINES = 20  # the names are among this many lines, and as many rows then show how numbers are written
# Points become commas too, so that a number with a mark between its thousands is refused, and not misread.
_FROM_DECIMAL_COMMAS = str.maketrans(",.", ".,")


def read(path: Path, notes: list[str]) -> Contents:
    number = 0  # of the line that was read last

    def filled(text: Iterable[str]) -> Iterator[tuple[int, str]]:
        for numbered in enumerate(text, 1):
            if numbered[1].strip(",; \t\n"):  # spreadsheets save an empty row as delimiters
                yield numbered

    def counted(lines: Iterable[tuple[int, str]]) -> Iterator[str]:
        nonlocal number
        for number, line in lines:  # noqa: B007
            yield line

    with path.open(encoding="utf-8-sig", errors="replace") as text:
        lines = filled(text)
        names, delimiter = _find_names(counted(lines))
        needed = properties.needed(names)
        if missing := [name for name in needed if name not in names]:
            raise ValueError(f"no scene: its line of names lacks {', '.join(missing)}")
        if twice := [name for name in needed if names.count(name) > 1]:
            raise ValueError(f"its line of names has {twice[0]} twice")
        # Other columns may hold anything, so they are read as text. They still count towards a line's length.
        dtype = np.dtype([(name, "f8") if name in needed else (str(i), "U1") for i, name in enumerate(names)])
        first = list(itertools.islice(lines, _TOP_LINES))
        rows = counted(itertools.chain(first, lines))
        if delimiter != "," and _has_decimal_commas("".join(line for _, line in first)):
            rows = (row.translate(_FROM_DECIMAL_COMMAS) for row in rows)
        try:
            table = np.loadtxt(rows, dtype, None, delimiter, quotechar='"', ndmin=1) if first else np.empty(0, dtype)
        except ValueError as error:
            reason = str(error).partition("; use")[0]  # the rest is advice on calling NumPy
            reason = re.sub(r" at row \d+", "", reason)  # NumPy counts neither the names nor blank lines
            raise ValueError(f"a bad or truncated row, in line {number}: {reason}") from None
    if others := [name for name in names if name and name not in [*needed, *properties.SPARE]]:
        notes.append(f"ignored the columns {', '.join(others)!r:.200}")
    return Contents(properties.read(dtype, len(table), [table], notes))


def _find_names(lines: Iterator[str]) -> tuple[list[str], str]:
    """The columns' names and the delimiter, from the first line that names x, y and z. A title may come before it."""
    for line in itertools.islice(lines, _TOP_LINES):
        if len(line) > MAX_HEADER_BYTES:
            raise ValueError(f"its first lines are longer than the limit of {MAX_HEADER_BYTES} bytes")
        for delimiter in _DELIMITERS:
            names = _names(line, delimiter)
            if set(properties.MEANS) <= set(names):
                return names, delimiter
    raise ValueError("no scene, or not UTF-8 with commas, semicolons or tabs: no line at its top names x, y and z")


def _names(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"its first lines are no CSV: {error}") from None
    # numpy.savetxt puts # before the names, and CloudCompare //.
    return [properties.canonical(cell.strip().lstrip("#/ ")) for cell in cells]


def _has_decimal_commas(text: str) -> bool:
    return len(re.findall(r"\d,\d", text)) > len(re.findall(r"\d\.\d", text))

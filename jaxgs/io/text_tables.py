"""Tables of numbers as text, as scanners, scripts and spreadsheets write them.

This is the one reader of such text, for point clouds and for scenes in CSV alike. The `csv` module finds the
delimiter and splits the lines. The reader of a format only chooses its columns:

    table = TextTable(file)
    points = table.read([table.names.index(axis) for axis in "xyz"])
"""

import contextlib
import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

MAX_LINE = 1 << 16  # characters
_TOP_LINES = 1000  # the header and the first row are among this many
_DELIMITERS = ",;|\t "
_COMMENT = re.compile(r"//|#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #DIV/0!
_SUMMARY = re.compile(r'"?(grand )?(totals?|sum|average|mean):?"?[,;|\t ]', re.IGNORECASE)  # a spreadsheet's last row
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^][]*\])")
_NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_SPACED_DECIMALS = re.compile(r"\d([.,])\d+ +[-+]?\d+\1\d")  # as in 1,5 2,5
_MISSING = ("", "NA", "N/A", "#N/A")
# For each decimal mark, a number whose thousands are set off.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.\s]\d{3})+(,\d*)?"),
}


class TextTable:
    """Rows of numbers. Above them may be comments, a title, the count of rows, and a header that names the columns.

    Every fault raises a `ValueError` that names the line, but not the file.

    Args:
        file: UTF-8 text. It must be seekable, and stay open until the table has been read.

    Attributes:
        names: The columns' names in lower case and without units, or None if there is no header.
        width: The number of columns, which is 0 if there is neither a row nor a header.
    """

    def __init__(self, file: BinaryIO) -> None:
        # Only labels and comments can hold letters beyond ASCII, and those are not used.
        self._text = io.TextIOWrapper(file, "utf-8-sig", errors="replace")
        self._has_labels = False
        self._read_top()

    def _read_top(self) -> None:
        """Finds the delimiter, the header and the first row."""
        top = [line for _, line in itertools.islice(self._lines(), _TOP_LINES)]
        if "\0" in "".join(top[:1]):
            raise ValueError("it is not UTF-8 text: save it as UTF-8")
        rows = [line for line in top if _has_content(line) and re.search(r"\d", line)]
        self._delimiter = statistics.mode(map(_sniffed_delimiter, reversed(rows))) if rows else ","
        self._start = next((index for index, line in enumerate(top) if self._is_row(line)), len(top))
        first = _cells(top[self._start], self._delimiter) if self._start < len(top) else []
        self.width = len(_without_empty_end(first))
        self._most_cells = len(first)  # spreadsheets add empty cells to the end of each row
        self._has_count = any(line.strip().isdecimal() for line in top[: self._start])
        self.names: list[str] | None = None
        self._header = ""
        self._find_header(top[: self._start])

    def read(self, columns: Sequence[int], *, allow_empty: bool = True) -> np.ndarray:
        """Reads some columns. The others may hold any text.

        Args:
            columns: Their indices.
            allow_empty: Whether an empty cell is NaN. Otherwise it is an error.

        Returns:
            float64 `[rows, len(columns)]`.
        """
        if self.names and 0 not in columns:  # a row may then start with a label such as #2, which is no comment
            self._has_labels = True
            self._read_top()
        if next(self._rows(), None) is None:
            return np.zeros((0, len(columns)))
        layout = np.dtype([(str(index), "f8" if index in columns else "U1") for index in range(self._most_cells)])
        lines = (line for _, line in self._rows())
        delimiter = None if self._delimiter == " " else self._delimiter
        with contextlib.suppress(ValueError):  # NumPy is fast, but reads only plain numbers
            rows = np.loadtxt(lines, layout, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
            return np.stack([rows[str(index)] for index in columns], axis=1)
        mark = self._decimal_mark(columns)
        numbers = (
            np.nan if allow_empty and cell.upper() in _MISSING else _number(cell, mark, line)
            for line, cell in self._cells_of(columns)
        )
        return np.fromiter(numbers, np.float64).reshape(-1, len(columns))

    def _lines(self) -> Iterator[tuple[int, str]]:
        """The lines from the top of the file, each with its number."""
        self._text.seek(0)
        for number, line in enumerate(iter(lambda: self._text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise ValueError(f"line {number} is longer than the limit of {MAX_LINE:,} characters")
            if self._has_labels and re.match(r"#\w", line) and sum(map(str.isdigit, line)) > 1:
                line = line[1:]
            yield number, line.removesuffix("\n")

    def _rows(self) -> Iterator[tuple[int, str]]:
        """The lines that are rows. Joined files, and the scans of a .pts file, repeat the header or the count."""
        for number, line in itertools.islice(self._lines(), self._start, None):
            if self._has_labels and _SUMMARY.match(line):
                continue
            if _has_content(line) and line != self._header and not (self._has_count and line.strip().isdecimal()):
                yield number, line

    def _cells_of(self, columns: Sequence[int]) -> Iterator[tuple[int, str]]:
        """The cells of those columns row by row, each with its line's number."""
        for number, line in self._rows():
            cells = _cells(line.replace("−", "-"), self._delimiter)
            if not self.width <= len(cells) <= self._most_cells:
                raise ValueError(f"line {number} has {len(cells)} columns, and the first row {self.width}")
            yield from ((number, cells[column]) for column in columns)

    def _is_row(self, line: str) -> bool:
        return _has_content(line) and sum(bool(_NUMBER.fullmatch(cell)) for cell in _cells(line, self._delimiter)) > 1

    def _find_header(self, above: list[str]) -> None:
        """The header is the nearest line above the rows that names x and y, or else a plain line of their width."""
        above = [line for line in reversed(above) if line.strip(_DELIMITERS)]
        with_axes = [line for line in above if {"x", "y"} <= set(_names(line))]
        for line in with_axes + list(filter(_has_content, above[:1])):
            names = _names(line)
            if self.width <= len(names) <= self._most_cells or (with_axes and not self.width):
                self._header = line
                self.names = names
                self.width = len(names)
                return
            is_prose = not _has_content(line) and " " in line.lstrip("#/ ")
            if line in with_axes and not is_prose:
                raise ValueError(f"its header names {len(names)} columns, and line {self._start + 1} has {self.width}")

    def _decimal_mark(self, columns: Sequence[int]) -> str:
        """That of the first number which can be read in only one way, unlike 1,234."""
        doubtful = None
        for line, cell in self._cells_of(columns):
            if marks := re.findall("[.,]", cell):
                other = "." if marks[-1] == "," else ","
                if not _GROUPED[other].fullmatch(cell):
                    return marks[-1]
                if "," in cell:
                    doubtful = doubtful or f"line {line} has {cell!r}"
        if doubtful and self._delimiter != ";":  # spreadsheets take semicolons where the comma is decimal
            raise ValueError(f"{doubtful}, whose comma may be decimal or set off thousands: write plain numbers")
        return "," if doubtful else "."


def _sniffed_delimiter(line: str) -> str:
    """The delimiter of one line. Sniffing many lines at once would fail at a title or at one ragged row."""
    # Commas in quotes and in numbers are no delimiters, which the sniffer cannot know.
    line = re.sub(r",\s+", ",", re.sub('"[^"]*"', "0", line.strip()))
    for candidates in (";|",) if _SPACED_DECIMALS.search(line) else (";|\t", ","):
        with contextlib.suppress(csv.Error):
            return csv.Sniffer().sniff(line.replace("'", ""), candidates).delimiter
    return " "


def _has_content(line: str) -> bool:
    """False for comments, and for the empty rows of a spreadsheet."""
    text = line.strip(_DELIMITERS + '"')
    return bool(text) and not _COMMENT.match(text)


def _cells(line: str, delimiter: str) -> list[str]:
    text = line.replace("\t", " ").strip() if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((index + 1 for index, cell in enumerate(cells) if cell), default=0)]


def _names(line: str) -> list[str]:
    """The names in a line that may be a header. One in a comment may have another delimiter than the rows."""
    text = _UNIT.sub("", line.lstrip("#/ ").lower())  # numpy.savetxt puts # before the names, and CloudCompare //
    return _without_empty_end(_cells(text, _sniffed_delimiter(text)))


def _number(cell: str, mark: str, line: int) -> float:
    """The number in a cell, whose decimal mark is `mark`."""
    text = re.sub(rf"[^-+\d{mark}]", "", cell) if _GROUPED[mark].fullmatch(cell) else cell
    if mark == "." or "." not in text:
        with contextlib.suppress(ValueError):
            return float(text.replace(mark, "."))
    raise ValueError(f"line {line} must hold numbers such as -1234{mark}5, got {cell!r:.80}")

"""Tables of points as text, as scanners, scripts and spreadsheets write them."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

_COMMENT = re.compile(r"//|#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #DIV/0!
_SEPARATORS = ";\t|, "  # a line's separator is the first of these that parts its numbers
_NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_MISSING = ("", "NA", "N/A", "#N/A")
# For each decimal mark, a number whose thousands are set off.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.\s]\d{3})+(,\d*)?"),
}
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^][]*\])")


class TextTable:
    """Rows of numbers. Above them may be comments, a title, the count of rows, and a header that names the columns.

    Attributes:
        width: The number of columns, which is 0 if there are no rows.
        names: The columns' names in lower case and without units, or None if there is no header.
    """

    def __init__(self, path: Path) -> None:
        try:
            self._lines = path.read_text("utf-8-sig").split("\n")
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text: save it as UTF-8") from None
        if self._lines[0].startswith("# 3D point list"):
            raise ValueError("it is COLMAP's, whose points are used without --init if it lies in the model")
        self.width = 0
        self.names: list[str] | None = None
        self._header = ""
        for index, line in enumerate(self._lines):
            if _has_content(line) and (separator := _separator(line)):
                self._start = index
                self._separator = separator
                self._first = _fields(line, separator)
                self.width = len(_without_empty_end(self._first))
                self._find_header()
                break

    def read(self, columns: Sequence[int]) -> np.ndarray:
        """Those columns, as float64 with NaN for an empty cell. The others may hold any text."""
        layout = np.dtype([(str(index), "f8" if index in columns else "U1") for index in range(len(self._first))])
        lines = (self._lines[index] for index in self._rows())
        delimiter = None if self._separator == " " else self._separator
        with contextlib.suppress(ValueError):  # NumPy is fast, but reads only plain numbers
            rows = np.loadtxt(lines, layout, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
            return np.stack([rows[str(index)] for index in columns], axis=1)
        mark = self._decimal_mark(columns)
        numbers = (_number(cell, mark, line) for line, cell in self._cells(columns))
        return np.fromiter(numbers, np.float64).reshape(-1, len(columns))

    def _cells(self, columns: Sequence[int]) -> Iterator[tuple[int, str]]:
        """The cells of those columns row by row, each with its line's number."""
        for index in self._rows():
            fields = _fields(self._lines[index].replace("−", "-"), self._separator)
            if not self.width <= len(fields) <= len(self._first):
                raise ValueError(f"line {index + 1} has {len(fields)} columns, and the first row {self.width}")
            yield from ((index + 1, fields[column]) for column in columns)

    def _rows(self) -> Iterator[int]:
        """The indices of the lines that are rows. Files that were joined repeat their header."""
        for index in range(self._start, len(self._lines)):
            if _has_content(self._lines[index]) and self._lines[index] != self._header:
                yield index

    def _find_header(self) -> None:
        """The header is the nearest line above the rows that names x and y, or else a plain line of their width."""
        above = [line for line in reversed(self._lines[: self._start]) if line.strip(_SEPARATORS)]
        with_axes = [line for line in above if {"x", "y"} <= set(_names(line, self._separator))]
        for line in with_axes + list(filter(_has_content, above[:1])):
            names = _names(line, self._separator)
            if self.width <= len(names) <= len(self._first):
                self._header, self.names, self.width = line, names, len(names)
                return
            is_prose = not _has_content(line) and " " in line.lstrip("#/ ")
            if line in with_axes and not is_prose:
                raise ValueError(
                    f"its header names {len(names)} columns, and line {self._start + 1} has {self.width}: "
                    f"{self._lines[self._start]!r:.80}"
                )

    def _decimal_mark(self, columns: Sequence[int]) -> str:
        """That of the first number which can be read in only one way, unlike 1,234."""
        doubtful = None
        for line, cell in self._cells(columns):
            if marks := re.findall("[.,]", cell):
                other = "." if marks[-1] == "," else ","
                if not _GROUPED[other].fullmatch(cell):
                    return marks[-1]
                if "," in cell:
                    doubtful = doubtful or f"line {line} has {cell!r}"
        if doubtful and self._separator != ";":  # spreadsheets take semicolons where the comma is decimal
            raise ValueError(f"{doubtful}, whose comma may be decimal or set off thousands: write plain numbers")
        return "," if doubtful else "."


def _has_content(line: str) -> bool:
    """False for comments, and for the empty rows of a spreadsheet."""
    text = line.strip(_SEPARATORS + '"')
    return bool(text) and not _COMMENT.match(text)


def _separator(line: str) -> str | None:
    """What parts the numbers of a row, or None if the line is no row."""
    for separator in _SEPARATORS:
        numbers = [field for field in _fields(line, separator) if _NUMBER.fullmatch(field)]
        # In "1,5 2,5 3,5", the commas are decimal.
        if len(numbers) > 1 and not (separator == "," and re.search(r"\d,\d+ +[-+]?\d+,\d", line)):
            return separator
    return None


def _fields(line: str, separator: str) -> list[str]:
    text = line.replace("\t", " ").strip() if separator == " " else line
    return [field.strip() for field in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def _without_empty_end(fields: list[str]) -> list[str]:
    return fields[: max((index + 1 for index, field in enumerate(fields) if field), default=0)]


def _names(line: str, separator: str) -> list[str]:
    """The names in a line that may be a header. One in a comment may be parted otherwise than the rows are."""
    text = _UNIT.sub("", line.lstrip("#/ ").lower())
    separator = next(each for each in separator + _SEPARATORS if each in text or each == _SEPARATORS[-1])
    return _without_empty_end(_fields(text, separator))


def _number(cell: str, mark: str, line: int) -> float:
    """The number in a cell, whose decimal mark is `mark`."""
    if cell.upper() in _MISSING:
        return np.nan
    text = re.sub(rf"[^-+\d{mark}]", "", cell) if _GROUPED[mark].fullmatch(cell) else cell
    if mark == "." or "." not in text:
        with contextlib.suppress(ValueError):
            return float(text.replace(mark, "."))
    raise ValueError(f"line {line} must hold numbers such as -1234{mark}5, got {cell!r:.80}")

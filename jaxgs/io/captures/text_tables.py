"""Tables of points as text, as scanners, scripts and spreadsheets write them."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

_COMMENTS = ("#", "//")
_SEPARATORS = ";\t|, "  # a line's separator is the first of these that parts its numbers
_NUMBER = re.compile(r"[-+]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
_UNIT = re.compile(r"\s*(\([^()]*\)|\[[^][]*\])")
_SAMPLE = 1000  # rows that tell what a comma means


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
        """Those columns, as float64. The others may hold any text."""
        layout = np.dtype([(str(index), "f8" if index in columns else "U1") for index in range(len(self._first))])
        has_decimal_commas = self._has_decimal_commas(columns)
        current = self._start

        def lines() -> Iterator[str]:
            nonlocal current
            for number in self._rows():
                current, line = number, self._lines[number]
                yield _with_decimal_points(line, self._separator) if has_decimal_commas else line

        delimiter = None if self._separator == " " else self._separator
        try:
            rows = np.loadtxt(lines(), layout, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        except ValueError:
            raise ValueError(self._fault(current, columns)) from None
        return np.stack([rows[str(index)] for index in columns], axis=1)

    def _rows(self) -> Iterator[int]:
        """The indices of the lines that are rows. Files that were joined repeat their header."""
        for index in range(self._start, len(self._lines)):
            if _has_content(self._lines[index]) and self._lines[index] != self._header:
                yield index

    def _find_header(self) -> None:
        """The header is the nearest line above the rows that names x and y, or else a plain line of their width."""
        above = [line for line in reversed(self._lines[: self._start]) if line.strip(_SEPARATORS)]
        for line in above:
            names = _names(line, self._separator)
            fits = self.width <= len(names) <= len(self._first)
            is_comment = not _has_content(line)
            if {"x", "y"} <= set(names) and not fits and not (is_comment and " " in line.lstrip("#/ ")):
                raise ValueError(
                    f"its header names {len(names)} columns, and line {self._start + 1} has {self.width}: "
                    f"{self._lines[self._start]!r:.80}"
                )
            if fits and ({"x", "y"} <= set(names) or (line is above[0] and not is_comment)):
                self._header, self.names, self.width = line, names, len(names)
                return

    def _has_decimal_commas(self, columns: Sequence[int]) -> bool:
        """Commas are decimal unless points are, or unless each may as well set off thousands.

        Spreadsheets part their columns by semicolons just where the comma is decimal.
        """
        rows = [_fields(self._lines[index], self._separator) for index in itertools.islice(self._rows(), _SAMPLE)]
        values = [row[index] for row in rows for index in columns if index < len(row)]
        if any("." in value for value in values):
            return False
        return self._separator == ";" or any("," in value and not _THOUSANDS.fullmatch(value) for value in values)

    def _fault(self, index: int, columns: Sequence[int]) -> str:
        fields = _fields(self._lines[index], self._separator)
        if len(fields) != len(self._first):
            return f"line {index + 1} has {len(fields)} columns, and the first row {len(self._first)}"
        odd = [fields[column] for column in columns if not _NUMBER.fullmatch(fields[column]) or "," in fields[column]]
        return (
            f"line {index + 1} must hold plain numbers, such as -1234.5, "
            f"got {odd[0] if odd else self._lines[index]!r:.80}"
        )


def _has_content(line: str) -> bool:
    """False for comments, and for the empty rows of a spreadsheet."""
    text = line.strip(_SEPARATORS + '"')
    return bool(text) and not text.startswith(_COMMENTS)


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


def _with_decimal_points(line: str, separator: str) -> str:
    if separator == ",":  # such numbers are then in quotes
        return ",".join(field.replace(",", ".") for field in _fields(line, separator))
    return line.replace(",", ".")

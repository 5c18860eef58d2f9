"""A table whose columns lie in several arrays, so that they need not be copied into one before a kernel reads them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def width(parts: Sequence[Any]) -> int:
    """The columns of arrays that lie side by side along axis 1."""
    return sum(part.shape[1] for part in parts)


def find_column(parts: Sequence[Any], column: Any) -> tuple[Any, Any]:
    """The one of those arrays that holds `column`, and its place there. Only in a single array may it be traced."""
    for part in parts[:-1]:
        if column < part.shape[1]:
            return part, column
        column -= part.shape[1]
    return parts[-1], column


def read(parts: Sequence[Any], row: Any, column: Any) -> Any:
    part, column = find_column(parts, column)
    return part[row, column]

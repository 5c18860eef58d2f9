"""A table whose columns lie in several arrays, so that they need not be copied into one before a kernel reads them."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table:
    """`[rows, columns]` arrays side by side, or a kernel's refs to them."""

    parts: list[Any]

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    def joined(self, *more: jax.Array) -> Table:
        """The same and `more` columns, in a single part. Only such a table can take a column that is not static."""
        return Table([jnp.concatenate([*self.parts, *more], axis=1)])

    def __getitem__(self, index: tuple[Any, Any]) -> jax.Array:
        row, column = index
        part, column = find_column(self.parts, column)
        return part[row, column]


def find_column(parts: Any, column: Any) -> tuple[Any, Any]:
    """Of arrays that lie side by side along axis 1, the one that holds `column`, and its place there."""
    for part in parts[:-1]:
        if column < part.shape[1]:
            return part, column
        column -= part.shape[1]
    return parts[-1], column

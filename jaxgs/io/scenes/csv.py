"""A scene as a table in text: a line of the PLY's property names, then a line for each Gaussian."""

from pathlib import Path

import numpy as np

from jaxgs.io.scenes import properties
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.text_tables import TextTable


def read(path: Path, notes: list[str]) -> Contents:
    with path.open("rb") as file:
        table = TextTable(file)
        if table.names is None:
            raise ValueError("no scene: no line above its rows names the columns, such as x, y and z")
        names = [properties.canonical(name) for name in table.names]
        needed = properties.needed(names)
        if missing := [name for name in needed if name not in names]:
            raise ValueError(f"no scene: its line of names lacks {', '.join(missing)}")
        if twice := [name for name in needed if names.count(name) > 1]:
            raise ValueError(f"its line of names has {twice[0]} twice")
        values = table.read([names.index(name) for name in needed], allow_empty=False)
    if others := [name for name in names if name and name not in [*needed, *properties.SPARE]]:
        notes.append(f"ignored the columns {', '.join(others)!r:.200}")
    rows = values.view([(name, np.float64) for name in needed])[:, 0]
    return Contents(properties.read(rows.dtype, len(rows), [rows], notes))

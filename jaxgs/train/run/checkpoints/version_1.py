"""Reads a checkpoint of format version 1. Orbax wrote those, as Zarr arrays in one of TensorStore's databases."""

from __future__ import annotations

import functools
import json
from pathlib import Path

import numpy as np

from jaxgs._common import extras
from jaxgs.train.run.checkpoints import blocks
from jaxgs.train.run.checkpoints.blocks import Damaged, Stored

VERSION = 1


def read(folder: Path) -> dict[str, Stored]:
    """The arrays, each as one block."""
    tensorstore = extras.require("tensorstore", "old-runs")
    root = folder / "arrays"
    # Under a path with [ ] or *, orbax wrote no index to join the processes' parts. A single part needs none.
    parts = list(root.glob("ocdbt.process_*"))
    database = parts[0] if len(parts) == 1 else root
    store = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{database.resolve()}/"}}
    stored = {}
    try:
        for leaf in json.loads((root / "_METADATA").read_bytes())["tree_metadata"].values():
            name = leaf["key_metadata"][0]["key"]
            array = tensorstore.open({"driver": "zarr", "kvstore": store, "path": name}).result().read().result()
            block = blocks.whole(array.shape), functools.partial(np.asarray, array)
            stored[name] = Stored(array.shape, array.dtype, [block])
    except (FileNotFoundError, ValueError, KeyError) as error:
        cause = str(error).partition(" [source locations")[0].partition("\n")[0]
        raise Damaged(f"cannot read its arrays: {cause}") from error
    return stored

"""Reads a checkpoint of format version 1, which is orbax's and has no checksums."""

from __future__ import annotations

import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgs._common import extras
from jaxgs.train.run.checkpoints import blocks
from jaxgs.train.run.checkpoints.blocks import Damaged, Stored

VERSION = 1


def read(folder: Path) -> dict[str, Stored]:
    """The arrays, each as one block."""
    orbax = extras.require("orbax.checkpoint")
    if not (folder / "arrays").is_dir():
        raise Damaged("its arrays are missing")
    # orbax takes [ ] and * in a path for a pattern, so it is given a copy with a plain name.
    with tempfile.TemporaryDirectory() as temporary:
        copy = shutil.copytree(folder / "arrays", Path(temporary) / "arrays")
        # For the same reason, a checkpoint written under such a path lacks the index that joins the processes' parts.
        parts = list(copy.glob("ocdbt.process_*"))
        if len(parts) == 1 and not (copy / "manifest.ocdbt").exists():
            shutil.copytree(parts[0], copy, dirs_exist_ok=True)
        try:
            arrays = _restore(orbax, copy)
        except (MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # orbax passes on its storage layer's errors as plain `Exception`
            cause = str(error).partition(" [")[0].partition("\n")[0]
            raise Damaged(f"cannot read its arrays: {cause}") from error
    return {
        name: Stored(array.shape, array.dtype, [(blocks.whole(array.shape), functools.partial(np.asarray, array))])
        for name, array in arrays.items()
    }


def _restore(orbax: Any, folder: Path) -> dict[str, np.ndarray]:
    with orbax.Checkpointer(orbax.StandardCheckpointHandler()) as checkpointer:
        stored = checkpointer.metadata(folder).item_metadata.tree
        empty = {name: np.empty(array.shape, array.dtype) for name, array in stored.items()}
        return checkpointer.restore(folder, args=orbax.args.StandardRestore(empty, strict=False))

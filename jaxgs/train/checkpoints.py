"""Checkpoints, through orbax. One becomes visible only when it is whole, so a kill at any moment loses no older one."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxgs import extras

FORMAT_VERSION = 1
_KEPT = 2


class Checkpoints:
    """The numbered checkpoints in a folder. Each holds a pytree of arrays, by path, and notes as JSON."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._orbax, self.folder = extras.require("orbax.checkpoint"), Path(folder).absolute()
        options = self._orbax.CheckpointManagerOptions(
            max_to_keep=_KEPT, cleanup_tmp_directories=True, enable_async_checkpointing=False
        )
        self._manager = self._orbax.CheckpointManager(self.folder, options=options)

    @property
    def latest(self) -> int | None:
        """The step of the newest checkpoint."""
        return self._manager.latest_step()

    def save(self, step: int, tree: Any, notes: dict[str, Any]) -> None:
        args = self._orbax.args
        arrays = {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
        notes = {"format_version": FORMAT_VERSION, **notes}
        items = args.Composite(arrays=args.StandardSave(arrays), notes=args.JsonSave(notes))
        # orbax logs a failure's traceback from each of its threads before it raises.
        log = logging.getLogger("absl")
        level = log.level
        log.setLevel(logging.CRITICAL)
        try:
            self._manager.save(step, args=items)
        except MemoryError:
            raise
        except Exception as error:  # orbax passes on its storage layer's errors as plain `Exception`
            cause = str(error).partition(" [")[0].partition("\n")[0]
            raise OSError(f"{self.folder}: cannot write the checkpoint of step {step}: {cause}") from error
        finally:
            log.setLevel(level)

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]]:
        """The newest tree, as NumPy arrays, and its notes. `like` gives the structure; its shapes do not matter."""
        where = self.folder / str(self.latest)
        notes = self._read("notes", self._orbax.args.JsonRestore())
        if (version := notes.pop("format_version", None)) != FORMAT_VERSION:
            raise ValueError(f"{where}: the checkpoint has format version {version}, but jaxgs reads {FORMAT_VERSION}")
        arrays = self._read("arrays", self._orbax.args.StandardRestore())
        names = {_name(path) for path, _ in jax.tree.leaves_with_path(like)}
        if names != set(arrays):
            raise ValueError(f"{where}: the checkpoint is of another kind of run: see {min(names ^ set(arrays))}")
        return jax.tree.map_with_path(lambda path, _: np.asarray(arrays[_name(path)]), like), notes

    def _read(self, item: str, how: Any) -> Any:
        if self.latest is None:
            raise FileNotFoundError(f"{self.folder}: there is no checkpoint")
        try:
            return self._manager.restore(self.latest, args=self._orbax.args.Composite(**{item: how}))[item]
        except MemoryError:
            raise
        except Exception as error:  # orbax passes on its storage layer's errors as plain `Exception`
            raise ValueError(
                f"{self.folder / str(self.latest)}: the checkpoint is damaged; delete it to go back to the one before"
            ) from error


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="-")

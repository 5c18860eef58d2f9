"""The numbered checkpoints in a folder. One gets its number only when it is whole, so a kill loses no older one."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import warnings
from pathlib import Path
from typing import Any

import jax

from jaxgs.io import files
from jaxgs.train.run import hosts
from jaxgs.train.run.checkpoints import blocks, version_1, version_2
from jaxgs.train.run.checkpoints.blocks import Damaged, Stored

_KEPT = 2
_UNFINISHED = ".jaxgs-tmp"  # after the number of one that is being written or removed
_CONTENT = {"arrays", "notes", "_CHECKPOINT_METADATA", "commit_success.txt"}  # the last two are version 1's


class Checkpoints:
    """The numbered checkpoints in a folder. Each holds a pytree of arrays, by path, and notes as JSON.

    With several processes, all must make the same calls of `save` and `restore`.

    Args:
        folder: Where they lie. `save` makes it if it is missing.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self._damaged: set[int] = set()

    @property
    def latest(self) -> int | None:
        """The step of the newest checkpoint, leaving out those that `restore` found damaged."""
        return max(self._steps(), default=None)

    def save(self, step: int, tree: Any, notes: dict[str, Any]) -> None:
        """Each process writes its own shards. The checkpoint before this one is kept, and older ones are removed.

        Args:
            step: The checkpoint's number, which must be higher than `latest`.
            tree: A pytree of arrays, such as a `State`.
            notes: Anything that JSON can hold.
        """
        if (latest := self.latest) is not None and step <= latest:
            raise FileExistsError(f"{self.folder}: cannot save step {step}, as it already holds step {latest}")
        draft = self.folder / f"{step}{_UNFINISHED}"
        arrays = version_2.storable(_by_name(tree))
        try:
            if hosts.leads():
                _remove_unfinished(self.folder)
                draft.mkdir(parents=True)
            hosts.wait()
            version_2.write(draft, arrays, notes)
            hosts.wait()
            if hosts.leads():
                self._publish(draft, step)
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            cause = error.strerror or error
            raise OSError(f"{self.folder}: cannot write the checkpoint of step {step}: {cause}") from error
        self._damaged.clear()
        hosts.wait()

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]]:
        """Reads the newest checkpoint that is intact.

        A damaged one gets a `FormatWarning`, or a `ValueError` if no older one can take its place.

        Args:
            like: A pytree of the wanted structure; its shapes do not matter. A leaf that is a `NamedSharding` is read
                straight onto its devices, with rows of zeros added until they divide evenly. The others come as
                NumPy arrays. How the arrays were split when they were saved does not matter.

        Returns:
            The tree and its notes.
        """
        wanted = _by_name(like)
        faults = []
        for step in reversed(self._steps()):
            where = self.folder / str(step)
            fault = None
            with contextlib.ExitStack() as stack:
                try:
                    stored, notes = _read(where, stack)
                except Damaged as error:
                    fault = str(error)
                if hosts.anyone(fault is not None):
                    self._damaged.add(step)
                    faults.append(f"{where}: the checkpoint is damaged ({fault or 'as another process found'})")
                    continue
                if odd := wanted.keys() ^ stored.keys():
                    raise ValueError(
                        f"{where}: the checkpoint is of another kind of run, or has other terms: see {min(odd)}"
                    )
                arrays = [blocks.assemble(stored[name], leaf) for name, leaf in wanted.items()]
            for fault in faults:
                warnings.warn(f"{fault}, so that of step {step} is used", files.FormatWarning, stacklevel=2)
            return jax.tree.unflatten(jax.tree.structure(like), arrays), notes
        if faults:
            raise ValueError(f"{'; '.join(faults)}, and there is no other to go back to")
        raise FileNotFoundError(f"{self.folder}: there is no checkpoint")

    def discard(self) -> None:
        """Removes every checkpoint, and the folder too unless it holds something else."""
        check_discardable(self.folder)
        _remove_unfinished(self.folder)
        for step in self._steps():
            _remove(self.folder / str(step))
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def _steps(self) -> list[int]:
        names = (path.name for path in self.folder.glob("*") if path.is_dir())
        return sorted({int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name)} - self._damaged)

    def _publish(self, draft: Path, step: int) -> None:
        for damaged in self._damaged:  # their numbers are needed again, and someone may yet repair them
            (self.folder / str(damaged)).rename(files.unused(self.folder / f"{damaged}.damaged"))
        self._damaged.clear()
        draft.rename(self.folder / str(step))
        for old in (self.folder / str(number) for number in self._steps()[:-_KEPT]):
            if not _foreign(old):
                _remove(old)


def check_discardable(folder: Path) -> None:
    """Raises if removing the checkpoints in `folder` would take someone's own files with them."""
    for checkpoint in (folder / str(step) for step in Checkpoints(folder)._steps()):
        if not checkpoint.is_symlink() and (found := _foreign(checkpoint)):
            raise FileExistsError(f"{found[0]}: it is no part of a checkpoint, and would be deleted: move it away")


def _foreign(checkpoint: Path) -> list[Path]:
    return sorted(path for path in checkpoint.glob("[!.]*") if path.name not in _CONTENT)


def _read(where: Path, stack: contextlib.ExitStack) -> tuple[dict[str, Stored], dict[str, Any]]:
    content = version_2.read_notes(where)
    match content.pop("format_version"):
        case version_1.VERSION:
            return version_1.read(where), content
        case version_2.VERSION:
            return version_2.read(where, content, stack), content["notes"]
        case other:
            raise ValueError(
                f"{where}: the checkpoint has format version {other}, but jaxgs reads up to {version_2.VERSION}"
            )


def _remove(checkpoint: Path) -> None:
    if checkpoint.is_symlink():
        checkpoint.unlink()
    else:  # renamed first, so that a kill cannot leave half of it under its number
        shutil.rmtree(checkpoint.rename(checkpoint.with_suffix(_UNFINISHED)))


def _remove_unfinished(folder: Path) -> None:
    for suffix in (_UNFINISHED, ".orbax-checkpoint-tmp*"):
        for path in folder.glob(f"[0-9]*{suffix}"):
            shutil.rmtree(path)


def _by_name(tree: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        if (name := jax.tree_util.keystr(path, simple=True, separator="-")) in leaves:
            raise ValueError(f"two arrays of the tree would both be stored as {name}: rename one")
        leaves[name] = leaf
    return leaves

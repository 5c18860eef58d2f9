"""What all readers and writers share: the warning for a loss, and a write that cannot destroy the old file."""

import contextlib
import contextvars
import hashlib
import itertools
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

Approval = Callable[[Path, Path], None]

_DRAFT_SUFFIX = ".part"


class FormatWarning(UserWarning):
    """Something was left out or clamped on the way into or out of a file."""


class _Draft(NamedTuple):
    """A hidden file that is to take the place of another."""

    name: Path  # as the caller gave it
    target: Path  # with links followed, so that a link stays a link
    file: Path


# The finished drafts of the innermost `together` block.
_waiting: contextvars.ContextVar[list[_Draft] | None] = contextvars.ContextVar("waiting", default=None)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a new file, which takes the place of `path` only when the block ends without an error.

    Within `together`, it waits for the end of that block. An error of the system, such as a full disk, names `path`.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot write {path}: it is a device or a pipe")
    draft = _Draft(Path(path), target, target.with_name(f".{uuid.uuid4().hex}{_DRAFT_SUFFIX}"))
    waiting = _waiting.get()
    with together() if waiting is None else contextlib.nullcontext(waiting) as drafts:
        try:
            with naming(path), draft.file.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            drafts.append(draft)
        except BaseException:
            _discard(draft)
            raise


@contextlib.contextmanager
def together(approve: Approval | None = None) -> Iterator[list[_Draft]]:
    """The files that `replacing` writes in the block all take their places at its end, or after an error none does.

    Before that, `approve(path, finished_draft)` is called for each. It may raise to keep the old files.
    """
    drafts: list[_Draft] = []
    token = _waiting.set(drafts)
    try:
        yield drafts
        for draft in drafts:
            with naming(draft.name):
                if approve:
                    approve(draft.name, draft.file)
                if draft.target.exists():
                    shutil.copymode(draft.target, draft.file)
        _rename(drafts)
    finally:
        _waiting.reset(token)
        for draft in drafts:
            _discard(draft)


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts `path` into an error of the system that names no file, or only a draft."""
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.filename and not str(error.filename).endswith(_DRAFT_SUFFIX)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextlib.contextmanager
def prefixed(place: object) -> Iterator[None]:
    """Puts a file, or an entry of one, in front of the message of a `ValueError`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _rename(drafts: list[_Draft]) -> None:
    """New names come first: only they can need room on the disk, and they can be taken back."""
    new = dict.fromkeys(draft for draft in drafts if not draft.target.exists())
    with contextlib.ExitStack() as undo:
        # Backwards, so that a scene appears after the sidecars that were written for it.
        for draft in [*reversed(new), *(draft for draft in drafts if draft not in new)]:
            with naming(draft.name):
                os.replace(draft.file, draft.target)
            if draft in new:
                undo.callback(draft.target.unlink)
        undo.pop_all()


def _discard(draft: _Draft) -> None:
    with contextlib.suppress(OSError):  # it is in its place, or could never be made
        draft.file.unlink()


def checksum(path: Path) -> str:
    """A file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def unused(path: Path) -> Path:
    """`path`, or if that is taken the first free one of `path-2`, `path-3` and so on."""
    numbered = (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not os.path.lexists(name))

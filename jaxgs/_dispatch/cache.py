"""The cache folder, which holds the verdicts of trials, NVRTC's output and the commands' compiled programs.

All of it can be made again. So whatever goes wrong here counts as a missing entry, and is never an error.
"""

import contextlib
import functools
import hashlib
import os
import stat
import tempfile
from pathlib import Path

_MAX_BYTES = 2**28  # of each kind of entry; beyond it, those that were used longest ago are removed


def folder(kind: str = "") -> Path:
    """The cache folder, or its subfolder for one kind of entry. It is made if it is missing.

    Whoever can write there can run code as this user. So this raises an `OSError` unless only this user can.
    """
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError as error:
        raise FileNotFoundError("this user has no home folder") from error
    base.mkdir(mode=0o700, parents=True, exist_ok=True)
    root = _private(base / "jaxgs")
    return _private(root / kind) if kind else root


def _private(path: Path) -> Path:
    path.mkdir(mode=0o700, exist_ok=True)
    path = path.resolve()
    if os.name != "posix":  # Windows keeps a user's folders private, and has no such modes
        return path
    status = path.stat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {path}")
    for parent in path.parents:
        if _lets_others_rename(parent.stat()):
            raise PermissionError(f"other users can write to {parent}, and so can replace {path}")
    if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):  # JAX's own entries are only as private as the umask
        path.chmod(status.st_mode & stat.S_IRWXU)
    return path


def _lets_others_rename(status: os.stat_result) -> bool:
    """The user's own group does not count: many systems give each user one, and let it write everywhere."""
    by_group = status.st_mode & stat.S_IWGRP and status.st_gid != os.getegid()
    return bool(by_group or status.st_mode & stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX


def read(kind: str, key: str) -> str | None:
    """The text that was written under `key`, or None if it is missing or damaged."""
    try:
        path = folder(kind) / digest(key)
        checksum, _, text = path.read_text(encoding="utf-8").partition("\n")
    except (OSError, UnicodeError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return text if checksum == digest(key + text) else None


def write(kind: str, key: str, text: str) -> None:
    """Keeps `text` under `key`, whole or not at all."""
    with contextlib.suppress(OSError):
        entries = folder(kind)
        descriptor, part = tempfile.mkstemp(".part", dir=entries)
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(f"{digest(key + text)}\n{text}")
            os.replace(part, entries / digest(key))
        finally:
            Path(part).unlink(missing_ok=True)
        _remove_the_oldest(entries)


def remove(kind: str, key: str) -> None:
    with contextlib.suppress(OSError):
        (folder(kind) / digest(key)).unlink()


def _remove_the_oldest(entries: Path) -> None:
    statuses = {path: path.stat() for path in entries.iterdir()}
    total = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns):
        total += statuses[path].st_size
        if total > _MAX_BYTES:
            path.unlink(missing_ok=True)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@functools.cache
def digest_of_sources(root: Path, suffixes: tuple[str, ...]) -> str:
    """Identifies the files under `root` that have these suffixes, wherever `root` lies."""
    files = sorted(file for file in root.rglob("*") if file.suffix in suffixes)
    return digest(
        "".join(f"{file.relative_to(root)} {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files)
    )

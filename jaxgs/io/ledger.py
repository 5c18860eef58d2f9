"""A folder's list of the files that commands wrote there, so that a command replaces only its own, unchanged."""

import collections
import contextlib
import json
import os
import warnings
from pathlib import Path

from jaxgs.io import files

LEDGER = ".jaxgs-written"


class Ledger:
    """What `command` wrote in or under `folder`. With `overwrite` it may replace any file that the user named.

    The list has a line for each write: the command, the file's name and its checksum. Lines are only appended,
    so commands may share a folder at the same time. A lost line makes a file count as someone else's.
    """

    def __init__(self, folder: Path, command: str, overwrite: bool = False, advice: str = "give --overwrite") -> None:
        self._folder = folder
        self._command = command
        self._overwrite = overwrite
        self._advice = advice
        # For each name, the commands that wrote it, each with the checksum of what it wrote.
        self._listed: dict[bytes, set[tuple[str, str]]] = collections.defaultdict(set)
        self._bytes_read = 0

    def knows(self, path: Path) -> bool:
        """Whether the command ever wrote a file of that name."""
        return any(command == self._command for command, _ in self._writes(path))

    def owns(self, path: Path) -> bool:
        """Whether the file is as the command wrote it."""
        return self._command in self.writers(path)

    def writers(self, path: Path) -> set[str]:
        """The commands that wrote the file as it is now."""
        writes = self._writes(path)
        if not writes or not path.is_file():
            return set()
        present = files.checksum(path)
        return {command for command, checksum in writes if checksum == present}

    def check(self, *paths: Path) -> None:
        """Raises unless the command may write to every path."""
        for path in paths:
            if path.is_dir():
                raise IsADirectoryError(f"cannot write {path}: it is a folder")
            if path.exists() and not self._overwrite and not self.owns(path):
                raise FileExistsError(f"{self._refusal(path)}: move it away, or {self._advice}")

    def check_unnamed(self, *paths: Path) -> None:
        """As `check`, for files that the user did not name, such as a scene's sidecars.

        `overwrite` reaches those only if they are as some command wrote them.
        """
        for path in paths:
            if path.is_file() and not self.writers(path):
                raise FileExistsError(f"{self._refusal(path)}: move it away, or choose another output")
        self.check(*paths)

    def guarding(self) -> contextlib.AbstractContextManager[object]:
        """The files that jaxgs writes within the block are checked at its end, listed, and put in place together."""
        return files.together(self._approve)

    def _refusal(self, path: Path) -> str:
        writer = f"jaxgs {self._command}"
        why = f"it has changed since {writer} wrote it" if self.knows(path) else f"{writer} did not write this file"
        return f"{path}: {why}, so it stays as it is"

    def _approve(self, path: Path, draft: Path) -> None:
        self.check(path)
        line = b"%s %s %s\n" % (self._command.encode(), self._name(path), files.checksum(draft).encode())
        # Listed before it takes the old file's place, so that whichever of the two a kill leaves is known.
        try:
            with (self._folder / LEDGER).open("a+b") as ledger:
                ledger.seek(max(0, ledger.tell() - 1))
                is_cut = ledger.read(1) not in (b"", b"\n")  # a full disk may have left half a line
                ledger.write(b"\n" * is_cut + line)
        except PermissionError:  # in a folder such as /tmp, the list may be another user's
            message = f"{self._folder / LEDGER}: cannot add to this list, so {path} will count as someone else's file"
            warnings.warn(message, files.FormatWarning, stacklevel=2)

    def _writes(self, path: Path) -> set[tuple[str, str]]:
        with contextlib.suppress(FileNotFoundError, PermissionError), (self._folder / LEDGER).open("rb") as ledger:
            ledger.seek(self._bytes_read)
            for line in ledger:
                if line.endswith(b"\n"):  # or it is still being written
                    command, _, rest = line.rstrip().partition(b" ")
                    name, _, checksum = rest.rpartition(b" ")
                    self._listed[name].add((command.decode("latin-1"), checksum.decode("latin-1")))
                    self._bytes_read += len(line)
        return self._listed[self._name(path)]

    def _name(self, path: Path) -> bytes:
        # A write follows links, so a file goes by its real name. Relative to the folder, it survives a move.
        name = Path(os.path.relpath(os.path.realpath(path), os.path.realpath(self._folder)))
        return json.dumps(name.as_posix()).encode()

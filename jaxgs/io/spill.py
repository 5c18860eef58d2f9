"""Decoded photos that would not fit in memory go to a temporary file. They stay NumPy arrays, mapped from it."""

import mmap
import os
import shutil
import tempfile
import threading
from typing import Any

import numpy as np

from jaxgs.io.files import naming

IN_MEMORY_BYTES = 2 * 2**30  # a data set that decodes to more is spilled
_ALIGNMENT = 64


class _Mapping(mmap.mmap):
    """Tells this module's arrays from those that a user has mapped."""


class Spill:
    """`put` each array, from any thread, and then call `arrays`. The file has no name, and goes with its last array."""

    def __init__(self, expected_bytes: int) -> None:
        # /tmp is often memory itself.
        usual = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
        folder = os.environ.get("TMPDIR") or usual
        if (free := shutil.disk_usage(folder).free) < expected_bytes:
            raise OSError(
                f"{folder}: the decoded photos need {expected_bytes / 1e9:.1f} GB here, "
                f"and {free / 1e9:.1f} GB are free: set TMPDIR to a larger disk, or give `max_size`"
            )
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        self._name = f"{folder} (a temporary file of decoded photos)"
        self._places: list[tuple[tuple[int, ...], np.dtype, int]] = []

    def put(self, array: np.ndarray) -> int:
        """Returns its index in `arrays`."""
        with self._lock, naming(self._name):
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._places.append((array.shape, array.dtype, self._file.tell()))
            self._file.write(np.ascontiguousarray(array).data)
            return len(self._places) - 1

    def arrays(self) -> list[np.ndarray]:
        """Read-only, as those from Pillow are."""
        with naming(self._name), self._file:
            self._file.flush()
            mapping = _Mapping(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return [np.ndarray(shape, dtype, mapping, offset) for shape, dtype, offset in self._places]


def in_memory(array: np.ndarray) -> np.ndarray:
    """The array itself, or if it was spilled a copy. The pages that were read for that then leave this process."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, _Mapping):
        return array
    copy = np.array(array)
    if hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
    return copy

"""The commands keep compiled programs on disk, so that the next run starts sooner."""

import contextlib
import glob
import importlib.util
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

from jaxgs._dispatch import cache

_SETTINGS = {
    "jax_compilation_cache_max_size": 2**30,  # bytes; beyond it, JAX removes the programs that were used longest ago
    "jax_persistent_cache_min_compile_time_secs": 0.1,  # JAX's own 1 s would leave out most of a CPU's programs
}
_BAD_ENTRY = r"Error (?:reading|writing) persistent compilation cache entry for '(.*?)'"  # JAX's warning


def enable() -> None:
    """Turns on JAX's compilation cache in the cache folder, unless the user has set it up or turned it off.

    It changes how warnings are shown, so call it inside `warnings.catch_warnings`.
    """
    if jax.config.jax_compilation_cache_dir is not None or not jax.config.jax_enable_compilation_cache:
        return
    if not importlib.util.find_spec("filelock"):  # JAX needs it to bound the size; only the extra `viewer` lacks it
        return
    try:
        folder = cache.folder()
        if not os.access(folder, os.W_OK):
            raise PermissionError(f"cannot write to {folder}")
    except OSError as error:
        warnings.warn(f"compiled programs are not kept ({error}): set XDG_CACHE_HOME to another folder", stacklevel=2)
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, value in _SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    _remove_bad_entries_when_met(folder)


def _remove_bad_entries_when_met(folder: Path) -> None:
    """JAX warns of a damaged entry and compiles the program again, but writes the result only if the entry is gone."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if bad := re.match(_BAD_ENTRY, str(message)):
            _remove_entries(folder, program=bad[1])
        else:
            show(message, *arguments, **keywords)

    warnings.filterwarnings("always", _BAD_ENTRY)
    warnings.showwarning = remove_or_show


def _remove_entries(folder: Path, program: str) -> None:
    """The warning names only the program, so its entries for all shapes go.

    So does any entry that lacks its time of last use, since older versions of JAX can then write no others.
    """
    entries = set(folder.glob(f"{glob.escape(program)}-*"))
    for entry in folder.glob("*-cache"):
        if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
            entries.add(entry)
    for entry in entries:
        with contextlib.suppress(OSError):
            entry.unlink()

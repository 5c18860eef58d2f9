"""The files of one checkpoint: notes as JSON, a NumPy archive from each process, and a checksum beside each file."""

from __future__ import annotations

import contextlib
import functools
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs.io import files
from jaxgs.train.run import hosts
from jaxgs.train.run.checkpoints import blocks
from jaxgs.train.run.checkpoints.blocks import Damaged, Stored

VERSION = 2
NOTES = "notes/metadata"  # in every version, so that any release can tell which one it has met


def storable(leaves: dict[str, Any]) -> dict[str, Any]:
    """The leaves as arrays for `write`. Raises for one that could not be read back."""
    arrays = {name: leaf if _on_a_mesh(leaf) else np.asarray(leaf) for name, leaf in leaves.items()}
    for name, array in arrays.items():
        if not (jnp.issubdtype(array.dtype, np.number) or array.dtype == bool):
            raise ValueError(f"a checkpoint's arrays must hold numbers, but {name} holds {array.dtype}")
    return arrays


def write(folder: Path, arrays: dict[str, Any], notes: dict[str, Any]) -> None:
    """Writes this process's share: its shards of the arrays on a mesh, and for process 0 all the rest."""
    own: dict[str, Any] = {}
    for name, array in arrays.items():
        if _on_a_mesh(array):
            shards = (shard for shard in array.addressable_shards if shard.replica_id == 0)
            own |= {f"{name}@{json.dumps(blocks.bounds_of(shard.index, array.shape))}": shard.data for shard in shards}
        elif hosts.leads():
            own[f"{name}@{json.dumps(blocks.whole(array.shape))}"] = array
    with _with_checksum(folder / _archive(jax.process_index())) as file:
        np.savez(file, **own)
    if hosts.leads():
        types = {name: [array.shape, array.dtype.name] for name, array in arrays.items()}
        content = {"format_version": VERSION, "processes": jax.process_count(), "arrays": types, "notes": notes}
        with _with_checksum(folder / NOTES) as file:
            file.write(json.dumps(content).encode())


def read_notes(folder: Path) -> dict[str, Any]:
    """The JSON file of a checkpoint of any version, checked against its checksum if it has one."""
    if _checksum_file(folder / NOTES).exists():
        _verify(folder, NOTES)
    with _reading(NOTES):
        content = json.loads((folder / NOTES).read_bytes())
        return {"format_version": content["format_version"], **content}


def read(folder: Path, content: dict[str, Any], stack: contextlib.ExitStack) -> dict[str, Stored]:
    """The arrays, which can be read until `stack` closes. The processes share the work of checking the files."""
    _verify(folder, NOTES)
    archives = [_archive(process) for process in range(content["processes"])]
    for name in archives[jax.process_index() :: jax.process_count()]:
        _verify(folder, name)
    stored = {name: Stored(tuple(shape), jnp.dtype(dtype), []) for name, (shape, dtype) in content["arrays"].items()}
    for name in archives:
        with _reading(name):
            archive = stack.enter_context(np.load(folder / name))
            for key in archive:
                array, _, bounds = key.rpartition("@")
                stored[array].blocks.append((json.loads(bounds), functools.partial(archive.__getitem__, key)))
    return stored


def _on_a_mesh(array: Any) -> bool:
    return isinstance(getattr(array, "sharding", None), jax.NamedSharding)


def _archive(process: int) -> str:
    return f"arrays/{process}.npz"


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


@contextlib.contextmanager
def _with_checksum(path: Path) -> Iterator[Any]:
    path.parent.mkdir(exist_ok=True)
    with files.replacing(path) as file:
        yield file
    with files.replacing(_checksum_file(path)) as file:
        file.write(f"{files.checksum(path)}  {path.name}\n".encode())  # as `sha256sum` writes it


def _verify(folder: Path, name: str) -> None:
    with _reading(f"{name} or its checksum"):
        intact = _checksum_file(folder / name).read_bytes().startswith(files.checksum(folder / name).encode())
    if not intact:
        raise Damaged(f"{name} does not match its checksum")


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise Damaged(f"cannot read {what}: {getattr(error, 'strerror', None) or error}") from error

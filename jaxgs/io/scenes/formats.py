"""The table of scene formats. `load`, `save`, the sidecars, the commands' help and the tests all follow it."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jaxgs.io.scenes import compressed_ply, csv, gltf, gltf_files, ply, sog, sog_writer, splat, spz
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.ply_tables import Tables


class Format(NamedTuple):
    """A row of the table. Readers and writers add a line to their last argument for each thing that they leave out."""

    description: str  # completes "it is ..."
    read: Callable[[Path, list[str]], Contents]
    write: Callable[[BinaryIO, Contents, list[str]], None] | None = None
    rounding: str | None = None  # completes "This format ...". None says that writing keeps every value
    signatures: tuple[bytes, ...] = ()  # how such a file starts; a file with another extension must not
    has_comments: bool = True  # without them it records neither antialiasing, nor the primitive, nor the up direction
    is_generic: bool = False  # whether most files with this extension are no scenes


def _read_ply(path: Path, notes: list[str]) -> Contents:
    """The header tells the two layouts apart, since compressed files are often named `.ply`."""
    with path.open("rb") as file:
        tables = Tables(file)
        return (compressed_ply.read if compressed_ply.matches(tables) else ply.read)(tables, notes)


_PLY_STARTS = (b"ply\n", b"ply\r")
_ZIP_STARTS = (b"PK\x03\x04",)
_write_glb = functools.partial(gltf.write, binary=True)
_write_gltf = functools.partial(gltf.write, binary=False)

FORMATS = {
    ".ply": Format("a PLY file", _read_ply, ply.write, None, _PLY_STARTS),
    ".compressed.ply": Format("a PLY file", _read_ply, compressed_ply.write, compressed_ply.ROUNDING, _PLY_STARTS),
    ".splat": Format("a .splat file", splat.read, splat.write, splat.ROUNDING, has_comments=False),
    ".spz": Format("an SPZ or other gzip file", spz.read, spz.write, spz.ROUNDING, spz.STARTS),
    ".sog": Format("a SOG or other zip archive", sog.read, sog_writer.write, sog_writer.ROUNDING, _ZIP_STARTS),
    ".zip": Format("a zipped SOG folder", sog.read, signatures=_ZIP_STARTS, is_generic=True),
    ".json": Format("the index of a SOG folder", sog.read, is_generic=True),
    ".html": Format("a web page that holds a SOG", sog.read, is_generic=True),
    ".glb": Format("a binary glTF file", gltf.read, _write_glb, gltf.ROUNDING, (gltf_files.MAGIC,)),
    ".gltf": Format("a glTF file", gltf.read, _write_gltf, gltf.ROUNDING),
    ".csv": Format("a table in text", csv.read),
}
WRITABLE = [extension for extension, row in FORMATS.items() if row.write]
SCENE_EXTENSIONS = [extension for extension, row in FORMATS.items() if not row.is_generic]

_LFS_POINTER = b"version https://git-lfs"
_WEB_PAGE_STARTS = (b"<!DOCTYPE", b"<!doctype", b"<html")


def extension_of(path: str | os.PathLike[str]) -> str:
    """The longest extension of the table that the name has, or else its last suffix. It is in lower case."""
    name = Path(path).name.lower()
    return max(filter(name.endswith, FORMATS), key=len, default=Path(name).suffix)


def for_writing(path: str | os.PathLike[str]) -> Format:
    """The format that `save` writes to `path`."""
    if (extension := extension_of(path)) not in WRITABLE:
        raise ValueError(f"{path}: cannot write this extension: use one of {', '.join(WRITABLE)}")
    return FORMATS[extension]


def for_reading(path: Path) -> Format:
    """The format that the extension names. It raises if the file's first bytes show that it is something else."""
    if path.is_dir():
        return FORMATS[".sog"]
    extension = extension_of(path)
    with path.open("rb") as file:
        start = file.read(32)
    fitting = [other for other, row in FORMATS.items() if start.startswith(row.signatures)]
    if fitting and extension not in fitting:
        raise ValueError(f"wrong extension: it is {FORMATS[fitting[0]].description}, so needs {' or '.join(fitting)}")
    if start.startswith(_LFS_POINTER):
        raise ValueError("it is a Git LFS pointer to a file that was not downloaded")
    if start.startswith(_WEB_PAGE_STARTS) and extension != ".html":
        raise ValueError("it is a web page")  # most often a failed download, so there is no advice to rename it
    if extension not in FORMATS:
        raise ValueError(f"unknown extension {extension!r}: jaxgs reads {', '.join(FORMATS)} and SOG folders")
    if not start:
        raise ValueError("the file is empty")
    return FORMATS[extension]

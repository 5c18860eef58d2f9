"""A capture in one file, a zip archive or a video. It is unpacked once, into a folder beside it."""

import contextlib
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxgs.io import files
from jaxgs.io.captures import colmap, finding, transforms_json, video

MAX_BYTES, MAX_ENTRIES = 200 * 10**9, 500_000
MAX_RATIO = 200  # of unpacked to packed bytes, beyond the first gigabyte; photos hardly shrink at all
_SOURCE = ".jaxgs-source"  # holds the checksum of the file that the folder came from
_OWN_FOLDERS = ("images", "sparse", "colmap")
_MOST_PREVIEWS = 2  # pictures beside a capture's folder; more could be posed themselves
_POSE_FILES = ("transforms*.json", "cameras.bin", "cameras.txt")
_UTF8_FLAG = 1 << 11


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in (".zip", *video.EXTENSIONS) and path.is_file()


def unpacked(path: Path, report: Callable[[str], Any] = lambda stage: None) -> Path:
    """The folder with the content of a zip archive or a video's best frames. Any other path is returned as it is."""
    if not is_packed(path):
        return path
    is_zip = path.suffix.lower() == ".zip"
    folder, checksum = path.with_name(f"{path.stem}-{'unzipped' if is_zip else 'frames'}"), files.checksum(path)
    if not folder.exists():
        report(f"Unpacking {path} into {folder}")
        try:
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=path.parent) as work:
                (draft := Path(work, "whole")).mkdir()
                (_unzip if is_zip else video.extract)(path, draft)
                (draft / _SOURCE).write_text(checksum)
                draft.rename(folder)
        except OSError as error:
            raise OSError(f"{path}: cannot unpack it into {folder}: {error.strerror or error}") from None
    elif not (folder / _SOURCE).is_file() or (folder / _SOURCE).read_text() != checksum:
        raise FileExistsError(f"{folder}: it was not unpacked from {path.name} as that is now: move it away")
    return _capture_in(folder)


def _capture_in(folder: Path) -> Path:
    """An archive usually holds the capture's folder, perhaps beside a README, a preview or a folder of documents."""
    inside = [path for path in folder.glob("[!.]*") if path.is_dir()]
    if (
        any(path.name in _OWN_FOLDERS for path in inside)
        or colmap.find_models(folder)
        or transforms_json.find_files(folder)
        or sum(map(_is_photo, folder.glob("[!.]*"))) > _MOST_PREVIEWS
    ):
        return folder
    if len(inside) > 1:
        inside = [path for path in inside if any(map(_is_photo, path.rglob("[!.]*")))]
    if len(inside) > 1:
        inside = [path for path in inside if any(any(path.rglob(pattern)) for pattern in _POSE_FILES)]
        if len(inside) > 1:
            raise ValueError(f"{folder}: it holds {len(inside)} captures: give one of them, such as {min(inside)}")
    return _capture_in(inside[0]) if inside else folder


def _is_photo(path: Path) -> bool:
    return path.suffix.lower() in finding.PHOTO_EXTENSIONS


def _unzip(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.filename.startswith("__MACOSX/")]
            _check(path, entries, folder)
            for entry in entries:
                entry.filename = _name(entry)
                archive.extract(entry, folder)
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, RuntimeError) as error:
        raise ValueError(f"{path}: cannot unpack it: {error}") from None


def _name(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, which zipfile takes for code page 437. Old Windows tools write \\ for /."""
    name = entry.filename
    if not entry.flag_bits & _UTF8_FLAG:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode("utf-8")
    return name.replace("\\", "/")


def _check(path: Path, entries: list[zipfile.ZipInfo], folder: Path) -> None:
    """zipfile never reads more of an entry than its header promises, so the headers bound the whole."""
    if len(entries) > MAX_ENTRIES:
        raise ValueError(f"{path}: it holds {len(entries):,} files, past the limit of {MAX_ENTRIES:,}")
    for entry in entries:
        if re.search(r"^([/\\]|[a-zA-Z]:)|(^|[/\\])\.\.([/\\]|$)", entry.filename):
            raise ValueError(f"{path}: it names a path outside itself: {entry.filename!r:.200}")
    total, limit = sum(entry.file_size for entry in entries), min(MAX_BYTES, 10**9 + MAX_RATIO * path.stat().st_size)
    if total > limit:
        raise ValueError(
            f"{path}: it would expand to {total / 1e9:,.1f} GB, past the limit of {limit / 1e9:,.1f} GB for its size"
        )
    if total > (free := shutil.disk_usage(folder).free):
        raise OSError(f"it would expand to {total / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free")

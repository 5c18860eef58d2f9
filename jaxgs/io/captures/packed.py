"""A capture in one file, a zip archive or a video. It is unpacked once, into a folder beside it."""

import contextlib
import lzma
import re
import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxgs.io import files
from jaxgs.io.captures import colmap, finding, transforms_json, video

MAX_BYTES = 200 * 10**9
MAX_ENTRIES = 500_000
MAX_RATIO = 200  # of unpacked to packed bytes, beyond the first gigabyte; photos hardly shrink at all
_SOURCE = ".jaxgs-source"  # holds the checksum of the file that the folder came from
_NOTE = ".jaxgs-note"  # tells what a damaged video has lost, each time that its frames are used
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
    folder = _folder_for(path)
    checksum = files.checksum(path)
    if not folder.exists():
        report(f"Unpacking {path} into {folder}")
        try:
            with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=path.parent) as work:
                (draft := Path(work, "whole")).mkdir()
                if is_zip:
                    _unzip(path, draft)
                elif note := video.extract(path, draft):
                    (draft / _NOTE).write_text(note)
                (draft / _SOURCE).write_text(checksum)
                draft.rename(folder)
        except OSError as error:
            raise OSError(f"{path}: cannot unpack it into {folder}: {error.strerror or error}") from None
    elif not (folder / _SOURCE).is_file() or (folder / _SOURCE).read_text() != checksum:
        raise FileExistsError(f"{folder}: it was not unpacked from {path.name} as that is now: move it away")
    if not is_zip and (folder / _NOTE).is_file():
        warnings.warn(f"{path}: {(folder / _NOTE).read_text()}", files.FormatWarning, stacklevel=1)
    videos = [file for file in folder.rglob("[!.]*") if file.suffix.lower() in video.EXTENSIONS]
    if len(videos) == 1 and _photos_under(folder) == _photos_under(_folder_for(videos[0])):  # it has no other photos
        return unpacked(videos[0], report)
    return _capture_in(folder)


def _folder_for(path: Path) -> Path:
    return path.with_name(f"{path.stem}-{'unzipped' if path.suffix.lower() == '.zip' else 'frames'}")


def _capture_in(folder: Path) -> Path:
    """An archive usually holds the capture's folder, perhaps beside a README, previews or a folder of documents."""
    if colmap.find_models(folder) or transforms_json.find_files(folder):
        return folder
    inside = [path for path in folder.glob("[!.]*") if path.is_dir()]
    posed = [path for path in inside if _photos_under(path) and any(any(path.rglob(name)) for name in _POSE_FILES)]
    if len(posed) > 1:
        raise ValueError(f"{folder}: it holds {len(posed)} captures: give one of them, such as {min(posed)}")
    if posed:
        return _capture_in(posed[0])
    if any(path.name in _OWN_FOLDERS for path in inside) or sum(map(_is_photo, folder.glob("[!.]*"))) > _MOST_PREVIEWS:
        return folder
    if len(inside) > 1:
        holding = [path for path in inside if _photos_under(path)]
        inside = [path for path in holding if _photos_under(path) > _MOST_PREVIEWS] or holding
    return _capture_in(inside[0]) if len(inside) == 1 else folder


def _photos_under(folder: Path) -> int:
    return sum(map(_is_photo, folder.rglob("[!.]*")))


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
    total = sum(entry.file_size for entry in entries)
    limit = min(MAX_BYTES, 10**9 + MAX_RATIO * path.stat().st_size)
    if total > limit:
        raise ValueError(
            f"{path}: it would expand to {total / 1e9:,.1f} GB, past the limit of {limit / 1e9:,.1f} GB for its size"
        )
    if total > (free := shutil.disk_usage(folder).free):
        raise OSError(f"it would expand to {total / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free")

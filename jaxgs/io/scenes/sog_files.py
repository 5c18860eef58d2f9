"""Where a SOG scene's JSON and images are: in a folder, in a zip, or in a zip within a viewer's web page."""

import contextlib
import functools
import html.parser
import io
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxgs.io.scenes import json_values, linked_files

META = "meta.json"
INDEX = "lod-meta.json"  # of a streamed scene, whose parts each have a meta.json
MAX_META_BYTES = 1 << 22
MAX_INDEX_BYTES = 1 << 26
MAX_IMAGE_BYTES = 1 << 28  # above four raw bytes for each Gaussian of the largest scene

# What zipfile raises for a damaged, encrypted or unsupported archive.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, OverflowError)

Fetch = Callable[[str, int], bytes]  # reads the file of that name, unless it has more than that many bytes


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Any], Fetch]]:
    """The scene's `meta.json` or index, and a function that reads a file that it names."""
    if path.is_dir() or path.suffix.lower() == ".json":
        top = _top_of_folder(path) if path.is_dir() else path
        linked_files.check_size(top.name, top.stat().st_size, _limit(top.name))
        yield json_values.parse(top.read_bytes(), top.name), functools.partial(_from_folder, top)
        return
    with _zip_of_page(path) if path.suffix.lower() == ".html" else path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
        except _ZIP_ERRORS as error:
            raise ValueError(f"truncated, damaged or no SOG archive: {error}") from None
        folder, name = posixpath.split(_top_of_zip(archive))
        fetch = within(folder, functools.partial(_from_zip, archive))
        yield json_values.parse(fetch(name, _limit(name)), name), fetch


def within(folder: str, fetch: Fetch) -> Fetch:
    """Reads names relative to a subfolder."""
    return lambda name, limit: fetch(posixpath.normpath(posixpath.join(folder, linked_files.inside(name))), limit)


def _limit(name: str) -> int:
    return MAX_INDEX_BYTES if name == INDEX else MAX_META_BYTES


def _top_of_folder(folder: Path) -> Path:
    for name in (META, INDEX):
        if (folder / name).is_file():
            return folder / name
    raise ValueError(f"a folder with no {META} or {INDEX}, so no SOG scene")


def _top_of_zip(archive: zipfile.ZipFile) -> str:
    # People zip the folder as often as its content.
    indexes, metas = ([n for n in archive.namelist() if posixpath.basename(n) == top] for top in (INDEX, META))
    if len(indexes or metas) != 1:
        raise ValueError(f"a SOG archive has one {META}, but this has {len(metas)}")
    return (indexes or metas)[0]


def _from_folder(top: Path, name: str, limit: int) -> bytes:
    path = linked_files.find(top, name)
    linked_files.check_size(name, path.stat().st_size, limit)
    return path.read_bytes()


def _from_zip(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise ValueError(f"the file {name!r} is missing")
    member = archive.getinfo(name)
    linked_files.check_size(name, member.file_size, limit)
    # zipfile bounds what it expands at a time for these two methods only.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name!r} is neither stored nor deflated")
    try:
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    except _ZIP_ERRORS as error:
        raise ValueError(f"{name!r} is damaged or truncated: {error}") from None


class _ViewerPage(html.parser.HTMLParser):
    """Collects the JSON with which a page starts the SuperSplat viewer."""

    settings = ""
    _is_inside = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_inside = tag == "script" and ("id", "sse-bootstrap") in attrs

    def handle_endtag(self, tag: str) -> None:
        self._is_inside = False

    def handle_data(self, data: str) -> None:
        if self._is_inside:
            self.settings += data


def _zip_of_page(path: Path) -> BinaryIO:
    page = _ViewerPage()
    page.feed(path.read_text("utf-8", "replace"))
    if not page.settings:
        raise ValueError("it is a web page, but no viewer that splat-transform wrote, or a truncated one")
    uri = json_values.parse(page.settings, "the viewer's script").get("contentUrl")
    return io.BytesIO(linked_files.read_uri(path, json_values.checked(uri, str, "contentUrl")))

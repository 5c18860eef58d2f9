"""The items of a HEIF file (ISO/IEC 23008-12): its pictures, their tiles and their metadata.

FFmpeg reads these too, but PyAV does not pass on which tiles make a photo, how it is turned, or its EXIF tags.
"""

import collections
import io
from collections.abc import Iterator
from typing import IO


class Fields:
    """Reads the fields of a box one after another."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def take(self, size: int) -> bytes:
        start = self._at
        self._at += size
        if not start <= self._at <= len(self._data):
            raise ValueError("it is damaged or cut short")
        return self._data[start : self._at]

    def number(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "big", signed=signed)

    def version(self) -> int:
        """Reads the version and the flags that many boxes start with."""
        return self.take(4)[0]

    def boxes(self) -> Iterator[tuple[bytes, bytes]]:
        """The type and the content of each box in the rest of the data."""
        while (left := len(self._data) - self._at) > 0:
            size = self.number(4)
            kind = self.take(4)
            yield kind, self.take(self.number(8) - 16 if size == 1 else (size or left) - 8)


class Items:
    """What the file's `meta` box says of each item, by the item's number."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file.read()
        meta = Fields(next((content for kind, content in Fields(self._file).boxes() if kind == b"meta"), b""))
        meta.version()
        boxes = dict(meta.boxes())
        primary = Fields(boxes[b"pitm"])
        self.primary = primary.number(4 if primary.version() else 2)
        self.kinds = dict(_kinds(Fields(boxes[b"iinf"])))
        self.properties = _properties(Fields(boxes[b"iprp"]))
        self._places = dict(_places(Fields(boxes[b"iloc"])))
        self._references = list(_references(Fields(boxes[b"iref"]))) if b"iref" in boxes else []
        self._inline = boxes.get(b"idat", b"")

    def data(self, item: int) -> bytes:
        is_inline, extents = self._places[item]
        source = self._inline if is_inline else self._file
        data = io.BytesIO()
        for start, size in extents:
            if start + size > len(source) or data.tell() > len(source):
                raise ValueError("it is damaged or cut short")
            data.write(source[start : start + size if size else None])
        return data.getvalue()

    def property(self, item: int, kind: bytes, start: bytes = b"") -> bytes:
        """The content of the item's first property of that kind that begins with `start`, or else no bytes."""
        contents = (content for each, content in self.properties[item] if each == kind and content.startswith(start))
        return next(contents, b"")

    def targets(self, item: int, kind: bytes) -> list[int]:
        """The items that `item` refers to in that way, in order."""
        return [target for each, source, target in self._references if (each, source) == (kind, item)]

    def sources(self, item: int, kind: bytes) -> list[int]:
        """The items that refer to `item` in that way."""
        return [source for each, source, target in self._references if (each, target) == (kind, item)]


def _kinds(box: Fields) -> Iterator[tuple[int, bytes]]:
    box.number(4 if box.version() else 2)  # the count of entries
    for _, content in box.boxes():
        entry = Fields(content)
        item = entry.number(4 if entry.version() > 2 else 2)
        entry.number(2)  # its protection
        yield item, entry.take(4)


def _properties(box: Fields) -> dict[int, list[tuple[bytes, bytes]]]:
    """The type and content of each item's properties, in the order in which they apply."""
    (_, container), *associations = box.boxes()
    listed = list(Fields(container).boxes())
    properties: dict[int, list[tuple[bytes, bytes]]] = collections.defaultdict(list)
    for table in (Fields(content) for kind, content in associations if kind == b"ipma"):
        version = table.number(1)
        flags = table.number(3)
        index_size, index_bits = (2, 0x7FFF) if flags & 1 else (1, 0x7F)
        for _ in range(table.number(4)):
            item = table.number(4 if version else 2)
            indices = [table.number(index_size) & index_bits for _ in range(table.number(1))]
            properties[item] += [listed[index - 1] for index in indices if index]
    return properties


def _places(box: Fields) -> Iterator[tuple[int, tuple[bool, list[tuple[int, int]]]]]:
    """For each item: whether its data lies in the `idat` box, and the start and size of each of its parts."""
    version = box.version()
    offset_size, length_size = divmod(box.number(1), 16)
    base_size, index_size = divmod(box.number(1), 16)
    item_size = 4 if version > 1 else 2
    for _ in range(box.number(item_size)):
        item = box.number(item_size)
        is_inline = version > 0 and box.number(2) == 1
        box.number(2)  # the file that holds it, which is this one
        base = box.number(base_size)
        extents = []
        for _ in range(box.number(2)):
            box.number(index_size if version else 0)
            extents.append((base + box.number(offset_size), box.number(length_size)))
        yield item, (is_inline, extents)


def _references(box: Fields) -> Iterator[tuple[bytes, int, int]]:
    """The type, the source and the target of each reference between items."""
    item_size = 4 if box.version() else 2
    for kind, content in box.boxes():
        entry = Fields(content)
        source = entry.number(item_size)
        for _ in range(entry.number(2)):
            yield kind, source, entry.number(item_size)

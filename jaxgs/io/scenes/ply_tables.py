"""The PLY container: a text header, then one table for each element, as NumPy structured arrays."""

import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

import numpy as np

MAX_HEADER_BYTES = 1 << 20
BLOCK_BYTES = 1 << 20  # a block stays in the cache while its columns are picked apart

_TYPES = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "double": "float64",
}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


@dataclasses.dataclass
class Element:
    count: int
    properties: dict[str, np.dtype] = dataclasses.field(default_factory=dict)
    has_lists: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(list(self.properties.items()))


class Tables:
    """Reads the header of an open PLY file at once, and its tables on request."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.elements: dict[str, Element] = {}
        self.comments: list[str] = []
        self._format = ""
        self._read_header()
        self._start = file.tell()
        self._size = file.seek(0, io.SEEK_END) - self._start

    def require(self, name: str, properties: Iterable[str]) -> Element:
        """The element `name`, after checking that it has `properties` and that the file is long enough."""
        if name not in self.elements:
            raise ValueError(f"the PLY header has no {name} element")
        element = self.elements[name]
        if missing := [wanted for wanted in properties if wanted not in element.properties]:
            raise ValueError(f"the {name} element lacks {', '.join(missing)}")
        if any(other.has_lists and other.count for other in [*self._before(name), element]):
            raise ValueError(f"list properties in or before the {name} element are not supported")
        self._check_size()
        return element

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        """The rows of an element, in order, a megabyte or so at a time."""
        element = self.require(name, [])
        step = max(1, BLOCK_BYTES // max(1, element.dtype.itemsize))
        sizes = (min(step, element.count - start) for start in range(0, element.count, step))
        if self._format == "ascii":
            return self._text_blocks(name, sizes)
        self._file.seek(self._start + sum(other.count * other.dtype.itemsize for other in self._before(name)))
        return (np.frombuffer(self._file.read(n * element.dtype.itemsize), element.dtype, n) for n in sizes)

    def read(self, name: str) -> np.ndarray:
        """All rows of an element."""
        dtype = self.require(name, []).dtype
        return np.concatenate([np.empty(0, dtype), *self.blocks(name)])

    def _before(self, name: str) -> list[Element]:
        return list(self.elements.values())[: list(self.elements).index(name)]

    def _text_blocks(self, name: str, sizes: Iterable[int]) -> Iterator[np.ndarray]:
        self._file.seek(self._start)
        skipped = sum(other.count for other in self._before(name))
        lines = itertools.islice((line for line in self._file if line.strip()), skipped, None)
        element = self.elements[name]
        done = 0
        for size in sizes:
            # Windows prints some NaNs with a suffix.
            block = [line.replace(b"nan(ind)", b"nan") for line in itertools.islice(lines, size)]
            if len(block) < size:
                raise ValueError(f"truncated: it holds {done + len(block)} of {element.count} {name} rows")
            try:
                yield np.loadtxt(block, element.dtype, comments=None, ndmin=1, encoding="latin-1")
            except ValueError as error:
                reason = str(error).partition("; use")[0]  # the rest is advice on calling NumPy
                raise ValueError(f"bad or truncated {name} rows from row {done} on: {reason}") from None
            done += size
        if name == list(self.elements)[-1] and next(lines, None):
            raise ValueError(f"it holds more than the {element.count} {name} rows that its header promises")

    def _check_size(self) -> None:
        elements = self.elements.values()
        if self._format == "ascii":  # a value takes at least a digit and a space
            needed = sum(2 * element.count * len(element.properties) for element in elements) - 1
        else:
            needed = sum(element.count * element.dtype.itemsize for element in elements)
        if needed > self._size:
            raise ValueError(f"truncated: the header promises {needed} bytes of data, but {self._size} follow")
        exact = self._format != "ascii" and not any(element.has_lists for element in elements)
        if exact and not self._is_padding(self._size - needed):
            raise ValueError(f"damaged: the header promises {needed} bytes of data, but {self._size} follow")

    def _is_padding(self, spare: int) -> bool:
        """Whether the last `spare` bytes are harmless, and no sign of a wrong count or of a copy as text."""
        if spare >= max(element.dtype.itemsize for element in self.elements.values()):
            return False
        # A copy as text adds a CR to each LF, in the data as in the header, and so shifts the rows.
        self._file.seek(self._start - 2)
        if self._file.read(2) != b"\r\n":
            return True
        self._file.seek(-spare, io.SEEK_END)
        return not self._file.read().strip()

    def _read_header(self) -> None:
        lines = self._header_lines()
        first = next(lines)
        if first[:1] == ["ply"] and "end_header" in first:
            raise ValueError("the lines of the PLY header must end in LF or CRLF, not in CR alone")
        if first != ["ply"]:
            raise ValueError("not a PLY file: its first line is not 'ply'")
        element = None
        for words in lines:
            match words:
                case [] | ["comment" | "obj_info", *_]:
                    self.comments.append(" ".join(words[1:]))
                case ["format", name, version] if not self._format:
                    if name not in _BYTE_ORDERS or version not in ("1", "1.0"):
                        raise ValueError(f"unknown PLY format or version {' '.join(words[1:])[:80]!r}")
                    self._format = name
                case _ if not self._format:
                    raise ValueError("the PLY header has no format line")
                case ["element", name, count] if count.isdecimal() and name not in self.elements:
                    element = self.elements[name] = Element(int(count))
                case ["property", "list", _, _, _] if element:
                    element.has_lists = True
                case ["property", kind, name] if element and _TYPES.get(kind, kind) in _TYPES.values():
                    if name in element.properties:
                        raise ValueError(f"the PLY header names the property {name[:80]!r} twice")
                    dtype = np.dtype(_TYPES.get(kind, kind))
                    if self._format == "ascii" and dtype.kind == "f":
                        dtype = np.dtype(np.float64)  # text may have more digits than the type that it declares
                    element.properties[name] = dtype.newbyteorder(_BYTE_ORDERS[self._format])  # type: ignore[arg-type]
                case ["end_header"]:
                    return
                case _:
                    raise ValueError(f"bad or truncated line in the PLY header: {' '.join(words)[:80]!r}")

    def _header_lines(self) -> Iterator[list[str]]:
        while line := self._file.readline(MAX_HEADER_BYTES):
            yield line.decode("utf-8-sig", "replace").split()
            if self._file.tell() >= MAX_HEADER_BYTES:
                raise ValueError(f"the PLY header is longer than the limit of {MAX_HEADER_BYTES} bytes")
        raise ValueError("truncated: the PLY header has no end_header line")


def write_header(
    file: BinaryIO, elements: Mapping[str, tuple[int, str, Iterable[str]]], comments: Iterable[str] = ()
) -> None:
    """Writes a little-endian header. Each element is a count, one PLY type and its properties' names."""
    lines = ["ply", "format binary_little_endian 1.0", *(f"comment {text}" for text in comments)]
    for element, (count, kind, names) in elements.items():
        lines += [f"element {element} {count}", *(f"property {kind} {name}" for name in names)]
    file.write("\n".join([*lines, "end_header", ""]).encode())


def columns(table: np.ndarray, names: Iterable[str], dtype: type = np.float32) -> np.ndarray:
    """The named columns of a table side by side."""
    return np.stack([table[name] for name in names], axis=1, dtype=dtype, casting="unsafe")


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]

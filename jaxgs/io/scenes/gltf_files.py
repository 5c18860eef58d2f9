"""The glTF 2.0 container: JSON that describes arrays in binary buffers, as `.gltf` text or in one `.glb` file."""

import base64
import json
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxgs.io.scenes import json_values, linked_files, packing
from jaxgs.io.scenes.json_values import checked, member, whole

MAGIC = b"glTF"

_HEADER = struct.Struct("<4sII")
_CHUNK = struct.Struct("<I4s")
_JSON = b"JSON"
_BINARY = b"BIN\0"
_FLOAT = 5126
_VERTEX_DATA = 34962
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", _FLOAT: "<f4"}
_TYPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}


class Document:
    """A file's JSON, and checked access to its arrays. Buffers are read on first use."""

    def __init__(self, path: Path) -> None:
        self._path = path
        content = path.read_bytes()
        text, self._binary = _split_glb(content) if path.suffix.lower() == ".glb" else (content, None)
        self.root = json_values.parse(text, "the glTF text")
        self._buffers: dict[int, memoryview] = {}
        version = member(member(self.root, "asset", dict), "version", str)
        if not version.startswith("2."):
            raise ValueError(f"no glTF 2 file: its asset.version is {version!r:.40}")

    def item(self, collection: str, index: Any) -> dict[str, Any]:
        """An object of a top-level list, such as `"nodes"`."""
        items = member(self.root, collection, list)
        index = whole(index, f"an index into {collection}")
        if index >= len(items):
            raise ValueError(f"it refers to {collection}[{index}], but has {len(items)} of them")
        return checked(items[index], dict, f"{collection}[{index}]")

    def count(self, accessor: Any) -> int:
        """The number of rows of the accessor with this index."""
        count = whole(self.item("accessors", accessor).get("count"), "an accessor's count")
        packing.check_count(count)
        return count

    def array(self, index: Any, width: int, name: str) -> np.ndarray:
        """The `[N,width]` values of an accessor, with normalized integers as floats."""
        accessor = self.item("accessors", index)
        count = self.count(index)
        if accessor.get("type") != _TYPES[width]:
            raise ValueError(f"{name} must have the type {_TYPES[width]}, not {accessor.get('type')!r:.40}")
        dtype = _dtype(accessor)
        if "bufferView" in accessor:
            values = self._rows(accessor, count, width, dtype)
        elif "sparse" in accessor:
            values = np.zeros((count, width), dtype)
        else:
            raise ValueError(f"{name} has no data")
        if sparse := member(accessor, "sparse", dict):  # some rows are replaced
            changed = whole(sparse.get("count"), "sparse.count")
            where = member(sparse, "indices", dict)
            rows = checked_rows(self._rows(where, changed, 1, _dtype(where)), count)
            values = values.copy()
            values[rows] = self._rows(member(sparse, "values", dict), changed, width, dtype)
        if dtype.kind != "f" and member(accessor, "normalized", bool):
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _rows(self, place: dict[str, Any], count: int, width: int, dtype: np.dtype) -> np.ndarray:
        view = self.item("bufferViews", place.get("bufferView"))
        start = whole(view.get("byteOffset", 0), "byteOffset")
        length = whole(view.get("byteLength"), "byteLength")
        content = self._buffer(whole(view.get("buffer"), "a view's buffer"))[start : start + length]
        row_bytes = width * dtype.itemsize
        offset = whole(place.get("byteOffset", 0), "byteOffset")
        stride = whole(view.get("byteStride", row_bytes), "byteStride")
        if not row_bytes <= stride <= 252:
            raise ValueError(f"byteStride must be from {row_bytes} to 252, got {stride}")
        if (needed := offset + (max(count, 1) - 1) * stride + row_bytes) > len(content):
            raise ValueError(f"truncated or damaged: an accessor needs {needed} bytes, but its view has {len(content)}")
        return np.ndarray((count, width), dtype, content, offset, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            buffer = self.item("buffers", index)
            if uri := member(buffer, "uri", str):
                content = memoryview(linked_files.read_uri(self._path, uri))
            elif index == 0 and self._binary is not None:
                content = self._binary
            else:
                raise ValueError(f"buffers[{index}] has no data")
            if len(content) < (promised := whole(buffer.get("byteLength"), "byteLength")):
                raise ValueError(f"truncated: buffers[{index}] promises {promised} bytes, but has {len(content)}")
            self._buffers[index] = content
        return self._buffers[index]


def checked_rows(indices: np.ndarray, count: int) -> np.ndarray:
    """`[N,1]` indices as `[N]`, after checking that they point into `count` rows."""
    if indices.dtype.kind != "u" or (indices >= count).any():
        raise ValueError(f"damaged: indices must be unsigned integers below {count}")
    return indices[:, 0]


def _dtype(accessor: dict[str, Any]) -> np.dtype:
    code = whole(accessor.get("componentType"), "componentType")
    if code not in _COMPONENTS:
        raise ValueError(f"unknown componentType {code}")
    return np.dtype(_COMPONENTS[code])


def _split_glb(content: bytes) -> tuple[bytes, memoryview | None]:
    """The JSON chunk, and the binary one if there is one."""
    if not content.startswith(MAGIC):
        raise ValueError("no GLB file: it does not start with glTF")
    if len(content) < _HEADER.size:
        raise ValueError("truncated: it ends within the GLB header")
    _, version, length = _HEADER.unpack_from(content)
    if version != 2:
        raise ValueError(f"unknown GLB version {version}: jaxgs reads 2")
    if length > len(content):
        raise ValueError(f"truncated: the header promises {length} bytes, but the file has {len(content)}")
    chunks: dict[bytes, memoryview] = {}
    start = _HEADER.size
    while start + _CHUNK.size <= length and len(chunks) < 2:  # any later chunks belong to extensions
        size, kind = _CHUNK.unpack_from(content, start)
        start += _CHUNK.size + size
        if start > length or (not chunks and kind != _JSON) or kind in chunks:
            raise ValueError("damaged: its chunks must be JSON and then binary data, and fit the file")
        chunks[kind] = memoryview(content)[start - size : start]
    return bytes(chunks.get(_JSON, b"")), chunks.get(_BINARY)


def write(file: BinaryIO, root: dict[str, Any], arrays: list[np.ndarray], *, binary: bool) -> None:
    """Writes `root` with a float accessor for each `[N,width]` array, as a GLB or as text that embeds the data."""
    views = []
    accessors = []
    size = 0
    for index, array in enumerate(arrays):
        views.append({"buffer": 0, "byteOffset": size, "byteLength": 4 * array.size, "target": _VERTEX_DATA})
        shape = {"componentType": _FLOAT, "count": len(array), "type": _TYPES[array.shape[1]]}
        accessors.append({"bufferView": index, **shape})
        size += 4 * array.size
    # glTF requires the bounds of the positions, which come first.
    accessors[0] |= {"min": arrays[0].min(axis=0).tolist(), "max": arrays[0].max(axis=0).tolist()}
    buffer: dict[str, Any] = {"byteLength": size}
    root = root | {"accessors": accessors, "bufferViews": views, "buffers": [buffer]}
    pieces = (array.astype("<f4").tobytes() for array in arrays)
    if not binary:
        buffer["uri"] = "data:application/octet-stream;base64," + base64.b64encode(b"".join(pieces)).decode()
        file.write(json.dumps(root).encode())
        return
    text = json.dumps(root).encode()
    text += b" " * (-len(text) % 4)
    length = _HEADER.size + 2 * _CHUNK.size + len(text) + size
    if length >= 2**32:
        raise ValueError(f"a GLB file holds less than 4 GiB, but the scene needs {length:,} bytes")
    file.write(_HEADER.pack(MAGIC, 2, length) + _CHUNK.pack(len(text), _JSON) + text + _CHUNK.pack(size, _BINARY))
    file.writelines(pieces)

"""The binary files of a COLMAP model. Each is a count and that many records, all little-endian.

A record's length depends on its content, so nothing after a damaged one can be read, and such a file is refused.
So these readers, which are called as those of `colmap_text.py` are, add nothing to their `notes`.
"""

import contextlib
import struct
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxgs.io.captures import colmap_library
from jaxgs.io.captures.colmap_records import CameraRecord, ImageRecord, PointRecords, in_colmaps_terms

T = TypeVar("T")

_POINT = np.dtype([("number", "<u8"), ("position", "<f8", 3), ("color", "u1", 3), ("error", "<f8")])
# SphereSfM and its port to COLMAP 4 gave their model numbers that COLMAP uses for others, which have more parameters.
_FORKS_MODELS = {11: ("SPHERE", 3), 16: ("SPHERE", 3)}


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, layout: str) -> tuple:
        values = struct.unpack_from(layout, self.data, self.at)
        self.at += struct.calcsize(layout)
        return values

    def take_name(self) -> str:
        start = self.at
        self.at = self.data.index(b"\0", start) + 1
        return self.data[start : self.at - 1].decode(errors="surrogateescape")

    def skip(self, size: int) -> None:
        self.at += size


def cameras(file: Path, notes: list[str]) -> list[CameraRecord]:
    models = {model.number: (name, len(model.parameters)) for name, model in colmap_library.camera_models().items()}
    # A file fits its own length in only one of the two readings.
    with contextlib.suppress(ValueError):
        return _cameras(file, models | _FORKS_MODELS)
    return _cameras(file, models)


def _cameras(file: Path, models: dict[int, tuple[str, int]]) -> list[CameraRecord]:
    """`models` gives the name and the count of parameters for each model's number."""

    def camera(cursor: _Cursor) -> CameraRecord:
        number, kind, width, height = cursor.take("<IiQQ")
        if kind not in models:
            raise LookupError(f"the camera model with id {kind} is not supported")
        name, count = models[kind]
        return in_colmaps_terms(CameraRecord(number, name, width, height, cursor.take(f"<{count}d")))

    return _records(file, camera)


def images(file: Path, notes: list[str]) -> list[ImageRecord]:
    def image(cursor: _Cursor) -> ImageRecord:
        _, *pose, camera = cursor.take("<I7dI")
        name = cursor.take_name()
        (keypoints,) = cursor.take("<Q")
        cursor.skip(24 * keypoints)
        return ImageRecord(pose, camera, name)

    return _records(file, image)


def points(file: Path, notes: list[str]) -> PointRecords:
    layout = f"<{_POINT.itemsize}sQ"

    def point(cursor: _Cursor) -> bytes:
        fields, track_length = cursor.take(layout)
        cursor.skip(8 * track_length)
        return fields

    table = np.frombuffer(b"".join(_records(file, point)), _POINT)
    return PointRecords(table["number"], table["position"], table["color"])


def check_rigs(model: Path) -> None:
    """Raises if `rigs.bin` or `frames.bin` is cut short. Training reads neither, but the copy has then gone wrong."""

    def rig(cursor: _Cursor) -> None:
        _, sensors = cursor.take("<II")
        cursor.skip(8 if sensors else 0)  # the reference sensor, which has no pose
        for _ in range(sensors - 1):
            (has_pose,) = cursor.take("<8x?")
            cursor.skip(56 if has_pose else 0)

    def frame(cursor: _Cursor) -> None:
        (members,) = cursor.take("<64xI")
        cursor.skip(16 * members)

    for file, record in ((model / "rigs.bin", rig), (model / "frames.bin", frame)):
        if file.exists():
            _records(file, record)


def count(file: Path) -> int:
    """How many records a file says that it has."""
    with file.open("rb") as stream:
        return int.from_bytes(stream.read(8), "little")


def _records(file: Path, read_record: Callable[[_Cursor], T]) -> list[T]:
    cursor = _Cursor(file.read_bytes())
    try:
        records = [read_record(cursor) for _ in range(*cursor.take("<Q"))]
    except LookupError as error:
        raise ValueError(f"{file}: {error}") from None
    except (struct.error, ValueError, OverflowError):
        records = None
    if records is None or cursor.at != len(cursor.data):
        raise ValueError(f"{file}: the file is truncated or damaged")
    return records

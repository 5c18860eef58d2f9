"""Checks that a COLMAP model's files hold whole records, before pycolmap reads them.

pycolmap reads on past the end of a file. From a cut `cameras.bin` it makes up intrinsics, and on a
cut `points3D.bin` it allocates until memory runs out.
"""

import struct
from collections.abc import Callable
from pathlib import Path


def check_binary(model: Path, parameters: dict[int, int]) -> None:
    """`parameters` has the number of parameters for the id of each camera model."""

    def camera_end(data: bytes, at: int) -> int:
        (kind,) = struct.unpack_from("<i", data, at + 4)
        if kind not in parameters:
            raise LookupError(f"the camera model with id {kind} is not supported")
        return at + 24 + 8 * parameters[kind]

    def list_end(data: bytes, at: int, count: str, item: int) -> int:
        return at + struct.calcsize(count) + item * struct.unpack_from(count, data, at)[0]

    ends: dict[str, Callable[[bytes, int], int]] = {
        "cameras.bin": camera_end,
        "images.bin": lambda data, at: list_end(data, data.index(b"\0", at + 64) + 1, "<Q", 24),
        "points3D.bin": lambda data, at: list_end(data, at + 43, "<Q", 8),
        "frames.bin": lambda data, at: list_end(data, at + 64, "<I", 16),
    }
    for name, record_end in ends.items():
        if (model / name).exists():
            _walk(model / name, record_end)


def _walk(file: Path, record_end: Callable[[bytes, int], int]) -> None:
    data, at = file.read_bytes(), 8
    try:
        for _ in range(struct.unpack_from("<Q", data)[0]):
            at = record_end(data, at)
    except LookupError as error:
        raise ValueError(f"{file}: {error}") from None
    except (struct.error, ValueError, OverflowError):
        at = -1
    if at != len(data):
        raise ValueError(f"{file}: the file is truncated or damaged")


def check_text(model: Path, camera_models: set[str]) -> None:
    """Names what pycolmap would not: the file that starts with a byte-order mark, and an unknown camera model."""
    for name in ("cameras.txt", "images.txt", "points3D.txt"):
        with (model / name).open("rb") as file:
            if file.read(3).startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
                raise ValueError(f"{model / name}: COLMAP cannot read a byte-order mark: save it as plain UTF-8")
    for line in (model / "cameras.txt").read_text("latin-1").splitlines():
        words = line.partition("#")[0].split()
        if len(words) > 1 and words[1] not in camera_models:
            raise ValueError(f"{model / 'cameras.txt'}: the camera model {words[1][:80]} is not supported")

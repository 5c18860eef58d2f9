"""The text files of a COLMAP model. Each reader returns the good records, and counts the others in `notes`."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxgs.io.captures import clouds
from jaxgs.io.captures.capture import skipped
from jaxgs.io.captures.colmap_records import CameraRecord, ImageRecord, PointRecords, in_colmaps_terms

T = TypeVar("T")

_CAMERA = "CAMERA_ID MODEL WIDTH HEIGHT PARAMS"
_IMAGE = "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"
_POINT = "POINT3D_ID X Y Z R G B ERROR, with colours from 0 to 255"
_IMAGE_FIELDS = 10
_SAMPLE = 30  # words that tell a line of keypoints, which may have 100,000, from an image with spaces in its name
_COUNT = re.compile(r"#\s*Number of (?:cameras|images|points):\s*([0-9]{1,18})")  # in the header that COLMAP writes


class _Lines:
    """A file's lines without comments, with their numbers. Reading them also sets the other attributes."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.promised: int | None = None  # the number of records, by the header
        self.unended: int | None = None  # the number of the last line, if it has no line end

    def __iter__(self) -> Iterator[tuple[int, str]]:
        with self.file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
            for number, whole in enumerate(stream, 1):
                if "\0" in whole and number == 1:
                    raise ValueError(f"{self.file}: it is not UTF-8 text: if it is UTF-16, save it as UTF-8")
                if not whole.endswith("\n"):
                    self.unended = number
                if not (line := whole.strip()).startswith("#"):
                    yield number, line
                elif header := _COUNT.match(line):
                    self.promised = int(header[1])


def cameras(file: Path, notes: list[str]) -> list[CameraRecord]:
    return _parse(file, _camera, "cameras", _CAMERA, notes)


def images(file: Path, notes: list[str]) -> list[ImageRecord]:
    return _parse(file, _image, "images", _IMAGE, notes)


def points(file: Path, notes: list[str]) -> PointRecords:
    table = np.array(_parse(file, _point, "points", _POINT, notes), np.float64).reshape(-1, 7)
    # Colours are whole numbers up to 255, but some scripts write them as fractions of 1.
    colors = table[:, 4:]
    are_fractions = colors.max(initial=0) <= 1 and (colors % 1).any()
    return PointRecords(table[:, 0], table[:, 1:4], clouds.to_bytes(colors, 1 if are_fractions else 255))


def _parse(file: Path, parse: Callable[[str], T], what: str, fields: str, notes: list[str]) -> list[T]:
    lines = _Lines(file)
    records = []
    faults = []
    number = 0
    for number, line in _without_keypoints(lines) if fields == _IMAGE else lines:
        if not line:
            continue
        try:
            records.append(parse(line))
        except ValueError:
            fault = f"line {number} must have {fields}, got {line!r:.80}"
            if number == lines.unended:
                raise ValueError(f"{file}: the file is truncated or damaged: {fault}") from None
            faults.append(f"{file}: {fault}")
    notes += skipped(what, faults, len(records))
    listed = len(records) + len(faults)
    if lines.promised is not None and listed < lines.promised:
        lack = f"it lists {listed} of the {lines.promised} {what} that its header counts"
        if lines.unended:
            raise ValueError(f"{file}: the file is truncated: {lack}. If you removed some, correct the header")
        notes.append(f"{file}: {lack}, so it was edited or is truncated")
    # COLMAP ends every line, and a number or a name that is cut still parses. A point ends in fields that are not used.
    if lines.promised and number == lines.unended and fields != _POINT:
        notes.append(f"{file}: its last line has no line end: if the file is truncated, the last field is wrong")
    return records


def _without_keypoints(lines: _Lines) -> Iterator[tuple[int, str]]:
    """Leaves out the line of (X, Y, POINT3D_ID) that follows an image.

    It goes by what a line holds and not by its place, as some exporters write no line for an image without keypoints.
    """
    follows_image = follows_blank = False
    for number, line in lines:
        if line:
            words = line.split(maxsplit=_SAMPLE)[:_SAMPLE]
            # Ten numbers are an image with a number for a name. After a blank line, nine are one that lacks its name.
            fits = len(words) > _IMAGE_FIELDS or len(words) in ((3, 6) if follows_blank else (3, 6, 9))
            are_keypoints = fits and _are_numbers(words)
            follows_image = not (follows_image and are_keypoints)
            if follows_image:
                yield number, line
        follows_blank = not line


def _are_numbers(words: list[str]) -> bool:
    try:
        for word in words:
            float(word)
    except ValueError:
        return False
    return True


def _camera(line: str) -> CameraRecord:
    number, model, width, height, *params = line.partition("#")[0].split()
    camera = CameraRecord(int(number), model, _whole(width), _whole(height), [float(word) for word in params])
    return in_colmaps_terms(camera)


def _whole(word: str) -> int:
    """Scripts write a size as 640 or as 640.0."""
    if not float(word).is_integer():
        raise ValueError(word)
    return int(float(word))


def _image(line: str) -> ImageRecord:
    number, *pose, camera, name = line.split(maxsplit=_IMAGE_FIELDS - 1)
    if len(pose) != 7 or not number.isdecimal() or (" " in name and _are_numbers(name.split())):
        raise ValueError(line)
    return ImageRecord([float(word) for word in pose], int(camera), name)


def _point(line: str) -> tuple[float, ...]:
    number, x, y, z, red, green, blue, _ = map(float, line.split(maxsplit=8)[:8])
    if not (0 <= red <= 255 and 0 <= green <= 255 and 0 <= blue <= 255):
        raise ValueError(line)
    return number, x, y, z, red, green, blue

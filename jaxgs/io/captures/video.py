"""Sharp, well-spaced frames of a video, as a player would show them, through PyAV."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import srgb
from jaxgs.io.pictures import write_image

if TYPE_CHECKING:
    from PIL.Image import Image

EXTENSIONS = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".3gp", ".wmv")
MAX_FRAMES = 200  # all pairs of this many are still matched
MAX_LENGTH = 216_000  # frames: an hour at 60 a second
MAX_PIXEL_ASPECT = 8  # anamorphic lenses squeeze by up to 2, and thin video formats by under 3
_FEWEST_TO_CHOOSE_FROM = 4  # for each frame that is kept, so that a blurred one has a sharp neighbour
_SIDE = 512  # pixels, for measuring sharpness
_THUMBNAIL = 32  # pixels, for measuring motion
_SLACK_FRAMES, _SLACK_SECONDS = 2, 0.25  # a whole video may end this much before its stated length


def extract(path: Path, folder: Path) -> str:
    """Writes the chosen frames to `images` in `folder`, named by their numbers. Returns a note if any are lost."""
    numbers = []
    sharpness = []
    motion = []
    before = None
    with _opened(path) as video:
        for number, frame in video.frames():
            grey = frame.to_ndarray(width=_SIDE, height=_SIDE, format="gray", interpolation="AREA").astype(np.float32)
            numbers.append(number)
            sharpness.append(np.mean(np.diff(grey, 2, axis=0) ** 2) + np.mean(np.diff(grey, 2, axis=1) ** 2))
            # Noise and blur hardly show in a thumbnail, so it changes only when the view does.
            thumbnail = grey.reshape(_THUMBNAIL, -1, _THUMBNAIL, _SIDE // _THUMBNAIL).mean(axis=(1, 3))
            motion.append(0.0 if before is None else abs(thumbnail - before).mean())
            before = thumbnail
        loss = video.loss()
    if not numbers:
        raise ValueError(f"{path}: cannot read the video: {loss or 'it has no frames'}")
    chosen = {numbers[index] for index in choose(np.array(sharpness), np.array(motion))}
    (folder / "images").mkdir()
    with _opened(path) as video:
        for number, frame in video.frames():
            if number in chosen:
                shown = _shown(frame, video.pixel_aspect)
                write_image(folder / f"images/{number:06}.jpg", shown, "JPEG", quality=95, subsampling=0)
    return loss and f"{loss}; chose among its {len(numbers)} whole frames"


def choose(sharpness: np.ndarray, motion: np.ndarray) -> list[int]:
    """Cuts the video into stretches of equal motion, and takes the sharpest frame of each."""
    count = int(np.clip(len(motion) // _FEWEST_TO_CHOOSE_FROM, min(len(motion), 3), MAX_FRAMES))
    longest_step = 4 * float(np.quantile(motion, 0.9)) or np.inf  # a cut or a flash is no journey
    travelled = np.cumsum(np.minimum(motion, longest_step))
    progress = travelled / (float(travelled[-1]) or 1)
    stretches = np.minimum(progress * count, count - 1).astype(int)
    members = (np.flatnonzero(stretches == stretch) for stretch in np.unique(stretches))
    return [int(numbers[sharpness[numbers].argmax()]) for numbers in members]


class _Video:
    """One pass over an open video."""

    def __init__(self, path: Path, container: Any) -> None:
        self._path = path
        self._container = container
        self._stream = container.streams.best("video")  # the first may be a cover picture
        if self._stream is None:
            raise ValueError(f"{path}: cannot read the video: it has no pictures")
        if self._stream.codec_context is None:
            raise ValueError(f"{path}: cannot read the video: FFmpeg does not know its codec")
        self._stream.codec_context.thread_type = "AUTO"
        self.pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        if not 1 / MAX_PIXEL_ASPECT <= self.pixel_aspect <= MAX_PIXEL_ASPECT:
            raise ValueError(
                f"{path}: its pixels are {self.pixel_aspect:g} times as wide as high, "
                f"past the limits of 1/{MAX_PIXEL_ASPECT} and {MAX_PIXEL_ASPECT}"
            )
        self._end = 0.0  # in seconds, of the pictures and sound so far
        self._is_damaged = False

    def frames(self) -> Iterator[tuple[int, Any]]:
        """The whole frames, with their numbers. Damage spoils all frames up to the next key frame."""
        is_spoiled = False
        for number, frame in enumerate(self._decoded()):
            if frame is None or frame.is_corrupt:
                is_spoiled = self._is_damaged = True
            elif frame.key_frame:
                is_spoiled = False
            if max(number + 1, self._stream.frames) > MAX_LENGTH:
                raise ValueError(f"{self._path}: it is longer than the limit of {MAX_LENGTH:,} frames: cut it")
            if not is_spoiled:
                yield number, frame

    def loss(self) -> str:
        """What the file lacks, if anything. This is known once all its frames are read."""
        stream = self._stream
        container = self._container
        promised = (container.duration or 0) / extras.require("av", "video").time_base
        if container.format.name == "avi":  # FFmpeg shortens the duration of a cut one, but not its count
            promised = float(stream.frames * stream.time_base)
        if self._end < promised - max(_SLACK_SECONDS, _SLACK_FRAMES / (stream.guessed_rate or 1)):
            return f"it is cut short, and ends after {self._end:.1f} of its {promised:.1f} seconds"
        return "it is damaged or cut short" if self._is_damaged else ""

    def _decoded(self) -> Iterator[Any]:
        """The frames, with None for each that cannot be decoded."""
        av = extras.require("av", "video")
        for packet in self._container.demux():
            if packet.pts is not None:
                self._end = max(self._end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not self._stream:
                continue
            try:
                yield from [None] if packet.is_corrupt else packet.decode()
            except av.InvalidDataError:
                yield None


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_Video]:
    av = extras.require("av", "video")
    # Before its version 19, which needs Python 3.12, PyAV stops at a title that is not UTF-8.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    if not path.stat().st_size:
        raise ValueError(f"{path}: cannot read the video: the file is empty")
    try:
        # Given a path, FFmpeg would also follow a playlist to other files or addresses.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}, **lenient) as container:
            yield _Video(path, container)
    except (av.InvalidDataError, av.EOFError):
        # Cameras write an MP4's index last, and without it no frame can be found.
        raise ValueError(f"{path}: cannot read the video: it is cut short, damaged or in an unknown format") from None
    except av.FFmpegError as error:
        raise ValueError(f"{path}: cannot read the video: {error.strerror}") from None


def _shown(frame: Any, pixel_aspect: float) -> Image:
    """The frame in sRGB, with square pixels, and upright."""
    pillow = extras.require("PIL.Image")
    image = srgb.from_frame(frame)
    # One side is stretched, as shrinking the other would lose detail.
    size = round(image.width * max(pixel_aspect, 1)), round(image.height / min(pixel_aspect, 1))
    if frame.interlaced_frame:  # its odd rows were taken at another time than its even rows
        image = pillow.fromarray(np.asarray(image)[::2])
    return _upright(image.resize(size, pillow.Resampling.BICUBIC), frame)


def _upright(image: Image, frame: Any) -> Image:
    """Applies the frame's display matrix. An odd angle becomes the nearest quarter turn, which adds no blank corner."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    transpose = extras.require("PIL.Image").Transpose
    # The matrix takes the row (x, y) of a stored pixel to where it is shown.
    linear = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].astype(float)
    if abs(linear[::-1]).trace() > abs(linear).trace():
        image = image.transpose(transpose.TRANSPOSE)
        linear = linear[::-1]
    if linear[0, 0] < 0:
        image = image.transpose(transpose.FLIP_LEFT_RIGHT)
    if linear[1, 1] < 0:
        image = image.transpose(transpose.FLIP_TOP_BOTTOM)
    return image

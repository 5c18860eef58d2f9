"""Writes frames as they come: to a video, numbered files, an animation, or one picture."""

from __future__ import annotations

import contextlib
import fractions
import io
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jaxgs._common import extras
from jaxgs.io import pictures
from jaxgs.io.files import FormatWarning, naming, replacing

MAX_ANIMATION_PIXELS = 2_000_000_000  # Pillow holds every frame, at four bytes a pixel
# The container, the codec and its options.
_VIDEOS = {
    ".mp4": ("mp4", "h264", {"crf": "18", "preset": "veryfast"}),
    ".mov": ("mov", "h264", {"crf": "18", "preset": "veryfast"}),
    ".webm": ("webm", "libvpx-vp9", {"crf": "24", "b": "0", "deadline": "realtime"}),
}
_BT709 = 1  # FFmpeg's number for that standard's colours
_NUMBER = re.compile(r"%(0\d)?d")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS


class Frames:
    """Where `count` frames of a `size` go, or with None one picture. Raises now what would waste the work.

    A name with a number's place, such as `%04d.png`, takes a file for each frame. So may `.npy`, which holds floats.
    """

    def __init__(self, path: Path, count: int | None, size: tuple[int, int]) -> None:
        self._path = path
        self._suffix = path.suffix.lower()
        self._size = size
        self._has_file_per_frame = count is None or bool(_NUMBER.search(path.name))
        self.takes_floats = self._suffix == ".npy"
        self.files = [path]
        if count is not None and self._has_file_per_frame:
            before, width, after = _NUMBER.split(path.name, maxsplit=1)
            self.files = [path.with_name(f"{before}{number:{width or ''}d}{after}") for number in range(count)]
        if is_video(path):
            extras.require("av", "video")
            if self._has_file_per_frame:
                raise ValueError(f"{path}: a video needs --path, and a name without a number's place")
            if size[0] % 2 or size[1] % 2:
                raise ValueError(f"{path}: a video needs an even width and height, got {size[0]} by {size[1]}")
        elif self.takes_floats:
            if not self._has_file_per_frame:
                raise ValueError(f"{path}: each frame needs a file of its own: give a name such as %04d.npy")
        elif self._has_file_per_frame:
            pictures.format_of(path)
        else:
            pictures.format_of(path, animated=True, others=f", {', '.join(_VIDEOS)}, or a name such as %04d.jpg")
            if (count or 1) * size[0] * size[1] > MAX_ANIMATION_PIXELS:
                limit = f"{MAX_ANIMATION_PIXELS:,} pixels"
                raise ValueError(f"--frames times --size must be at most {limit}: an .mp4 has no limit")
        if self.files != [path] and (stale := path.with_name(f"{before}{count:{width or ''}d}{after}")).exists():
            warnings.warn(f"{stale}: this and any later frames are older ones, and stay", FormatWarning, stacklevel=2)
        # Numbered files get their own folder made.
        folder = path.parent.parent if self.files != [path] else path.parent
        if not folder.is_dir():
            raise FileNotFoundError(f"cannot write {path}: there is no folder {folder}")

    @contextlib.contextmanager
    def writing(
        self, frames_per_second: float, guarding: Callable[[], contextlib.AbstractContextManager[object]]
    ) -> Iterator[Callable[[np.ndarray], None]]:
        """Gives the function that takes the next frame. Each file is written within a block of `guarding`."""
        self._path.parent.mkdir(exist_ok=True)
        files = iter(self.files)
        frames: list[np.ndarray] = []

        def write_own_file(frame: np.ndarray) -> None:
            with guarding():
                (_save_floats if self.takes_floats else pictures.save_picture)(next(files), frame)

        if self._has_file_per_frame:
            yield write_own_file
            return
        with guarding():
            if is_video(self._path):
                yield from self._video(frames_per_second)
            else:
                yield lambda frame: frames.append(pictures.to_uint8(frame))
                pictures.save_animation(self._path, (frames.pop(0) for _ in range(len(frames))), frames_per_second)

    def _video(self, frames_per_second: float) -> Iterator[Callable[[np.ndarray], None]]:
        av = extras.require("av", "video")
        container, codec, options = _VIDEOS[self._suffix]
        with replacing(self._path) as file, av.open(file, "w", format=container) as video:
            stream = video.add_stream(codec, fractions.Fraction(frames_per_second).limit_denominator(1001), options)
            encoder = stream.codec_context
            encoder.width, encoder.height = self._size
            encoder.pix_fmt = "yuv420p"
            encoder.colorspace = _BT709  # players guess it from the size otherwise

            def write(image: np.ndarray) -> None:
                frame = av.VideoFrame.from_ndarray(pictures.to_uint8(image), format="rgb24")
                with naming(self._path):  # another video may be open too
                    video.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))

            yield write
            video.mux(stream.encode())


def _save_floats(path: Path, array: np.ndarray) -> None:
    content = io.BytesIO()  # on a real file, NumPy's error for a full disk does not tell the cause
    np.save(content, np.asarray(array, np.float32))
    with replacing(path) as file:
        file.write(content.getvalue())

"""Writing rendered images and animations, with Pillow."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks, extras
from jaxgs.io.files import replacing

FRAMES_PER_SECOND = 25
DEPTH_COLORS = np.array([[1.0, 0.93, 0.35], [0.3, 0.78, 0.5], [0.15, 0.45, 0.65], [0.15, 0.1, 0.4]])  # near to far

_STILL = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".gif": "GIF"}
_ANIMATED = {extension: name for extension, name in _STILL.items() if name != "JPEG"}


def to_uint8(image: ArrayLike) -> np.ndarray:
    """Clips colours to [0, 1] and rounds them to bytes. A uint8 image is bytes already, and stays as it is."""
    image = np.asarray(image)
    if image.dtype == np.uint8:
        return image
    checks.warn_of_bytes_as_floats("image", colors := np.nan_to_num(checks.colors("image", image)))
    return np.rint(np.clip(colors, 0, 1) * 255).astype(np.uint8)


def format_of(path: str | os.PathLike[str], *, animated: bool = False, others: str = "") -> str:
    """Pillow's name for the format. An error lists the extensions that serve, and then the caller's `others`."""
    extras.require("PIL.Image")
    formats = _ANIMATED if animated else _STILL
    suffix = Path(path).suffix.lower()
    if suffix not in formats:
        kind = "an animation" if animated else "a picture"
        raise ValueError(f"{path}: {kind} needs one of {', '.join(formats)}{others}")
    return formats[suffix]


def check_path(path: str | os.PathLike[str], *, animated: bool = False) -> str:
    """Raises unless a picture can go to `path`, so that no work is wasted. Returns its format."""
    kind = format_of(path, animated=animated)
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {Path(path).parent}")
    return kind


def save_picture(path: str | os.PathLike[str], image: ArrayLike) -> None:
    """Writes `[H,W,3]` colours: floats in [0, 1], or uint8."""
    kind = check_path(path)
    write_image(path, extras.require("PIL.Image").fromarray(to_uint8(image)), kind, quality=90)


def write_image(path: str | os.PathLike[str], image: Any, kind: str, **options: Any) -> None:
    """Saves one of Pillow's images, whole or not at all."""
    # Pillow writes a JPEG straight to a file's descriptor, and misses a write that a full disk cuts short.
    content = io.BytesIO()
    image.save(content, kind, **options)
    with replacing(path) as file:
        file.write(content.getvalue())


def save_animation(
    path: str | os.PathLike[str], images: Iterable[ArrayLike], frames_per_second: float = FRAMES_PER_SECOND
) -> None:
    """Writes images of one size as an endless loop."""
    kind = check_path(path, animated=True)
    first, *rest = (extras.require("PIL.Image").fromarray(to_uint8(image)) for image in images)
    with replacing(path) as file:
        duration = round(1000 / frames_per_second)
        first.save(file, kind, save_all=True, append_images=rest, duration=duration, loop=0, quality=90)


def side_by_side(panels: Mapping[str, ArrayLike]) -> np.ndarray:
    """Images of one height in a row, each with its label in its corner."""
    row = []
    for label, image in panels.items():
        panel = extras.require("PIL.Image").fromarray(to_uint8(image))
        size = max(10, panel.height // 22)
        draw = extras.require("PIL.ImageDraw").Draw(panel)
        draw.text((size, size * 0.7), label, "white", font_size=size, stroke_width=1, stroke_fill="black")
        row.append(np.asarray(panel) / 255)
    return np.concatenate(row, axis=1)


def depth_range(depth: ArrayLike, alpha: ArrayLike) -> tuple[float, float]:
    """The near and far depth of what is solid in a picture, without its outliers."""
    alpha = np.asarray(alpha)
    near, far = np.quantile(np.asarray(depth)[alpha >= alpha.max() / 2], [0.02, 0.98])
    return float(near), float(far)


def depth_colors(depth: ArrayLike, alpha: ArrayLike, near: float, far: float) -> np.ndarray:
    """Bytes that run from yellow at `near` to violet at `far`, and are black where nothing is drawn."""
    share = (np.asarray(depth) - near) / max(far - near, 1e-6 * far, 1e-30)
    stops = np.linspace(0, 1, len(DEPTH_COLORS))
    colors = np.stack([np.interp(share, stops, ramp) for ramp in DEPTH_COLORS.T], axis=2)
    return to_uint8(np.asarray(alpha)[..., None] * colors)

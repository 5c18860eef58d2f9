"""Which pixels a mask's file keeps, however it was drawn and saved."""

from pathlib import Path

import numpy as np

from jaxgs.io.captures import arrays, decoding

_PAINTED = 0.9  # a picture in which this share of the pixels has one of two values is no photo
_NOISE = 32  # of 255: compression, or the limited range of video, moves a value by less
_LOSSY_FORMATS = ("JPEG", "AVIF", "HEIF")  # WebP may be either


def read(path: Path, detect_threshold: bool) -> np.ndarray:
    """True where the file is neither black nor transparent. A file that is all black uses its alpha alone."""
    if path.suffix.lower() == ".npy":
        values = arrays.read_map(path, "mask")
        return values > _black_level(values)
    with decoding.opened(path, "mask") as image:
        is_grey = image.mode[0] in "1LIF" and image.mode != "LA"
        channels = np.atleast_3d(np.asarray(image if is_grey else image.convert("RGB")))
        values = channels.max(axis=2)
        if not detect_threshold:
            kept = values > (127 if image.format == "JPEG" else 0)
        elif image.format in _LOSSY_FORMATS or _is_two_tone(values):  # even an all-black JPEG is speckled
            kept = values > max(values.max() / 2, _NOISE)
        else:
            # Colours that were saved exactly are labels, or a photo on black, and even the darkest of them count.
            may_be_blurred = image.format == "WEBP" or is_grey or np.ptp(channels, axis=2).max() < _NOISE
            kept = values > (_black_level(values) if may_be_blurred else 0)
        if image.has_transparency_data and not (opaque := np.asarray(image.convert("RGBA"))[..., 3] > 127).all():
            # A photo with parts erased has black pixels of its own, which count.
            is_painted = (kept & opaque).any() and np.isin(values[opaque], (0, values.max())).mean() > _PAINTED
            kept = opaque & kept if is_painted else opaque
        return kept


def _is_two_tone(values: np.ndarray) -> bool:
    """Whether the picture was black and one bright colour, until compression left many values close to both."""
    brightest = values.max()
    if values.dtype != np.uint8 or brightest <= 127:
        return False
    bright = values[values > brightest - _NOISE]
    return len(np.unique(bright)) > 2 and 2 * len(bright) > int(np.sum(values > _NOISE))


def _black_level(values: np.ndarray) -> float:
    """The brightest value that stands for black.

    Compression, resizing and feathering leave greys around an outline, which then lies halfway to white. A segmenter's
    labels are greys too, and all but 0 count. They differ in that each fills whole regions.
    """
    if values.dtype.kind == "f" and (values % 1).any():  # a network's probabilities
        return 0.5 if values.max() <= 1 else values.max() / 2
    darkest, brightest = float(values.min()), float(values.max())
    black = darkest if values.dtype == np.uint8 and darkest < _NOISE and brightest > 127 else 0
    inner = values[:-1, :-1]
    is_dim = (inner > black) & (inner <= brightest / 2)
    if not is_dim.any():
        return black
    is_flat = (inner == values[1:, :-1]) & (inner == values[:-1, 1:])
    _, grey_of_pixel, pixels = np.unique(inner[is_dim], return_inverse=True, return_counts=True)
    fills_regions = np.bincount(grey_of_pixel, is_flat[is_dim]) > pixels / 2
    return black if fills_regions.mean() > 0.5 else brightest / 2

"""Brings photos and video frames to sRGB, in which scenes are trained and shown."""

from __future__ import annotations

import functools
import io
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgs._common import extras

if TYPE_CHECKING:
    from PIL.Image import Image

# The chromaticities of red, green and blue. All of these spaces have the same white.
_SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_ADOBE_RGB = ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06))
_DISPLAY_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
_WHITE = (0.3127, 0.3290)
_ADOBE_GAMMA = 563 / 256

# Videos and HEIC photos state their primaries and their transfer function by the numbers of ITU-T H.273.
_PRIMARIES = {1: _SRGB, 9: _BT2020, 12: _DISPLAY_P3}
_PQ = 16
_HLG = 18

_WHITE_NITS = 203  # of white paper in an HDR picture, by ITU-R BT.2408
_KNEE = 0.5  # of white; darker light is kept as it is, and the range above it takes all the highlights
_LEVELS = np.linspace(0, 1, 65536)

Primaries = tuple[tuple[float, float], ...]


def from_profile(image: Image, profile: bytes) -> Image:
    """Converts an image in mode L, RGB or CMYK from its ICC profile to RGB. A damaged profile raises a `ValueError`."""
    cms = extras.require("PIL.ImageCms")
    try:
        space = cms.getOpenProfile(io.BytesIO(profile)).profile.xcolor_space.strip()
        mode = "L" if space == "GRAY" else space
        if (image.mode, mode) == ("L", "RGB"):
            image = image.convert("RGB")
        if image.mode != mode:  # an editor changed the kind of colours, and left the old profile in the file
            return image.convert("RGB")
        return cms.applyTransform(image, _transform(profile, mode))
    except cms.PyCMSError as error:
        raise ValueError(str(error)) from None


def from_adobe_rgb(image: Image) -> Image:
    """Converts an RGB image that is in Adobe RGB, but has no profile."""
    light = (np.linspace(0, 1, 256, dtype=np.float32) ** _ADOBE_GAMMA)[np.asarray(image)]
    return _encoded(light @ _to_srgb(_ADOBE_RGB))


def from_frame(frame: Any) -> Image:
    """Converts a frame of PyAV by the colour space that it is tagged with.

    All HDR frames get the same tone curve, so that a surface has one colour in all of them. FFmpeg's own mapping
    either clips the highlights or shows white as mid-grey.
    """
    is_hdr = frame.color_trc in (_PQ, _HLG)
    primaries = _PRIMARIES.get(frame.color_primaries, _BT2020 if is_hdr else _SRGB)
    if primaries == _SRGB and not is_hdr:
        return extras.require("PIL.Image").fromarray(_signal(frame, "rgb24"))
    # FFmpeg's packed 16-bit layout gets wrong colours when the chroma is interpolated in full.
    light = _light_of_levels(frame.color_trc)[_signal(frame, "gbrp16le")]
    if frame.color_trc == _HLG:
        # HLG holds the scene's light. This is what BT.2100's display of 1,000 nits makes of it.
        luminance = light @ _to_xyz(primaries)[:, 1].astype(np.float32)
        light *= 1000 / _WHITE_NITS * luminance[..., None] ** 0.2
    light = light @ _to_srgb(primaries)
    return _encoded(_with_highlights_compressed(light) if is_hdr else light)


def to_linear(values: np.ndarray) -> np.ndarray:
    """The linear light of sRGB values from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> Any:
    cms = extras.require("PIL.ImageCms")
    return cms.buildTransform(io.BytesIO(profile), cms.createProfile("sRGB"), mode, "RGB")


def _signal(frame: Any, layout: str) -> np.ndarray:
    """The frame's red, green and blue, still in its own colour space."""
    flags = extras.require("av.video.reformatter", "video").Interpolation
    return frame.to_ndarray(format=layout, interpolation=flags.BICUBIC | flags.ACCURATE_RND | flags.FULL_CHR_H_INT)


@functools.cache
def _light_of_levels(transfer: int) -> np.ndarray:
    """The linear light for each 16-bit level. The formulas for PQ and HLG are those of ITU-R BT.2100."""
    if transfer == _PQ:
        power = _LEVELS ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        light = nits / _WHITE_NITS
    elif transfer == _HLG:
        bright = (np.exp((_LEVELS - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(_LEVELS <= 0.5, _LEVELS**2 / 3, bright)
    else:
        light = to_linear(_LEVELS)
    return light.astype(np.float32)


def _to_xyz(primaries: Primaries) -> np.ndarray:
    """The matrix that takes rows of linear RGB to rows of CIE XYZ."""
    *colors, white = (np.array([x, y, 1 - x - y]) / y for x, y in (*primaries, _WHITE))
    return np.linalg.solve(np.transpose(colors), white)[:, None] * colors


def _to_srgb(primaries: Primaries) -> np.ndarray:
    """The matrix that takes rows of linear RGB to rows of linear sRGB."""
    return (_to_xyz(primaries) @ np.linalg.inv(_to_xyz(_SRGB))).astype(np.float32)


def _with_highlights_compressed(light: np.ndarray) -> np.ndarray:
    """Bends light above the knee smoothly towards 1. A pixel's channels are scaled alike, which keeps its hue."""
    peak = np.maximum(functools.reduce(np.maximum, np.moveaxis(light, -1, 0)), _KNEE)
    excess = peak - _KNEE
    room = 1 - _KNEE
    gain = (_KNEE + room * excess / (excess + room)) / peak
    return light * gain[..., None]


def _encoded(light: np.ndarray) -> Image:
    """An 8-bit image of linear sRGB light. Colours that sRGB cannot show are clipped."""
    signal = np.where(_LEVELS <= 0.0031308, 12.92 * _LEVELS, 1.055 * _LEVELS ** (1 / 2.4) - 0.055)
    levels = np.rint(np.clip(light, 0, 1) * 65535).astype(np.uint16)
    return extras.require("PIL.Image").fromarray(np.rint(255 * signal).astype(np.uint8)[levels])

"""Photo files, through Pillow. Sizes and pixels are as the file stores them, whatever its EXIF orientation says."""

from __future__ import annotations

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import srgb
from jaxgs.io.files import FormatWarning

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 500_000_000  # phones have up to 200 million, and multi-shot studio cameras 400

UPRIGHT = 1  # among the EXIF orientations
SIDEWAYS = (5, 6, 7, 8)  # those that swap a photo's sides

# The numbers of EXIF tags. Two of them hold further tags.
_ORIENTATION = 0x0112
_DETAILS = 0x8769
_INTEROPERABILITY = 0xA005
_COLOR_SPACE = 0xA001
_CAMERA_TAGS = (0x010F, 0x0110)  # the make and the model
_FOCAL_TAGS = (0x920A, 0xA405, 0xA20E, 0xA210)  # the focal length, its 35 mm equivalent, and the sensor's resolution
_UNCALIBRATED = 0xFFFF  # the colour space of a photo that is not in sRGB
_TIFF_WIDTH = 256
_TIFF_HEIGHT = 257
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")


class Header(NamedTuple):
    format: str
    size: tuple[int, int]


def header(path: Path) -> Header:
    with opened(path) as image:
        if image.format == "TIFF":  # Pillow gives the upright size
            return Header(image.format, (image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT]))
        return Header(image.format, image.size)


def orientation(path: Path) -> int:
    """A picture's EXIF orientation, from 1 to 8."""
    with opened(path) as image:
        found = image.getexif().get(_ORIENTATION)
    return found if found in range(1, 9) else UPRIGHT


def quarter_turns(path: Path) -> int:
    """How often the stored pixels must be turned clockwise to be upright."""
    return {6: 1, 3: 2, 8: 3}.get(orientation(path), 0)


def oriented(image: Image, orientation: int, undo: bool = False) -> Image:
    """Stored pixels as a viewer shows them under that EXIF orientation, or with `undo` the other way round."""
    opposite = {6: 8, 8: 6}.get(orientation, orientation)  # every other orientation undoes itself
    tagged = image.copy()
    tagged.getexif()[_ORIENTATION] = opposite if undo else orientation
    extras.require("PIL.ImageOps").exif_transpose(tagged, in_place=True)
    return tagged


def lens_tags(path: Path) -> dict[int, Any]:
    """The EXIF tags that tell the camera and its focal length, nested as in `PIL.Image.Exif`."""
    with opened(path) as image:
        exif = image.getexif()
        details = {tag: value for tag, value in exif.get_ifd(_DETAILS).items() if tag in _FOCAL_TAGS}
        return {tag: exif[tag] for tag in _CAMERA_TAGS if tag in exif} | {_DETAILS: details}


def pixels(path: Path, upright: bool = False, color_profiles: bool = True) -> Image:
    """A Pillow image in 8-bit RGB, or RGBA if any of it is transparent.

    `upright` applies the EXIF orientation, and `color_profiles` converts from the photo's colour space to sRGB.
    """
    with opened(path) as image:
        # Pillow turns a TIFF upright as it loads, and no other format. Posing tools see them all as stored.
        turned = image.getexif().get(_ORIENTATION, UPRIGHT) if image.format == "TIFF" else UPRIGHT
        image.load()
        profile = image.info.get("icc_profile") if color_profiles else None
        is_adobe_rgb = color_profiles and not profile and _is_tagged_adobe_rgb(image)
        if upright:
            image = extras.require("PIL.ImageOps").exif_transpose(image)
        elif turned in range(2, 9):
            image = oriented(image, turned, undo=True)
        colors, alpha = _eight_bit(image)
        if profile:
            colors = _from_profile(colors, profile, path)
        if colors.mode != "RGB":  # converting always copies, and a large photo takes a gigabyte
            colors = colors.convert("RGB")
        if is_adobe_rgb:
            colors = srgb.from_adobe_rgb(colors)
        if alpha is not None:
            colors.putalpha(alpha)
        return colors


@contextlib.contextmanager
def opened(path: Path, what: str = "photo") -> Iterator[Any]:
    """A Pillow image. Whatever goes wrong in decoding it becomes a `ValueError` that names the file."""
    pillow = extras.require("PIL.Image")
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles one that has a quarter turn.
        with path.open("rb") as file, _open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it is {image.width} by {image.height}, over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except (pillow.UnidentifiedImageError, SyntaxError):  # the second is Pillow's word for a bad header
        raise ValueError(f"{path}: cannot read the {what}: it is damaged or in an unknown format") from None
    except pillow.DecompressionBombError:
        raise ValueError(f"{path}: the {what} is too large for its format: save it as JPEG or PNG") from None
    except (OSError, ValueError, EOFError, RuntimeError) as error:
        raise ValueError(f"{path}: cannot read the {what}: {str(error).strip()}") from None


def _open(file: IO[bytes]) -> Image:
    """Goes by the content and not the name, as a phone's HEIC photo may be named .jpg."""
    start = file.read(64)
    file.seek(0)
    if start[4:8] == b"ftyp" and any(brand in start[8 : int.from_bytes(start[:4], "big")] for brand in _HEIC_BRANDS):
        from jaxgs.io.captures import heic

        return heic.HeicFile(file)
    # `Image.open` would refuse a phone's 200 megapixels. The formats' own classes leave the limit to their caller.
    if start.startswith(b"\xff\xd8\xff"):
        return extras.require("PIL.JpegImagePlugin").JpegImageFile(file)
    if start.startswith(b"\x89PNG"):
        return extras.require("PIL.PngImagePlugin").PngImageFile(file)
    return extras.require("PIL.Image").open(file)


def _eight_bit(image: Image) -> tuple[Image, Image | None]:
    """The colours in mode L, RGB or CMYK, and the alpha channel if any of the image is transparent."""
    if image.mode == "F":
        raise ValueError("it holds floating-point values; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip
        grey = np.rint(np.clip(np.asarray(image), 0, 65535) / 257).astype(np.uint8)
        image = extras.require("PIL.Image").fromarray(grey)
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode), None
    image = image.convert("RGBA")
    alpha = image.getchannel("A")
    return image.convert(mode), alpha if np.min(alpha.getextrema()) < 255 else None


def _from_profile(image: Image, profile: bytes, path: Path) -> Image:
    try:
        return srgb.from_profile(image, profile)
    except ValueError:
        # The note names the folder, so that Python shows it once for all the photos of one camera.
        note = f"{path.parent}: took photos whose colour profile is damaged for sRGB"
        warnings.warn(note, FormatWarning, stacklevel=1)
        return image


def _is_tagged_adobe_rgb(image: Image) -> bool:
    """Cameras that are set to Adobe RGB embed no profile. They follow the DCF standard, and write "R03" in a tag."""
    try:
        exif = image.getexif()
        is_uncalibrated = exif.get_ifd(_DETAILS).get(_COLOR_SPACE) == _UNCALIBRATED
        return is_uncalibrated and exif.get_ifd(_INTEROPERABILITY).get(1) == "R03"
    except (KeyError, SyntaxError, struct.error):  # the tags are missing or damaged, which leaves the pixels whole
        return False

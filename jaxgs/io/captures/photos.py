"""A shot's photo as a pinhole camera would have taken it, or else whole."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding, lenses, srgb, undistortion, wide
from jaxgs.io.captures.capture import Shot


def was_posed_upright(shot: Shot, size: tuple[int, int]) -> bool:
    """Whether a photo of `size` fits its camera only after its EXIF rotation, so that the posing tool applied it.

    COLMAP, instant-ngp and nerfstudio pose the pixels as stored.
    """
    fits_only_turned = has_shape(size[::-1], shot.lens.size) and not has_shape(size, shot.lens.size)
    return fits_only_turned and decoding.orientation(shot.path) in decoding.SIDEWAYS


def lens_notes(shots: Sequence[Shot]) -> list[str]:
    """Notes on intrinsics that look wrong and on what undistorting cuts off."""
    notes = []
    if doubts := [f"{shot.name}: {doubt}" for shot in shots if (doubt := lenses.suspicion(shot.lens))]:
        notes.append(f"the intrinsics of {len(doubts)} photos look wrong, such as those of {doubts[0]}")
    shares = [(undistortion.pinhole(shot.lens).coverage, shot.name) for shot in shots if not shot.keeps_lens]
    if cropped := sorted(pair for pair in shares if pair[0] < wide.USUAL_COVERAGE):
        share, name = cropped[0]
        notes.append(
            f"undistorting cropped the field of view of {len(cropped)} photos: "
            f"a pinhole shows only {share:.0%} of {name}"
        )
    return notes


def decoded(shot: Shot, upright: bool, color_profiles: bool) -> Any:
    """The photo as a Pillow image in RGB or RGBA, turned as it was posed."""
    pillow = extras.require("PIL.Image")
    image = decoding.pixels(shot.path, upright, color_profiles)
    if not has_shape(image.size, shot.lens.size):
        raise ValueError(
            f"{shot.path}: the photo is {image.width} by {image.height}, which is not the shape of its camera, "
            f"{shot.lens.width} by {shot.lens.height}: was it cropped or turned after it was posed?"
        )
    if shot.alpha:
        image = cut_out(image, _alpha_file(shot.alpha, image.size))
    for level in shot.transparent_levels:
        shows = (np.asarray(image)[..., :3] != level).any(axis=2)
        image = cut_out(image, pillow.fromarray(np.uint8(255) * shows))
    return image


def cut_out(image: Any, alpha: Any) -> Any:
    """The Pillow image, made transparent where the grey picture `alpha` is black."""
    if alpha.getextrema()[0] == 255:
        return image
    alpha = alpha.resize(image.size, extras.require("PIL.Image").Resampling.BILINEAR)
    image = image.convert("RGBA")
    image.putalpha(extras.require("PIL.ImageChops").multiply(image.getchannel("A"), alpha))
    return image


def _alpha_file(path: Path, size: tuple[int, int]) -> Any:
    """instant-ngp takes the alpha from the red channel, which it decodes as sRGB."""
    red = decoding.pixels(path, color_profiles=False).getchannel("R")
    if not has_shape(red.size, size):
        raise ValueError(f"{path}: the alpha is {red.width} by {red.height}, but its photo is {size[0]} by {size[1]}")
    return red.point(np.rint(255 * srgb.to_linear(np.arange(256) / 255)).astype(int).tolist())


def resampled(image: Any, shot: Shot, downscale: float, max_size: int | None) -> tuple[np.ndarray, Any]:
    """The `decoded` photo as a uint8 array, undistorted and downscaled, and its camera's K."""
    pillow = extras.require("PIL.Image")
    image = undistorted(image, shot)
    lens = shot.lens if shot.keeps_lens else undistortion.pinhole(shot.lens).lens
    image = image.resize(shrunk(image.size, downscale, max_size), pillow.Resampling.BICUBIC)
    return np.asarray(image), lens.K * [[image.width / lens.width], [image.height / lens.height], [1]]


def undistorted(image: Any, shot: Shot, resampling: int | None = None) -> Any:
    """A Pillow image that the shot's lens took, as its pinhole would have, at the same scale; unless it stays whole."""
    pillow = extras.require("PIL.Image")
    lens = shot.lens
    if shot.keeps_lens or (pinhole := undistortion.pinhole(lens).lens) == lens:
        return image
    target = _scaled(pinhole.size, image.width / lens.width)
    # The bicubic filter of `transform`, unlike that of `resize`, moves details by up to a tenth of a pixel.
    resampling = pillow.Resampling.BILINEAR if resampling is None else resampling
    return image.transform(target, pillow.Transform.MESH, undistortion.mesh(lens, image.size, target), resampling)


def shrunk(size: tuple[int, int], downscale: float, max_size: int | None) -> tuple[int, int]:
    """With its sides divided by `downscale`, or by more if the longer would still be over `max_size`."""
    return _scaled(size, min(1 / downscale, max_size / max(size) if max_size else 1))


def has_shape(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one size is the other at some scale, give or take a pixel of rounding on each side."""
    return abs(size[0] * other[1] - size[1] * other[0]) <= max(sum(other), sum(size))


def _scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))

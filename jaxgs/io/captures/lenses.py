"""Lenses: where one sees a ray, and whether it can belong to its photo."""

import math

import numpy as np

from jaxgs.io.captures import colmap_library
from jaxgs.io.captures.capture import PANORAMA, Lens
from jaxgs.scene.distortion import Distortion

# nerfstudio's "OPENCV" with its k4, which multiplies r⁸. COLMAP has no such model: the k4 of its FULL_OPENCV divides.
POLYNOMIAL = "POLYNOMIAL"  # k1, k2, p1, p2, k3, k4

_MAX_SIDE = 1 << 20  # pixels
_MAX_DEGREES = 170  # across a pinhole's photo; focal lengths in millimetres or in photo widths give more
# Real lenses stay well inside these, so a lens beyond one gets a note.
_ODD_DEGREES = 140
_ODD_OFFSET = 0.1  # of a side, between the principal point and the middle
_ODD_ASPECT = 1.2  # between the two focal lengths


def checked(lens: Lens) -> Lens:
    """Returns a lens that has a size, finite parameters and a focal length in pixels."""
    if not (min(lens.width, lens.height, *lens.params[:2]) > 0 and np.isfinite(lens.params).all()):
        raise ValueError(f"a camera needs a positive size and focal length, and finite parameters, got {tuple(lens)}")
    if max(lens.width, lens.height) > _MAX_SIDE:
        raise ValueError(f"a camera may have {_MAX_SIDE:,} pixels a side, got {lens.width} by {lens.height}")
    if lens.model != PANORAMA and _degrees(lens) > _MAX_DEGREES:
        raise ValueError(f"{_too_wide(lens)}: it must be in pixels")
    return lens


def suspicion(lens: Lens) -> str | None:
    """Why a valid lens may not be that of its photo, if there is a reason to think so."""
    if lens.model == PANORAMA:
        return None
    fx, fy, cx, cy = lens.params[:4]
    if max(abs(cx / lens.width - 0.5), abs(cy / lens.height - 0.5)) > _ODD_OFFSET:
        return (
            f"the principal point ({cx:g}, {cy:g}) is far from the middle of {lens.width} by {lens.height} pixels: "
            "was the photo resized or turned, and not the intrinsics?"
        )
    if max(fx / fy, fy / fx) > _ODD_ASPECT:
        return f"the focal lengths {fx:g} and {fy:g} differ widely: was the photo stretched?"
    if _degrees(lens) > _ODD_DEGREES:
        return f"{_too_wide(lens)}: is it in pixels?"
    return None


def distort(lens: Lens, rays: np.ndarray) -> np.ndarray:
    """The pixels at which a lens sees the rays (x, y, 1), given as `[..., 2]`. NaN where it sees none."""
    if lens.model != POLYNOMIAL:
        flat = rays.reshape(-1, 2)
        return colmap_library.camera(*lens).img_from_cam(np.c_[flat, np.ones(len(flat))]).reshape(rays.shape)
    fx, fy, cx, cy, k1, k2, p1, p2, k3, k4 = lens.params
    x, y, *_ = Distortion((k1, k2, k3, k4), (0.0,), p1, p2).apply(rays[..., 0], rays[..., 1])
    return np.stack([fx * x + cx, fy * y + cy], axis=-1)


def _degrees(lens: Lens) -> float:
    """The wider field of view of a pinhole with this focal length.

    A fisheye's image circle may leave much of the longer side black, so there it is the narrower one.
    """
    sides = lens.width / lens.params[0], lens.height / lens.params[1]
    return 2 * math.degrees(math.atan((min(sides) if "FISHEYE" in lens.model else max(sides)) / 2))


def _too_wide(lens: Lens) -> str:
    focal = min(lens.params[:2])
    return (
        f"a focal length of {focal:g} for {lens.width} by {lens.height} pixels would see {_degrees(lens):.0f} degrees"
    )

"""The intrinsics of a `transforms.json`. Its terms mean what nerfstudio means by them."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from jaxgs.io.captures import lenses, undistortion, wide
from jaxgs.io.captures.capture import PANORAMA, Lens

_PERSPECTIVE = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_FISHEYE = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")
# instant-ngp names these by a flag. Its "latlong" is a panorama; its "equirectangular" has rows of equal area.
_OTHER_LENSES = ("latlong", "equirectangular", "orthographic")
_DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # in nerfstudio's order
_FISHEYE_TERMS = ("k1", "k2", "k3", "k4")
_OPENCV_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
# What calibration tools add to those: thin prisms, skew, further orders, and the terms of other models.
_OTHER_TERMS = ("s1", "s2", "s3", "s4", "sx1", "sy1", "b1", "b2", "skew", "p3", "p4", "k", "omega", "xi")
_OTHER_LISTS = ("rolling_shutter", "distortion", "distortion_coefficients", "dist_coeffs")


def merged(meta: dict[str, Any], frame: dict[str, Any]) -> dict[str, Any]:
    """A frame's own fields over the file's, even where the two give one thing under different keys."""
    fields: dict[str, Any] = {}
    for part in (meta, frame):
        own = {key: value for key, value in part.items() if value is not None}
        if (terms := own.get("distortion_params")) is not None:
            if not isinstance(terms, list) or len(terms) != len(_DISTORTION_PARAMS):
                raise ValueError(f"distortion_params must be a list of {', '.join(_DISTORTION_PARAMS)}")
            own.update(zip(_DISTORTION_PARAMS, terms, strict=True))
        for axis in "xy":
            if f"{axis}_fov" in own:  # instant-ngp's, in degrees
                if not 0 < (degrees := number(own, f"{axis}_fov")) < 180:
                    raise ValueError(f"{axis}_fov must be between 0 and 180 degrees, got {degrees}")
                own[f"camera_angle_{axis}"] = math.radians(degrees)
        if "camera_angle_x" in own and "fl_x" not in own:
            fields = {key: value for key, value in fields.items() if key not in ("fl_x", "fl_y", "camera_angle_y")}
        if "camera_angle_y" in own:
            fields.pop("fl_y", None)
        fields |= own
    return fields


def number(fields: Mapping[str, Any], key: str, default: float = 0.0) -> float:
    try:
        value = float(fields.get(key, default))
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not math.isfinite(value) or isinstance(fields.get(key), bool):
        raise ValueError(f"{key} must be a finite number, got {fields[key]!r:.80}")
    return value


def flag(fields: Mapping[str, Any], key: str, default: bool = False) -> bool:
    if (value := fields.get(key, default)) not in (False, True):
        raise ValueError(f"{key} must be true or false, got {value!r:.80}")
    return bool(value)


def lens(fields: Mapping[str, Any], size: tuple[int, int]) -> Lens:
    """A frame's lens. `size` is that of its photo, and stands in for a `w` and `h` that are not given."""
    field = functools.partial(number, fields)

    def focal(axis: str, side: int) -> float:
        angle = field(f"camera_angle_{axis}")
        if f"fl_{axis}" not in fields and not 0 <= angle < math.pi:
            raise ValueError(f"camera_angle_{axis} must be between 0 and π radians, got {angle}")
        return field(f"fl_{axis}", side / 2 / math.tan(angle / 2) if angle else 0)

    model = _model(fields)
    width = round(field("w", field("h", size[1]) * size[0] / size[1]))
    height = round(field("h", width * size[1] / size[0]))
    if model == PANORAMA:
        if fields.get("latlong"):
            return lenses.checked(wide.panorama(width, height))
        # nerfstudio's focal lengths are the pixels in half a turn.
        params = field("fl_x", width / 2) / math.pi, field("fl_y", height) / math.pi
        lens = lenses.checked(Lens(model, width, height, (*params, field("cx", width / 2), field("cy", height / 2))))
        if width > 2 * math.pi * params[0] + 1 or height > math.pi * params[1] + 1:
            raise ValueError(
                "a panorama's fl_x must be at least w / 2, and its fl_y at least h, or it sees things twice"
            )
        return lens
    fx, fy = focal("x", width), focal("y", height)
    if not (fx or fy):
        raise ValueError("it has no focal length: neither fl_x nor camera_angle_x")
    cx, cy = field("cx", width / 2), field("cy", height / 2)
    if not ("w" in fields or "h" in fields or (0 < cx < width and 0 < cy < height)):
        raise ValueError(
            f"the principal point ({cx:g}, {cy:g}) lies outside the photo, which is {width} by {height}: "
            "give w and h, the size that the intrinsics are for"
        )

    terms = tuple(map(field, _FISHEYE_TERMS if model in _FISHEYE else _OPENCV_TERMS))
    if model in _FISHEYE:
        model = "OPENCV_FISHEYE"
    elif not any(terms):
        model = "PINHOLE"
        terms = ()
    elif model == "FULL_OPENCV" or not field("k4"):
        model = "FULL_OPENCV"
    elif field("k5") or field("k6"):
        raise ValueError(
            "k4 multiplies r⁸ in nerfstudio's model, but k5 and k6 belong to OpenCV's rational one: "
            "set camera_model to FULL_OPENCV for that, or remove them"
        )
    else:
        model = lenses.POLYNOMIAL
        terms = terms[:6]
    return undistortion.checked(lenses.checked(Lens(model, width, height, (fx or fy, fy or fx, cx, cy, *terms))))


def unused_terms(fields: Mapping[str, Any]) -> list[str]:
    """The terms that are not zero, and that the frame's lens has no place for."""
    model = _model(fields)
    used = () if model == PANORAMA else _FISHEYE_TERMS if model in _FISHEYE else _OPENCV_TERMS
    values = {key: fields.get(key) for key in (*_OPENCV_TERMS, *_OTHER_TERMS, *_OTHER_LISTS) if key not in used}
    return [key for key, value in values.items() if (any(value) if isinstance(value, list) else value)]


def _model(fields: Mapping[str, Any]) -> str:
    for key in ("is_fisheye", *_OTHER_LENSES):
        flag(fields, key)
    model = fields.get("camera_model", "OPENCV_FISHEYE" if fields.get("is_fisheye") else "OPENCV")
    model = str(model).strip().upper()
    model = next((key for key in _OTHER_LENSES if fields.get(key)), "ftheta" if "ftheta_p0" in fields else model)
    model = PANORAMA if model == "latlong" else model
    if model not in (*_PERSPECTIVE, *_FISHEYE, PANORAMA):
        raise ValueError(
            f"the camera model {model:.80} is not supported: those that are include OPENCV, OPENCV_FISHEYE "
            f"and {PANORAMA}"
        )
    if fields.get("is_fisheye") and model not in _FISHEYE:
        raise ValueError(f"is_fisheye is true, but camera_model is {model}: remove the one that is wrong")
    return model

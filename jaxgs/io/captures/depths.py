"""Depth maps: their files, and how the numbers in them become depths."""

import math
import posixpath
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxgs.io import camera_json
from jaxgs.io.captures import arrays, finding, wide
from jaxgs.io.captures.capture import Capture, DepthScale, Shot
from jaxgs.io.files import prefixed
from jaxgs.scene import Camera, rays

PARAMS_FILE = "depth_params.json"
_MILLIMETRES = 1e-3  # the unit of integers, unless the data states another; it is nerfstudio's
_LEVELS = 2**16  # the original 3DGS code divides a PNG by this, even one of 8 bits
_ODD_SCALE = 5  # it distrusts a map whose scale is off from the median by this factor
_LENS_ERROR = 0.01  # radians by which the calibration of a map may differ from that of its photo
_SIDEWAYS = 0.05  # a ray with a smaller cosine to the axis has a z that tells too little of its range


def read(path: Path, scale: DepthScale, detect_integers: bool) -> np.ndarray:
    """Float32 depths in the data's units, with NaN where they are unknown."""
    numbers = arrays.read_map(path, "depth map")
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        values = numbers.astype(np.float32)
        if scale.inverse:
            factor, offset = scale.inverse
            inverse = values * np.float32(factor / _LEVELS) + np.float32(offset)
            depths = np.where(inverse > 0, 1 / inverse, np.float32(0))
        elif scale.unit:
            depths = values * np.float32(scale.unit)
        elif numbers.dtype.kind != "f":
            depths = values * np.float32(scale.integer_unit or _MILLIMETRES)
        elif scale.integer_unit and detect_integers and _were_integers(values):
            depths = values * np.float32(scale.integer_unit)
        else:
            depths = values
    return np.where(np.isfinite(depths) & (depths != 0), depths, np.float32(np.nan))


def _were_integers(values: np.ndarray) -> bool:
    """Whether floats are a sensor's 16-bit integers, which were only converted."""
    finite = values[np.isfinite(values)]
    return bool((finite == finite.round()).all() and finite.max(initial=0) > 255)


def from_ranges(ranges: np.ndarray, camera: Camera) -> np.ndarray:
    """The depths of pixels whose distances from the camera are given."""
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    at_depth_one, _ = rays.unproject(camera, x, y, np.ones(()))
    return (ranges / np.linalg.norm(at_depth_one, axis=0)).astype(np.float32)


def for_ranges(shot: Shot, targets: Mapping[str, np.ndarray], size: tuple[int, int]) -> dict[str, np.ndarray]:
    """The depth targets of a fisheye's photo at `size`, for a scene whose depth is the range.

    A map of z is not converted, since it may be known only up to a shift, or be an inverse.
    The factor `"depth_per_range"` converts the scene's depth instead. It also marks the view as read for such a scene.
    """
    if "depth" not in targets or shot.depth_scale.measure == "range":
        return {"depth_per_range": np.broadcast_to(np.float32(1), size[::-1])}
    cosines = wide.axis_cosines(shot.lens, *size)
    depths = np.where(cosines > _SIDEWAYS, targets["depth"], np.float32(np.nan))
    return {"depth": depths, "depth_per_range": np.maximum(cosines, _SIDEWAYS)}


def check_is_z(shot: Shot, depths: np.ndarray, map_width: int) -> None:
    """Raises if a fisheye's map is positive behind the camera, where no z is. Its file is `map_width` pixels wide."""
    height, width = depths.shape
    pixel_angle = shot.lens.width / map_width / min(shot.lens.params[:2])
    margin = _LENS_ERROR + 2 * pixel_angle  # resizing carries values about a pixel past 90°
    is_behind = wide.axis_cosines(shot.lens, width, height) < -margin
    if np.any(is_behind & (depths > 0)):
        raise ValueError(
            f"{shot.maps['depth']}: it has depths over 90 degrees from the fisheye's axis, where no z is positive. "
            "Give `depth_measure='range'` if the maps hold distances from the camera, "
            "or `depth_measure='z'` to ignore those pixels"
        )


def apply_params(capture: Capture, file: Path) -> None:
    """Applies the `depth_params.json` of the original 3DGS code, whose PNGs hold inverse depth.

    A photo loses its map if the file gives it no scale, or one that the fit to the points got wrong.
    """
    with prefixed(file):
        params = _read_params(camera_json.read(file))
    scales = [scale for scale, _ in params.values() if 0 < scale < math.inf]
    usual = float(np.median(scales)) if scales else math.nan
    dropped = []
    for shot in capture.shots:
        if "depth" not in shot.maps or shot.maps["depth"].suffix.lower() != ".png":
            continue
        scale, offset = _params_of(shot, params)
        if usual / _ODD_SCALE <= scale <= usual * _ODD_SCALE and math.isfinite(offset):
            shot.depth_scale = DepthScale(inverse=(scale, offset), measure="z")
        else:
            del shot.maps["depth"]
            dropped.append(shot.name)
    if dropped:
        if not any("depth" in shot.maps for shot in capture.shots):
            raise ValueError(f"{file}: it gives no photo's depth map a positive scale, such as that of {dropped[0]}")
        capture.notes.append(
            f"ignored {len(dropped)} depth maps whose scale in {file.name} is missing or far from the others', "
            f"such as that of {dropped[0]}"
        )


def _params_of(shot: Shot, params: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """The file names a photo without its extension."""
    names = (posixpath.splitext(shot.name)[0], shot.name)
    found = (params[key] for name in names if (key := finding.comparable(name)) in params)
    return next(found, (math.nan, math.nan))


def _read_params(entries: object) -> dict[str, tuple[float, float]]:
    if not isinstance(entries, dict):
        raise ValueError("it must give each photo's name a scale and an offset")
    params = {}
    for name, entry in entries.items():
        try:
            params[finding.comparable(name)] = float(entry["scale"]), float(entry["offset"])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(f"{name:.80} needs a number for scale and for offset, got {entry!r:.80}") from None
    return params

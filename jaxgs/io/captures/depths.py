"""Depth maps: their files, and how the numbers in them become depths."""

import json
import math
import posixpath
from pathlib import Path

import numpy as np

from jaxgs.io.captures import arrays, finding
from jaxgs.io.captures.capture import Capture, DepthScale, Shot
from jaxgs.scene import Camera, rays

PARAMS_FILE = "depth_params.json"
_MILLIMETRES = 1e-3  # the unit of integers, unless the data states another; it is nerfstudio's
_LEVELS = 2**16  # the original 3DGS code divides a PNG by this, even one of 8 bits
_ODD_SCALE = 5  # it distrusts a map whose scale is off from the median by this factor


def read(path: Path, scale: DepthScale, first_rules: bool = False) -> np.ndarray:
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
        elif scale.integer_unit and not first_rules and _were_integers(values):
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


def with_params(capture: Capture, file: Path) -> Capture:
    """Applies the `depth_params.json` of the original 3DGS code, whose PNGs hold inverse depth.

    A photo loses its map if the file gives it no scale, or one that the fit to the points got wrong.
    """
    params = _read_params(file)
    scales = [scale for scale, _ in params.values() if 0 < scale < math.inf]
    usual = float(np.median(scales)) if scales else math.nan
    shots, dropped = [], []
    for shot in capture.shots:
        path = dict(shot.maps).get("depth")
        if path is None or path.suffix.lower() != ".png":
            shots.append(shot)
            continue
        scale, offset = _params_of(shot, params)
        if usual / _ODD_SCALE <= scale <= usual * _ODD_SCALE and math.isfinite(offset):
            shots.append(shot._replace(depth_scale=DepthScale(inverse=(scale, offset))))
        else:
            shots.append(shot._replace(maps=tuple(pair for pair in shot.maps if pair[0] != "depth")))
            dropped.append(shot.name)
    if dropped and not any("depth" in dict(shot.maps) for shot in shots):
        raise ValueError(f"{file}: it gives no photo's depth map a positive scale, such as that of {dropped[0]}")
    notes = [
        f"ignored {len(dropped)} depth maps whose scale in {file.name} is missing or far from the others', "
        f"such as that of {name}"
        for name in dropped[:1]
    ]
    return capture._replace(shots=shots, notes=(*capture.notes, *notes))


def _params_of(shot: Shot, params: dict[str, tuple[float, float]]) -> tuple[float, float]:
    """The file names a photo without its extension."""
    names = (posixpath.splitext(shot.name)[0], shot.name)
    found = (params[key] for name in names if (key := finding.comparable(name)) in params)
    return next(found, (math.nan, math.nan))


def _read_params(file: Path) -> dict[str, tuple[float, float]]:
    try:
        entries = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: not valid JSON: {error}") from None
    if not isinstance(entries, dict):
        raise ValueError(f"{file}: it must give each photo's name a scale and an offset")
    params = {}
    for name, entry in entries.items():
        try:
            params[finding.comparable(name)] = float(entry["scale"]), float(entry["offset"])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(f"{file}: {name:.80} needs a number for scale and for offset, got {entry!r:.80}") from None
    return params

"""The keys of a `transforms.json`, other than its intrinsics, that say what a pixel means."""

from collections.abc import Mapping
from typing import Any

from jaxgs.io.captures import finding, json_lenses
from jaxgs.io.captures.capture import DepthScale, Shot

_TRANSPARENT = {"black_transparent": 0, "white_transparent": 255}  # instant-ngp's


def described(shot: Shot, fields: Mapping[str, Any]) -> Shot:
    """The shot, with what its frame's fields say of its photo."""
    levels = tuple(level for key, level in _TRANSPARENT.items() if json_lenses.flag(fields, key))
    radius = _positive(fields, "fisheye_crop_radius") if shot.lens.model == "OPENCV_FISHEYE" else None
    circle = (shot.lens.width / 2, shot.lens.height / 2, radius) if radius else None
    return shot._replace(transparent_levels=levels, image_circle=circle)


def with_alpha_file(shot: Shot, finder: finding.Finder) -> Shot:
    """instant-ngp takes the alpha of a.jpg from a.jpg.alpha.jpg."""
    files = finder.by_stem(str(shot.path.parent.absolute()))
    names = (finding.key_of(shot.path.name), finding.comparable(shot.name.rpartition("/")[2]))
    return shot._replace(alpha=next(filter(None, (files.get(f"{name}.alpha") for name in names)), None))


def depth_scale(fields: Mapping[str, Any]) -> DepthScale:
    """The first two keys are nerfstudio's names, and the last is instant-ngp's."""
    return DepthScale(
        unit=_positive(fields, "depth_unit_scale_factor"),
        is_range=json_lenses.flag(fields, "is_euclidean_depth"),
        integer_unit=_positive(fields, "integer_depth_scale"),
    )


def _positive(fields: Mapping[str, Any], key: str) -> float | None:
    if key not in fields:
        return None
    if not 0 < (value := json_lenses.number(fields, key)) < 1e30:
        raise ValueError(f"{key} must be a positive number, got {fields[key]!r:.40}")
    return value

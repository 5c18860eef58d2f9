"""Gaussians from a table of named properties, as in a PLY or CSV file, in the dialects of several programs."""

from collections.abc import Collection, Iterable

import numpy as np

from jaxgs.io.scenes import packing
from jaxgs.io.scenes.ply_tables import columns, numbered
from jaxgs.scene import Gaussians, harmonics

MEANS = ["x", "y", "z"]
NORMALS = ["nx", "ny", "nz"]
COLORS = numbered("f_dc", 3)
SCALES = numbered("scale", 3)
QUATS = numbered("rot", 4)
# Normals mean nothing for a Gaussian, and splat-transform's CSV has the logit beside a linear opacity.
SPARE = [*NORMALS, "opacity"]

_RGB = ["red", "green", "blue"]  # nerfstudio's colours, in place of SH
_LINEAR_OPACITY = "opacity_linear"  # splat-transform's, in place of the logit
_FILTER = "filter_3D"  # the width of Mip-Splatting's smoothing filter
# The third log scale of 2DGS, which stores two. Unlike −inf, it fits a compressed PLY and can be trained.
_FLAT_LOG_SCALE = -packing.MAX_LOG_SCALE


def canonical(name: str) -> str:
    """A column's name in the case that the PLY's property has."""
    return _FILTER if name.lower() == _FILTER.lower() else name.lower()


def rest_names(names: Iterable[str]) -> list[str]:
    """The names of the higher SH coefficients: all of red, then green, then blue."""
    count = sum(name.startswith("f_rest_") for name in names)
    if count not in [3 * degree * (degree + 2) for degree in range(harmonics.MAX_DEGREE + 1)]:
        raise ValueError(f"it has {count} f_rest properties, but SH degrees 1 to 4 have 9, 24, 45 or 72")
    return numbered("f_rest", count)


def needed(names: Collection[str]) -> list[str]:
    """The properties that `read` takes from a table with these names. A broken table lacks some of them."""
    has_rgb = all(name in names for name in _RGB) and not any(name in names for name in COLORS)
    return [
        *MEANS,
        *(_RGB if has_rgb else COLORS),
        _LINEAR_OPACITY if _LINEAR_OPACITY in names else "opacity",
        *(SCALES if SCALES[2] in names else SCALES[:2]),
        *QUATS,
        *([_FILTER] if _FILTER in names else []),
        *rest_names(names),
    ]


def read(dtype: np.dtype, count: int, blocks: Iterable[np.ndarray], notes: list[str]) -> Gaussians:
    """The scene in `count` rows of `dtype`, which come in blocks. Positions stay in float64 if they need it."""
    names = needed(dtype.names or ())
    rest = rest_names(names)
    per_channel = len(rest) // 3
    colors = _RGB if _RGB[0] in names else COLORS
    groups = [
        MEANS,
        QUATS,
        [name for name in SCALES if name in names],
        [name for name in ("opacity", _LINEAR_OPACITY, _FILTER) if name in names],
        colors + [rest[channel * per_channel + k] for k in range(per_channel) for channel in range(3)],
    ]
    fields = [_aligned(count * len(group)).reshape(count, len(group)) for group in groups]
    if not all(np.can_cast(dtype[name], np.float32) for name in MEANS):
        fields[0] = np.empty((count, 3))
    start = 0
    for block in blocks:
        for field, group in zip(fields, groups, strict=True):
            field[start : start + len(block)] = columns(block, group, field.dtype.type)
        start += len(block)
    means, quats, log_scales, scalars, coefficients = fields
    sh = coefficients.reshape(count, per_channel + 1, 3)
    if colors == _RGB:
        sh[:, 0] = (_unit_colors(sh[:, 0], dtype[_RGB[0]]) - 0.5) / harmonics.Y00
    logits = packing.logits_of(scalars[:, 0], notes) if _LINEAR_OPACITY in names else scalars[:, 0]
    if _FILTER in names:
        log_scales, logits = _smoothed(log_scales, logits, scalars[:, 1])
    if SCALES[2] not in names:
        log_scales = np.pad(log_scales, ((0, 0), (0, 1)), constant_values=_FLAT_LOG_SCALE)
        return packing.scene_of(means, quats, log_scales, logits, sh).replace(primitive="surfel")
    return packing.scene_of(means, quats, log_scales, logits, sh).replace(antialias=_FILTER in names)


def _aligned(size: int) -> np.ndarray:
    """Uninitialized floats on a 64-byte boundary, which JAX's CPU back end adopts without a copy."""
    spare = np.empty(size + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size]


def _unit_colors(rgb: np.ndarray, stored: np.dtype) -> np.ndarray:
    white = 1 if stored.kind == "f" else 65535 if stored.name == "uint16" else 255
    if (rgb > 2 * white).any():  # trained colours overshoot a little; far more is a sign of another unit
        raise ValueError(f"red, green and blue run from 0 to {white} as {stored.name}, but reach {np.nanmax(rgb):.6g}")
    return rgb / white


def _smoothed(log_scales: np.ndarray, logits: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convolves each Gaussian with a round one: variances add, and opacity falls as the volume grows.

    This is how Mip-Splatting (Yu et al. 2024) draws them, in logarithms, so that tiny scales do not underflow.
    """
    log_scales = log_scales.astype(np.float64)
    widths = widths.astype(np.float64)[:, None]
    widened = np.logaddexp(2 * log_scales, np.log(widths**2)) / 2
    log_growth = np.where(widths == 0, 0, widened - log_scales).sum(axis=1)
    log_opacities = -np.logaddexp(0, -logits.astype(np.float64)) - log_growth
    return widened.astype(np.float32), (log_opacities - np.log(-np.expm1(log_opacities))).astype(np.float32)

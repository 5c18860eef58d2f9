"""What the compact formats share: limits, byte encodings, and notes on what a format cannot hold.

Inside `jaxgs.io` a scene is a `Gaussians` of float32 NumPy arrays, though a reader may give float64 positions.
Readers and writers add a line to `notes` for each thing that they leave out or clamp.
"""

from typing import Any

import numpy as np

from jaxgs.scene.gaussians import Gaussians, is_drawable
from jaxgs.scene.harmonics import degree_of

# A few kilobytes of compressed zeros can describe any number of Gaussians. This many take 3 to 17 GB.
MAX_COMPRESSED_COUNT = 50_000_000
MAX_LOG_SCALE = 20  # as PlayCanvas's writers: one vanishing scale would coarsen all that share its bounds
# Stands in for an opacity of 1, and its negative for 0. It is the middle of what rounds to the byte 255. That is above
# the renderer's cap of 0.999, and the other is below its threshold of 1/255.
OPAQUE_LOGIT = float(np.log(254.75 / 0.25))

# For each choice of a quaternion's largest component, the other three.
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])


def scene_of(*fields: Any) -> Gaussians:
    """A scene from its means, quats, log scales, opacity logits and SH. Unlike `Gaussians`, it is typed for NumPy."""
    return Gaussians(*fields)


def fields_of(scene: Gaussians) -> tuple[np.ndarray, ...]:
    """The inverse of `scene_of`."""
    return tuple(map(np.asarray, (scene.means, scene.quats, scene.log_scales, scene.opacity_logits, scene.sh)))


def joined(parts: list[Gaussians]) -> Gaussians:
    """One scene of several, with zeros for the SH that a part lacks."""
    if len(parts) == 1:
        return parts[0]
    size = max(part.sh.shape[1] for part in parts)
    padded = [part.replace(sh=np.pad(part.sh, ((0, 0), (0, size - part.sh.shape[1]), (0, 0)))) for part in parts]
    return scene_of(*map(np.concatenate, zip(*map(fields_of, padded), strict=True)))


def check_count(count: int) -> None:
    if count > MAX_COMPRESSED_COUNT:
        raise ValueError(f"it would expand to {count:,} Gaussians, past the limit of {MAX_COMPRESSED_COUNT:,}")


def storable(scene: Gaussians, max_degree: int, notes: list[str]) -> Gaussians:
    """The scene without its broken Gaussians, which integers cannot hold, or SH above `max_degree`."""
    keep = is_drawable(scene)
    if not keep.all():
        notes.append(f"dropped {np.sum(~keep):,} Gaussians with a NaN, an infinite value or a zero quaternion")
        scene = scene[keep]
    degree = degree_of(scene.sh.shape[1])
    if degree > max_degree:
        notes.append(f"dropped view-dependent colour above SH degree {max_degree}; the scene has degree {degree}")
    return scene.replace(sh=scene.sh[:, : (max_degree + 1) ** 2])


def trainable(scene: Gaussians) -> Gaussians:
    """With finite values for opacities of 0 and 1, and for scales of 0.

    Their logits and logarithms are infinite. No optimizer can move those, and weight decay turns them into NaN.
    """
    _, _, log_scales, logits, _ = fields_of(scene)
    if (infinite := np.isinf(logits)).any():
        scene = scene.replace(opacity_logits=np.where(infinite, np.sign(logits) * OPAQUE_LOGIT, logits))
    if (infinite := log_scales == -np.inf).any():
        scene = scene.replace(log_scales=np.where(infinite, -MAX_LOG_SCALE, log_scales))
    return scene


def clamped(values: np.ndarray, low: float, high: float, what: str, notes: list[str]) -> np.ndarray:
    """Clamps `[N, ...]` values to a format's range."""
    slack = 1e-6 * (high - low)  # a value that was read from the same format is not worth a note
    outside = ((values < low - slack) | (values > high + slack)).any(axis=tuple(range(1, values.ndim)))
    if outside.any():
        notes.append(f"clamped the {what} of {outside.sum():,} Gaussians to [{low:.3g}, {high:.3g}]")
    return np.clip(values, low, high)


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(values), 0, 255).astype(np.uint8)


def opacity_bytes(logits: np.ndarray) -> np.ndarray:
    return to_bytes(255 / (1 + np.exp(-logits)))


def opacity_logits(levels: np.ndarray) -> np.ndarray:
    """The logits of opacities in bytes: −inf for 0 and +inf for 255."""
    level = np.arange(256)
    return np.log(level / (255 - level)).astype(np.float32)[levels]


def logits_of(opacities: np.ndarray, notes: list[str]) -> np.ndarray:
    """The logits of linear opacities. These exceed 1 where splat-transform has merged Gaussians."""
    opacities = clamped(opacities.astype(np.float64), 0, 1, "opacities", notes)
    return np.log(opacities / (1 - opacities)).astype(np.float32)


def normalized(quats: np.ndarray) -> np.ndarray:
    quats = quats.astype(np.float64)  # squares of float32 values stay in range
    return quats / np.linalg.norm(quats, axis=1, keepdims=True)


def split_largest(quats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each rotation's largest component, and the other three times √2, which lie in ±1."""
    quats = normalized(quats)
    largest = abs(quats).argmax(axis=1)
    sign = np.sign(np.take_along_axis(quats, largest[:, None], axis=1))
    return largest.astype(np.uint32), np.take_along_axis(quats, _OTHERS[largest], axis=1) * sign * 2**0.5


def join_largest(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The inverse of `split_largest`."""
    others = others.astype(np.float32) * 0.5**0.5
    quats = np.repeat(remainder(others), 4, axis=1)
    np.put_along_axis(quats, _OTHERS[largest], others, axis=1)
    return quats


def remainder(three: np.ndarray) -> np.ndarray:
    """The `[N,1]` component that brings three others to unit length."""
    return np.sqrt(np.maximum(0, 1 - np.einsum("ni,ni->n", three, three)))[:, None]


def unpack_bits(words: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """Splits 32-bit words into columns of the given widths, the highest bits first."""
    shifts = (32 - np.cumsum(widths)).astype(np.uint32)
    return words[:, None] >> shifts & (2 ** np.array(widths, np.uint32) - 1)


def pack_bits(fields: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """The inverse of `unpack_bits`, in little-endian words."""
    shifts = (32 - np.cumsum(widths)).astype(np.uint32)
    return np.bitwise_or.reduce(fields.astype(np.uint32) << shifts, axis=1).astype("<u4")

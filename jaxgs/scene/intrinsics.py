"""Between image coordinates at a focal length of 1 and pixels. It works on NumPy arrays as well as on JAX's.

A pixel is F · (x, y) + c. The focal matrix F = K[:2, :2] holds the focal lengths and any skew, rotation or flip of the
image, and c = K[:2, 2] is the principal point. Vectors are lists of two arrays.
"""

from collections.abc import Sequence
from typing import Any


def times_focal(K: Any, vector: Sequence[Any]) -> list[Any]:
    """F · vector."""
    return [K[i, 0] * vector[0] + K[i, 1] * vector[1] for i in range(2)]


def over_focal(K: Any, vector: Sequence[Any]) -> list[Any]:
    """F⁻¹ · vector. It stays finite for the K of zeros that pads a batch."""
    determinant = focal_determinant(K)
    divisor = K.__array_namespace__().where(determinant == 0, 1, determinant)
    return [K[1 - i, 1 - i] / divisor * vector[i] - K[i, 1 - i] / divisor * vector[1 - i] for i in range(2)]


def focal_determinant(K: Any) -> Any:
    """It is negative if K mirrors the image."""
    return K[0, 0] * K[1, 1] - K[0, 1] * K[1, 0]


def to_pixels(K: Any, normalized: Sequence[Any]) -> list[Any]:
    return [offset + K[i, 2] for i, offset in enumerate(times_focal(K, normalized))]


def from_pixels(K: Any, pixels: Sequence[Any]) -> list[Any]:
    return over_focal(K, [pixels[i] - K[i, 2] for i in range(2)])

"""What the readers of cameras in JSON share. Each error names the key at fault."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs.io.scenes import json_values
from jaxgs.splatting.options import MAX_SIDE

MAX_BYTES = 200_000_000  # some 400,000 cameras
HUGE = 3e38  # about the largest float32
_ORTHONORMAL = 1e-2  # wide enough for a rotation that was printed with three decimals


def read(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is truncated or no JSON: {error}") from None


def viewmat(to_world: np.ndarray, position: np.ndarray) -> Any:
    """World to camera, for a camera at `position` whose right, down and forward are the columns of `to_world`.

    A camera that was scaled, as in Blender, keeps that scale in its matrix. It sees the same, so lengths do not count.
    """
    lengths = np.linalg.norm(to_world, axis=0)
    directions = to_world / np.where(lengths > 0, lengths, 1)
    if not is_rotation(directions):
        raise ValueError("its rotation is sheared or mirrored")
    left, _, right = np.linalg.svd(directions)
    rotation = (left @ right).T
    return np.r_[np.c_[rotation, -rotation @ position], [[0, 0, 0, 1]]]


def is_rotation(matrix: np.ndarray) -> bool:
    if not np.isfinite(matrix).all():
        return False
    stretches = np.linalg.svd(matrix, compute_uv=False)
    return bool(abs(stretches - 1).max() <= _ORTHONORMAL and np.linalg.det(matrix) > 0)


def matrix(parent: dict[str, Any], key: str, side: int) -> np.ndarray:
    """From a list of rows, or from all numbers in one list. A 4 by 4 matrix may lack its last row."""
    values = json_values.member(parent, key, list)
    if all(isinstance(row, list) and len(row) == side for row in values):
        values = [value for row in values for value in row]
    if side == 4 and len(values) == 12:
        values = [*values, 0, 0, 0, 1]
    return json_values.numbers(values, side**2, key).reshape(side, side)


def number(parent: dict[str, Any], key: str, low: float = 0, high: float = HUGE) -> float:
    value: Any = parent.get(key)
    if type(value) not in (int, float) or not low < value < high:
        limits = f" between {low} and {high}" if high < HUGE else " above 0" * (low == 0)
        raise ValueError(f"{key} must be a finite number{limits}, got {value!r:.40}")
    return float(value)


def side(parent: dict[str, Any], key: str) -> int:
    return json_values.whole(number(parent, key, 0, MAX_SIDE + 1), key)

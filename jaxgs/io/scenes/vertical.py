"""The record of which way is up: Brush's comment in a scene's file, or a sidecar where the format has no comments."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxgs.io.files import replacing
from jaxgs.io.scenes import axes, json_values
from jaxgs.scene import upright

_BRUSH_AXES = {"x": [1.0, 0, 0], "y": [0, -1.0, 0], "z": [0, 0, -1.0]}


def comments(up: np.ndarray | None, stored_axes: str = axes.PLY) -> list[str]:
    """The comment that records `up` in a file that has these axes, or none."""
    if up is None:
        return []
    return ["Vertical axis: " + " ".join(f"{value + 0.0:.6f}" for value in up @ axes.to_ply(stored_axes))]


def from_comments(texts: Iterable[str], notes: list[str], stored_axes: str = axes.PLY) -> np.ndarray | None:
    """The direction that a file's comments give, as Brush reads them, in the PLY's axes."""
    up = None
    for comment in texts:
        key, _, value = comment.lower().partition(":")
        try:
            if key == "vertical axis":
                numbers = _BRUSH_AXES.get(value.strip()) or [float(part) for part in re.findall(r"[^][,\s]+", value)]
                up = axes.to_ply(stored_axes) @ upright.vector(numbers)
        except ValueError:
            notes.append(f"ignored the comment {comment!r:.200}, which gives no direction")
    return up


def sidecar(scene: Path) -> Path:
    """Where the commands record the direction of a `.splat` file, which has no header."""
    return scene.with_name(f"{scene.name}.up.json")


def read_sidecar(scene: Path) -> np.ndarray | None:
    if not (file := sidecar(scene)).exists():
        return None
    up = json_values.parse(file.read_bytes(), file.name).get("up")
    return None if up is None else upright.vector(json_values.numbers(up, 3, f"up in {file.name}"))


def write_sidecar(scene: Path, up: np.ndarray | None) -> None:
    with replacing(sidecar(scene)) as file:
        file.write(json.dumps({"up": None if up is None else up.tolist()}).encode() + b"\n")

"""The file beside a scene that records which way is up, where the scene's format has no comments."""

import json
from pathlib import Path

import numpy as np

from jaxgs.io.files import replacing
from jaxgs.io.scenes import json_values
from jaxgs.scene import upright


def file_of(scene: Path) -> Path:
    return scene.with_name(f"{scene.name}.up.json")


def read(scene: Path) -> np.ndarray | None:
    if not (file := file_of(scene)).exists():
        return None
    up = json_values.parse(file.read_bytes(), file.name).get("up")
    return None if up is None else upright.vector(json_values.numbers(up, 3, f"up in {file.name}"))


def write(scene: Path, up: np.ndarray | None) -> None:
    with replacing(file_of(scene)) as file:
        file.write(json.dumps({"up": None if up is None else up.tolist()}).encode() + b"\n")

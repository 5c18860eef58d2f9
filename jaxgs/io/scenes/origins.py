"""The file beside a scene that records its origin, where float32 cannot hold the true coordinates."""

import json
import os
from pathlib import Path

import numpy as np

from jaxgs.io.files import replacing
from jaxgs.io.scenes.formats import SCENE_EXTENSIONS


def origin_file(scene: str | os.PathLike[str]) -> Path:
    """Where a scene's origin is recorded. `scene.ply` and `scene.compressed.ply` share `scene.origin.json`."""
    scene = Path(scene).absolute()
    scene = scene.parent if scene.name in ("meta.json", "lod-meta.json") else scene  # they stand for their SOG folder
    return scene.with_name(f"{scene.stem.removesuffix('.compressed')}.origin.json")


def read_origin(scene: str | os.PathLike[str]) -> np.ndarray:
    """What to add to a scene file's positions to get the data's coordinates: zeros unless one is recorded."""
    file = origin_file(scene)
    if not file.exists():
        return np.zeros(3)
    try:
        return np.asarray_chkfinite(json.loads(file.read_bytes())["origin"], np.float64).reshape(3)
    except (ValueError, KeyError, TypeError):
        raise ValueError(f'{file}: it must hold {{"origin": [x, y, z]}}') from None


def sharers(scene: str | os.PathLike[str]) -> list[Path]:
    """The other scenes that have the same origin file: those whose names differ only in their format."""
    file = origin_file(scene)
    stem = file.name.removesuffix(".origin.json")
    in_folder = (file.with_name(stem) / name for name in ("meta.json", "lod-meta.json"))
    others = (file.with_name(stem + suffix) for suffix in SCENE_EXTENSIONS if stem + suffix != Path(scene).name)
    return [*filter(Path.exists, others), *filter(Path.exists, in_folder)]


def check_origin(scene: str | os.PathLike[str], origin: np.ndarray) -> None:
    """Raises if recording `origin` for that scene would move another."""
    if (read_origin(scene) == origin).all() or not (others := sharers(scene)):
        return
    if (file := origin_file(scene)).exists():
        raise FileExistsError(f"{file}: it holds another scene's origin, that of {others[0].name}: use another name")
    raise FileExistsError(f"{others[0]}: an origin for {Path(scene).name} would move it too: use another name")


def write_origin(scene: str | os.PathLike[str], origin: np.ndarray) -> None:
    with replacing(origin_file(scene)) as file:
        file.write(json.dumps({"origin": origin.tolist()}).encode() + b"\n")

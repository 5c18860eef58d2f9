"""The file beside a scene that records its origin, where float32 cannot hold the true coordinates."""

import glob
import json
import os
from pathlib import Path

import numpy as np

from jaxgs.io.files import replacing
from jaxgs.io.scenes import formats, sog_files


def origin_file(scene: str | os.PathLike[str]) -> Path:
    """Where a scene's origin is recorded. `scene.ply` and `scene.compressed.ply` share `scene.origin.json`."""
    scene = Path(scene).absolute()
    if scene.name in (sog_files.META, sog_files.INDEX):  # they stand for their SOG folder
        scene = scene.parent
    # A dot in a folder's name, as in scan.v2, starts no extension.
    stem = scene.name if os.path.isdir(scene) and formats.extension_of(scene) not in formats.FORMATS else scene.stem
    return scene.with_name(f"{stem.removesuffix('.compressed')}.origin.json")


def read_origin(scene: str | os.PathLike[str]) -> np.ndarray:
    """Reads where a scene lies on its map.

    Args:
        scene: The scene's file.

    Returns:
        What to add to its positions to get the data's coordinates, as float64 `[3]`. It is zero unless one is recorded.
    """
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
    named_alike = file.parent.glob(glob.escape(file.name.removesuffix(".origin.json")) + "*")
    others = (other for other in named_alike if other.name != Path(scene).name and origin_file(other) == file)
    return sorted(filter(_is_scene, others))


def _is_scene(path: Path) -> bool:
    """Whether a file is a scene by its extension, or else by its content. A folder or a zip may hold just photos."""
    extension = formats.extension_of(path)
    if extension in formats.SCENE_EXTENSIONS:
        return path.exists()
    if extension not in formats.FORMATS and not path.is_dir():
        return False
    try:
        with sog_files.opened(path) as (meta, _):
            return "means" in meta or "lodLevels" in meta
    except (ValueError, OSError):
        return False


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

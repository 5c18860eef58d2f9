"""Loading and saving scenes, in the format that the path names."""

import os

import jax
import numpy as np

from jaxgs.io import ply
from jaxgs.io.files import replacing
from jaxgs.io.ply_tables import Tables
from jaxgs.scene.gaussians import Gaussians, check_gaussians


def load(path: str | os.PathLike[str]) -> Gaussians:
    """Reads a scene in float32. A file that is no valid scene raises a `ValueError` that says why."""
    try:
        with open(path, "rb") as file:
            return jax.device_put(ply.read(Tables(file)))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def save(path: str | os.PathLike[str], gaussians: Gaussians) -> None:
    """Writes a scene in float32. If that fails, a file already at `path` stays as it was."""
    check_gaussians(gaussians)
    with replacing(path) as file:
        ply.write(file, jax.tree.map(lambda field: np.asarray(field, np.float32), gaussians))

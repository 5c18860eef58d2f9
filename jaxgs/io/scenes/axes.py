"""Axis conventions, named by where x, y and z point: Right or Left, Up or Down, Front or Back."""

import jax
import numpy as np

from jaxgs.scene import Gaussians, harmonics, transforms

PLY = "RDF"
# In the order in which SPZ numbers them, from 1.
NAMES = tuple(
    [x + y + z for z in "BF" for y in "DU" for x in "LR"] + [x + y + z for y in "FB" for z in "DU" for x in "LR"]
)


def to_ply(name: str) -> np.ndarray:
    """The matrix that takes a vector from these axes to the PLY's."""
    directions = dict(zip("RDFLUB", np.r_[np.eye(3), -np.eye(3)], strict=True))
    return np.stack([directions[letter] for letter in name], axis=1, dtype=np.float32)


def sh_mixing(matrix: np.ndarray, size: int) -> np.ndarray:
    """The matrix that carries `size` SH coefficients through a rotation or a reflection."""
    with jax.ensure_compile_time_eval():  # a scene may be loaded while a function is traced
        return np.asarray(transforms.sh_rotation(matrix.astype(np.float32), harmonics.degree_of(size)))


def convert(scene: Gaussians, source: str, target: str) -> Gaussians:
    """The same scene in other axes, which may have the other handedness. Its SH must be finite."""
    if source == target:
        return scene
    matrix = to_ply(target).T @ to_ply(source)
    order = abs(matrix).argmax(axis=1)
    signs = matrix.sum(axis=1)
    handedness = float(np.sign(np.linalg.det(matrix)))
    sh = np.asarray(scene.sh)
    if sh.shape[1] > 1:
        sh = np.round(sh_mixing(matrix, sh.shape[1]), 5) @ sh  # rounded, so that a plain change of sign is exact
    return scene.replace(
        means=scene.means[:, order] * signs,
        quats=np.c_[scene.quats[:, :1], scene.quats[:, 1:][:, order] * signs * handedness],
        log_scales=scene.log_scales[:, order],
        sh=sh,
    )

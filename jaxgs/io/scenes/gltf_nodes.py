"""glTF's tree of nodes, which places meshes in the scene."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.scenes import axes, packing
from jaxgs.io.scenes.gltf_files import Document
from jaxgs.io.scenes.json_values import member, numbers, whole
from jaxgs.scene import Gaussians, harmonics

_UNIFORM_TOLERANCE = 1e-6  # a rotation that was stored in float32 stretches by this much


def placed_meshes(document: Document, notes: list[str]) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Each mesh of the default scene with its `[4,4]` matrix, once for each node that shows it."""
    scenes = member(document.root, "scenes", list)
    if not scenes:  # a file may be a mere library of meshes
        for index in range(len(member(document.root, "meshes", list))):
            yield document.item("meshes", index), np.eye(4)
        return
    if len(scenes) > 1:
        notes.append(f"read only the default one of its {len(scenes)} scenes")
    roots = member(document.item("scenes", document.root.get("scene", 0)), "nodes", list)
    pending = [(index, np.eye(4)) for index in reversed(roots)]
    seen = set()
    while pending:
        index, parent = pending.pop()
        node = document.item("nodes", index)
        if whole(index, "a node") in seen:
            raise ValueError(f"damaged: nodes[{index}] has two parents, or is its own ancestor")
        seen.add(index)
        matrix = parent @ _local_matrix(node)
        if "mesh" in node:
            yield document.item("meshes", node["mesh"]), matrix
        pending += [(child, matrix) for child in reversed(member(node, "children", list))]


def _rotations() -> Any:
    return extras.require("scipy.spatial.transform").Rotation


def _local_matrix(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return numbers(node["matrix"], 16, "a node's matrix").reshape(4, 4).T
    matrix = np.diag([*numbers(node.get("scale", [1, 1, 1]), 3, "a node's scale"), 1])
    if "rotation" in node:
        xyzw = numbers(node["rotation"], 4, "a node's rotation")
        matrix[:3, :3] = _rotations().from_quat(xyzw).as_matrix() @ matrix[:3, :3]
    matrix[:3, 3] = numbers(node.get("translation", [0, 0, 0]), 3, "a node's translation")
    return matrix


def place(scene: Gaussians, matrix: np.ndarray, notes: list[str]) -> Gaussians:
    """The scene under a node's matrix. Moved positions are in float64, since a node may lie in map coordinates."""
    if (matrix == np.eye(4)).all():
        return scene
    if not np.isfinite(matrix).all():
        raise ValueError("the matrices of its nodes overflow")
    linear = matrix[:3, :3]
    shift = matrix[:3, 3]
    scene = packing.storable(scene, harmonics.MAX_DEGREE, notes)
    means, quats, log_scales, logits, sh = packing.fields_of(scene)
    if scene.count and (linear != np.eye(3)).any():
        left, stretches, right = np.linalg.svd(linear)
        turn = left @ right  # the rotation or reflection that is nearest to the matrix
        own = _rotations().from_quat(np.roll(packing.normalized(quats), -1, axis=1))
        if np.linalg.det(turn) > 0 and np.ptp(stretches) <= _UNIFORM_TOLERANCE * stretches[0]:
            turned = _rotations().from_matrix(turn) * own
            log_scales = log_scales + np.log(stretches[1])
        else:  # an uneven stretch gives each ellipsoid new axes
            directions, scales, _ = np.linalg.svd(linear @ own.as_matrix() * np.exp(log_scales)[:, None])
            directions *= np.sign(np.linalg.det(directions))[:, None, None]
            turned = _rotations().from_matrix(directions)
            log_scales = np.log(scales)
        quats = np.roll(turned.as_quat(), 1, axis=1)
        sh = axes.sh_mixing(turn, sh.shape[1]) @ sh
    return packing.scene_of(means @ linear.T + shift, quats.astype("f4"), log_scales.astype("f4"), logits, sh)

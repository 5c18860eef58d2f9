"""The files that a cropped scene is downloaded as."""

from __future__ import annotations

import hashlib
import re
import tempfile
from pathlib import Path

import numpy as np

from jaxgs.io import NamedCamera, cameras, scenes
from jaxgs.io.scenes import origins
from jaxgs.scene import Gaussians
from jaxgs.viewer.stage import Stage


def scene_files(gaussians: Gaussians, up: np.ndarray, stage: Stage) -> dict[str, bytes]:
    """A PLY file and its sidecars, by name.

    A browser renames a download whose name is taken, which would give it another scene's sidecars.
    So the name holds a checksum of the contents.
    """
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "crop.ply"
        scenes.save(file, stage.to_file(gaussians), up=up)
        if stage.origin.any():
            origins.write_origin(file, stage.origin)
        if views := _cameras_for_file(gaussians, stage):
            cameras.own_file(file).write_bytes(cameras.as_json(views, None))  # nobody knows where it will be saved
        contents = {each.name: each.read_bytes() for each in sorted(Path(folder).iterdir())}
    checksum = hashlib.sha256(b"".join(contents.values())).hexdigest()[:6]
    scene_name = re.sub(r"[^\w-]+", "_", stage.name.partition(".")[0])[:40].strip("_") or "scene"
    return {name.replace("crop", f"{scene_name}-crop-{checksum}", 1): content for name, content in contents.items()}


def _cameras_for_file(gaussians: Gaussians, stage: Stage) -> list[NamedCamera]:
    """The cameras, moved as `to_file` moves the scene. Four Gaussians at known places show how it does."""
    views = [view for view in stage.views if cameras.can_hold(view.camera)]
    if not views:
        return []
    corners = np.float32(stage.from_browser(np.eye(4, 3, k=-1)))
    moved = np.asarray(stage.to_file(gaussians[np.zeros(4, int)].replace(means=corners)).means, np.float64)
    if moved.shape != corners.shape:  # it does more than move the scene
        return []
    left, scales, right = np.linalg.svd(np.linalg.solve(np.float64(corners[1:]) - corners[0], moved[1:] - moved[0]).T)
    rotation = left @ right
    scale = scales.mean()

    def in_file(view: NamedCamera) -> NamedCamera:
        viewmat = np.array(view.camera.viewmat, np.float64)
        corner_in_camera = viewmat[:3, :3] @ corners[0] + viewmat[:3, 3]
        viewmat[:3, :3] = viewmat[:3, :3] @ rotation.T
        viewmat[:3, 3] = scale * corner_in_camera - viewmat[:3, :3] @ moved[0]
        return view._replace(camera=view.camera.replace(viewmat=viewmat))

    return [in_file(view) for view in views]

"""The `.splat` format of antimatter15/splat: 32 bytes a Gaussian, and no header."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from jaxgs.io.scenes import packing
from jaxgs.io.scenes.comments import Contents
from jaxgs.scene.harmonics import Y00

ROUNDING = "rounds rotations, colours and opacities to 8 bits"

_ROW = np.dtype([("mean", "<f4", 3), ("scale", "<f4", 3), ("rgb", "u1", 3), ("alpha", "u1"), ("quat", "u1", 4)])


def read(path: Path, notes: list[str]) -> Contents:
    content = path.read_bytes()
    if len(content) % _ROW.itemsize:
        raise ValueError(f"truncated, or no .splat file: {len(content)} bytes are not whole rows of 32")
    rows = np.frombuffer(content, _ROW)
    # Writers truncate 128 q + 128, so a byte stands for the middle of its bin.
    quats = (rows["quat"].astype(np.float32) - 127.5) / 128
    lengths = np.linalg.norm(quats, axis=1, keepdims=True)
    # With no header, only the values tell a scene from another file under the wrong name.
    if 2 * np.sum((abs(lengths[:, 0] - 1) < 0.1) & (rows["scale"] >= 0).all(axis=1)) < len(rows):
        raise ValueError("no .splat file: most rows have a negative scale or no unit quaternion")
    scene = packing.scene_of(
        rows["mean"].astype(np.float32),
        quats / lengths,
        np.log(rows["scale"]),
        packing.opacity_logits(rows["alpha"]),
        (rows["rgb"][:, None].astype(np.float32) / 255 - 0.5) / Y00,
    )
    return Contents(scene)


def write(file: BinaryIO, contents: Contents, notes: list[str]) -> None:
    scene = packing.storable(contents.gaussians, 0, notes)
    if not scene.count:
        raise ValueError("a .splat file cannot hold an empty scene")
    rows = np.empty(scene.count, _ROW)
    means, quats, log_scales, logits, sh = packing.fields_of(scene)
    rows["mean"] = means
    rows["scale"] = np.exp(log_scales)
    rows["rgb"] = packing.to_bytes(255 * packing.clamped(0.5 + Y00 * sh[:, 0], 0, 1, "colours", notes))
    rows["alpha"] = packing.opacity_bytes(logits)
    rows["quat"] = packing.to_bytes(np.floor(128 * packing.normalized(quats) + 128))
    file.write(rows.tobytes())

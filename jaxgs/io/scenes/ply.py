"""The standard PLY of 3D Gaussian Splatting (Kerbl et al. 2023)."""

from typing import BinaryIO

import numpy as np

from jaxgs.io.scenes import packing, properties, vertical
from jaxgs.io.scenes.ply_tables import BLOCK_BYTES, Tables, numbered, write_header
from jaxgs.io.scenes.properties import COLORS, MEANS, NORMALS, QUATS, SCALES
from jaxgs.scene import Gaussians

# How Brush, splat-transform and Postshot say that a scene needs another way of drawing, in lower case.
_COMMENTS = {
    "splatrendermode: mip": packing.ANTIALIASED,
    "splatrendermode: 2dgs": packing.FLAT,
    "postshot.anti_aliasing=1": packing.ANTIALIASED,
}


def note_unread(tables: Tables, known: dict[str, list[str]], notes: list[str]) -> None:
    """Tells of what a file holds beyond the `known` properties of each element."""
    notes += sorted({_COMMENTS[comment] for comment in map(str.lower, tables.comments) if comment in _COMMENTS})
    packing.note_comments(tables.comments, notes)
    elements = {name: element for name, element in tables.elements.items() if element.count}
    if others := [
        key for name in known if name in elements for key in elements[name].properties if key not in known[name]
    ]:
        notes.append(f"ignored the properties {', '.join(others)!r:.200}")
    if others := [name for name in elements if name not in known]:
        notes.append(f"ignored the elements {', '.join(others)!r:.200}")


def read(tables: Tables, notes: list[str]) -> Gaussians:
    _refuse_other_geometry(tables)
    vertex = tables.require("vertex", [])
    note_unread(tables, {"vertex": properties.needed(vertex.properties) + properties.SPARE}, notes)
    return properties.read(vertex.dtype, vertex.count, tables.blocks("vertex"), notes)


def _refuse_other_geometry(tables: Tables) -> None:
    if "vertex" not in tables.elements:
        return
    names = tables.elements["vertex"].properties
    missing = [name for name in properties.needed(names) if name not in names]
    if not missing:
        return
    lack = f"its vertices lack {', '.join(missing)}"
    if any(name in names for name in SCALES + QUATS):
        raise ValueError(lack)
    is_mesh = "face" in tables.elements and tables.elements["face"].count > 0
    raise ValueError(f"a {'mesh' if is_mesh else 'plain point cloud'}, not a Gaussian scene: {lack}")


def comments(antialias: bool, flat: bool, up: np.ndarray | None) -> list[str]:
    """For a header, in Brush's words."""
    return vertical.comments(up) + ["SplatRenderMode: mip"] * antialias + ["SplatRenderMode: 2dgs"] * flat


def write(file: BinaryIO, scene: Gaussians, header_comments: list[str]) -> None:
    """Writes the properties in the original code's order, zero normals too: some readers count on both."""
    rest = numbered("f_rest", 3 * (scene.sh.shape[1] - 1))
    names = [*MEANS, *NORMALS, *COLORS, *rest, "opacity", *SCALES, *QUATS]
    write_header(file, {"vertex": (scene.count, "float", names)}, header_comments)
    step = BLOCK_BYTES // (4 * len(names))
    for start in range(0, scene.count, step):
        means, quats, log_scales, logits, sh = packing.fields_of(scene[start : start + step])
        row = [means, np.zeros_like(means), sh[:, 0], *sh[:, 1:].transpose(2, 0, 1), logits[:, None], log_scales, quats]
        file.write(np.concatenate(row, axis=1, dtype="<f4").tobytes())

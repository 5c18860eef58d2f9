"""The standard PLY of 3D Gaussian Splatting (Kerbl et al. 2023)."""

from typing import BinaryIO

import numpy as np

from jaxgs.io.scenes import comments, packing, properties
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.ply_tables import BLOCK_BYTES, Tables, numbered, write_header
from jaxgs.io.scenes.properties import COLORS, MEANS, NORMALS, QUATS, SCALES


def note_unread(tables: Tables, known: dict[str, list[str]], notes: list[str]) -> None:
    """Tells of what a file holds beyond the `known` properties of each element."""
    elements = {name: element for name, element in tables.elements.items() if element.count}
    if others := [
        key for name in known if name in elements for key in elements[name].properties if key not in known[name]
    ]:
        notes.append(f"ignored the properties {', '.join(others)!r:.200}")
    if others := [name for name in elements if name not in known]:
        notes.append(f"ignored the elements {', '.join(others)!r:.200}")


def read(tables: Tables, notes: list[str]) -> Contents:
    _refuse_other_geometry(tables)
    vertex = tables.require("vertex", [])
    note_unread(tables, {"vertex": properties.needed(vertex.properties) + properties.SPARE}, notes)
    scene = properties.read(vertex.dtype, vertex.count, tables.blocks("vertex"), notes)
    return comments.decode(scene, tables.comments, notes)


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


def write(file: BinaryIO, contents: Contents, notes: list[str]) -> None:
    """Writes the properties in the original code's order, zero normals too: some readers count on both."""
    scene = contents.gaussians
    rest = numbered("f_rest", 3 * (scene.sh.shape[1] - 1))
    names = [*MEANS, *NORMALS, *COLORS, *rest, "opacity", *SCALES, *QUATS]
    write_header(file, {"vertex": (scene.count, "float", names)}, comments.encode(contents))
    step = BLOCK_BYTES // (4 * len(names))
    for start in range(0, scene.count, step):
        means, quats, log_scales, logits, sh = packing.fields_of(scene[start : start + step])
        row = [means, np.zeros_like(means), sh[:, 0], *sh[:, 1:].transpose(2, 0, 1), logits[:, None], log_scales, quats]
        file.write(np.concatenate(row, axis=1, dtype="<f4").tobytes())

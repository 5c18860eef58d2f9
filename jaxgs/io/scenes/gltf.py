"""glTF with Khronos's KHR_gaussian_splatting: points whose attributes are linear scales, opacities and SH."""

from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxgs.io.captures import srgb
from jaxgs.io.scenes import axes, comments, gltf_files, gltf_nodes, packing
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.gltf_files import Document
from jaxgs.io.scenes.json_values import member, members
from jaxgs.scene import Gaussians, harmonics

ROUNDING = "keeps float32, but stores unit quaternions and linear scales and opacities"

_AXES = "LUF"
_EXTENSION = "KHR_gaussian_splatting"
_UNDERSTOOD = {_EXTENSION, "KHR_mesh_quantization", "KHR_materials_unlit"}
_POINTS = 0
_TRIANGLES = 4
_SETTINGS = {
    "kernel": "ellipse",
    "colorSpace": "srgb_rec709_display",
    "projection": "perspective",
    "sortingMethod": "cameraDistance",
}
# Attributes and their widths.
_SHAPE = {"POSITION": 3, f"{_EXTENSION}:ROTATION": 4, f"{_EXTENSION}:SCALE": 3, f"{_EXTENSION}:OPACITY": 1}
_FALLBACK_COLOR = "COLOR_0"  # for programs that draw plain points


def _sh_names(degree: int) -> list[str]:
    return [f"{_EXTENSION}:SH_DEGREE_{band}_COEF_{k}" for band in range(degree + 1) for k in range(2 * band + 1)]


def read(path: Path, notes: list[str]) -> Contents:
    """All Gaussians of the default scene, where its nodes put them."""
    document = Document(path)
    if unknown := sorted({*members(document.root, "extensionsRequired", str)} - _UNDERSTOOD):
        raise ValueError(f"it requires the extensions {', '.join(unknown)!r:.200}, which jaxgs does not read")
    if unknown := sorted({*members(document.root, "extensionsUsed", str)} - _UNDERSTOOD):
        notes.append(f"ignored the extensions {', '.join(unknown)!r:.200}")
    if unread := [key for key in ("animations", "skins", "cameras") if document.root.get(key)]:
        notes.append(f"ignored its {' and '.join(unread)}")
    placed = []
    others = 0
    count = 0
    for mesh, matrix in gltf_nodes.placed_meshes(document, notes):
        for primitive in members(mesh, "primitives", dict):
            if _EXTENSION in member(primitive, "extensions", dict):
                placed.append((primitive, matrix))
                count += document.count(primitive.get("indices", member(primitive, "attributes", dict).get("POSITION")))
                packing.check_count(count)
            else:
                others += 1
    if not placed:
        raise ValueError(f"not a Gaussian scene: none of its {others} primitives has {_EXTENSION}")
    if others:
        notes.append(f"ignored {others:,} primitives that are not Gaussians")
    parts = [gltf_nodes.place(_decode(document, primitive, notes), matrix, notes) for primitive, matrix in placed]
    scene = axes.convert(packing.joined(parts), _AXES, axes.PLY)
    return comments.decode(scene, _comments(document), notes, _AXES)


def _comments(document: Document) -> list[str]:
    extras = document.root["asset"].get("extras")  # other programs may put anything there
    texts = extras.get("comments") if isinstance(extras, dict) else None
    return [str(text) for text in texts] if isinstance(texts, list) else []


def _decode(document: Document, primitive: dict[str, Any], notes: list[str]) -> Gaussians:
    _check_settings(primitive, notes)
    attributes = member(primitive, "attributes", dict)
    # The extension ends at degree 3, but a fourth can only mean one thing.
    bands = [band for band in range(1, harmonics.MAX_DEGREE + 1) if {*_sh_names(band)[band**2 :]} & {*attributes}]
    widths = _SHAPE | dict.fromkeys(_sh_names(max(bands, default=0)), 3)
    if missing := [name for name in widths if name not in attributes]:
        raise ValueError(f"its Gaussians lack the attributes {', '.join(missing):.200}")
    if others := [name for name in attributes if name not in [*widths, _FALLBACK_COLOR]]:
        notes.append(f"ignored the attributes {', '.join(others)!r:.200}")
    if len({document.count(attributes[name]) for name in widths}) > 1:
        raise ValueError("damaged: the attributes of its Gaussians differ in count")
    arrays = [document.array(attributes[name], width, name) for name, width in widths.items()]
    if "indices" in primitive:
        rows = gltf_files.checked_rows(document.array(primitive["indices"], 1, "indices"), len(arrays[0]))
        arrays = [array[rows] for array in arrays]
    means, xyzw, scales, opacities, *sh = (array.astype(np.float32, copy=False) for array in arrays)
    if (scales < 0).any():
        raise ValueError("it has negative scales: they must be linear, but drafts of the extension stored logarithms")
    logits = packing.logits_of(opacities[:, 0], notes)
    return packing.scene_of(means.copy(), np.roll(xyzw, 1, axis=1), np.log(scales), logits, np.stack(sh, axis=1))


def _check_settings(primitive: dict[str, Any], notes: list[str]) -> None:
    if primitive.get("mode", _TRIANGLES) != _POINTS:
        raise ValueError(f"the mode of a primitive with {_EXTENSION} must be {_POINTS}, for points")
    if primitive.get("targets"):
        notes.append("ignored its morph targets")
    settings = member(primitive["extensions"], _EXTENSION, dict)
    for key, usual in _SETTINGS.items():
        if (value := settings.get(key, usual)) == usual:
            continue
        if key == "kernel":
            raise ValueError(f"unknown kernel {value!r:.40}: jaxgs reads {usual!r}")
        if (key, value) == ("colorSpace", "lin_rec709_display"):
            notes.append("its colours are linear, which a Gaussians does not record: encode rendered images as sRGB")
        else:
            notes.append(f"ignored its {key} {value!r:.40}")


def write(file: BinaryIO, contents: Contents, notes: list[str], *, binary: bool) -> None:
    packing.check_count(contents.gaussians.count)
    scene = packing.storable(contents.gaussians, 3, notes)
    if not scene.count:
        raise ValueError("a glTF file cannot hold an empty scene")
    means, quats, log_scales, logits, sh = packing.fields_of(axes.convert(scene, axes.PLY, _AXES))
    opacities = 1 / (1 + np.exp(-logits[:, None].astype(np.float64)))
    linear = srgb.to_linear(np.clip(0.5 + harmonics.Y00 * sh[:, 0], 0, 1))  # as glTF defines COLOR_0
    xyzw = np.roll(packing.normalized(quats), -1, axis=1)
    arrays = [means, xyzw, np.exp(log_scales), opacities, *sh.transpose(1, 0, 2), np.c_[linear, opacities]]
    names = [*_SHAPE, *_sh_names(harmonics.degree_of(sh.shape[1])), _FALLBACK_COLOR]
    attributes = {name: index for index, name in enumerate(names)}
    texts = comments.encode(contents, _AXES)
    extras = {"extras": {"comments": texts}} if texts else {}
    root = {
        "asset": {"version": "2.0", "generator": "jaxgs", **extras},
        "extensionsUsed": [_EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [
            {"primitives": [{"mode": _POINTS, "attributes": attributes, "extensions": {_EXTENSION: _SETTINGS}}]}
        ],
    }
    gltf_files.write(file, root, arrays, binary=binary)

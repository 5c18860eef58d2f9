"""PlayCanvas's compressed PLY: 16 bytes a Gaussian, relative to the bounds of its chunk of 256."""

from typing import BinaryIO

import numpy as np

from jaxgs.io.scenes import comments, packing, positions
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.ply import note_unread
from jaxgs.io.scenes.ply_tables import Tables, columns, numbered, write_header
from jaxgs.io.scenes.properties import rest_names
from jaxgs.scene import Gaussians
from jaxgs.scene.harmonics import Y00

ROUNDING = (
    "reorders the Gaussians, and rounds positions, scales and rotations to 10 or 11 bits "
    "and colours, opacities and SH to 8"
)

_CHUNK = 256
_WORDS = ["packed_position", "packed_rotation", "packed_scale", "packed_color"]
_VECTOR_BITS = (11, 10, 11)
_ROTATION_BITS = (2, 10, 10, 10)
_COLOR_BITS = (8, 8, 8, 8)
_POSITION_BOUNDS, _SCALE_BOUNDS, _COLOR_BOUNDS = (
    [f"{end}_{prefix}{axis}" for end in ("min", "max") for axis in axes]
    for prefix, axes in [("", "xyz"), ("scale_", "xyz"), ("", "rgb")]
)
_MAX_SH = 4
_PADDED = "Chunks are filled up with transparent copies"  # a comment, which tells `read` to drop those
_MAX_COLOR_ERROR = 8 / 255  # only a chunk with a colour 16 times as bright as white rounds more coarsely


def matches(tables: Tables) -> bool:
    return "vertex" in tables.elements and _WORDS[0] in tables.elements["vertex"].properties


def read(tables: Tables, notes: list[str]) -> Contents:
    vertex = tables.require("vertex", _WORDS)
    _check_type(vertex.properties, _WORDS, "uint32")
    chunk = tables.require("chunk", _POSITION_BOUNDS + _SCALE_BOUNDS)
    if chunk.count != -(-vertex.count // _CHUNK):
        raise ValueError(f"{vertex.count} vertices need {-(-vertex.count // _CHUNK)} chunks, not {chunk.count}")
    chunks, vertices = tables.read("chunk"), tables.read("vertex")

    def spread(levels: np.ndarray, widths: tuple[int, ...], names: list[str]) -> np.ndarray:
        return _dequantize(columns(chunks, names), levels, widths)

    position, rotation, scale, color = (
        packing.unpack_bits(vertices[name], widths)
        for name, widths in zip(_WORDS, [_VECTOR_BITS, _ROTATION_BITS, _VECTOR_BITS, _COLOR_BITS], strict=True)
    )
    if any(name in chunk.properties for name in _COLOR_BOUNDS):
        tables.require("chunk", _COLOR_BOUNDS)
        rgb = spread(color[:, :3], _COLOR_BITS[:3], _COLOR_BOUNDS)
    else:  # the older layout
        rgb = color[:, :3].astype(np.float32) / 255
    rest = _read_rest(tables, vertex.count)
    bounds = _POSITION_BOUNDS + _SCALE_BOUNDS + _COLOR_BOUNDS
    note_unread(tables, {"chunk": bounds, "vertex": _WORDS, "sh": numbered("f_rest", 3 * rest.shape[1])}, notes)
    scene = packing.scene_of(
        _read_means(chunks, position),
        packing.join_largest(rotation[:, 0], rotation[:, 1:] / 511.5 - 1),
        spread(scale, _VECTOR_BITS, _SCALE_BOUNDS),
        packing.opacity_logits(color[:, 3]),
        np.concatenate([(rgb[:, None] - 0.5) / Y00, rest], axis=1),
    )
    if _PADDED in tables.comments:
        scene = scene[~_is_padding(vertices)]
    return comments.decode(scene, tables.comments, notes)


def _read_means(chunks: np.ndarray, levels: np.ndarray) -> np.ndarray:
    bounds = columns(chunks, _POSITION_BOUNDS, np.float64)
    steps = np.repeat((bounds[:, 3:] - bounds[:, :3]) / _top(_VECTOR_BITS), _CHUNK, axis=0)[: len(levels)]
    return positions.narrowed(_dequantize(bounds, levels, _VECTOR_BITS), steps)


def _is_padding(vertices: np.ndarray) -> np.ndarray:
    """Which rows are transparent copies of the row before."""
    words = columns(vertices, _WORDS, np.uint32)
    is_transparent = words[:, 3] & 0xFF == 0
    words[:, 3] >>= 8
    is_copy = np.zeros(len(words), bool)
    is_copy[1:] = (words[1:] == words[:-1]).all(axis=1)
    return is_transparent & is_copy


def _read_rest(tables: Tables, count: int) -> np.ndarray:
    names = rest_names(tables.elements["sh"].properties) if "sh" in tables.elements else []
    if not names:
        return np.empty((count, 0, 3), np.float32)
    element = tables.require("sh", names)
    _check_type(element.properties, names, "uint8")
    if element.count != count:
        raise ValueError(f"it has {element.count} sh rows for {count} vertices")
    # A byte stands for the middle of its bin, but the outer two stand for the ends of the range.
    values = (np.r_[0, np.arange(1.5, 255), 256] / 128 - 1).astype(np.float32) * _MAX_SH
    levels = columns(tables.read("sh"), names, np.uint8)
    return values[levels.reshape(count, 3, len(names) // 3).transpose(0, 2, 1)]


def _check_type(properties: dict[str, np.dtype], names: list[str], wanted: str) -> None:
    for name in names:
        if properties[name].name != wanted:
            raise ValueError(f"the property {name} must be {wanted}, not {properties[name].name}")


def write(file: BinaryIO, contents: Contents, notes: list[str]) -> None:
    scene = packing.storable(contents.gaussians, 3, notes)
    chunked = _in_chunks(scene)
    means, quats, log_scales, logits, sh = packing.fields_of(chunked)
    log_scales = packing.clamped(log_scales, -packing.MAX_LOG_SCALE, packing.MAX_LOG_SCALE, "log scales", notes)
    position_bounds, position = _quantize(means, _VECTOR_BITS)
    scale_bounds, scale = _quantize(log_scales, _VECTOR_BITS)
    colors = 0.5 + Y00 * sh[:, 0]
    color_bounds, rgb = _quantize(colors, _COLOR_BITS[:3])
    positions.note_packing(means, _rounded(means), log_scales, notes)
    color_errors = abs(_dequantize(color_bounds, rgb, _COLOR_BITS[:3]) - colors).max(axis=1)
    if coarse := np.sum(color_errors > _MAX_COLOR_ERROR):
        notes.append(
            f"a few extreme colours coarsened those of {coarse:,} Gaussians, by up to {color_errors.max():.2g}"
        )
    largest, others = packing.split_largest(quats)
    words = [
        packing.pack_bits(position, _VECTOR_BITS),
        packing.pack_bits(np.c_[largest, np.rint((others + 1) * 511.5)], _ROTATION_BITS),
        packing.pack_bits(scale, _VECTOR_BITS),
        packing.pack_bits(np.c_[rgb, packing.opacity_bytes(logits)], _COLOR_BITS),
    ]
    rest = packing.clamped(sh[:, 1:], -_MAX_SH, _MAX_SH, "SH coefficients", notes)
    elements = {
        "chunk": (len(position_bounds), "float", _POSITION_BOUNDS + _SCALE_BOUNDS + _COLOR_BOUNDS),
        "vertex": (chunked.count, "uint", _WORDS),
    }
    if rest.shape[1]:
        elements["sh"] = (chunked.count, "uchar", numbered("f_rest", 3 * rest.shape[1]))
    padding = [_PADDED] if chunked.count > scene.count else []
    write_header(file, elements, comments.encode(contents) + padding)
    file.write(np.concatenate([position_bounds, scale_bounds, color_bounds], axis=1, dtype="<f4").tobytes())
    file.write(np.stack(words, axis=1).tobytes())
    file.write(packing.to_bytes(np.floor((rest / _MAX_SH + 1) * 128)).transpose(0, 2, 1).tobytes())


def _top(widths: tuple[int, ...]) -> np.ndarray:
    return 2.0 ** np.array(widths) - 1


def _quantize(values: np.ndarray, widths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each chunk's minima and maxima, and each value's level between them."""
    starts = np.arange(0, len(values), _CHUNK)
    bounds = np.c_[np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)]
    low, high = np.split(np.repeat(bounds, _CHUNK, axis=0)[: len(values)].astype(np.float64), 2, axis=1)
    return bounds, np.rint((values - low) / np.where(high > low, high - low, 1) * _top(widths))


def _dequantize(bounds: np.ndarray, levels: np.ndarray, widths: tuple[int, ...]) -> np.ndarray:
    """The inverse of `_quantize`, in the type of `bounds`."""
    bounds = np.repeat(bounds, _CHUNK, axis=0)[: len(levels)]
    fraction = (levels / _top(widths)).astype(bounds.dtype)
    return bounds[:, :3] * (1 - fraction) + bounds[:, 3:] * fraction


def _in_chunks(scene: Gaussians) -> Gaussians:
    """The scene in an order that keeps neighbours together, so that chunks are small and their 11 bits go far.

    A floater coarsens its whole chunk. Where that would show, outliers go last, in chunks of their own. All chunks
    before theirs must be full, so those are filled up with transparent copies.
    """
    parts = []
    while scene.count:  # a sky may have floaters of its own
        scene = scene[positions.morton_order(np.asarray(scene.means))] if scene.count > _CHUNK else scene
        means, _, log_scales, _, _ = packing.fields_of(scene)
        is_far = positions.outliers(means)
        if not is_far.any() or not positions.is_blurred(means, _rounded(means), log_scales):
            break
        near = scene[~is_far]
        near = near[positions.morton_order(np.asarray(near.means))]
        copies = near[np.full(-near.count % _CHUNK, near.count - 1)]
        parts += [near, copies.replace(opacity_logits=np.full(copies.count, -np.inf, np.float32))]
        scene = scene[is_far]
    return packing.joined([*parts, scene])


def _rounded(means: np.ndarray) -> np.ndarray:
    bounds, levels = _quantize(means, _VECTOR_BITS)
    return _dequantize(bounds.astype(np.float64), levels, _VECTOR_BITS)

"""Point clouds: PLY files, and tables of x, y, z and perhaps red, green, blue, as text or from NumPy."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxgs.io.captures import arrays
from jaxgs.io.files import FormatWarning, prefixed
from jaxgs.io.scenes.ply_tables import Tables, columns
from jaxgs.io.text_tables import MAX_LINE, TextTable

_AXES = (
    ("x", "y", "z"),
    *(("easting", "northing", up) for up in ("elevation", "height", "z")),
    ("points:0", "points:1", "points:2"),  # ParaView's
)
_CHANNELS = (
    ("red", "green", "blue"),
    ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ("r", "g", "b"),
    ("rf", "gf", "bf"),  # CloudCompare's names for fractions of 1
)
_AFFIX = re.compile(r"^(pos|position|point|colou?r|rgb)[ _.]|[ _](m|coord|coordinate)$")  # as in color_r and x_m
# Where the colours start in a table without a header, by the number of columns. A fourth column is an intensity,
# and nine columns include normals.
_COLORS_AT = {3: None, 4: None, 6: 3, 7: 4, 9: 3}
_TABLES = (".xyz", ".xyzrgb", ".txt", ".pts", ".csv", ".npy")
_NOT_READ = (".pcd", ".las", ".laz", ".e57")


def is_cloud(path: Path) -> bool:
    """Whether the file holds plain points, and no scene."""
    if path.suffix.lower() == ".csv":
        with path.open("rb") as file:
            return b"scale_0" not in file.read(MAX_LINE).lower()  # a title may come before a scene's header
    if path.suffix.lower() != ".ply":
        return path.suffix.lower() in (*_TABLES, *_NOT_READ)
    with contextlib.suppress(ValueError, KeyError), path.open("rb") as file:
        return not {"scale_0", "packed_scale"} & set(Tables(file).elements["vertex"].properties)
    return False  # the reader of scenes says what is wrong with it


def read(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions in float64, and the colours as uint8 if the file has any."""
    if path.suffix.lower() in _NOT_READ:
        raise ValueError(f"{path}: a point cloud must be .ply, {', '.join(_TABLES)}: convert it, as with CloudCompare")
    if path.suffix.lower() in _TABLES:
        return _read_table(path)
    with prefixed(path), path.open("rb") as file:
        tables = Tables(file)
        tables.require("vertex", "xyz")
        table = tables.read("vertex")
    points = columns(table, "xyz", np.float64)
    channels = _first_among(_CHANNELS, table.dtype.names or ())
    if channels is None:
        return points, None
    colors = np.nan_to_num(columns(table, channels))
    return points, to_bytes(colors, 255 if table.dtype[channels[0]] == np.uint8 else _white(colors))


def _read_table(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    array = arrays.read(path, "point cloud") if path.suffix.lower() == ".npy" else None
    with prefixed(path):
        table, width, is_named = _from_text(path) if array is None else _from_array(array)
        if not table.size:
            raise ValueError("it holds no points")
        colors = table[:, 3:] if is_named else _colors_by_place(table)
    colors = np.nan_to_num(colors)
    has_colors = colors.size > 0 and (colors >= 0).all()
    if unused := width - (6 if has_colors else 3):
        warnings.warn(f"{path}: ignored {unused} columns that are no colours", FormatWarning, stacklevel=4)
    return table[:, :3], to_bytes(colors, _white(colors)) if has_colors else None


def _from_text(path: Path) -> tuple[np.ndarray, int, bool]:
    """The columns that may be of use, how many there are in all, and whether they were chosen by name."""
    with path.open("rb") as file:
        if file.readline(MAX_LINE).startswith(b"# 3D point list"):
            raise ValueError("it is COLMAP's own list of points, which is used anyway if it lies in the model")
        text = TextTable(file)
        if not text.width:
            raise ValueError("it holds no points: no line is a row of numbers")
        chosen = range(text.width) if text.names is None else _columns_by_name(text.names)
        return text.read(chosen), text.width, text.names is not None


def _from_array(array: np.ndarray) -> tuple[np.ndarray, int, bool]:
    """As `_from_text`, for a plain array or one with named fields."""
    if names := array.dtype.names:
        chosen = [array[names[index]] for index in _columns_by_name([name.lower() for name in names])]
        array = np.stack(chosen, axis=-1)
    if array.ndim != 2 or array.dtype.kind not in "uif":
        raise ValueError(f"it must be a table of numbers, got {array.dtype} of shape {list(array.shape)}")
    return array.astype(np.float64), len(names) if names else array.shape[1], bool(names)


def _columns_by_name(names: Sequence[str]) -> list[int]:
    """The columns of x, y and z, and then of red, green and blue if there are any."""
    names = [_AFFIX.sub("", name) for name in names]
    axes = _first_among(_AXES, names)
    if axes is None:
        raise ValueError(f"its header must name the columns x, y and z, got {', '.join(names)!r:.200}")
    wanted = [*axes, *(_first_among(_CHANNELS, names) or ())]
    if repeated := [name for name in wanted if names.count(name) > 1]:
        raise ValueError(f"its header names several columns {repeated[0]}")
    return [names.index(name) for name in wanted]


def _first_among(choices: Sequence[tuple[str, ...]], names: Sequence[str]) -> tuple[str, ...] | None:
    return next((choice for choice in choices if set(choice) <= set(names)), None)


def _colors_by_place(table: np.ndarray) -> np.ndarray:
    """The three columns that hold the colours of a table without a header, or no columns."""
    if table.shape[1] not in _COLORS_AT:
        raise ValueError(
            "without a header, it must have the columns x y z, then perhaps an intensity, then perhaps r g b, "
            f"got shape {list(table.shape)}"
        )
    first = _COLORS_AT[table.shape[1]]
    if table.shape[1] == 9 and _are_normals(table[:, 3:6]) and not _are_normals(table[:, 6:]):
        first = 6
    return table[:, :0] if first is None else table[:, first : first + 3]


def _are_normals(vectors: np.ndarray) -> bool:
    return np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.01)


def _white(colors: np.ndarray) -> int:
    return next((level for level in (1, 255) if colors.max(initial=0) <= level), 65535)


def to_bytes(colors: np.ndarray, white: float) -> np.ndarray:
    return np.rint(np.clip(colors / white, 0, 1) * 255).astype(np.uint8)

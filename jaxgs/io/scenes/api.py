"""Loading and saving scenes, in the format that the path's extension names."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks
from jaxgs.io.files import FormatWarning, replacing
from jaxgs.io.scenes import (
    axes,
    compressed_ply,
    csv,
    gltf,
    gltf_files,
    json_values,
    packing,
    ply,
    positions,
    sog,
    sog_files,
    sog_streamed,
    sog_writer,
    splat,
    spz,
    vertical,
)
from jaxgs.io.scenes.ply_tables import Tables
from jaxgs.scene import upright
from jaxgs.scene.gaussians import Gaussians, Primitive, check_gaussians
from jaxgs.scene.upright import Up

_READABLE = (".ply", ".splat", ".spz", ".sog", ".zip", ".json", ".html", ".glb", ".gltf", ".csv")
# The longer extension comes first. A value says how the format rounds.
_WRITABLE = {
    ".compressed.ply": compressed_ply.PRECISION,
    ".ply": None,
    ".splat": splat.PRECISION,
    ".spz": spz.PRECISION,
    ".sog": sog_writer.PRECISION,
    ".glb": gltf.PRECISION,
    ".gltf": gltf.PRECISION,
}
# First bytes, what they show a file to be, and the extensions that fit.
_SIGNATURES = [
    ((b"ply\n", b"ply\r"), "a PLY file", (".ply",)),
    ((spz.MAGIC,), "an SPZ file", (".spz",)),
    ((b"\x1f\x8b\x08",), "an SPZ or other gzip file", (".spz",)),
    ((b"PK\x03\x04",), "a SOG or other zip archive", (".sog", ".zip")),
    ((gltf_files.MAGIC,), "a binary glTF file", (".glb",)),
    ((b"version https://git-lfs",), "a Git LFS pointer to a file that was not downloaded", ()),
]
_LEVEL = 0.9999  # the cosine of a tilt that nobody sees
_WEB_PAGE = (b"<!DOCTYPE", b"<!doctype", b"<html")
_LOAD_ADVICE = "to keep them in place, give jaxgs.load origin={}"
_SAVE_ADVICE = "to keep them in place, subtract {} first"


def load(path: str | os.PathLike[str], *, spz_axes: str | None = None, origin: ArrayLike | None = None) -> Gaussians:
    """Reads a PLY, compressed PLY, `.splat`, SPZ, SOG, glTF or CSV scene, in float32 and in the PLY's axes.

    Args:
        path: The file, whose extension chooses the format. A SOG is a zip, a folder, its `meta.json`
            or `lod-meta.json`, or splat-transform's `.html` viewer.
        spz_axes: Overrides the axes that an SPZ file is taken to be in: `"RDF"` suits writers that keep the PLY's.
        origin: A point to subtract from the positions before they are rounded to float32. A scene in map
            coordinates needs one near its centre.

    Returns:
        The scene. Opacities of 0 and 1 and scales of 0 get finite stand-ins, so that they can be trained.
        A `FormatWarning` tells of content that a `Gaussians` cannot hold.

    Raises:
        ValueError: The file is no valid scene, or it needs an `origin`. The message has its path and the cause, and
            suggests an origin.

    Example:
        >>> import jaxgs, numpy as np, os, tempfile
        >>> from jaxgs.scene import synthetic
        >>> scene = synthetic.knot(100)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxgs.save(os.path.join(folder, "knot.ply"), scene)
        ...     loaded = jaxgs.load(os.path.join(folder, "knot.ply"))
        >>> np.array_equal(loaded.means, scene.means)
        True
    """
    _check_axes(spz_axes)
    origin = None if origin is None else _checked_origin(origin)
    notes: list[str] = []
    with _handling(path):
        scene = positions.in_float32(_read(Path(path), spz_axes, notes), origin, _LOAD_ADVICE, notes)
    _warn(path, notes)
    return jax.device_put(scene)


class Loaded(NamedTuple):
    """A scene, and what a `Gaussians` cannot hold of it."""

    gaussians: Gaussians
    origin: np.ndarray  # what was subtracted from the positions: zero unless float32 needs another
    antialias: bool  # whether the file says that it was trained so
    up: np.ndarray | None  # if the file records it
    primitive: Primitive


def load_with_settings(path: str | os.PathLike[str], *, spz_axes: str | None = None) -> Loaded:
    """As `load`, but chooses the origin, and returns what `load` only warns of."""
    _check_axes(spz_axes)
    notes: list[str] = []
    with _handling(path):
        scene = _read(Path(path), spz_axes, notes)
        origin = positions.better_origin(scene, None)
        scene = positions.in_float32(scene, origin, _LOAD_ADVICE, notes)
        up = _recorded_up(Path(path), spz_axes, notes)
    _warn(path, [note for note in notes if note not in (packing.ANTIALIASED, packing.FLAT)])
    flat, origin = packing.FLAT in notes, np.zeros(3) if origin is None else origin
    antialias = packing.ANTIALIASED in notes and not flat  # surfels have a filter of their own
    return Loaded(jax.device_put(scene), origin, antialias, up, "surfel" if flat else "gaussian")


def save(
    path: str | os.PathLike[str],
    gaussians: Gaussians,
    *,
    spz_axes: str | None = None,
    antialias: bool = False,
    up: Up | None = None,
    primitive: Primitive = "gaussian",
) -> None:
    """Writes a `.ply`, `.compressed.ply`, `.splat`, `.spz`, `.sog`, `.glb` or `.gltf` file.

    If that fails, an old file stays intact.

    Args:
        path: The file, whose extension chooses the format. Only `.ply` is exact, in float32. The others
            round, and give a `FormatWarning` for whatever else they drop or clamp.
        gaussians: The scene.
        spz_axes: Writes an SPZ file in other axes than its specification's, such as the PLY's `"RDF"`.
        antialias: Records that the scene was trained with antialiasing. `.splat` and glTF cannot, and warn.
        up: Records the direction that points up, as an axis such as `"z"` or a vector. `.splat` cannot. Other
            programs read it only from PLY files, so the other formats warn, unless it is −y, which viewers assume.
        primitive: `"surfel"` makes the third scale tiny, so that any viewer draws flat discs. PLY and SOG files also
            record it; the others warn.

    Returns:
        None.

    Raises:
        ValueError: The format would blur the scene, as it lies far from zero or has a distant floater.

    Example:
        >>> import jaxgs, numpy as np, os, tempfile
        >>> from jaxgs.scene import synthetic
        >>> scene = synthetic.knot(100)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxgs.save(os.path.join(folder, "knot.ply"), scene)
        ...     os.listdir(folder)
        ['knot.ply']
    """
    _check_axes(spz_axes)
    check_gaussians(gaussians)
    extension = _writable_extension(path)
    notes: list[str] = []
    if antialias and extension in (".splat", ".glb", ".gltf"):
        notes.append("this format cannot record that the scene was trained with antialiasing")
    checks.one_of("primitive", primitive, get_args(Primitive))
    if (flat := primitive == "surfel") and not extension.endswith((".ply", ".sog")):
        notes.append("this format cannot record that the scene is of surfels, so it holds them as flat Gaussians")
    up = None if up is None else upright.vector(up)
    if up is not None and not extension.endswith(".ply") and up @ upright.USUAL < _LEVEL:
        notes.append(
            "this format cannot record which way is up for other programs: jaxgs clean --level turns a scene upright"
        )
    with _handling(path), replacing(path) as file:
        scene = positions.in_float32(gaussians, None, _SAVE_ADVICE, notes)
        scene = jax.tree.map(lambda field: np.asarray(field, np.float32), scene)
        scene = _flattened(scene) if flat else scene
        match extension:
            case ".ply":
                ply.write(file, scene, ply.comments(antialias, flat, up))
            case ".compressed.ply":
                compressed_ply.write(file, scene, ply.comments(antialias, flat, up), notes)
            case ".splat":
                splat.write(file, scene, notes)
            case ".spz":
                spz.write(file, scene, spz_axes, antialias, up, notes)
            case ".sog":
                sog_writer.write(file, scene, antialias, flat, up, notes)
            case ".glb" | ".gltf":
                gltf.write(file, scene, up, notes, binary=extension == ".glb")
        _warn(path, notes)  # before the old file goes, for those who turn warnings into errors


def _flattened(scene: Gaussians) -> Gaussians:
    """With a third scale of at most a thousandth of the others."""
    log_scales = np.array(scene.log_scales)
    smaller = log_scales[:, :2].min(axis=1)
    thickest = smaller - np.log(1000)
    np.fmin(log_scales[:, 2], thickest, out=log_scales[:, 2])
    return scene.replace(log_scales=log_scales)


def rounding(path: str | os.PathLike[str]) -> str | None:
    """How the format that `save` would write to `path` rounds values, or None if it does not."""
    return _WRITABLE[_writable_extension(path)]


def _writable_extension(path: str | os.PathLike[str]) -> str:
    for extension in _WRITABLE:
        if Path(path).name.lower().endswith(extension):
            return extension
    raise ValueError(f"{path}: cannot write this extension: use one of {', '.join(_WRITABLE)}")


def _check_axes(spz_axes: str | None) -> None:
    if spz_axes is not None:
        checks.one_of("spz_axes", spz_axes, axes.NAMES)


def _checked_origin(origin: ArrayLike) -> np.ndarray:
    point = np.asarray(origin, np.float64)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise ValueError(f"origin must be three finite numbers, got {origin!r:.80}")
    return point


@contextlib.contextmanager
def _handling(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts the path into errors, and silences NumPy: scenes hold NaN and infinity, which the renderer deals with."""
    try:
        with np.errstate(all="ignore"):
            yield
    except positions.NeedsOrigin as error:
        raise positions.NeedsOrigin(f"{path}: {error}", error.origin) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _warn(path: str | os.PathLike[str], notes: list[str]) -> None:
    for note in dict.fromkeys(notes):  # the parts of a scene may each give the same one
        warnings.warn(f"{path}: {note}", FormatWarning, stacklevel=3)


def _read(path: Path, spz_axes: str | None, notes: list[str]) -> Gaussians:
    return packing.trainable(_read_as_stored(path, spz_axes, notes))


def _read_as_stored(path: Path, spz_axes: str | None, notes: list[str]) -> Gaussians:
    if path.is_dir():
        return _read_sog(path, notes)
    extension = path.suffix.lower()
    with path.open("rb") as file:
        _check_extension(extension, file.read(32))
        file.seek(0)
        match extension:
            case ".ply":
                tables = Tables(file)
                return (compressed_ply.read if compressed_ply.matches(tables) else ply.read)(tables, notes)
            case ".splat":
                return splat.read(file)
            case ".spz":
                return spz.read(file, spz_axes, notes)
            case ".csv":
                return csv.read(file, notes)
            case ".glb" | ".gltf":
                return gltf.read(path, notes)
    return _read_sog(path, notes)


def _recorded_up(path: Path, spz_axes: str | None, notes: list[str]) -> np.ndarray | None:
    match "" if path.is_dir() else path.suffix.lower():
        case ".ply":
            with path.open("rb") as file:
                return vertical.from_comments(Tables(file).comments, notes)
        case ".spz":
            with path.open("rb") as file:
                return spz.recorded_up(file, spz_axes, notes)
        case ".glb" | ".gltf":
            return gltf.recorded_up(path, notes)
        case ".splat":
            return vertical.read_sidecar(path)
        case ".csv":
            return None
    with sog_files.opened(path) as (meta, _):
        return vertical.from_comments(json_values.members(meta, "comments", str), notes)


def _read_sog(path: Path, notes: list[str]) -> Gaussians:
    with sog_files.opened(path) as (meta, fetch):
        if sog_streamed.matches(meta):
            return sog_streamed.read(meta, fetch, notes)
        return sog.read(sog.Source(meta, fetch), notes)


def _check_extension(extension: str, start: bytes) -> None:
    for signatures, kind, fitting in _SIGNATURES:
        if start.startswith(signatures) and extension not in fitting:
            raise ValueError(f"wrong extension: it is {kind}, so needs {fitting[0]}" if fitting else f"it is {kind}")
    if start.startswith(_WEB_PAGE) and extension != ".html":  # most often a failed download, so no advice to rename it
        raise ValueError("it is a web page")
    if extension not in _READABLE:
        raise ValueError(f"unknown extension {extension!r}: jaxgs reads {', '.join(_READABLE)} and SOG folders")
    if not start:
        raise ValueError("the file is empty")

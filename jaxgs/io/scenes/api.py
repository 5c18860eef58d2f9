"""Loading and saving scenes, in the format that the path's extension names."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks
from jaxgs.io.files import FormatWarning, replacing
from jaxgs.io.scenes import axes, formats, packing, positions, up_sidecar
from jaxgs.io.scenes.comments import Contents
from jaxgs.scene import upright
from jaxgs.scene.gaussians import Gaussians, Primitive, check_gaussians
from jaxgs.scene.upright import Up

PLURALS = {"gaussian": "Gaussians", "surfel": "surfels", "ray_gaussian": "ray Gaussians"}  # for messages

_LEVEL = 0.9999  # the cosine of a tilt that nobody sees
_LOAD_ADVICE = "to keep them in place, give jaxgs.load origin={}"
_SAVE_ADVICE = "to keep them in place, subtract {} first"


def load(path: str | os.PathLike[str], *, spz_axes: str | None = None, origin: ArrayLike | None = None) -> Gaussians:
    """Reads a scene from a file, such as a `.ply`, `.spz`, `.sog` or `.glb`, in float32 and in the PLY's axes.

    Args:
        path: The file, whose extension chooses the format. A SOG is a zip, a folder, its `meta.json`
            or `lod-meta.json`, or splat-transform's `.html` viewer.
        spz_axes: Overrides the axes that an SPZ file is taken to be in: `"RDF"` suits writers that keep the PLY's.
        origin: A point to subtract from the positions before they are rounded to float32. A scene in map
            coordinates needs one near its centre.

    Returns:
        The scene, with the `primitive` and `antialias` that the file records.
        Opacities of 0 and 1 and scales of 0 get finite stand-ins, so that they can be trained.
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
    origin = None if origin is None else _checked_origin(origin)
    notes: list[str] = []
    with _handling(path):
        scene = positions.in_float32(_read(Path(path), spz_axes, notes).gaussians, origin, _LOAD_ADVICE, notes)
    _warn(path, notes)
    return jax.device_put(scene)


class Loaded(NamedTuple):
    """A scene, and what a `Gaussians` cannot hold of it."""

    gaussians: Gaussians
    origin: np.ndarray  # what was subtracted from the positions: zero unless float32 needs another
    up: np.ndarray | None  # if the file or its sidecar records it


def load_with_settings(path: str | os.PathLike[str], *, spz_axes: str | None = None) -> Loaded:
    """As `load`, but chooses the origin itself, and also returns the up direction."""
    notes: list[str] = []
    with _handling(path):
        scene, up = _read(Path(path), spz_axes, notes)
        origin = positions.better_origin(scene, None)
        scene = positions.in_float32(scene, origin, _LOAD_ADVICE, notes)
        if not formats.for_reading(Path(path)).has_comments:
            up = up_sidecar.read(Path(path))
    _warn(path, notes)
    return Loaded(jax.device_put(scene), np.zeros(3) if origin is None else origin, up)


def save(
    path: str | os.PathLike[str],
    gaussians: Gaussians,
    *,
    spz_axes: str | None = None,
    antialias: bool | None = None,
    up: Up | None = None,
    primitive: Primitive | None = None,
) -> None:
    """Writes a scene to a file, such as a `.ply`, `.spz`, `.sog` or `.glb`.

    If that fails, an old file stays intact.

    Args:
        path: The file, whose extension chooses the format. Only `.ply` is exact, in float32. The others
            round, and give a `FormatWarning` for whatever else they drop or clamp.
        gaussians: The scene. The file records its `primitive` and `antialias`. Surfels get a tiny third scale,
            so that any viewer draws flat discs.
        spz_axes: Writes an SPZ file in other axes than its specification's, such as the PLY's `"RDF"`.
        antialias: Overrides the scene's `antialias`.
        up: Records the direction that points up, as an axis such as `"z"` or a vector. `.splat` cannot. Other
            programs read it only from PLY files, so the other formats warn, unless it is −y, which viewers assume.
        primitive: Overrides the scene's `primitive`.

    Returns:
        None.

    Raises:
        ValueError: The format would blur the scene, as it lies far from zero or has a distant floater.
            Or the scene needs antialiasing or is not made of plain Gaussians, which a `.splat` file cannot record.

    Example:
        >>> import jaxgs, numpy as np, os, tempfile
        >>> from jaxgs.scene import synthetic
        >>> scene = synthetic.knot(100)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxgs.save(os.path.join(folder, "knot.ply"), scene)
        ...     os.listdir(folder)
        ['knot.ply']
    """
    check_gaussians(gaussians)
    row = formats.for_writing(path)
    drawn = overridden(gaussians, antialias, primitive)
    check_recordable(path, drawn, 'save it with antialias=False and primitive="gaussian"')
    notes: list[str] = []
    up = None if up is None else upright.vector(up)
    if up is not None and Path(path).suffix.lower() != ".ply" and up @ upright.USUAL < _LEVEL:
        notes.append("this format cannot record which way is up for other programs: for them, level the scene first")
    with _handling(path), replacing(path) as file:
        scene = positions.in_float32(drawn, None, _SAVE_ADVICE, notes)
        scene = jax.tree.map(lambda field: np.asarray(field, np.float32), scene)
        if "surfel" in (gaussians.primitive, drawn.primitive):
            scene = _flattened(scene)
        assert row.write
        row.write(file, Contents(scene, up), notes, **_options(path, spz_axes))
        _warn(path, notes)  # before the old file goes, for those who turn warnings into errors


def overridden(scene: Gaussians, antialias: bool | None, primitive: Primitive | None) -> Gaussians:
    """The scene with those of the two fields that are not None."""
    primitive = scene.primitive if primitive is None else primitive
    if antialias is None:
        antialias = scene.antialias and primitive == "gaussian"
    return scene.replace(antialias=antialias, primitive=primitive)


def check_recordable(path: str | os.PathLike[str], scene: Gaussians, advice: str) -> None:
    """Raises if the format of `path` would forget how the scene is drawn. `advice` says how to accept that loss."""
    if formats.for_writing(path).has_comments or not (scene.antialias or scene.primitive != "gaussian"):
        return
    fact = "needs antialiasing" if scene.antialias else f"is made of {PLURALS[scene.primitive]}"
    others = ", ".join(extension for extension in formats.WRITABLE if formats.FORMATS[extension].has_comments)
    raise ValueError(
        f"{path}: this format cannot record that the scene {fact}, so it would be drawn differently: "
        f"use one of {others}, or {advice} to accept that"
    )


def _flattened(scene: Gaussians) -> Gaussians:
    """With a third scale of at most a thousandth of the others."""
    log_scales = np.array(scene.log_scales)
    smaller = log_scales[:, :2].min(axis=1)
    thickest = smaller - np.log(1000)
    np.fmin(log_scales[:, 2], thickest, out=log_scales[:, 2])
    return scene.replace(log_scales=log_scales)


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


def _read(path: Path, spz_axes: str | None, notes: list[str]) -> Contents:
    scene, up = formats.for_reading(path).read(path, notes, **_options(path, spz_axes))
    check_gaussians(scene)
    return Contents(packing.trainable(scene), up)


def _options(path: str | os.PathLike[str], spz_axes: str | None) -> dict[str, str | None]:
    """The keywords that only one format's reader and writer take."""
    if spz_axes is not None:
        checks.one_of("spz_axes", spz_axes, axes.NAMES)
    return {"stored_axes": spz_axes} if formats.extension_of(path) == ".spz" and not os.path.isdir(path) else {}

"""Masks and depth maps: finding a photo's, and resampling them as the photo was."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding, finding, photos
from jaxgs.io.captures.capture import Capture, Shot, absolute

# For each target: the folders that it may be in, and its files' extensions.
_PLACES = {
    "mask": (("masks", "mask"), finding.PHOTO_EXTENSIONS),
    "depth": (("depths", "depth"), (".png", ".npy", ".tif", ".tiff")),
}
_PAINTED = 0.9  # a picture in which this share of the pixels has one of two values is no photo
_WHOLE = 254  # of 255: a resampled mask is true only where all that went into the pixel was


def attach(capture: Capture, project: Path, kinds: tuple[str, ...]) -> Capture:
    """Gives each shot its maps of those kinds: the files that its frame names, or else those in the usual folders."""
    finders = {kind: finding.Finder(absolute(project), _PLACES[kind][1]) for kind in kinds}
    shots = []
    for shot in capture.shots:
        named = dict(shot.maps)
        found = {kind: named.get(kind) or _find(shot.path, kind, finder) for kind, finder in finders.items()}
        shots.append(shot._replace(maps=tuple((kind, path) for kind, path in found.items() if path)))
    notes = [
        f"{len(lacking)} of {len(shots)} photos have no {kind} file, such as {lacking[0]}"
        for kind in kinds
        if 0 < len(lacking := [shot.name for shot in shots if kind not in dict(shot.maps)]) < len(shots)
    ]
    used = {path for shot in shots for _, path in shot.maps}
    return capture._replace(shots=shots, notes=(*capture.notes, *notes), accounted=capture.accounted | used)


def stored_masks(paths: Sequence[Path], project: Path, invert: bool = False) -> Iterator[np.ndarray | None]:
    """The mask of each of a project's photos, for posing, or None for a photo that has none.

    A mask is bool `[H,W]` in the size and orientation in which its photo is stored, and true where the photo counts.
    """
    finder = finding.Finder(absolute(project), _PLACES["mask"][1])
    for photo in paths:
        if (path := _find(photo, "mask", finder)) is None:
            yield None
            continue
        size = decoding.header(photo).size
        image = extras.require("PIL.Image").fromarray(_mask(path))
        yield (np.asarray(image.resize(size)) > 127) != invert


def _find(photo: Path, kind: str, finder: finding.Finder) -> Path | None:
    """COLMAP's mask for images/a/b.jpg is masks/a/b.jpg.png, and Brush's is masks/a/b.png."""
    photo = absolute(photo)
    if finder.root not in photo.parents:
        return None
    parts = photo.relative_to(finder.root).parts
    # The map's folder stands in for one of those that the photo is in, or lies in the project beside the photos.
    places = [(parts[:at], parts[at], parts[at + 1 :]) for at in range(len(parts) - 1)] + [((), "", parts)]
    for above, replaced, below in places:
        size = f"_{factor}" if (factor := finding.reduction(replaced)) > 1 else ""
        for folder in dict.fromkeys(name + suffix for suffix in (size, "") for name in _PLACES[kind][0]):
            name = posixpath.join(*above, folder, *below)
            path = finder.find(f"{name}.png") or finder.find(posixpath.splitext(name)[0])
            if path and path != photo:
                return path
    return None


def read(kind: str, path: Path, shot: Shot, size: tuple[int, int]) -> np.ndarray:
    """A bool mask, or float32 depths with NaN for unknown, for the shot's photo at `size`."""
    pillow = extras.require("PIL.Image")
    values = _mask(path) if kind == "mask" else _depth(path, shot.depth_unit)
    image: Any = pillow.fromarray(values)
    if not photos.fits(image.size, shot.lens):
        raise ValueError(
            f"{path}: the {kind} file is {image.width} by {image.height}, which is not the shape of its camera, "
            f"{shot.lens.width} by {shot.lens.height}"
        )
    if kind == "mask":
        if image.size != size and image.width < 2 * size[0]:  # so that its edges spread as far as the photo's did
            image = image.resize((2 * size[0], 2 * size[0] * image.height // image.width), pillow.Resampling.BILINEAR)
        return np.asarray(photos.undistorted(image, shot).resize(size, pillow.Resampling.BILINEAR)) >= _WHOLE
    # Blending depths would put surfaces where there are none.
    image = photos.undistorted(image, shot, pillow.Resampling.NEAREST)
    return np.asarray(image.resize(size, pillow.Resampling.NEAREST))


def _mask(path: Path) -> np.ndarray:
    """255 where the photo counts: where the file is neither black nor transparent. One that is all black uses alpha."""
    with decoding.opened(path, "mask") as image:
        is_grey = image.mode[0] in "1LIF" and image.mode != "LA"
        values = np.atleast_3d(np.asarray(image if is_grey else image.convert("RGB"))).max(axis=2)
        kept = values > (127 if image.format == "JPEG" else 0)  # JPEG leaves black speckled
        if image.has_transparency_data and not (opaque := np.asarray(image.convert("RGBA"))[..., 3] > 127).all():
            # A photo with parts erased has black pixels of its own, which count.
            is_painted = (kept & opaque).any() and np.isin(values[opaque], (0, values.max())).mean() > _PAINTED
            kept = opaque & kept if is_painted else opaque
        return np.uint8(255) * kept


def _depth(path: Path, unit: float) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        try:
            values = np.load(path).squeeze()
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path}: cannot read the depth map: {error}") from None
    else:
        with decoding.opened(path, "depth map") as image:
            values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if values.ndim == 3 and values.shape[2] in (3, 4) and (values[..., :3] == values[..., :1]).all():
        values = values[..., 0]  # grey, saved as colour
    if values.ndim != 2 or values.dtype.kind not in "uif":
        raise ValueError(
            f"{path}: a depth map must have one number for each pixel, got {values.dtype} {list(values.shape)}"
        )
    depths = values.astype(np.float32) * np.float32(1 if values.dtype.kind == "f" else unit)
    return np.where(np.isfinite(depths) & (depths != 0), depths, np.float32(np.nan))

"""Posed photos, from a COLMAP project or a `transforms.json`."""

from __future__ import annotations

import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, get_args

import jax
import numpy as np

from jaxgs._common import checks
from jaxgs.io import spill
from jaxgs.io.captures import (
    colmap,
    decoding,
    depths,
    image_circles,
    maps,
    packed,
    photos,
    transforms_json,
    unused,
    wide,
)
from jaxgs.io.captures.capture import Capture, DepthMeasure, Reading, Shot
from jaxgs.io.files import FormatWarning, prefixed
from jaxgs.scene import Camera
from jaxgs.scene.depth_images import goes_by_range
from jaxgs.scene.gaussians import Primitive

DEFAULT_TEST_EVERY = 8
MAX_COORDINATE = 1e15  # scanners mark an invalid point by the largest float, whose distances would overflow
_MAX_THREADS = 8
_PIXELS_AT_ONCE = 200_000_000  # over all threads, each of which holds a photo at full size
_BYTES = {"mask": 1, "depth": 4}  # of a pixel
_MASK_PLACES = "in a folder named masks beside the photos' folder, or in each frame's mask_path"


class _ViewFields(NamedTuple):
    name: str
    camera: Camera
    photo: np.ndarray
    targets: Mapping[str, Any]


class View(_ViewFields):
    """A photo and the camera that took it, as a named tuple.

    Attributes:
        name: The photo's name in its capture, such as `"left/0001.jpg"`.
        camera: Its camera, whose matrices are NumPy arrays.
        photo: uint8 `[H,W,3]`, or `[H,W,4]` if any of it is transparent.
        targets: Further arrays to train on, by name; by default none. `load_dataset` may give `"mask"`, which is bool
            `[H,W]` and false where the photo is ignored, and `"depth"`, which is float32 `[H,W]` and NaN where unknown.
            That is compared with the depth that `render` gives. For ray Gaussians a fisheye also needs the float32 map
            `"depth_per_range"`, by which their depth is multiplied first. It is 1 if `"depth"` holds ranges.
    """

    __slots__ = ()

    def __new__(cls, name: str, camera: Camera, photo: np.ndarray, targets: Mapping[str, Any] | None = None) -> View:
        # A field's default would be one dictionary, shared by all views.
        return super().__new__(cls, name, camera, photo, {} if targets is None else targets)

    @property
    def mask(self) -> np.ndarray | None:
        """`targets["mask"]`, or None if the view has no mask."""
        return self.targets.get("mask")


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Posed photos, and the points that came with them, in the capture's own coordinates.

    Attributes:
        views: The photos with their cameras. `load_dataset` gives them in name order.
        points: float64 `[P,3]` points on the scene's surfaces, from which training starts. There may be none.
        colors: The points' colours as uint8 `[P,3]`, or None.
        test_names: The names of the views that the capture itself holds out.
        files: The photos that were read.
        primitive: The primitive that the views are meant for, or None for any. It matters only for fisheyes:
            ray Gaussians see their whole field, and go by range.
    """

    views: tuple[View, ...]
    points: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3)))
    colors: np.ndarray | None = None
    test_names: frozenset[str] = frozenset()
    files: tuple[Path, ...] = ()
    primitive: Primitive | None = None

    def replace(self, **fields: Any) -> Dataset:
        """Returns a copy in which the given fields have new values, as in `dataset.replace(colors=None)`."""
        return dataclasses.replace(self, **fields)

    def split(self, test_every: int | None = None) -> tuple[Dataset, Dataset]:
        """Splits the views into those to train on and those to score on.

        Args:
            test_every: Holds out the views 0, `test_every`, 2 · `test_every`, and so on. 0 holds out none. The default
                is the capture's own split if it has one, and otherwise 8.

        Returns:
            The training views and the held-out views, each as a `Dataset` with all the points.
        """
        if test_every is None and self.test_names:
            held = [view.name in self.test_names for view in self.views]
        else:
            every = DEFAULT_TEST_EVERY if test_every is None else checks.static_int("test_every", test_every, 0)
            held = [every > 0 and index % every == 0 for index in range(len(self.views))]
        kept, out = (
            tuple(view for view, is_held in zip(self.views, held, strict=True) if is_held == wanted)
            for wanted in (False, True)
        )
        return self.replace(views=kept), self.replace(views=out)


def for_primitive(dataset: Dataset, primitive: Primitive) -> Dataset:
    """The data set, marked as meant for `primitive`. Raises if its fisheyes' masks and depths are for another."""
    checks.one_of("primitive", primitive, get_args(Primitive))
    differs = dataset.primitive is not None and goes_by_range(dataset.primitive) != goes_by_range(primitive)
    if differs and any(view.camera.model == "fisheye" for view in dataset.views):
        raise ValueError(
            f"the data set's fisheyes were read for the primitive {dataset.primitive}, which sees other pixels and "
            f"depths than {primitive}: give load_dataset and the trainer the same primitive"
        )
    return dataset.replace(primitive=primitive)


def has_poses(path: str | os.PathLike[str]) -> bool:
    """Tells whether a capture is ready for `load_dataset`, or needs `reconstruct` first.

    Args:
        path: The capture. A zip archive or a video is unpacked beside itself.

    Returns:
        False for a folder that holds neither a COLMAP model nor a `transforms.json`, and otherwise True.
    """
    path = packed.unpacked(Path(path))
    return not path.is_dir() or bool(colmap.find_models(path) or transforms_json.find_files(path))


def load_dataset(
    path: str | os.PathLike[str],
    *,
    downscale: float = 1,
    max_size: int | None = None,
    masks: bool = True,
    depth: bool = False,
    undistort: bool = False,
    invert_masks: bool = False,
    remove_background: bool = False,
    depth_unit: float | None = None,
    primitive: Primitive = "gaussian",
    depth_measure: DepthMeasure | None = None,
) -> Dataset:
    """Reads posed photos, just as `jaxgs train` does.

    Photos are undistorted to a pinhole camera, except for panoramas and wide fisheyes. What is skipped or ignored, such
    as a bad record or a frame without its photo, is counted in one `FormatWarning` for each kind.

    Args:
        path: A COLMAP project, a `transforms.json` or its folder. A zip archive is first unpacked beside itself.
        downscale: Divides the sides of each photo.
        max_size: The most pixels on a photo's longer side. Larger photos are shrunk to fit.
        masks: Whether to read masks, into `targets["mask"]`. Their black pixels are ignored in training.
        depth: Whether to read depth maps, into `targets["depth"]`.
        undistort: Also undistorts wide fisheyes, which cuts off their edges.
        invert_masks: Swaps black and white in the masks.
        remove_background: Makes masked pixels transparent, so that they train as empty space.
        depth_unit: The depth that a 1 in a depth map stands for, whatever the capture says.
        primitive: What will be trained. `"ray_gaussian"` keeps a wide fisheye's pixels past 90° from its axis, which
            are masked for `"gaussian"`. `"surfel"` implies `undistort`.
        depth_measure: Whether the depth maps hold `"z"` or the `"range"`, whatever the capture says. If neither says,
            they hold z. A panorama's always hold the range.

    Returns:
        The views and the points, in the capture's own coordinates.

    Raises:
        ValueError: The capture cannot be read. The message names the file and the cause.
    """
    choices = downscale, max_size, masks, depth, undistort, invert_masks, remove_background, depth_unit
    return read(path, Reading(*choices, primitive, depth_measure))


def read(path: str | os.PathLike[str], reading: Reading) -> Dataset:
    """`load_dataset`, with the further choices that a run makes."""
    _check(reading)
    capture = _read_capture(packed.unpacked(Path(path)), reading)
    notes = capture.notes
    if not capture.shots:
        lack = f"all {len(capture.missing)} photos are missing, such as {capture.missing[0]}" if capture.missing else ""
        raise ValueError(f"{path}: {lack or 'it has no posed photos'}")
    if capture.missing:
        total = len(capture.missing) + len(capture.shots)
        notes.append(f"skipped {len(capture.missing)} of {total} frames whose photo is missing: {capture.missing[0]}")
        notes[-1] += ", ..." * (len(capture.missing) > 1)
    capture.shots.sort(key=lambda shot: shot.name)
    for shot in capture.shots:
        shot.keeps_lens = wide.keeps_lens(shot.lens, reading)
        shot.depth_scale = shot.depth_scale._replace(measure=reading.depth_measure or shot.depth_scale.measure)
    if reading.invert_masks and not any("mask" in shot.maps for shot in capture.shots):
        raise ValueError(f"{path}: `invert_masks` needs masks, {_MASK_PLACES}")
    notes += photos.lens_notes(capture.shots)
    if reading.masks and reading.image_circles:
        image_circles.attach(capture)
    views = {shot: view for shot, view in zip(capture.shots, _decode(capture.shots, reading), strict=True) if view}
    with prefixed(path):
        notes += _left_out_notes([shot for shot in capture.shots if shot not in views], len(views), reading)
    notes += _rayless_notes(views, goes_by_range(reading.primitive))
    notes += _measure_notes(views)
    for note in notes:
        warnings.warn(f"{path}: {note}", FormatWarning, stacklevel=3)
    files = tuple(shot.path for shot in views)
    dataset = Dataset(tuple(views.values()), capture.points, capture.colors, frozenset(capture.test_names), files)
    return without_broken_points(dataset.replace(primitive=reading.primitive), path)


def without_broken_points(dataset: Dataset, source: str | os.PathLike[str]) -> Dataset:
    """The data set with only the points that training can use. The warning about any others names their `source`."""
    finite = (abs(dataset.points) < MAX_COORDINATE).all(axis=1)
    if broken := np.sum(~finite):
        message = f"{source}: skipped {broken} points that are not finite, or lie beyond {MAX_COORDINATE:g}"
        warnings.warn(message, FormatWarning, stacklevel=4)
    colors = None if dataset.colors is None else dataset.colors[finite]
    return dataset.replace(points=dataset.points[finite], colors=colors)


def _check(reading: Reading) -> None:
    if not 1 <= checks.static_float("downscale", reading.downscale) < np.inf:
        raise ValueError(f"downscale must be at least 1, got {reading.downscale}")
    checks.one_of("primitive", reading.primitive, get_args(Primitive))
    if reading.max_size is not None:
        checks.static_int("max_size", reading.max_size, 1)
    if not reading.masks and (reading.invert_masks or reading.remove_background):
        raise ValueError("`invert_masks` and `remove_background` need the masks, so those must be read")
    if reading.depth_unit is not None:
        if not 0 < checks.static_float("depth_unit", reading.depth_unit) < 1e30:
            raise ValueError(f"depth_unit must be a positive number, got {reading.depth_unit}")
        if not reading.depth:
            raise ValueError("depth_unit is that of the depth maps, so it needs depth=True")
    checks.one_of("depth_measure", reading.depth_measure, (None, *get_args(DepthMeasure)))
    if reading.depth_measure and not reading.depth:
        raise ValueError("depth_measure is that of the depth maps, so it needs depth=True")


def _left_out_notes(left_out: list[Shot], kept: int, reading: Reading) -> list[str]:
    """Counts the photos that have no view. If none is `kept`, this raises."""
    hidden = [shot.name for shot in left_out if "mask" in shot.maps]
    unmasked = [shot.name for shot in left_out if "mask" not in shot.maps]
    color = "white" if reading.invert_masks else "black"
    if not kept and hidden:
        raise ValueError(f"every photo's mask is all {color}, and {color} is what is ignored")
    if not kept:
        raise ValueError(f"`remove_background` needs transparent photos, or masks {_MASK_PLACES}")
    notes = [f"skipped {len(hidden)} photos whose mask is all {color}, such as {name}" for name in hidden[:1]]
    return notes + [
        f"skipped {len(unmasked)} photos that have no mask to remove their background by, such as {name}"
        for name in unmasked[:1]
    ]


def _rayless_notes(views: dict[Shot, View], by_range: bool) -> list[str]:
    """Tells of the photo with the largest share of pixels that have no ray."""
    blind = [
        (1 - drawn.mean(), shot.name)
        for shot, view in views.items()
        if shot.keeps_lens
        and (drawn := wide.pixels_with_rays(shot.lens, view.camera.width, view.camera.height, by_range)) is not None
    ]
    degrees = 180 if by_range else 90
    advice = "" if by_range else ". The primitive ray_gaussian sees past 90 degrees"
    return [
        f"gave masks to photos that see over {degrees} degrees from a fisheye's axis, or past its fold: "
        f"{share:.0%} of {name}{advice}"
        for share, name in sorted(blind)[-1:]
    ]


def _measure_notes(views: dict[Shot, View]) -> list[str]:
    """Tells of the fisheyes' maps that are taken for z in a scene whose own depth is the range."""
    names = [
        shot.name
        for shot, view in views.items()
        if shot.depth_scale.measure is None and {"depth", "depth_per_range"} <= view.targets.keys()
    ]
    return [
        f"took the depth maps of {len(names)} fisheye photos to hold z, such as that of {name}: "
        "give `depth_measure='range'` if they hold distances from the camera"
        for name in names[:1]
    ]


def _read_capture(path: Path, reading: Reading) -> Capture:
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not path.is_dir() and path.suffix.lower() != ".json":
        raise ValueError(f"{path}: a data set is a folder, a .json file, a .zip or a video")
    models, files = (colmap.find_models(path), transforms_json.find_files(path)) if path.is_dir() else ([], [path])
    if not (models or files):
        raise ValueError(f"{path}: it holds no COLMAP model, itself or in sparse, and no transforms.json")
    project = colmap.project_of(path) if models else files[0].parent
    capture = colmap.read(models[0], project) if models else transforms_json.read(files, reading)
    maps.attach(capture, project, reading)
    if reading.depth and reading.depth_params:
        places = [*models[:1], project / "sparse/0", project]
        if params := next(filter(Path.is_file, (place / depths.PARAMS_FILE for place in places)), None):
            depths.apply_params(capture, params)
    capture.notes += unused.notes(capture, project, models[0] if models else None)
    capture.notes += colmap.choice_notes(models)
    others = [file.name for file in sorted(path.glob("transforms*.json")) if models or file not in files]
    if others:
        chosen = "the COLMAP model" if models else " and ".join(file.name for file in files)
        capture.notes.append(f"read {chosen}, and not {', '.join(others)}: to read such a file, give its own path")
    return capture


def _decode(shots: list[Shot], reading: Reading) -> list[View | None]:
    """The views. Their arrays are in memory, or if that would take much in a temporary file."""
    sizes = [decoding.header(shot.path).size for shot in shots]
    upright = any(map(photos.was_posed_upright, shots, sizes))
    readers = {kind: maps.Reader(kind, shots, reading, upright) for kind in reading.kinds}
    threads = min(_MAX_THREADS, os.cpu_count() or 1, max(1, _PIXELS_AT_ONCE // max(map(math.prod, sizes))))
    pixels = [math.prod(photos.shrunk(size, reading.downscale, reading.max_size)) for size in sizes]
    size = sum(count * (3 + sum(_BYTES[kind] for kind in shot.maps)) for count, shot in zip(pixels, shots, strict=True))
    store = spill.Spill(size) if size > spill.IN_MEMORY_BYTES else None

    def view_of(shot: Shot) -> View | None:
        return _view(shot, upright, readers, reading)

    def with_pictures(view: View | None, change: Callable[[Any], Any]) -> View | None:
        return view and view._replace(photo=change(view.photo), targets=jax.tree.map(change, view.targets))

    with ThreadPoolExecutor(threads) as pool:
        if store is None:
            return list(pool.map(view_of, shots))
        numbered = list(pool.map(lambda shot: with_pictures(view_of(shot), store.put), shots))
    arrays = store.arrays() if any(numbered) else []
    return [with_pictures(view, arrays.__getitem__) for view in numbered]


def _view(shot: Shot, upright: bool, readers: Mapping[str, maps.Reader], reading: Reading) -> View | None:
    """None if its mask leaves nothing, or if its background should be removed and cannot be."""
    image = photos.decoded(shot, upright, reading.color_profiles)
    # The mask comes before the depth however each was found, since a run's checksums depend on that order.
    found = {kind: reader(shot) for kind, reader in readers.items() if kind in shot.maps}
    if reading.remove_background:
        if "mask" in found:
            image = photos.cut_out(image, found.pop("mask"))
        elif image.mode != "RGBA":
            return None
        if image.mode == "RGBA" and image.getchannel("A").getextrema()[1] == 0:
            return None
    photo, K = photos.resampled(image, shot, reading.downscale, reading.max_size)
    height, width = photo.shape[:2]
    camera = Camera(shot.viewmat, K, width, height)
    if shot.keeps_lens:
        camera = wide.with_lens(camera, shot.lens)

    targets = {kind: maps.resampled(kind, each, shot, (width, height)) for kind, each in found.items()}
    by_range = goes_by_range(reading.primitive) and camera.model == "fisheye"
    if (seen := _seen_pixels(shot, width, height, by_range)) is not None:
        targets["mask"] = seen & targets["mask"] if "mask" in targets else seen
    if "depth" in targets and shot.depth_scale.measure == "range" and not by_range:
        targets["depth"] = depths.from_ranges(targets["depth"], camera)
    if "depth" in targets and shot.depth_scale.measure is None and by_range:
        depths.check_is_z(shot, targets["depth"], found["depth"].width)
    if reading.depth and by_range:
        targets |= depths.for_ranges(shot, targets, (width, height))
    return View(shot.name, camera, photo, targets) if np.any(targets.get("mask", True)) else None


def _seen_pixels(shot: Shot, width: int, height: int, by_range: bool) -> np.ndarray | None:
    """Those that have a ray and lie in the lens's image circle, or None if all do."""
    drawn = wide.pixels_with_rays(shot.lens, width, height, by_range) if shot.keeps_lens else None
    if shot.image_circle is None:
        return drawn
    circle = maps.resampled("mask", image_circles.mask(shot), shot, (width, height))
    return circle if drawn is None else circle & drawn

"""What a file of poses says, before any photo is decoded."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxgs.scene.gaussians import Primitive

PANORAMA = "EQUIRECTANGULAR"  # its focal lengths are in pixels per radian

DepthMeasure = Literal["z", "range"]  # along the camera's axis, or from the camera


class Lens(NamedTuple):
    """Intrinsics for a photo of `width` by `height`."""

    model: str  # COLMAP's name for it, or `lenses.POLYNOMIAL`
    width: int
    height: int
    params: tuple[float, ...]  # fx, fy, cx, cy, and then the model's distortion terms

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def K(self) -> Any:
        fx, fy, cx, cy = self.params[:4]
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


class DepthScale(NamedTuple):
    """What the data says about the numbers in a depth map."""

    unit: float | None = None  # the depth that a 1 stands for
    integer_unit: float | None = None  # the same, for integers alone
    inverse: tuple[float, float] | None = None  # the scale and offset that make the numbers 1 / depth
    measure: DepthMeasure | None = None


@dataclasses.dataclass(eq=False)
class Shot:
    """A photo's file, its pose and lens, and the files that go with it."""

    name: str
    path: Path
    viewmat: Any
    lens: Lens
    maps: dict[str, Path] = dataclasses.field(default_factory=dict)  # the files of its "mask" and its "depth"
    mask_hides_white: bool = False
    depth_scale: DepthScale = dataclasses.field(default_factory=DepthScale)
    keeps_lens: bool = False  # whether its photo stays as the lens took it; otherwise it is undistorted
    alpha: Path | None = None  # a file that holds the photo's alpha
    transparent_levels: Sequence[int] = ()  # the greys that stand for transparent pixels
    image_circle: tuple[float, float, float] | None = None  # a fisheye's: x, y and radius, in the lens's pixels


@dataclasses.dataclass(eq=False)
class Capture:
    """It starts empty. Each stage of reading adds to it, and to its shots."""

    shots: list[Shot] = dataclasses.field(default_factory=list)
    missing: list[str] = dataclasses.field(default_factory=list)  # the names of the frames that have no photo
    points: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 3)))
    colors: np.ndarray | None = None
    test_names: set[str] = dataclasses.field(default_factory=set)
    notes: list[str] = dataclasses.field(default_factory=list)  # each becomes a warning
    accounted: set[Path] = dataclasses.field(default_factory=set)  # the files that are used, or covered by a note

    def drop_repeats(self) -> None:
        """Keeps the first shot of each photo."""
        firsts: dict[Path, Shot] = {}
        if repeats := [shot.name for shot in self.shots if firsts.setdefault(absolute(shot.path), shot) is not shot]:
            self.notes.append(
                f"skipped {len(repeats)} frames that repeat an earlier frame's photo, such as {repeats[0]}"
            )
        self.shots = list(firsts.values())


class Reading(NamedTuple):
    """How a capture is read. The first ten fields are the keywords of `load_dataset`."""

    downscale: float = 1
    max_size: int | None = None
    masks: bool = True
    depth: bool = False
    undistort: bool = False
    invert_masks: bool = False
    remove_background: bool = False
    depth_unit: float | None = None
    primitive: Primitive = "gaussian"
    depth_measure: DepthMeasure | None = None
    depth_params: bool = True  # whether a depth_params.json turns inverse depths into depths
    color_profiles: bool = True  # whether photos are converted from their own colour spaces to sRGB
    alpha_files: bool = True  # whether a file such as a.jpg.alpha.jpg gives its photo's transparency
    image_circles: bool = True  # whether the black around a fisheye's image circle is found and masked
    rare_map_names: bool = True  # whether maps are also found under names such as a_mask.png
    detect_map_orientation: bool = True  # or else maps are taken to be turned as their photos were posed
    detect_mask_threshold: bool = True  # or else every grey of a mask counts as white, except in a JPEG
    detect_integer_depths: bool = True  # whether floats that are all whole numbers take the unit of integers
    ignored_keys: tuple[str, ...] = ()  # of a transforms.json

    @property
    def kinds(self) -> tuple[str, ...]:
        """The maps that are read."""
        return ("mask",) * self.masks + ("depth",) * self.depth


def absolute(path: Path) -> Path:
    """The same for every spelling of a path."""
    return Path(os.path.abspath(path))


def skipped(what: str, faults: Sequence[str], kept: int) -> list[str]:
    """A note that counts the bad records of a file, if it has any. If it has nothing else, this raises."""
    if faults and not kept:
        raise ValueError(faults[0])
    return [f"skipped {len(faults)} of {len(faults) + kept} {what}, such as {faults[0]}"] if faults else []

"""What a file of poses says, before any photo is decoded."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

PANORAMA = "EQUIRECTANGULAR"  # its focal lengths are in pixels per radian


class Lens(NamedTuple):
    """Intrinsics for a photo of `width` by `height`."""

    model: str  # COLMAP's name for it, or `lenses.POLYNOMIAL`
    width: int
    height: int
    params: tuple[float, ...]  # fx, fy, cx, cy, and then the model's distortion terms

    @property
    def K(self) -> np.ndarray:
        fx, fy, cx, cy = self.params[:4]
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


class DepthScale(NamedTuple):
    """What the data says about the numbers in a depth map."""

    unit: float | None = None  # the depth that a 1 stands for
    integer_unit: float | None = None  # the same, for integers alone
    inverse: tuple[float, float] | None = None  # the scale and offset that make the numbers 1 / depth
    is_range: bool = False  # whether they are distances from the camera, and not its z


class Shot(NamedTuple):
    """A photo's file, its pose and lens, and the files that go with it."""

    name: str
    path: Path
    viewmat: np.ndarray
    lens: Lens
    maps: tuple[tuple[str, Path], ...] = ()  # the files of its "mask" and its "depth"
    mask_hides_white: bool = False
    depth_scale: DepthScale = DepthScale()
    keeps_lens: bool = False  # whether its photo stays as the lens took it; otherwise it is undistorted
    alpha: Path | None = None  # a file that holds the photo's alpha
    transparent_levels: tuple[int, ...] = ()  # the greys that stand for transparent pixels
    image_circle: tuple[float, float, float] | None = None  # a fisheye's: x, y and radius, in the lens's pixels


class Capture(NamedTuple):
    shots: list[Shot]
    missing: list[str]  # the names of the frames that have no photo
    points: np.ndarray
    colors: np.ndarray | None
    test_names: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    accounted: frozenset[Path] = frozenset()  # the photos and clouds that are either used or covered by a note


class Reading(NamedTuple):
    """How a capture is read. All but the last two are the keywords of `load_dataset`."""

    downscale: float = 1
    max_size: int | None = None
    masks: bool = True
    depth: bool = False
    undistort: bool = False
    invert_masks: bool = False
    remove_background: bool = False
    depth_unit: float | None = None
    depth_params: bool = True  # whether a depth_params.json turns inverse depths into depths
    # A stored run resumes on the arrays that it began with. Those of formats 1 and 2 knew fewer names of maps and keys
    # of a transforms.json, no depth_params.json, image circles or colour profiles, and kept all greys of a mask.
    first_rules: bool = False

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


def without_repeats(shots: Sequence[Shot]) -> tuple[list[Shot], list[str]]:
    """The first shot of each photo, and a note if there are others."""
    firsts: dict[Path, Shot] = {}
    repeats = [shot.name for shot in shots if firsts.setdefault(absolute(shot.path), shot) is not shot]
    notes = [
        f"skipped {len(repeats)} frames that repeat an earlier frame's photo, such as {name}" for name in repeats[:1]
    ]
    return list(firsts.values()), notes

"""Whether cameras belong to a scene. A folder's `cameras.json` does not say which of the scenes there it is for."""

import itertools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxgs.io import FormatWarning, NamedCamera, cameras
from jaxgs.io.scenes import formats
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.scene import Gaussians
from jaxgs.scene.gaussians import Primitive, is_drawable
from jaxgs.train.data.frames import locate
from jaxgs.train.run import outputs

_TRAINED_NAMES = (outputs.SCENE, "point_cloud.ply")  # what jaxgs and the original 3DGS code call their results
_SAMPLES = 2000  # Gaussians; enough for a share
_MOST = 0.5
_NEARLY_ALL = 0.9
_CELL_BITS = 20  # of a grid cell's number along each axis


def trained_scene(folder: Path) -> Path | None:
    """The result in a run's folder, of jaxgs or of the original 3DGS code."""
    if (folder / outputs.SCENE).exists():
        return folder / outputs.SCENE
    saved = folder.glob("point_cloud/iteration_*/point_cloud.ply")
    return max(saved, key=lambda file: int(re.sub(r"\D", "", file.parent.name) or 0), default=None)


def doubt(
    file: Path, gaussians: Gaussians, shift: np.ndarray, views: Sequence[NamedCamera], source: Path
) -> str | None:
    """Why the cameras of `source` may be another scene's, or None.

    The views are in the coordinates of the scene's file, and the Gaussians have had `shift` subtracted.
    """
    if source.name != cameras.SHARED or _is_trained(file):
        return None
    points = _sample(gaussians) + shift
    if (share := _share_in_view(points, views, gaussians.primitive)) < _MOST:
        return f"its cameras see only {share:.0%} of {file}"
    trained = trained_scene(source.parent)
    if trained and (cameras.own_file(trained).exists() or not _is_trained(trained)):
        trained = None
    for rival in [trained] if trained else _other_scenes(file):
        try:
            with warnings.catch_warnings(action="ignore", category=FormatWarning):
                other, other_shift, *_ = load_with_settings(rival)
        except (ValueError, OSError, ImportError):  # such as a mesh, or a point cloud
            continue
        other_points = _sample(other) + other_shift
        if _lies_on(points - other_shift, other):
            continue
        other_share = _share_in_view(other_points, views, other.primitive)
        if trained and other_share >= _MOST:
            return f"its cameras are those of {rival}, and {file} is another scene"
        if other_share >= share and not _lies_on(other_points - shift, gaussians):
            return f"its cameras may be those of {rival}, and {file} is another scene"
    return None


def check_for_pruning(file: Path, gaussians: Gaussians, views: Sequence[NamedCamera], source: Path) -> None:
    """Raises if more lies outside the cameras' pictures than training leaves there. Pruning would remove all that."""
    share = _share_in_view(_sample(gaussians), views, gaussians.primitive)
    if share < (_MOST if _is_trained(file) else _NEARLY_ALL):
        raise ValueError(
            f"{source}: its cameras see only {share:.0%} of {file}, and pruning would remove the rest: "
            "name them with --cameras if they are its own, or give --ignore-cameras"
        )


def _is_trained(file: Path) -> bool:
    """Whether a scene has the name of a run's result, and is not known to have been replaced since."""
    written = outputs.ledger(file.parent)
    return file.name in _TRAINED_NAMES and (not written.knows(file) or written.owns(file))


def _other_scenes(file: Path) -> list[Path]:
    """Those in the same folder that have no file of cameras for themselves."""
    others = (each for each in file.parent.iterdir() if formats.extension_of(each) in formats.SCENE_EXTENSIONS)
    return sorted(each for each in others if each.name != file.name and not cameras.own_file(each).exists())


def _sample(gaussians: Gaussians) -> np.ndarray:
    rows = np.flatnonzero(is_drawable(gaussians))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLES), replace=False)
    return np.asarray(gaussians.means)[rows].astype(np.float64)


def _share_in_view(points: np.ndarray, views: Sequence[NamedCamera], primitive: Primitive) -> float:
    """Of the points, those that lie in some camera's picture, hidden or not."""
    unseen = points
    for view in views:
        if not len(unseen):
            break
        unseen = unseen[~np.asarray(locate(view.camera, unseen, primitive)[2])]
    return 1 - len(unseen) / len(points) if len(points) else 0.0


def _lies_on(points: np.ndarray, scene: Gaussians) -> bool:
    """Whether nearly all points have one of the scene's centres next to them, as after converting or cleaning it."""
    drawable = is_drawable(scene)
    if not drawable.any() or not len(points):
        return False
    # Rounding and refitting move a Gaussian by less than its size.
    cell = np.exp(np.median(np.asarray(scene.log_scales)[drawable].max(axis=1))) / 2
    around = np.array(list(itertools.product((-1, 0, 1), repeat=3)))

    def numbered(cells: np.ndarray) -> np.ndarray:
        return (cells % 2**_CELL_BITS).astype(np.int64) @ (1 << _CELL_BITS * np.arange(3))

    occupied = numbered(np.floor(np.asarray(scene.means, np.float64)[drawable] / cell))
    is_near = np.isin(numbered(np.floor(points / cell)[:, None] + around), occupied).any(axis=1)
    return bool(is_near.mean() >= _NEARLY_ALL)

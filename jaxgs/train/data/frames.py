"""The normalized frame: the cameras lie around the origin, and what they see is about 1 away.

Rates, thresholds and the near plane then suit any capture, and float32 suits any coordinates.
"""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs.io import spill
from jaxgs.io.datasets import Dataset, View
from jaxgs.io.files import FormatWarning
from jaxgs.scene import Camera, Gaussians, rays
from jaxgs.scene.camera import with_poses, without_scale
from jaxgs.scene.depth_images import goes_by_range
from jaxgs.scene.gaussians import Primitive

T = TypeVar("T", bound=Sequence[Any] | np.ndarray)

_MAX_ROUNDING = 2e-5  # in viewing distances: a fiftieth of a pixel at a focal length of 1,000
_MIN_CONVERGENCE = 0.01  # the mean squared sine between viewing axes, under which they do not tell where they meet
_CORE = 0.8  # the share of the points, nearest to the middle, that gives a cloud its size
_STRAY = 4  # a stray is over this many times as far from the middle as those
_APART = 100
_RIGID = 1e-3  # a view matrix that stretches no direction by more than this is a rotation, with rounding


@dataclasses.dataclass(frozen=True)
class Frame:
    """The coordinates that training runs in. A point x of the data is (x − origin) / unit in this frame.

    All conversions run on the host, in float64.

    Attributes:
        origin: The middle of the cameras, in the data's coordinates.
        unit: The viewing distance, which is the typical depth of what the cameras see, in the data's units.
    """

    origin: tuple[float, ...] = (0.0, 0.0, 0.0)
    unit: float = 1.0

    @classmethod
    def of(cls, dataset: Dataset) -> Frame:
        """The normalized frame of `dataset`. A camera far from all others has no say in it, and gets a warning."""
        if not dataset.views:
            raise ValueError("the data set has no views")
        for view in dataset.views:
            viewmat = np.asarray(view.camera.viewmat, np.float64)[:3]
            if not (np.isfinite(viewmat).all() and np.linalg.det(viewmat[:, :3])):
                raise ValueError(f"{view.name}: its viewmat must be finite and invertible, got {viewmat.tolist()}")
        positions = np.array([position(view.camera) for view in dataset.views])
        core = [view for view, is_far in zip(dataset.views, _outliers(positions), strict=True) if not is_far]
        frame = fitted(dataset.replace(views=tuple(core)))
        moved = (positions - frame.origin) / frame.unit
        if (stray := is_stray(moved)).any():
            names = [dataset.views[index].name for index in np.flatnonzero(stray)]
            warnings.warn(
                f"{len(names)} of {len(stray)} cameras lie far from the others, up to "
                f"{np.linalg.norm(moved, axis=1).max():,.0f} viewing distances away: "
                f"{', '.join(names[:5])}{', ...' * (len(names) > 5)}. They do not set the scene's scale, "
                "but their photos are used: take those out if the poses are wrong",
                FormatWarning,
                stacklevel=2,
            )
        elif not len(dataset.points) and (far := _far_beyond_most(moved)).any():
            warnings.warn(
                f"{far.sum()} of {len(far)} cameras lie over {_APART} times as far out as most do, and set the "
                f"scene's scale, such as {dataset.views[far.argmax()].name}: take those out if the poses are wrong",
                FormatWarning,
                stacklevel=2,
            )
        return frame

    def enter(self, dataset: Dataset) -> Dataset:
        """`dataset` in this frame. Its depth maps are scaled on demand: read them with `np.asarray`.

        A view matrix that scales the world loses its scale, and so does the view's depth map.
        Each camera keeps its `near` and `far`, which from now on are in viewing distances.
        """
        views = tuple(self._enter_view(view) for view in dataset.views)
        return dataset.replace(views=views, points=(dataset.points - self.origin) / self.unit)

    def _enter_view(self, view: View) -> View:
        unscaled = without_scale(view.camera)
        camera = with_poses(unscaled, self._enter_pose).replace(near=view.camera.near, far=view.camera.far)
        if camera.model == "ortho":  # its focal lengths are in pixels per unit
            camera = camera.replace(K=np.asarray(camera.K, np.float64) * [self.unit, self.unit, 1])
        targets = dict(view.targets)
        if "depth" in targets:
            before, after = (np.linalg.norm(np.asarray(each.viewmat)[2, :3]) for each in (view.camera, unscaled))
            targets["depth"] = _Scaled(targets["depth"], float(after / before) / self.unit)
        return view._replace(camera=camera, targets=targets)

    def _enter_pose(self, viewmat: ArrayLike) -> np.ndarray:
        viewmat = np.array(viewmat, np.float64)
        viewmat[:3, 3] = (viewmat[:3, 3] + viewmat[:3, :3] @ self.origin) / self.unit
        return viewmat

    def enter_scene(self, gaussians: Gaussians) -> Gaussians:
        """`gaussians`, which are in the data's coordinates, in this frame."""
        return _moved(gaussians, 1 / self.unit, -np.array(self.origin) / self.unit)

    def leave_scene(self, gaussians: Gaussians) -> Gaussians:
        """`gaussians`, which are in this frame, in the data's coordinates."""
        return _moved(gaussians, self.unit, np.array(self.origin))

    def leave_pose(self, viewmat: ArrayLike) -> np.ndarray:
        """`viewmat`, a world-to-camera matrix of this frame, in the data's coordinates."""
        viewmat = np.array(viewmat, np.float64)
        left, stretches, right = np.linalg.svd(viewmat[:3, :3])
        if abs(stretches - 1).max() < _RIGID:
            # Far from the origin, a rotation that is orthogonal only to float32 would move the camera.
            viewmat[:3, :3] = left @ right
        viewmat[:3, 3] = viewmat[:3, 3] * self.unit - viewmat[:3, :3] @ self.origin
        return viewmat

    def offset(self) -> np.ndarray:
        """What to subtract from the data's coordinates for float32 to hold the scene: zeros if it does as it is."""
        if np.finfo(np.float32).eps * np.abs(self.origin).max() <= _MAX_ROUNDING * self.unit:
            return np.zeros(3)
        return np.round(self.origin, -int(np.floor(np.log10(self.unit))))

    def shifted(self, offset: ArrayLike) -> Frame:
        """This frame, as seen from coordinates that have had `offset` subtracted."""
        return Frame(tuple((np.array(self.origin) - offset).tolist()), self.unit)


@dataclasses.dataclass(frozen=True, eq=False)
class _Scaled:
    """A depth map in other units. `np.asarray` multiplies it out, so that not all are in memory at once."""

    depths: Any
    factor: float
    dtype = np.dtype(np.float32)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.depths)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.multiply(spill.in_memory(np.asarray(self.depths)), self.factor, dtype=dtype or np.float32)


def fitted(dataset: Dataset) -> Frame:
    """The frame that all of the cameras set, strays too.

    A checkpoint that records no frame was trained in this one, so its values must not change.
    """
    positions = np.array([position(view.camera) for view in dataset.views])
    origin = np.median(positions, axis=0)
    unit = _depth_of_points(dataset) or _depth_of_focus(dataset.views, positions - origin)
    return Frame(tuple(origin.tolist()), unit)


def is_stray(positions: np.ndarray) -> np.ndarray:
    """Which cameras of a normalized frame lie far from the others, and over a viewing distance from the origin."""
    return _outliers(positions) & (np.linalg.norm(positions, axis=1) > 1)


def _outliers(positions: np.ndarray) -> np.ndarray:
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    return distances > _STRAY * np.quantile(distances, _CORE, method="lower")


def _far_beyond_most(positions: np.ndarray) -> np.ndarray:
    """Cameras that are too many to be strays. They may be right, as when a video mostly stands still."""
    distances = np.linalg.norm(positions - np.median(positions, axis=0), axis=1)
    return distances > max(_APART * np.median(distances), 0.1)


def position(camera: Camera) -> np.ndarray:
    """`camera.position` in float64."""
    viewmat = np.asarray(camera.viewmat, np.float64)
    return -np.linalg.solve(viewmat[:3, :3], viewmat[:3, 3])


def locate(
    camera: Camera, points: np.ndarray, primitive: Primitive | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pixel coordinates and depths of `[..., 3]` points in a camera, and which of them it sees.

    Through a fisheye the last two depend on the scene's `primitive`, which by default is plain Gaussians.
    """
    camera = jax.tree.map(lambda array: np.asarray(array, points.dtype), camera)
    local = points @ camera.viewmat[:3, :3].T + camera.viewmat[:3, 3]
    return rays.locate(camera, local, goes_by_range(primitive or "gaussian"))


def thinned(items: T, most: int) -> T:
    """At most `most` of the items, evenly spread."""
    return items[:: max(1, -(-len(items) // most))]  # type: ignore[return-value]


def _depth_of_points(dataset: Dataset) -> float | None:
    points = thinned(np.asarray(dataset.points, np.float64), 20_000)
    medians = []
    for view in thinned(dataset.views, 50):
        _, depths, seen = locate(without_scale(view.camera), points, dataset.primitive)
        if seen.any():
            medians.append(np.median(depths[seen]))
    return float(np.median(medians)) if medians else None


def _depth_of_focus(views: Sequence[View], positions: np.ndarray) -> float:
    """The depth of the point nearest to all viewing axes; if they do not converge, the spread of the cameras."""
    axes = np.array([np.asarray(view.camera.viewmat, np.float64)[2, :3] for view in views])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    spread = float(np.linalg.norm(positions, axis=1).max())
    if np.linalg.eigvalsh(across.mean(axis=0))[0] > _MIN_CONVERGENCE:
        focus = np.linalg.solve(across.sum(axis=0), np.einsum("vij,vj->i", across, positions))
        depth = float(np.median(np.sum((focus - positions) * axes, axis=1)))
        if depth > 0.1 * spread:
            return depth
    return 2 * spread or 1.0


def _moved(gaussians: Gaussians, scale: float, shift: np.ndarray) -> Gaussians:
    return gaussians.replace(
        means=(np.asarray(gaussians.means, np.float64) * scale + shift).astype(np.float32),
        log_scales=(np.asarray(gaussians.log_scales) + np.log(scale)).astype(np.float32),
    )

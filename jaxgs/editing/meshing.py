"""A mesh from a scene: marching cubes on the signed distances of `fusion.py`, a slab of the grid at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks, extras
from jaxgs.editing import fusion
from jaxgs.editing.fusion import Surface
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.camera import checked_cameras, without_scale
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.train.data.frames import thinned

MAX_VOXELS = 2**29  # every view visits every voxel, so this bounds the time
_SLAB_VOXELS = 257**3  # they take about 10 bytes each; the default grid is one slab, as each slab draws all views
_SURVEYED_VIEWS = 40  # the default box is found from so many views,
_SURVEY_STRIDE = 4  # and from one in so many of their rows and columns
_NEARBY = 2  # viewing distances; by default, what lies further from a camera is backdrop
_CRUMB = 0.002  # a piece with a smaller share of the faces is a crumb


class Mesh(NamedTuple):
    """A coloured triangle mesh, as `extract_mesh` returns it."""

    vertices: np.ndarray
    """float32 `[V,3]`, in the scene's coordinates."""
    faces: np.ndarray
    """int32 `[F,3]` rows of `vertices`, counter-clockwise from outside."""
    colors: np.ndarray
    """uint8 `[V,3]`."""
    box: np.ndarray
    """`[2,3]`: the corners of what was meshed."""
    crumbs: int
    """The number of small loose pieces that were left out."""


def extract_mesh(
    gaussians: Gaussians,
    cameras: Sequence[Camera],
    *,
    resolution: int = 256,
    box: ArrayLike | None = None,
    masks: Sequence[np.ndarray | None] | None = None,
    keep_crumbs: bool = False,
) -> Mesh:
    """Meshes the surface that the cameras see, by fusing their depth images on a grid of voxels.

    Args:
        gaussians: The scene, of Gaussians or of surfels. Surfels give the better mesh.
        cameras: The cameras that it was trained on. None may have a rolling shutter.
        resolution: The number of voxels along the longest side of the box.
        box: Two opposite corners of what to mesh. By default the box holds what the cameras see nearby.
        masks: For each camera, None or a boolean `[H,W]` array that is false at the pixels to ignore.
        keep_crumbs: Whether to keep loose pieces that have under 0.2% of the faces.

    Returns:
        The mesh. It is open where no camera looks.
    """
    check_gaussians(gaussians)
    checks.static_int("resolution", resolution, 2)
    cameras = checked_cameras(cameras)
    if not cameras:
        raise ValueError("a mesh needs at least one camera")
    masks = [None] * len(cameras) if masks is None else masks
    _check_views(cameras, masks)
    views = [(without_scale(camera), mask) for camera, mask in zip(cameras, masks, strict=True)]
    scene = jax.device_put(gaussians)

    def surfaces(views: Sequence[tuple[Camera, np.ndarray | None]]) -> Iterator[Surface]:
        return (Surface.of(scene, camera, mask) for camera, mask in views)

    corners = _surveyed(surfaces(thinned(views, _SURVEYED_VIEWS))) if box is None else _checked(box)
    voxel = np.ptp(corners, axis=0).max() / resolution
    shape = tuple(math.ceil(side / voxel - 1e-6) + 1 for side in np.ptp(corners, axis=0))
    if math.prod(shape) > MAX_VOXELS:
        raise ValueError(
            f"a resolution of {resolution} gives a grid of {' by '.join(map(str, shape))}, but the limit is "
            f"{MAX_VOXELS:,} voxels: lower it, or crop"
        )

    # Slabs are cut across the longest side. A cyclic order of the axes keeps the faces pointing outwards.
    axes = np.roll(np.arange(3), -int(np.argmax(shape)))

    def in_voxels() -> Iterator[Surface]:
        return (surface.in_voxels(corners[0], axes, voxel) for surface in surfaces(views))

    with _naming_resolution(resolution):
        vertices, faces = _marched(in_voxels, [shape[axis] for axis in axes])
        if not len(faces):
            raise ValueError(f"the cameras see no surface between {corners[0].tolist()} and {corners[1].tolist()}")
        faces, crumbs = (faces, 0) if keep_crumbs else _without_crumbs(faces)
        used, faces = np.unique(faces, return_inverse=True)
        colors = fusion.vertex_colors(in_voxels(), vertices[used])
        places = (corners[0] + voxel * vertices[used][:, np.argsort(axes)]).astype(np.float32)
        return Mesh(places, faces.reshape(-1, 3).astype(np.int32), colors, corners, crumbs)


def _check_views(cameras: Sequence[Camera], masks: Sequence[np.ndarray | None]) -> None:
    if len(masks) != len(cameras):
        raise ValueError(f"masks must have one entry for each of the {len(cameras)} cameras, got {len(masks)}")
    for number, (camera, mask) in enumerate(zip(cameras, masks, strict=True)):
        if camera.viewmat_end is not None:
            raise ValueError("a mesh needs cameras without viewmat_end")
        if mask is not None:
            checks.Shapes().check(f"masks[{number}]", mask, f"{camera.height} {camera.width}")
            checks.holds(f"masks[{number}]", mask, bool)


@contextlib.contextmanager
def _naming_resolution(resolution: int) -> Iterator[None]:
    """Replaces an allocator's error by one that says what to change."""
    try:
        yield
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
            message = f"there is too little memory for a mesh at a resolution of {resolution}: lower it, or crop"
            raise ValueError(message) from error
        raise


def _marched(surfaces: Callable[[], Iterable[Surface]], shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The vertices, in voxels, and the faces of the whole grid. Each slab shares its last slice with the next."""
    cubes = shape[0] - 1
    most = max(1, _SLAB_VOXELS // (shape[1] * shape[2]) - 1)
    thickness = math.ceil(cubes / math.ceil(cubes / most))  # the same for all, so that fusion compiles once
    starts = range(0, cubes, thickness)
    all_vertices: list[np.ndarray] = []
    all_faces = []
    for start in starts:
        slab = fusion.fuse(surfaces(), (thickness + 1, *shape[1:]), start)
        vertices, faces = _marching_cubes(*(part[: shape[0] - start] for part in slab))
        del slab
        all_faces.append(faces + sum(len(earlier) for earlier in all_vertices))
        all_vertices.append(vertices + np.float32([[start, 0, 0]]))
    vertices, faces = np.concatenate(all_vertices), np.concatenate(all_faces)

    # Both slabs find the same vertices on the slice that they share, and the faces are given the first of each pair.
    shared = np.flatnonzero(np.isin(vertices[:, 0], starts[1:]))
    _, first, group = np.unique(vertices[shared], axis=0, return_index=True, return_inverse=True)
    merged = np.arange(len(vertices), dtype=np.int32)
    merged[shared] = shared[first][group.ravel()]
    faces = merged[faces]
    return vertices, faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def _marching_cubes(distances: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    measure = extras.require("skimage.measure")
    try:
        vertices, faces, _, _ = measure.marching_cubes(distances, 0, mask=_whole_cubes(seen), allow_degenerate=False)
    except (RuntimeError, ValueError):  # for no crossing among the cubes, or none at all
        return np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32)
    return vertices, faces


def _checked(box: ArrayLike) -> np.ndarray:
    corners = np.asarray(box, np.float64)
    if corners.size != 6 or not np.isfinite(corners).all() or not np.ptp(corners.reshape(2, 3), axis=0).all():
        raise ValueError(f"box must be two finite corners that differ in x, y and z, got {corners.tolist()}")
    return np.sort(corners.reshape(2, 3), axis=0)


def _surveyed(surfaces: Iterable[Surface]) -> np.ndarray:
    """The corners of a box around nearly all of the nearby surface."""
    some = np.s_[::_SURVEY_STRIDE, ::_SURVEY_STRIDE]
    samples = [
        np.dstack([np.asarray(surface.points())[some], np.asarray(surface.depth)[some]]).reshape(-1, 4)
        for surface in surfaces
    ]
    points = np.concatenate(samples, dtype=np.float64)
    if not len(points := points[np.isfinite(points).all(axis=1)]):
        raise ValueError("the cameras see no surface")
    nearby = points[abs(points[:, 3]) <= _NEARBY * np.median(abs(points[:, 3])), :3]
    low, high = np.quantile(nearby, [0.005, 0.995], axis=0)
    return np.array([low, high]) + np.array([[-0.05], [0.05]]) * (high - low).max()


def _whole_cubes(seen: np.ndarray) -> np.ndarray:
    """The cubes whose eight corners were all seen. scikit-image names a cube by its last corner."""
    whole = seen.copy()
    for axis in range(3):
        rows = np.moveaxis(whole, axis, 0)
        rows[1:] &= rows[:-1]
    return whole


def _without_crumbs(faces: np.ndarray) -> tuple[np.ndarray, int]:
    sparse: Any = extras.require("scipy.sparse")
    ends = faces[:, :2].ravel(), faces[:, 1:].ravel()
    edges = sparse.coo_array((np.ones(len(ends[0]), bool), ends), shape=(faces.max() + 1,) * 2)
    piece = sparse.csgraph.connected_components(edges, directed=False)[1][faces[:, 0]]
    sizes = np.bincount(piece)
    large = sizes >= min(_CRUMB * len(faces), float(sizes.max()))
    return faces[large[piece]], int(np.count_nonzero(sizes[~large]))

"""Removing the Gaussians that hang in the air."""

from collections.abc import Sequence

import numpy as np

from jaxgs._common import extras
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.camera import checked_cameras
from jaxgs.scene.gaussians import check_gaussians, is_drawable
from jaxgs.scene.viewpoints import subject_distances

_NEIGHBOURS = 8
_REACH = 3.0  # two Gaussians touch if they are within this many standard deviations,
_SPACINGS = 8.0  # or within this many usual distances to a neighbour
_CLUMP = 50  # a clump that floats has at most this many Gaussians,
_CLUMP_SHARE = 0.001  # and at most this share of all
_FAR = 3.0  # a Gaussian is sky if it lies this many median distances from the middle,
_BACKDROP = 0.01  # and is larger than this share of its own distance
_AT_A_CAMERA = 0.1  # in viewing distances


def remove_floaters(gaussians: Gaussians, cameras: Sequence[Camera] = ()) -> Gaussians:
    """Removes small clumps that touch nothing else, and Gaussians that cannot be drawn. A distant backdrop stays.

    Args:
        gaussians: The scene.
        cameras: The cameras that it was trained on. If given, what hangs right at one of them is removed too.

    Returns:
        The Gaussians that stay, in their order.
    """
    check_gaussians(gaussians)
    cameras = checked_cameras(cameras)
    rows = np.flatnonzero(is_drawable(gaussians))
    if len(rows) <= _NEIGHBOURS:
        return gaussians[rows]
    # A k-d tree cannot split Gaussians that share a position, so they count as one, with the size of the largest.
    places, place_of, counts = np.unique(
        np.asarray(gaussians.means)[rows].astype(np.float64), axis=0, return_inverse=True, return_counts=True
    )
    place_of = place_of.ravel()
    sizes = np.zeros(len(places))
    np.maximum.at(sizes, place_of, np.exp(np.asarray(gaussians.log_scales)[rows].max(axis=1).astype(np.float64)))
    floats = _in_lone_clump(places, sizes, counts) | _at_a_camera(places, gaussians, cameras)
    return gaussians[rows[~floats[place_of]]]


def _in_lone_clump(places: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the distinct `places`, each of which holds `counts` Gaussians, lie in a clump that floats."""
    spatial, sparse = map(extras.require, ("scipy.spatial", "scipy.sparse"))
    if len(places) <= _NEIGHBOURS:
        return np.zeros(len(places), bool)
    gaps, others = spatial.KDTree(places).query(places, range(2, _NEIGHBOURS + 2), workers=-1)
    usual_reach = _SPACINGS * np.median(gaps)
    own, nth = np.nonzero(gaps <= np.maximum(_REACH * (sizes[:, None] + sizes[others]), usual_reach))
    links = sparse.coo_array((np.ones(len(own), bool), (own, others[own, nth])), shape=(len(places), len(places)))
    _, clumps = extras.require("scipy.sparse.csgraph").connected_components(links, directed=False)
    small = np.bincount(clumps, counts)[clumps] <= min(_CLUMP, _CLUMP_SHARE * counts.sum())
    distance = np.linalg.norm(places - np.median(places, axis=0), axis=1)
    is_backdrop = (distance > _FAR * np.median(distance)) & (sizes > _BACKDROP * distance)
    small &= ~np.isin(clumps, clumps[is_backdrop])
    if small.all() or not small.any():
        return np.zeros(len(places), bool)
    # In a dense patch all of a Gaussian's nearest neighbours may be in a clump that still touches others.
    gap, nearest = spatial.KDTree(places[~small]).query(places[small], workers=-1)
    touches = gap <= np.maximum(_REACH * (sizes[small] + sizes[~small][nearest]), usual_reach)
    return small & ~np.isin(clumps, clumps[small][touches])


def _at_a_camera(places: np.ndarray, gaussians: Gaussians, cameras: Sequence[Camera]) -> np.ndarray:
    """Which of the `places` lie right at a camera that sees the scene."""
    distances = subject_distances(gaussians, cameras)
    if not len(seeing := np.flatnonzero(np.isfinite(distances))):
        return np.zeros(len(places), bool)
    # The frames of a video from a tripod share a position, too.
    eyes, first = np.unique([np.asarray(cameras[int(i)].position) for i in seeing], axis=0, return_index=True)
    gap, nearest = extras.require("scipy.spatial").KDTree(eyes).query(places, workers=-1)
    return gap < _AT_A_CAMERA * distances[seeing][first][nearest]

"""Removing the Gaussians that add little, or that hang in the air."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks, extras
from jaxgs.editing.refitting import refitted
from jaxgs.editing.weights import totals_and_peaks
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.camera import without_scale
from jaxgs.scene.gaussians import check_gaussians, is_drawable
from jaxgs.scene.viewpoints import subject_distances
from jaxgs.splatting import render

_FAINT = 0.01  # a Gaussian whose weight stays under this changes no pixel by more than three levels of 255
_OPAQUE_LOGIT = 5.0
_ROUNDS = 2  # what is removed uncovers other Gaussians, so they are weighed again
_NEIGHBOURS = 8
_REACH, _SPACINGS = 3.0, 8.0  # Gaussians touch within this many standard deviations, or usual distances to a neighbour
_CLUMP, _CLUMP_SHARE = 50, 0.001  # a clump that floats has at most this many Gaussians, and this share of all
_FAR, _BACKDROP = 3.0, 0.01  # so many median distances out, and larger than this share of its own, it is sky
_AT_A_CAMERA = 0.1  # in viewing distances


def prune(
    gaussians: Gaussians, cameras: Sequence[Camera], *, keep: float | None = None, refit: bool = True
) -> Gaussians:
    """Keeps the Gaussians that show in the cameras' pictures, or the share `keep` that contributes most to those.

    With `keep` and `refit`, those that stay are trained briefly on the whole scene's pictures, to close the gaps.
    """
    check_gaussians(gaussians)
    if not len(cameras):
        raise ValueError("pruning needs at least one camera")
    if keep is not None and not 0 < checks.static_float("keep", keep) <= 1:
        raise ValueError(f"keep must be above 0 and at most 1, got {keep}")
    cameras = [without_scale(camera) for camera in cameras]
    scene, peak = jax.device_put(gaussians), np.zeros(gaussians.count)
    for camera in cameras:
        peak = np.maximum(peak, np.asarray(totals_and_peaks(scene, camera)[1]))
    if not (active := peak >= _FAINT).any():
        raise ValueError(f"none of the {len(cameras)} cameras sees the scene, so pruning would keep nothing")
    shown = int(active.sum())
    if keep is None or (wanted := max(1, round(keep * gaussians.count))) >= shown:
        return gaussians[active]
    for done in range(1, _ROUNDS + 1):
        score = np.zeros(gaussians.count)
        for number, camera in enumerate(cameras):
            score += np.asarray(_loss_of_removing(scene, camera, jnp.asarray(active), _ROUNDS * number + done))
        ranking = np.argsort(np.where(active, -score, np.inf), kind="stable")
        active[ranking[round(shown * (wanted / shown) ** (done / _ROUNDS)) :]] = False
    return refitted(gaussians[active], scene, cameras) if refit else gaussians[active]


@jax.jit
def _loss_of_removing(gaussians: Gaussians, camera: Camera, active: Array, seed: int) -> Array:
    """An estimate of the squared change of the picture, to first order, if one Gaussian alone were removed.

    At a pixel that change is the Gaussian's weight times its contrast with what lies behind it, as in Speedy-Splat
    (Hanson et al. 2025). With a random sign for each pixel, one squared gradient sums those squares on average.
    """

    def signed_sum(logits: Array) -> Array:
        drawn = render(gaussians.replace(opacity_logits=logits), camera, active=active)
        picture = jnp.dstack([drawn.image, drawn.alpha])
        return jnp.sum(picture * jax.random.rademacher(jax.random.key(seed), picture.shape, picture.dtype))

    # A Gaussian that is all but opaque would have no gradient.
    logits = jnp.minimum(gaussians.opacity_logits, _OPAQUE_LOGIT)
    return (jax.grad(signed_sum)(logits) / jax.nn.sigmoid(-logits)) ** 2


def remove_floaters(gaussians: Gaussians, cameras: Sequence[Camera] = ()) -> Gaussians:
    """Removes small clumps that touch nothing else, what hangs right at a camera, and what cannot be drawn."""
    check_gaussians(gaussians)
    rows = np.flatnonzero(is_drawable(gaussians))
    if len(rows) <= _NEIGHBOURS:
        return gaussians[rows]
    # A k-d tree cannot split Gaussians that share a position, so they count as one, with the size of the largest.
    places, place_of, counts = np.unique(
        np.asarray(gaussians.means)[rows].astype(np.float64), axis=0, return_inverse=True, return_counts=True
    )
    place_of, sizes = place_of.ravel(), np.zeros(len(places))
    np.maximum.at(sizes, place_of, np.exp(np.asarray(gaussians.log_scales)[rows].max(axis=1).astype(np.float64)))
    floats = _in_lone_clump(places, sizes, counts) | _at_a_camera(places, gaussians, cameras)
    return gaussians[rows[~floats[place_of]]]


def _in_lone_clump(places: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Which of the distinct `places`, each of which holds `counts` Gaussians, lie in a clump that floats."""
    spatial, sparse = extras.require("scipy.spatial"), extras.require("scipy.sparse")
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
    cameras = [without_scale(camera) for camera in cameras]
    distances = subject_distances(gaussians, cameras)
    if not len(seeing := np.flatnonzero(np.isfinite(distances))):
        return np.zeros(len(places), bool)
    # The frames of a video from a tripod share a position, too.
    eyes, first = np.unique([np.asarray(cameras[int(i)].position) for i in seeing], axis=0, return_index=True)
    gap, nearest = extras.require("scipy.spatial").KDTree(eyes).query(places, workers=-1)
    return gap < _AT_A_CAMERA * distances[seeing][first][nearest]

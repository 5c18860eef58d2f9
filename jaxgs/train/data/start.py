"""The Gaussians that a run starts from, how many it may grow to, and how long it is. All on the host."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks, extras
from jaxgs.io import spill
from jaxgs.io.datasets import Dataset, View, for_primitive
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.depth_images import goes_by_range
from jaxgs.scene.gaussians import Primitive
from jaxgs.scene.rays import unproject
from jaxgs.train.data.frames import is_stray, locate, position, thinned

_STEPS_FACTOR = 300
_STEPS_RANGE = (1000, 30_000)
_PER_STEP = 30  # Gaussians in the default budget for each step, since it takes steps to place one
_PIXELS_EACH = 16  # the fewest pixels for each Gaussian, since it takes pixels to pin one down
_SHORT_RUN = 2000  # a longer one is meant for more detail, and gets more for each step
_MAX_SCALE = 0.05  # a stray point's neighbours are far, and it would start as a veil over every photo
_SWEPT_POINTS = 10_000  # the most points that are placed from photos
_SWEPT_VIEWS = 40  # the most photos that are used for that
_NEIGHBOURS = 8  # the views that are asked for a point's depth
_DEPTHS = 1 / np.linspace(1 / 0.35, 1 / 4, 64, dtype=np.float32)
# What a neighbour holds against a point: at most the first if it sees another colour or cannot see the point, since
# that may be occlusion, and the second if it sees the background there.
_MISMATCH = 0.4
_HOLE = 1.0
_CELLS = 16  # a point covers its cell, of this many along a photo's longer side
_COVERING_POINTS = 200_000  # the most points that are asked which cells they cover
_QUORUM = 3.5  # by how many views the agreeing must outnumber the others; fewer would put the sky among the cameras
_ISOLATED = 0.05  # a photo with this share of empty pixels shows an object with nothing behind it


def default_steps(dataset: Dataset) -> int:
    """The length of a run of `jaxgs train`, unless it is told a number.

    More photos take longer to visit, and more pixels hold more detail to fit.

    Args:
        dataset: The training views.

    Returns:
        300 times the square root of the number of photos, times the fourth root of the megapixels in all of them.
        It is rounded to hundreds, and kept from 1,000 to 30,000.
    """
    steps = _STEPS_FACTOR * len(dataset.views) ** 0.5 * (_pixels(dataset) / 1e6) ** 0.25
    return int(np.clip(round(steps, -2), *_STEPS_RANGE))


def _pixels(dataset: Dataset) -> int:
    return sum(view.camera.width * view.camera.height for view in dataset.views)


def default_budget(dataset: Dataset, steps: int) -> int:
    """The most Gaussians that `jaxgs train` allows, unless it is told a number.

    Args:
        dataset: The training views, and the points.
        steps: The length of the run, times its batch.

    Returns:
        30 to 60 for each step, or one for 16 pixels of all photos if that is less.
        It is at least 1,000, and at least twice the number of points.
    """
    placed = int(_PER_STEP * steps * np.clip((steps / _SHORT_RUN) ** 0.25, 1, 2))
    return max(min(placed, _pixels(dataset) // _PIXELS_EACH), 2 * len(dataset.points), 1000)


def initial_gaussians(
    dataset: Dataset,
    budget: int,
    *,
    sh_degree: int = 3,
    background: ArrayLike = (0.0, 0.0, 0.0),
    seed: int = 0,
    primitive: Primitive | None = None,
) -> Gaussians:
    """The scene that `jaxgs train` starts from: Gaussians at the points, and on what the photos show between them.

    Args:
        dataset: The training views and any points, in the normalized frame.
        budget: The most Gaussians that the run may have. Of more points, a random sample is taken, with a warning.
        sh_degree: The degree of the spherical harmonics, from 0 to 4.
        background: Pixels of exactly this colour count as empty space.
        seed: Of the random choices.
        primitive: By default it is the data set's, or else `"gaussian"`. Surfels start by facing their nearest camera.

    Returns:
        Round, faint Gaussians. To train with antialiasing, give `init` their `.replace(antialias=True)`.
    """
    budget = checks.static_int("budget", budget, 1)
    primitive = primitive or dataset.primitive or "gaussian"
    dataset = for_primitive(dataset, primitive)
    random = np.random.default_rng(seed)
    points, colors = dataset.points, dataset.colors
    views = _without_strays(dataset.views)
    if not len(points):
        points, colors = _sweep(views, min(_SWEPT_POINTS, max(1, budget // 4)), np.array(background), random, primitive)
    elif len(points) > budget:
        message = f"starting from a random {budget:,} of the {len(points):,} points, as the budget allows no more"
        warnings.warn(message, stacklevel=2)
        chosen = random.choice(len(points), budget, replace=False)
        points = points[chosen]
        colors = None if colors is None else colors[chosen]
    elif views:
        count = min(_SWEPT_POINTS, (budget - len(points)) // 4)
        more_points, more_colors = _fill(views, points, count, np.array(background), random, primitive)
        colors = np.full(points.shape, 0.5) if colors is None else checks.colors("colors", colors)
        points, colors = np.concatenate([points, more_points]), np.concatenate([colors, more_colors])
    points = points.astype(np.float32)
    gaussians = Gaussians.from_points(points, colors, sh_degree=sh_degree)
    largest = np.log(_MAX_SCALE * np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1))
    gaussians = gaussians.replace(log_scales=np.minimum(np.asarray(gaussians.log_scales), largest), primitive=primitive)
    return as_discs(gaussians, dataset.views) if primitive == "surfel" else gaussians


def _without_strays(views: Sequence[View]) -> list[View]:
    """A stray camera would push the backdrop far out, and its own points would land anywhere."""
    if not views:
        return []
    stray = is_stray(np.array([position(view.camera) for view in views]))
    return [view for view, is_far in zip(views, stray, strict=True) if not is_far]


def _sweep(
    views: Sequence[View], count: int, background: np.ndarray, random: np.random.Generator, primitive: Primitive
) -> tuple[np.ndarray, np.ndarray]:
    """Points on the rays of random pixels, each at the depth where the nearest other views best match its colour.

    Many are wrong, but far fewer than in a random cloud, and a short run has no time to clear a fog.
    """
    positions = np.array([position(view.camera) for view in views])
    sources = thinned(range(len(views)), _SWEPT_VIEWS)
    points, colors = [], []
    for index in sources:
        camera = views[index].camera
        rays = -(-count // len(sources))
        pixels = random.random((16 * rays, 2)) * (camera.width, camera.height)
        seen = _sample(views[index].photo, pixels, background)
        chosen = np.argsort((seen[:, 3] == 0) | ~_counts(views[index], pixels), kind="stable")[:rays]
        candidates = _along(camera, pixels[chosen], _DEPTHS, primitive)

        # Where nothing tells the depths apart, this picks one near the subject.
        cost = 0.02 * abs(np.log(_DEPTHS) - random.normal(0, 0.2, (rays, 1)))
        for other in np.argsort(np.linalg.norm(positions - positions[index], axis=1))[1 : 1 + _NEIGHBOURS]:
            mismatch, visible = _mismatch(views[other], candidates, seen[chosen], background, primitive)
            cost += np.where(visible, mismatch, _MISMATCH)
        points.append(candidates[np.arange(rays), cost.argmin(axis=1)])
        colors.append(seen[chosen, :3])
    return np.concatenate(points)[:count], np.concatenate(colors)[:count]


def _fill(
    views: Sequence[View],
    known: np.ndarray,
    count: int,
    background: np.ndarray,
    random: np.random.Generator,
    primitive: Primitive,
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` points for the parts of the photos that no known point covers, such as a plain wall or the sky.

    Left bare, those would stay holes or be painted over by floaters. A point goes where many views agree on
    its colour, or else on a backdrop beyond all the cameras, where it hides nothing.
    """
    sources = thinned(views, _SWEPT_VIEWS)
    known = thinned(known, _COVERING_POINTS)
    backdrop = 2 + 2 * max(np.linalg.norm(position(view.camera)) for view in views)
    points, colors = [], []
    for view in sources:
        camera = view.camera
        pixels = random.random((count // len(sources), 2)) * (camera.width, camera.height)
        seen = _sample(view.photo, pixels, background)
        counts = _counts(view, pixels)
        isolated = np.count_nonzero(seen[counts, 3] == 0) > _ISOLATED * counts.sum()
        there, _, visible = locate(camera, known, primitive)
        side = max(camera.width, camera.height) / _CELLS
        covered, cells = (xy // side @ (1, _CELLS) for xy in (there[visible], pixels))
        bare = ~np.isin(cells, covered) & (seen[:, 3] > 0) & counts

        candidates = _along(camera, pixels[bare], np.append(_DEPTHS[::2], backdrop), primitive)
        votes: np.ndarray = np.zeros(candidates.shape[:2])
        for other in sources:
            if other is not view:
                mismatch, visible = _mismatch(other, candidates, seen[bare], background, primitive)
                votes += np.where(visible, 1 - 2 * mismatch / _MISMATCH, 0)
        votes[:, -1] = _QUORUM
        best = votes.argmax(axis=1)
        kept = (best < votes.shape[1] - 1) | (not isolated)
        points.append(candidates[np.arange(len(best)), best][kept])
        colors.append(seen[bare, :3][kept])
    return np.concatenate(points), np.concatenate(colors)


def _along(camera: Camera, pixels: np.ndarray, depths: np.ndarray, primitive: Primitive = "gaussian") -> np.ndarray:
    """The `[pixels, depths, 3]` points on the rays of those pixels."""
    local, _ = unproject(jax.device_get(camera), pixels[:, :1], pixels[:, 1:], depths[None], goes_by_range(primitive))
    to_world = np.linalg.inv(np.asarray(camera.viewmat, np.float64)[:3, :3])
    return (position(camera) + np.stack(local, axis=2) @ to_world.T).astype(np.float32)


def _mismatch(
    view: View, candidates: np.ndarray, colors: np.ndarray, background: np.ndarray, primitive: Primitive
) -> tuple[np.ndarray, np.ndarray]:
    """What a view holds against each ray's candidates having that ray's colour, and which of them it sees."""
    there, _, visible = locate(view.camera, candidates, primitive)
    found = _sample(view.photo, there * visible[..., None], background)
    mismatch = np.minimum(abs(found - colors[:, None]).sum(axis=2), _MISMATCH)
    return np.where(found[..., 3] == 0, _HOLE, mismatch), visible & _counts(view, there * visible[..., None])


def _counts(view: View, pixels: np.ndarray) -> np.ndarray:
    """Which of those pixels are not masked."""
    if view.mask is None:
        return np.ones(pixels.shape[:-1], bool)
    return spill.in_memory(view.mask)[pixels[..., 1].astype(int), pixels[..., 0].astype(int)]


def _sample(photo: np.ndarray, pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    """RGBA at the nearest pixels. A photo without alpha is transparent where it has the background's very colour."""
    values = spill.in_memory(photo)[pixels[..., 1].astype(int), pixels[..., 0].astype(int)] / np.float32(255)
    if photo.shape[2] == 4:
        return values
    return np.concatenate([values, (abs(values - background) > 1 / 255).any(axis=-1, keepdims=True)], axis=-1)


def as_discs(gaussians: Gaussians, views: Sequence[View]) -> Gaussians:
    """As surfels, with each one's shortest axis as its third. A round one is turned to face the nearest camera."""
    spatial = extras.require("scipy.spatial")
    rotation = spatial.transform.Rotation
    log_scales = np.asarray(gaussians.log_scales)
    order = (log_scales.argmin(axis=1)[:, None] + np.arange(1, 4)) % 3
    axes = rotation.from_quat(np.roll(gaussians.quats, -1, axis=1)).as_matrix()
    quats = np.roll(rotation.from_matrix(np.take_along_axis(axes, order[:, None], 2)).as_quat(), 1, axis=1)

    eyes = np.array([position(view.camera) for view in views])
    means = np.asarray(gaussians.means)
    x, y, z = (eyes[spatial.KDTree(eyes).query(means)[1]] - means).T
    # The shortest turn from the z axis to that direction, or to its opposite, which gives the same disc.
    facing = np.stack([np.sqrt(x * x + y * y + z * z) + abs(z), -y, x, np.zeros_like(z)], axis=1)
    facing[z < 0, 1:] *= -1
    is_round = (np.ptp(log_scales, axis=1) == 0) & facing.any(axis=1)
    quats[is_round] = facing[is_round] / np.linalg.norm(facing[is_round], axis=1, keepdims=True)
    log_scales = np.take_along_axis(log_scales, order, 1)
    return gaussians.replace(quats=quats.astype(np.float32), log_scales=log_scales, primitive="surfel", antialias=False)

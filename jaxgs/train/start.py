"""The Gaussians that a run starts from, and how many it may grow to. All in a normalized frame, on the host."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgs import checks
from jaxgs.io.datasets import Dataset, View
from jaxgs.scene import Gaussians
from jaxgs.train.frames import locate, position, thinned

_PER_STEP, _PIXELS_EACH = 50, 16  # a Gaussian takes steps to place, and pixels to pin down
_MAX_SCALE = 0.05  # a stray point's neighbours are far, and it would start as a veil over every photo
_SWEPT_POINTS, _SWEPT_VIEWS, _NEIGHBOURS = 10_000, 40, 8
_DEPTHS = 1 / np.linspace(1 / 0.35, 1 / 4, 64, dtype=np.float32)
# What a neighbour holds against a point: at most the first if it sees another colour or cannot see the point, since
# that may be occlusion, and the second if it sees the background there.
_MISMATCH, _HOLE = 0.4, 1.0


def default_budget(dataset: Dataset, steps: int) -> int:
    """50 Gaussians a step, or one for 16 pixels of all photos if that is less; but at least twice the points."""
    pixels = sum(view.camera.width * view.camera.height for view in dataset.views)
    return max(min(_PER_STEP * steps, pixels // _PIXELS_EACH), 2 * len(dataset.points), 1000)


def initial_gaussians(
    dataset: Dataset, budget: int, *, sh_degree: int = 3, background: Any = (0.0, 0.0, 0.0), seed: int = 0
) -> Gaussians:
    """Round Gaussians at the data set's points, or if it has none, where its photos agree on a surface."""
    budget, random = checks.static_int("budget", budget, 1), np.random.default_rng(seed)
    points, colors = dataset.points, dataset.colors
    if not len(points):
        points, colors = _sweep(dataset.views, min(_SWEPT_POINTS, max(1, budget // 4)), np.array(background), random)
    elif len(points) > budget:
        warnings.warn(f"starting from a random {budget:,} of the {len(points):,} points: the budget", stacklevel=2)
        chosen = random.choice(len(points), budget, replace=False)
        points, colors = points[chosen], None if colors is None else colors[chosen]
    points = points.astype(np.float32)
    gaussians = Gaussians.from_points(points, colors, sh_degree=sh_degree)
    largest = np.log(_MAX_SCALE * np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1))
    return gaussians.replace(log_scales=np.minimum(np.asarray(gaussians.log_scales), largest))


def _sweep(
    views: Sequence[View], count: int, background: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Points on the rays of random pixels, each at the depth where the nearest other views best match its colour.

    Many are wrong, but far fewer than in a random cloud, and a short run has no time to clear a fog.
    """
    positions = np.array([position(view.camera) for view in views])
    sources = thinned(range(len(views)), _SWEPT_VIEWS)
    points, colors = [], []
    for index in sources:
        camera, photo = views[index].camera, views[index].photo
        rays = -(-count // len(sources))
        pixels = random.random((16 * rays, 2)) * (camera.width, camera.height)
        seen = _sample(photo, pixels, background)
        chosen = np.argsort(seen[:, 3] == 0, kind="stable")[:rays]
        to_world = np.linalg.inv(np.asarray(camera.K)).T @ np.asarray(camera.viewmat)[:3, :3]
        directions = np.c_[pixels[chosen], np.ones(rays)] @ to_world
        candidates = (positions[index] + directions[:, None] * _DEPTHS[:, None]).astype(np.float32)

        # Where nothing tells the depths apart, this picks one near the subject.
        cost = 0.02 * abs(np.log(_DEPTHS) - random.normal(0, 0.2, (rays, 1)))
        for other in np.argsort(np.linalg.norm(positions - positions[index], axis=1))[1 : 1 + _NEIGHBOURS]:
            there, _, visible = locate(views[other].camera, candidates)
            found = _sample(views[other].photo, there * visible[..., None], background)
            mismatch = np.minimum(abs(found - seen[chosen, None]).sum(axis=2), _MISMATCH)
            cost += np.where(visible, np.where(found[..., 3] == 0, _HOLE, mismatch), _MISMATCH)
        points.append(candidates[np.arange(rays), cost.argmin(axis=1)])
        colors.append(seen[chosen, :3])
    return np.concatenate(points)[:count], np.concatenate(colors)[:count]


def _sample(photo: np.ndarray, pixels: np.ndarray, background: np.ndarray) -> np.ndarray:
    """RGBA at the nearest pixels. A photo without alpha is transparent where it has the background's very colour."""
    values = photo[pixels[..., 1].astype(int), pixels[..., 0].astype(int)] / np.float32(255)
    if photo.shape[2] == 4:
        return values
    return np.concatenate([values, (abs(values - background) > 1 / 255).any(axis=-1, keepdims=True)], axis=-1)

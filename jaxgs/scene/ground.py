"""Guesses which way is up from the ground that a scene stands on. On the host."""

import numpy as np

from jaxgs.scene import upright
from jaxgs.scene.framing import Subject
from jaxgs.scene.gaussians import Gaussians

_POINTS = 4000
_TRIALS = 200
_PATCH = 60
_THICKNESS = 0.04  # of the ground, each way, in radii of the subject
# Shares of the subject: the least on the ground, the most under it, and the least above it.
_ON = 0.08
_UNDER = 0.03
_ABOVE = 0.08
_COVERED = 0.7  # the least share of what is above the ground that must be over it
_OPEN = 0.4  # the least share of the ground with nothing over it
_CELLS = 8  # along a side of the grid on which that share is counted
_ROUND = 0.6  # the ground's least width over its length; a narrower plane is the side of something
_SNAP = np.cos(np.radians(3))  # so near to an axis, the scene has been levelled already


def estimate_up(gaussians: Gaussians) -> np.ndarray:
    """The normal of the largest wide plane that has the rest of the scene over it. Without one it is the usual −y."""
    subject = Subject.of(gaussians)
    if len(subject.offsets) < 4 * _PATCH:
        return upright.USUAL
    points = np.random.default_rng(0).choice(subject.offsets, _POINTS, p=subject.weights / subject.weights.sum())
    points = points / (np.quantile(np.linalg.norm(points, axis=1), 0.9) or 1)
    best = upright.USUAL
    most = 0.0
    for seed in points[:_TRIALS]:
        share, normal = _ground_at(points, np.argsort(np.linalg.norm(points - seed, axis=1))[:_PATCH])
        if share > most:
            best, most = normal, share
    return np.round(best) + 0.0 if abs(best).max() > _SNAP else best


def _ground_at(points: np.ndarray, on: np.ndarray) -> tuple[float, np.ndarray]:
    """Grows a plane from the points `on`. Returns its share of all, or 0 if it is no ground, and its upward normal."""
    for _ in range(4):
        centre = points[on].mean(axis=0)
        variances, axes = np.linalg.eigh((points[on] - centre).T @ (points[on] - centre))
        heights, *across = ((points - centre) @ axes).T
        if (on := abs(heights) < _THICKNESS).sum() < _PATCH:
            return 0.0, upright.USUAL
    side = np.sign(heights[~on].sum())
    above, under = side * heights > 2 * _THICKNESS, side * heights < -2 * _THICKNESS
    if on.mean() < _ON or under.mean() > _UNDER or above.mean() < _ABOVE or variances[1] < _ROUND**2 * variances[2]:
        return 0.0, upright.USUAL
    places = np.stack([each / np.quantile(abs(each[on]), 0.98) for each in across], axis=1)
    columns, rows = np.floor(places * _CELLS / 2).T
    cells = columns + 1j * rows  # as a matrix product, this would wake the threads of BLAS for each trial
    is_ground = (abs(places[above]) < 1).all(axis=1).mean() >= _COVERED
    is_ground &= np.isin(cells[on], cells[above], invert=True).mean() >= _OPEN
    return float(on.mean() * is_ground), side * axes[:, 0]

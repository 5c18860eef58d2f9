"""Positions: an order that keeps neighbours together, and checks that rounding leaves Gaussians in their places."""

from collections.abc import Callable

import numpy as np

from jaxgs.scene import Gaussians

# How far rounding moves a Gaussian, in units of its size.
_SLIGHT = 0.05  # from here on, float32 is worth an origin or a note
_VISIBLE = 0.25  # from here on, pictures lose their detail
_MISPLACED = 1.0
_FEW = 0.01  # a share of a scene's Gaussians
_FAR = 4  # an outlier lies this many times further from the scene's centre than the median Gaussian


class NeedsOrigin(ValueError):
    """The scene lies too far from zero for a format or for float32, but would fit relative to `origin`."""

    def __init__(self, message: str, origin: np.ndarray) -> None:
        super().__init__(message, origin)  # with both, it can be pickled
        self.origin = origin

    def __str__(self) -> str:
        return str(self.args[0])


def morton_order(means: np.ndarray) -> np.ndarray:
    """The rows in their order along a Z-shaped curve through space."""
    # A few distant floaters must not squeeze the rest of the scene into one cell.
    low, high = np.quantile(means.astype(np.float64), [0.001, 0.999], axis=0)
    cells = (np.clip((means - low) / ((high - low).max() or 1), 0, 1) * 0xFFFF).astype(np.uint16)
    spaced = sum((np.arange(1 << 16, dtype=np.int64) >> bit & 1) << 3 * bit for bit in range(16))
    return np.argsort(np.take(spaced, cells) @ np.array([1, 2, 4]), kind="stable")


def in_float32(scene: Gaussians, origin: np.ndarray | None, advice: str, notes: list[str]) -> Gaussians:
    """The scene with float32 positions relative to `origin`.

    If that would blur the scene and another origin would not, it raises. Lesser moves get a note. Both end in
    `advice`, whose `{}` stands for the better origin.
    """
    means = np.asarray(scene.means)
    relative = means if origin is None else means - origin
    if (moves := _float32_moves(relative, scene.log_scales)).size:
        better = better_origin(scene, origin)
        cure = "" if better is None else f": {advice.format(better.tolist())}"
        harm = f"{moves.size:,} Gaussians by up to {moves.max():.2g}, as they lie far out{cure}"
        if better is not None and _float32_moves(relative, scene.log_scales, _VISIBLE).size > _FEW * len(means):
            raise NeedsOrigin(f"float32 would move {harm}", better)
        notes.append(f"float32 moved {harm}")
    return scene.replace(means=relative.astype(np.float32, copy=False))


def narrowed(means: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Decoded float64 positions in float32, if that moves none by more than the `steps` in which they were stored.

    Such a file was written from float32, or is coarser than float32 anyway. So it needs no origin, wherever it lies.
    """
    rounded = means.astype(np.float32)
    return rounded if (abs(means - rounded) <= steps).all() else means


def better_origin(scene: Gaussians, origin: np.ndarray | None) -> np.ndarray | None:
    """The scene's centre in whole units, if float32 moves fewer Gaussians around it than around `origin`."""
    means = np.asarray(scene.means)
    if not (moved := _float32_moves(means if origin is None else means - origin, scene.log_scales).size):
        return None
    centre = _centre(means)
    return centre if _float32_moves(means - centre, scene.log_scales).size < moved else None


def outliers(means: np.ndarray) -> np.ndarray:
    """Which Gaussians lie far from most others, as floaters and the sky do."""
    distances = abs(means - np.median(means, axis=0)).max(axis=1)
    return distances > _FAR * np.median(distances)


def is_blurred(exact: np.ndarray, stored: np.ndarray, log_scales: np.ndarray) -> bool:
    """Whether rounding has moved any Gaussian visibly. Outliers do not count, since they are seen from afar."""
    is_moved = _is_moved(exact, stored, log_scales, _VISIBLE)
    return bool(is_moved.any() and is_moved[~outliers(exact)].any())


def check_packing(means: np.ndarray, log_scales: np.ndarray, rounded: Callable[[np.ndarray], np.ndarray]) -> None:
    """Raises if a format with one range for all positions would blur the scene, and says what would help.

    `rounded` gives any positions as the format would store them.
    """
    stored = rounded(means)
    if not is_blurred(means, stored, log_scales):
        return
    is_far = outliers(means)
    near, near_scales = means[~is_far], log_scales[~is_far]
    centre = _centre(means)
    harm = f"this format would move Gaussians by up to {np.linalg.norm(near - stored[~is_far], axis=1).max():.2g}"
    others = "or use .ply, .compressed.ply or .glb"
    if not is_blurred(means - centre, rounded(means - centre), log_scales):
        raise NeedsOrigin(f"{harm}, as the scene lies far from zero: subtract {centre.tolist()}, {others}", centre)
    if not is_blurred(near - centre, rounded(near - centre), near_scales):
        reach = np.linalg.norm(means - centre, axis=1).max()
        raise ValueError(
            f"{harm}, as distant floaters or sky reach {reach:.3g} from the scene's centre: "
            f"crop the scene to remove those, as jaxgs clean can, {others}"
        )
    if _is_moved(means, stored, log_scales, _MISPLACED)[~is_far].mean() > _FEW:
        raise ValueError(f"{harm}, as the scene reaches too far for such small Gaussians: crop it, {others}")


def note_packing(exact: np.ndarray, stored: np.ndarray, log_scales: np.ndarray, notes: list[str]) -> None:
    """Tells of the Gaussians that a format's integer positions put in the wrong place."""
    if (moves := _moves(exact, stored, log_scales, _MISPLACED)).size:
        notes.append(
            f"rounding moved {moves.size:,} Gaussians further than their size, by up to {moves.max():.2g}: "
            "remove distant floaters, or use .ply or .glb"
        )


def _centre(means: np.ndarray) -> np.ndarray:
    return np.median(means[np.isfinite(means).all(axis=1)], axis=0).round().astype(np.float64)


def _float32_moves(means: np.ndarray, log_scales: np.typing.ArrayLike, limit: float = _SLIGHT) -> np.ndarray:
    if np.can_cast(means.dtype, np.float32):
        return np.empty(0)
    return _moves(means, means.astype(np.float32), log_scales, limit)


def _moves(exact: np.ndarray, stored: np.ndarray, log_scales: np.typing.ArrayLike, limit: float) -> np.ndarray:
    """The distances moved that exceed the limit."""
    rows = _is_moved(exact, stored, log_scales, limit)
    return np.linalg.norm(exact[rows] - stored[rows], axis=1)


def _is_moved(exact: np.ndarray, stored: np.ndarray, log_scales: np.typing.ArrayLike, limit: float) -> np.ndarray:
    """Which Gaussians have moved by more than `limit` times their largest scale."""
    sizes = np.exp(np.maximum.reduce([*np.asarray(log_scales).T]))
    known = sizes[np.isfinite(sizes)]
    # Trained scenes hold specks far below a pixel, which any rounding moves. They count as typical in size.
    sizes = np.maximum(sizes, np.median(known) if known.size else 0)
    return np.linalg.norm(exact - stored, axis=1) > limit * sizes

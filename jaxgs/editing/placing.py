"""Cutting a box out of a scene, and standing a scene upright."""

import numpy as np
from numpy.typing import ArrayLike

from jaxgs.scene import Camera, Gaussians, upright
from jaxgs.scene.camera import check_camera, with_poses
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.scene.upright import Up


def crop(gaussians: Gaussians, low: ArrayLike, high: ArrayLike, *, up: Up | None = None) -> Gaussians:
    """Keeps the Gaussians whose centres lie in a box. It refuses a box that holds none.

    Args:
        gaussians: The scene.
        low: The box's least x, y and z. Each may be −∞.
        high: Its greatest x, y and z. Each may be ∞.
        up: If given, the corners are in the coordinates that `level(gaussians, up)` would have.

    Returns:
        The Gaussians in the box, in their own coordinates and order.

    Example:
        >>> import jaxgs, jaxgs.editing
        >>> scene = jaxgs.Gaussians.from_points([[0, 0, 0], [0, 0, 1], [0, 0, 9]])
        >>> jaxgs.editing.crop(scene, [-2, -2, -2], [2, 2, 2]).count
        2
    """
    check_gaussians(gaussians)
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    if low.shape != (3,) or high.shape != (3,) or not (low <= high).all():
        raise ValueError(f"a crop box needs a low and then a high corner, got {low.tolist()} and {high.tolist()}")
    means = np.asarray(gaussians.means)
    if up is not None:
        with np.errstate(invalid="ignore"):
            means = means @ upright.level_axes(up).T
    if not (kept := in_box(means, low, high)).any():
        message = f"the crop box holds none of the {gaussians.count:,} Gaussians"
        if len(finite := means[np.isfinite(means).all(axis=1)]):
            corners = [" ".join(f"{x:.4g}" for x in corner) for corner in np.quantile(finite, [0.05, 0.95], axis=0)]
            message += f": most lie between {corners[0]} and {corners[1]}"
        raise ValueError(message)
    return gaussians[kept]


def in_box(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return ((low <= points) & (points <= high)).all(axis=1)


def level(gaussians: Gaussians, up: Up) -> Gaussians:
    """Turns a scene about the origin so that −y points up, which viewers of 3DGS files assume.

    Args:
        gaussians: The scene.
        up: The direction that points up now: an axis such as `"z"`, or a vector.

    Returns:
        The turned scene. Its view-dependent colour turns with it.
    """
    return gaussians.transform(upright.level_axes(up).astype(np.float32))


def level_camera(camera: Camera, up: Up) -> Camera:
    """Turns a camera as `level` turns its scene.

    Args:
        camera: A camera of the scene before levelling.
        up: What was given to `level`.

    Returns:
        The camera that takes the same picture of the levelled scene.
    """
    check_camera(camera)

    def turned(viewmat: np.ndarray) -> np.ndarray:
        viewmat = np.array(viewmat, np.result_type(viewmat.dtype, np.float32))
        viewmat[:3, :3] = viewmat[:3, :3] @ upright.level_axes(up).T
        return viewmat

    return with_poses(camera, turned)

"""Fewer spherical harmonics."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs.scene import Camera, Gaussians, harmonics, rotations
from jaxgs.scene.camera import checked_cameras
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.splatting import contributions

_UNSEEN = 0.02  # the weight of all directions together, beside that of those from which a Gaussian was seen
_CHUNK = 4096  # systems that are solved at a time


def lower_degree(gaussians: Gaussians, degree: int, cameras: Sequence[Camera] = ()) -> Gaussians:
    """Drops the higher spherical harmonics, which take most of a scene's size.

    Args:
        gaussians: The scene.
        degree: The highest degree to keep. With 0, colour no longer depends on the view.
        cameras: If given, the harmonics that stay are fitted to the colours that these cameras saw.

    Returns:
        The scene with (degree + 1)² coefficients for each colour channel.

    Example:
        >>> from jaxgs import editing
        >>> from jaxgs.scene import synthetic
        >>> editing.lower_degree(synthetic.knot(2000), 1).sh.shape
        (2000, 4, 3)
    """
    stored = harmonics.degree_of(check_gaussians(gaussians)["K"])
    size = (checks.static_int("degree", degree, 0, stored) + 1) ** 2
    cameras = checked_cameras(cameras)
    if degree == stored or not cameras:
        return gaussians.replace(sh=gaussians.sh[:, :size])
    gaussians = jax.device_put(gaussians)
    dtype = gaussians.sh.dtype
    sums = jnp.zeros((gaussians.count, size, size), dtype), jnp.zeros((gaussians.count, size, 3), dtype)
    for camera in cameras:
        sums = _observed(sums, gaussians, camera.position, contributions(gaussians, camera).total)
    return gaussians.replace(sh=gaussians.sh[:, :size] + _solved(*sums))


@functools.partial(jax.jit, donate_argnums=0)
def _observed(sums: tuple[Array, Array], gaussians: Gaussians, eye: Array, weights: Array) -> tuple[Array, Array]:
    """Adds a view to the normal equations for fitting the kept harmonics to the colour of the dropped ones."""
    size = sums[0].shape[1]
    sh = gaussians.sh
    x, y, z = rotations.unit(*(gaussians.means - eye[None].astype(sh.dtype)).T)
    basis = jnp.stack(harmonics.basis(x, y, z, harmonics.degree_of(sh.shape[1])), axis=1)
    kept = basis[:, :size, None]
    dropped = jnp.sum(basis[:, size:, None] * sh[:, size:], axis=1, keepdims=True)
    weights = weights[:, None, None].astype(sh.dtype)
    products, targets = (jnp.where(weights > 0, weights * kept * other, 0) for other in (kept.mT, dropped))
    return sums[0] + products, sums[1] + targets


@jax.jit
def _solved(products: Array, targets: Array) -> Array:
    def solve(system: tuple[Array, Array]) -> Array:
        matrix, target = system
        scale = jnp.where(matrix[0, 0] > 0, matrix[0, 0], 1)
        return jnp.linalg.solve(matrix / scale + _UNSEEN * jnp.eye(len(matrix), dtype=matrix.dtype), target / scale)

    return jax.lax.map(solve, (products, targets), batch_size=_CHUNK)

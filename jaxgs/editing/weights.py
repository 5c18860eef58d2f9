"""How much of a camera's picture each Gaussian makes up, for either primitive."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.scene import Camera, Gaussians
from jaxgs.splatting import contributions, render


def totals_and_peaks(gaussians: Gaussians, camera: Camera) -> tuple[Array, Array]:
    """The sum of each Gaussian's weights over all pixels, and the largest of them.

    `contributions` takes no surfels. Their total stands in for their peak, which is never higher.
    """
    if gaussians.primitive == "surfel":
        totals = _totals_by_gradient(gaussians, camera)
        return totals, totals
    found = contributions(gaussians, camera)
    return found.total, found.peak


@jax.jit
def _totals_by_gradient(gaussians: Gaussians, camera: Camera) -> Array:
    def summed(feature: Array) -> Array:
        drawn = render(gaussians, camera, features=feature[:, None]).features
        assert drawn is not None
        return drawn.sum()

    return jax.grad(summed)(jnp.zeros_like(gaussians.opacity_logits))

"""Removing the Gaussians that add little to a scene's pictures."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs.editing.refitting import refitted
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.camera import checked_cameras, without_scale
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.splatting import contributions, render

_FAINT = 0.01  # a Gaussian whose weight stays under this changes no pixel by more than three levels of 255
_OPAQUE_LOGIT = 5.0
_ROUNDS = 2  # what is removed uncovers other Gaussians, so they are weighed again


def prune(
    gaussians: Gaussians, cameras: Sequence[Camera], *, keep: float | None = None, refit: bool = True
) -> Gaussians:
    """Removes the Gaussians that add little to the cameras' pictures, and so all that they do not see.

    Args:
        gaussians: The scene.
        cameras: The cameras that it was trained on.
        keep: The share of the Gaussians to keep, such as 0.5. By default all stay whose weight reaches 0.01 at a pixel.
        refit: Whether, after `keep` has removed some that show, the rest train briefly on pictures of the whole scene.
            That closes the gaps, and takes longer.

    Returns:
        The Gaussians that stay, in their order.
    """
    check_gaussians(gaussians)
    cameras = [without_scale(camera) for camera in checked_cameras(cameras)]
    if not cameras:
        raise ValueError("pruning needs at least one camera")
    if keep is not None and not 0 < checks.static_float("keep", keep) <= 1:
        raise ValueError(f"keep must be above 0 and at most 1, got {keep}")
    scene = jax.device_put(gaussians)
    peak = np.zeros(gaussians.count)
    for camera in cameras:
        peak = np.maximum(peak, np.asarray(contributions(scene, camera).peak))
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

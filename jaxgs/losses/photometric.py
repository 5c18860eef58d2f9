"""Differences between two `[H,W,C]` images whose values run from 0 to 1."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.losses.similarity.api import check_images, ssim_and_l1
from jaxgs.losses.similarity.mix import Weights, as_floats, mean_distance
from jaxgs.losses.similarity.xla import as_rows

if TYPE_CHECKING:
    from jaxtyping import Float


@naming_symbolic_sizes
def l1(image: Float[Array, "h w c"], photo: Float[Array, "h w c"]) -> Float[Array, ""]:
    """The mean absolute difference.

    Args:
        image, photo: Floats from 0 to 1, of one shape.

    Returns:
        The mean over pixels and channels. Its gradient is 0 where the two are equal.

    Example:
        >>> import numpy as np
        >>> from jaxgs import train
        >>> round(train.l1(np.full((2, 2, 3), 0.5), np.full((2, 2, 3), 0.6)).item(), 3)
        0.1
    """
    check_images(image, photo)
    return _l1(image, photo)


@naming_symbolic_sizes
def psnr(image: Float[Array, "h w c"], photo: Float[Array, "h w c"]) -> Float[Array, ""]:
    """The peak signal-to-noise ratio.

    Args:
        image, photo: Floats from 0 to 1, of one shape. Nothing is clipped.

    Returns:
        −10 log₁₀ of the mean squared difference, in decibels; infinite for equal images.

    Example:
        >>> import numpy as np
        >>> from jaxgs import train
        >>> round(train.psnr(np.full((2, 2, 3), 0.5), np.full((2, 2, 3), 0.6)).item(), 2)
        20.0
    """
    check_images(image, photo)
    return _psnr(image, photo)


@naming_symbolic_sizes
def photometric_loss(
    image: Float[Array, "h w c"], photo: Float[Array, "h w c"], ssim_weight: float = 0.2
) -> Float[Array, ""]:
    """(1 − w) · L1 + w · (1 − SSIM), the loss of Kerbl et al. 2023.

    Args:
        image: Floats from 0 to 1.
        photo: The same, of the image's shape. It may also be uint8, from 0 to 255, which saves converting it.
        ssim_weight: The static w, from 0 to 1. At 0, SSIM is not computed, so the image may be of any size.

    Returns:
        The loss, a scalar.

    Example:
        >>> import numpy as np
        >>> from jaxgs import train
        >>> dark, grey = np.full((11, 11, 3), 0.25), np.full((11, 11, 3), 0.5)
        >>> round(train.photometric_loss(dark, grey).item(), 2)  # 0.8 · 0.25 + 0.2 · (1 − 0.8)
        0.24
    """
    weight = checks.static_fraction("ssim_weight", ssim_weight)
    check_images(image, photo, takes_uint8=True)
    return weight + ssim_and_l1(image, photo, Weights(-weight, 1 - weight)) if weight else _l1(image, as_floats(photo))


def over(photo: Array, background: Float[Array, "3"]) -> Float[Array, "h w 3"]:
    """A uint8 photo as float32 colours. An RGBA one is laid over `background`.

    Args:
        photo: uint8 `[H,W,3]` or `[H,W,4]`.
        background: A colour from 0 to 1.

    Returns:
        Colours from 0 to 1.

    Example:
        >>> import numpy as np
        >>> from jaxgs import train
        >>> faint_red = np.array([[[255, 0, 0, 51]]], np.uint8)
        >>> np.round(train.over(faint_red, np.array([0.0, 0.0, 1.0])).tolist(), 2).tolist()
        [[[0.2, 0.0, 0.8]]]
    """
    checks.Shapes().check("photo", photo, "H W C")
    if photo.dtype != np.uint8 or photo.shape[2] not in (3, 4):
        raise ValueError(f"photo must be uint8 RGB or RGBA, got {photo.dtype} of shape {list(photo.shape)}")
    background = jnp.asarray(background, jnp.float32)
    checks.Shapes().check("background", background, "3")
    return _over(photo, background)


def masked(image: Array, photo: Array, mask: Array) -> tuple[Array, Array]:
    """The pair with no difference and no gradient where the `[H,W]` mask is false: both show the image there."""
    kept = mask[..., None]
    still = lax.stop_gradient(image)
    return jnp.where(kept, image, still), jnp.where(kept, photo.astype(still.dtype), still)


@jax.jit
@on_any_mesh
def _over(photo: Array, background: Array) -> Array:
    colors = as_floats(photo)
    if photo.shape[2] == 4:
        colors = colors[..., :3] * colors[..., 3:] + background[None, None] * (1 - colors[..., 3:])
    return colors


def _rows(*images: Array) -> list[Array]:
    dtype = checks.float_dtype(*images)
    return as_rows(*(image.astype(dtype) for image in images))


@jax.jit
@on_any_mesh
def _l1(image: Array, photo: Array) -> Array:
    return mean_distance(*_rows(image, photo))


@jax.jit
@on_any_mesh
def _psnr(image: Array, photo: Array) -> Array:
    x, y = _rows(image, photo)
    return -10 * jnp.log10(jnp.mean((x - y) ** 2))

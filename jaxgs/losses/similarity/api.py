"""`ssim`: the checks, and the `custom_vjp` around the choice of kernel."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero
from jax.typing import DTypeLike

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.support import XLA, Implementation
from jaxgs._dispatch.varying import vary_like
from jaxgs.losses.similarity import reference, xla
from jaxgs.losses.similarity.backends import BACKENDS, Similarity
from jaxgs.losses.similarity.mix import Weights
from jaxgs.losses.similarity.window import WINDOW

if TYPE_CHECKING:
    from jaxtyping import Float


def check_images(image: Array, photo: Array, takes_uint8: bool = False) -> None:
    """Raises unless both are float images of one shape. With `takes_uint8`, the photo may also be uint8."""
    shapes = checks.Shapes()
    for name, array in (("image", image), ("photo", photo)):
        shapes.check(name, array, "H W C")
        if not (takes_uint8 and name == "photo" and array.dtype == np.uint8):
            checks.holds(name, array, float, " from 0 to 1", ": convert a photo with `over`")


@naming_symbolic_sizes
def ssim(
    image: Float[Array, "h w c"],
    photo: Float[Array, "h w c"],
    *,
    implementation: Implementation | None = None,
    as_map: bool = False,
) -> Float[Array, ""]:
    """The structural similarity (Wang et al. 2004), under a Gaussian window 11 wide with sigma 1.5.

    Args:
        image, photo: Floats from 0 to 1, of one shape, and at least 11 pixels a side.
        implementation: The kernels to use; by default the platform's own.
        as_map: Returns `[H−10,W−10,C]`, each window's own value, for weighting or masking. That is always plain JAX.

    Returns:
        The mean over channels and over the windows that lie wholly inside, as in scikit-image. Code that
        pads the image with zeros reports slightly different values. It has a reverse-mode gradient only.

    Example:
        >>> import numpy as np
        >>> from jaxgs import train
        >>> dark, grey = np.full((11, 11, 3), 0.25), np.full((11, 11, 3), 0.5)
        >>> round(train.ssim(grey, grey).item(), 2), round(train.ssim(dark, grey).item(), 2)
        (1.0, 0.8)
    """
    check_images(image, photo)
    _check_size(image)
    if as_map:
        checks.one_of("with as_map, implementation", implementation, (None, XLA.name))
        return _ssim_map(image, photo)
    return _ssim(BACKENDS.choose(implementation, checks.float_dtype(image, photo)), Weights(1.0, 0.0), image, photo)


def ssim_and_l1(image: Array, photo: Array, weights: Weights, implementation: Implementation | None = None) -> Array:
    """Their weighted sum, from one kernel, for images that are checked already. The photo may be uint8."""
    _check_size(image)
    return _ssim(BACKENDS.choose(implementation, _dtype(image, photo)), weights, image, photo)


def _check_size(image: Array) -> None:
    if min(image.shape[:2]) < WINDOW:
        raise ValueError(f"SSIM needs an image of at least {WINDOW} by {WINDOW} pixels, got {list(image.shape)}")
    if not image.shape[2]:
        raise ValueError(f"SSIM needs at least one channel, got {list(image.shape)}")


def _dtype(image: Array, photo: Array) -> DTypeLike:
    return checks.float_dtype(image) if photo.dtype == np.uint8 else checks.float_dtype(image, photo)


@jax.jit
@on_any_mesh
def _ssim_map(image: Array, photo: Array) -> Array:
    dtype = checks.float_dtype(image, photo)
    rows = xla.each_window(*vary_like((image.astype(dtype), photo.astype(dtype))))
    return rows.reshape(len(rows), -1, image.shape[2])


@functools.partial(jax.jit, static_argnums=(0, 1))
@on_any_mesh
def _ssim(plan: Plan[Similarity], weights: Weights, image: Array, photo: Array) -> Array:
    dtype = _dtype(image, photo)
    image, photo = vary_like((image.astype(dtype), photo if photo.dtype == np.uint8 else photo.astype(dtype)))
    return reference.value(image, photo, weights) if plan.is_reference else _similarity(plan, weights, image, photo)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _similarity(plan: Plan[Similarity], weights: Weights, image: Array, photo: Array) -> Array:
    return plan.dispatch(lambda choice, *pair: choice.functions.value(*pair, weights, choice.on_cpu))(image, photo)


def _similarity_forward(
    plan: Plan[Similarity], weights: Weights, image: CustomVJPPrimal, photo: CustomVJPPrimal
) -> tuple[Array, list[Array | None]]:
    def run(choice: Choice[Similarity], first: Array, second: Array) -> tuple[Array, Array]:
        return choice.functions.value_and_gradient(first, second, weights, choice.on_cpu)

    # SSIM and L1 are symmetric, so one kernel gives either gradient.
    value, d_image = plan.dispatch(run)(image.value, photo.value)
    photo_moves = photo.perturbed and photo.value.dtype != np.uint8
    d_photo = plan.dispatch(run)(photo.value, image.value)[1] if photo_moves else None
    return value, [d_image, d_photo]


def _similarity_backward(
    plan: Plan[Similarity], weights: Weights, gradients: list[Array | None], cotangent: Array | SymbolicZero
) -> tuple[Array | None, ...]:
    if isinstance(cotangent, SymbolicZero):
        return None, None
    return tuple(None if gradient is None else cotangent * gradient for gradient in gradients)


_similarity.defvjp(_similarity_forward, _similarity_backward, symbolic_zeros=True)

"""The structural similarity of two `[H,W,C]` images, in plain JAX."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import stage
from jaxgs.losses.similarity.mix import Weights, as_floats, mean_distance
from jaxgs.losses.similarity.window import C1, C2, TAPS, WINDOW


def value(image: Array, other: Array, weights: Weights, on_cpu: bool) -> Array:
    other = as_floats(other).astype(image.dtype)
    total = weights.ssim * jnp.mean(each_window(image, other))
    return total + weights.l1 * mean_distance(*as_rows(image, other)) if weights.l1 else total


def as_rows(*images: Array) -> list[Array]:
    """Images as `[H, W·C]`. A CPU vectorizes the last axis, and three channels are too few for that."""
    return stage([image.reshape(len(image), -1) for image in images])


def each_window(image: Array, other: Array) -> Array:
    """The map, as `[H − 10, (W − 10) · C]`."""
    x, y = as_rows(image, other)
    # Only the sum of the two variances is needed, which saves one blur of five.
    mean_x, mean_y, squares, product = (_blur(image.shape[2], part) for part in (x, y, x * x + y * y, x * y))
    cross = mean_x * mean_y
    level = mean_x * mean_x + mean_y * mean_y
    return (2 * cross + C1) * (2 * (product - cross) + C2) / ((level + C1) * (squares - level + C2))


def value_and_gradient(image: Array, other: Array, weights: Weights, on_cpu: bool) -> tuple[Array, Array]:
    """The gradient is in `image`."""
    return jax.value_and_grad(value)(image, other, weights, on_cpu)


def _convolve(rows: Array, axis: int, stride: int) -> Array:
    size = rows.shape[axis] - (WINDOW - 1) * stride
    middle = WINDOW // 2
    shifted = [lax.slice_in_dim(rows, i * stride, i * stride + size, axis=axis) for i in range(WINDOW)]
    return stage(sum((TAPS[i] * (shifted[i] + shifted[-1 - i]) for i in range(middle)), TAPS[middle] * shifted[middle]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _blur(channels: int, rows: Array) -> Array:
    """The window's mean wherever it fits. Shifted slices keep full precision on any platform, unlike a convolution."""
    return _convolve(_convolve(stage(rows), 0, 1), 1, channels)


def _blur_backward(channels: int, _: None, cotangent: Array) -> tuple[Array]:
    # The window is symmetric, so one padding and the same blur do what autodiff would do with 22 paddings.
    margin = WINDOW - 1
    return (_blur(channels, jnp.pad(stage(cotangent), ((margin, margin), (margin * channels, margin * channels)))),)


_blur.defvjp(lambda channels, rows: (_blur(channels, rows), None), _blur_backward)

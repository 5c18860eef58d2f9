"""Bilinear sampling of feature maps, with PyTorch's conventions, and deformable attention on top of it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import sharded_alike
from jaxgs._dispatch.support import Autodiff, Implementation
from jaxgs.perception import arguments
from jaxgs.perception.sampling import sums
from jaxgs.perception.sampling.corners import Layout, Samples

if TYPE_CHECKING:
    from jaxtyping import Float

Padding = Literal["zeros", "border"]


@naming_symbolic_sizes
def grid_sample(
    input: Float[Array, "n c h w"],
    grid: Float[Array, "n h_out w_out 2"],
    mode: Literal["bilinear"] = "bilinear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
    *,
    autodiff: Autodiff = "reverse",
    implementation: Implementation | None = None,
) -> Float[Array, "n c h_out w_out"]:
    """Samples `input` at the (x, y) positions in `grid`, as `torch.nn.functional.grid_sample` does.

    Args:
        input: N images, with channels first. float16 and bfloat16 are summed in float32, which the result then has.
        grid: Positions from -1 to 1 across each image. An infinite one is far outside, and a NaN gives NaN.
        mode: Only `"bilinear"`.
        padding_mode: What lies outside the image: `"zeros"`, or its `"border"`.
        align_corners: Whether -1 and 1 are the centres of the outer pixels, and not the image's outer edges.
        autodiff: `"forward"` leaves out the `custom_vjp`, for `jvp`, `jacfwd`, and `grad` of `grad`.
        implementation: The kernels to use; by default the platform's own.

    Returns:
        The samples, differentiable in `input` and `grid`.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> image = np.array([[[[0.0, 1.0], [2.0, 3.0]]]])
        >>> centre_and_top_right = np.array([[[[0.0, 0.0], [0.5, -0.5]]]])
        >>> perception.grid_sample(image, centre_and_top_right)[0, 0, 0].tolist()
        [1.5, 1.0]
    """
    shapes = checks.Shapes()
    shapes.check("input", input, "N C H W")
    shapes.check("grid", grid, "N H_out W_out 2")
    if 0 in input.shape[2:]:
        raise ValueError(f"input must have at least one pixel, got shape {list(input.shape)}")
    arguments.check_count("input", shapes["N"] * shapes["H"] * shapes["W"], "pixels")
    checks.one_of("mode", mode, ["bilinear"])
    checks.one_of("padding_mode", padding_mode, get_args(Padding))
    summation = sums.choose(implementation, autodiff, input, grid)
    return _grid_sample(input, grid, padding_mode, checks.flag("align_corners", align_corners), summation)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _grid_sample(image: Array, grid: Array, padding: Padding, align_corners: bool, summation: sums.Summation) -> Array:
    dtype = checks.float_dtype(image, grid)
    (image, grid), _ = sharded_alike((image, grid))
    height, width = image.shape[2:]
    size = np.array([width, height], dtype).reshape(1, 1, 1, 2)
    # A finite stand-in for infinity, because a one-pixel axis scales it by 0.
    grid = jnp.where(jnp.isinf(grid), jnp.sign(grid).astype(dtype) * 2**30, grid.astype(dtype))
    positions = (grid + 1) * ((size - 1) / 2) if align_corners else (grid + 1) * (size / 2) - 0.5
    if padding == "border":
        # Unlike `clip`, this passes no gradient at the border itself, as in PyTorch.
        positions = jnp.where(positions <= 0, 0, jnp.where(positions >= size - 1, size - 1, positions))
    sizes = jnp.array([[height, width]], jnp.int32)
    return sums.sum_samples(image, Samples(positions, None), sizes, Layout(heads=1, channels_first=True), summation)


@naming_symbolic_sizes
def multi_scale_deformable_attention(
    value: Float[Array, "b keys heads c"],
    value_spatial_shapes: Any,
    sampling_locations: Float[Array, "b queries heads levels points 2"],
    attention_weights: Float[Array, "b queries heads levels points"],
    *,
    autodiff: Autodiff = "reverse",
    implementation: Implementation | None = None,
) -> Float[Array, "b queries heads*c"]:
    """The weighted sum of each query's samples, head by head (Zhu et al., Deformable DETR, 2021).

    Args:
        value: The levels' feature maps end to end, each row-major. float16 and bfloat16 are summed in float32, which
            the result then has.
        value_spatial_shapes: Their (height, width), `[levels,2]`. Shapes that do not add up to the keys
            raise, or give NaN if traced.
        sampling_locations: (x, y) from 0 to 1 across a map, sampled as by `grid_sample` with its defaults.
        attention_weights: Each sample's weight, used as given.
        autodiff: `"forward"` leaves out the `custom_vjp`, for `jvp`, `jacfwd`, and `grad` of `grad`.
        implementation: The kernels to use; by default the platform's own.

    Returns:
        Each query's sums, with the heads' channels end to end.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> value = np.arange(4.0).reshape(1, 4, 1, 1)  # one level of 2×2, one head, one channel
        >>> centre, weight = np.full((1, 1, 1, 1, 1, 2), 0.5), np.full((1, 1, 1, 1, 1), 2.0)
        >>> perception.multi_scale_deformable_attention(value, [(2, 2)], centre, weight).tolist()
        [[[3.0]]]
    """
    sizes = value_spatial_shapes
    if not hasattr(sizes, "shape"):
        sizes = np.asarray(sizes) if checks.is_concrete(*jax.tree.leaves(sizes)) else jnp.asarray(sizes)
    shapes = checks.Shapes()
    shapes.check("value", value, "B keys heads C")
    shapes.check("value_spatial_shapes", sizes, "levels 2")
    shapes.check("sampling_locations", sampling_locations, "B queries heads levels points 2")
    shapes.check("attention_weights", attention_weights, "B queries heads levels points")
    arguments.check_count("value", shapes["B"] * shapes["keys"] * shapes["heads"], "rows")
    sizes = checks.as_int32("value_spatial_shapes", sizes)
    if checks.is_concrete(sizes):
        known = np.asarray(sizes, np.int64)
        if (known < 1).any() or known.prod(axis=1).sum() != shapes["keys"]:
            raise ValueError(
                f"value_spatial_shapes must be positive, with areas that sum to the {shapes['keys']} keys "
                f"of value, got {known.tolist()}"
            )
    summation = sums.choose(implementation, autodiff, value, sampling_locations, attention_weights)
    return _attend(value, sizes, sampling_locations, attention_weights, summation)


@functools.partial(jax.jit, static_argnums=4)
def _attend(value: Array, sizes: Array, locations: Array, attention: Array, summation: sums.Summation) -> Array:
    dtype = checks.float_dtype(value, locations, attention)
    (value, locations, attention), sizes = sharded_alike((value, locations, attention), sizes)
    keys, heads = value.shape[1:3]
    widths_and_heights = sizes[:, ::-1].astype(dtype).reshape(1, 1, 1, -1, 1, 2)
    fits = jnp.all(sizes > 0) & (sizes.prod(axis=1).sum() == keys)
    samples = Samples(
        positions=locations.astype(dtype) * widths_and_heights - 0.5,
        weights=jnp.where(fits, attention.astype(dtype), jnp.nan),
    )
    return lax.collapse(sums.sum_samples(value, samples, sizes, Layout(heads, channels_first=False), summation), 2)

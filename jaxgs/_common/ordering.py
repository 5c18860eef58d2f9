"""Puts Gaussians in order of depth, and (tile, Gaussian) pairs in order of tile."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


def depth_keys(depths: Array) -> Array:
    """Integers in the order of `depths`, with −0 equal to +0 and every NaN just after +inf.

    It reads bits only, because float comparisons treat subnormal numbers as 0 on some hardware.
    """
    integer = np.dtype(f"i{depths.dtype.itemsize}")
    infinity = np.array(np.inf, depths.dtype).view(integer)[()]
    bits = lax.bitcast_convert_type(depths, integer)
    magnitude = bits & np.iinfo(integer).max
    return jnp.where(magnitude > infinity, infinity + 1, jnp.where(bits < 0, -magnitude, magnitude))


def depth_order(depths: Float[Array, "n"], seen: Bool[Array, "n"]) -> Int[Array, "n"]:
    """Near to far, ties by index, and the Gaussians that are not seen last."""
    keys = depth_keys(depths)  # integers sort twice as fast
    keys = jnp.where(seen, keys, jnp.iinfo(keys.dtype).max)
    return lax.sort_key_val(keys, jnp.arange(depths.shape[0], dtype=jnp.int32))[1]


def owners(starts: Array, size: int) -> Array:
    """For each of `size` slots, the last of the ascending `starts` that is not past it."""
    return lax.cumsum(jnp.zeros(size, jnp.int32).at[starts[1:]].add(1, mode="drop"))


def sort_pairs(tile: Array, rank: Array, last_tile: int, last_rank: int) -> tuple[Array, Array]:
    """Sorts pairs that come in order of rank stably by tile. As one key they sort four times faster on a CPU."""
    bits = last_rank.bit_length()
    if bits + last_tile.bit_length() > 32:
        return lax.sort_key_val(tile, rank)
    keys = lax.sort(tile.astype(jnp.uint32) << bits | rank.astype(jnp.uint32))
    return (keys >> bits).astype(jnp.int32), (keys & (2**bits - 1)).astype(jnp.int32)

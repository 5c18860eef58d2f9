"""Sort keys, and the sorting network that the Pallas kernels share."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def depth_keys(depths: Array) -> Array:
    """Integers in the order of `depths`, with −0 equal to +0 and every NaN just after +inf.

    It reads bits only, because float comparisons treat subnormal numbers as 0 on some hardware.
    """
    integer = np.dtype(f"i{depths.dtype.itemsize}")
    infinity = np.array(np.inf, depths.dtype).view(integer)[()]
    bits = lax.bitcast_convert_type(depths, integer)
    magnitude = bits & np.iinfo(integer).max
    return jnp.where(magnitude > infinity, infinity + 1, jnp.where(bits < 0, -magnitude, magnitude))

"""The formulas of the `"reference"` implementations, for plain autodiff. No kernel uses them."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxgs.kernels.blend import ALPHA_MAX

_MAX_EXPONENT = 80.0  # alpha is capped long before, and exp overflows soon after


def dense_alpha(dx: Array, dy: Array, conic: Sequence[Array], opacity: Array) -> Array:
    xx, xy, yy = conic
    exponent = -0.5 * (xx * dx**2 + yy * dy**2) - xy * dx * dy
    falloff = jnp.exp(jnp.minimum(jnp.where(jnp.isnan(exponent), -jnp.inf, exponent), _MAX_EXPONENT))
    return jnp.minimum(ALPHA_MAX, jnp.where(opacity > 0, opacity, 0.0) * falloff)


def dense_transmittance(alpha: Array) -> Array:
    """The product of 1 − alpha over the earlier rows."""
    return jnp.cumprod(jnp.concatenate([jnp.ones_like(alpha[:1]), 1 - alpha[:-1]]), axis=0)

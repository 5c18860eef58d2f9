"""Dense formulas. Memory is Gaussians × pixels."""

import jax.numpy as jnp
from jax import Array

from jaxgs.splatting import reference
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.options import RenderOptions


def weigh(options: RenderOptions, layers: Layers, values: Array) -> tuple[Array, ...]:
    order, alpha, before, _ = reference.blend(options, layers.splats, layers.depths, None, layers.rays)
    weights = alpha * before
    # A layer of zeros in front wins where no Gaussian has any weight.
    top = jnp.append(jnp.int32(-1), order.astype(jnp.int32))[jnp.pad(weights, ((1, 0), (0, 0), (0, 0))).argmax(axis=0)]
    weights = weights[jnp.argsort(order)]
    lifted = jnp.einsum("nhw,hwf->nf", weights, values, precision="highest")
    return weights.sum(axis=(1, 2)), weights.max(axis=(1, 2)), top, lifted

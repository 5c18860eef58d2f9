"""A whole rendering back end in one file. docs/architecture.md has the steps to add one.

It blends every Gaussian at every pixel. To run the shared suite on it:

    python -m pytest -p tests.splatting.toy_backend -k toy tests/splatting/test_rendering.py
"""

import jax.numpy as jnp
from jax import lax

from jaxgs._dispatch.registry import Backend
from jaxgs._dispatch.support import Support
from jaxgs.splatting import compositing
from jaxgs.splatting.backends import BACKENDS, plain_projector
from jaxgs.splatting.backends.record import Gradients, Pictures, Rasterizer, Renderer
from jaxgs.splatting.primitives import gaussian


def offsets_and_alpha(options, row):
    splat = gaussian.Splat(*row)
    y, x = jnp.indices((options.height, options.width), row.dtype) + 0.5
    dx, dy = x - splat.x, y - splat.y
    return splat, dx, dy, gaussian.alpha_at(options.thresholds, splat, dx, dy)


def forward(on_cpu, options, layers):
    splats, depths, values, *_ = layers

    def step(state, index):
        images, transmittance, taken = state
        alpha = offsets_and_alpha(options, splats[index])[-1]
        weight, transmittance, live = compositing.blend(options.thresholds, alpha, transmittance)
        images = [
            image + weight[..., None] * part[index][None, None] for image, part in zip(images, values, strict=True)
        ]
        return (images, transmittance, taken + live.astype(jnp.int32)), None

    values, order = [*values, jnp.ones_like(splats[:, :1])], jnp.argsort(depths, stable=True)  # the ones sum to alpha
    size = options.height, options.width
    blank = [jnp.zeros_like(splats, shape=(*size, part.shape[1])) for part in values]
    entering = jnp.ones_like(splats, shape=size) if layers.entering is None else layers.entering[..., 0]
    start = blank, entering, jnp.zeros_like(splats, jnp.int32, shape=size)
    (images, transmittance, taken), _ = lax.scan(step, start, order)
    return Pictures(images[:-1], images[-1], transmittance[..., None]), (order, transmittance, taken)


def backward(on_cpu, options, wanted, saved, layers, cotangents):
    splats, _, values, *_ = layers
    d_images, d_transmittance, _ = cotangents
    order, transmittance, taken = saved

    def step(state, entry):
        (transmittance, behind), (rank, index) = state, entry
        splat, dx, dy, alpha = offsets_and_alpha(options, splats[index])
        alpha = jnp.where(rank < taken, alpha, 0.0)
        transmittance = compositing.unblend_transmittance(alpha, transmittance)
        weight = alpha * transmittance
        d_weight = sum((d * part[index][None, None]).sum(axis=2) for d, part in zip(d_images, values, strict=True))
        terms = gaussian.moments(gaussian.d_log_alpha(alpha, weight, d_weight - behind), dx, dy)
        terms += gaussian.absolute_gradients(splat, *terms[:2]) if wanted.absolute else []
        sums = jnp.stack(terms).sum(axis=(1, 2)), [(weight[..., None] * d).sum(axis=(0, 1)) for d in d_images]
        return (transmittance, compositing.unblend_behind(alpha, d_weight, behind)), sums

    behind = jnp.zeros_like(transmittance) if d_transmittance is None else d_transmittance[..., 0]
    entries = jnp.arange(len(order), dtype=jnp.int32), order
    _, (sums, d_values) = lax.scan(step, (transmittance, behind), entries, reverse=True)
    rank = jnp.argsort(order)
    sums = sums[rank]
    return Gradients(
        gaussian.splat_gradient(splats, sums), [part[rank] for part in d_values], sums[:, gaussian.SPLAT :]
    )


BACKENDS.register(Backend(Support(name="toy"), Renderer(plain_projector.PROJECTOR, Rasterizer(forward, backward))))

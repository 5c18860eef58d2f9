"""Each back end can start its pixels behind layers that were drawn before."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs.splatting import rasterize_vjp
from jaxgs.splatting.backends import BACKENDS, choose
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import splat_columns

WIDTH, HEIGHT, COUNT = 11, 9, 6
CASES = [(each.name, "reverse") for each in BACKENDS if not each.is_reference] + [("cuda", "forward")]


@pytest.mark.slow
@pytest.mark.parametrize(("implementation", "autodiff"), CASES)
def test_weights_and_stops_follow_the_entering_transmittance(implementation, autodiff):
    rng = np.random.default_rng(0)
    entering = rng.random((HEIGHT, WIDTH, 1), np.float32)
    colors = rng.random((COUNT, 3), np.float32)
    options = RenderOptions(WIDTH, HEIGHT, transmittance_min=0.1, autodiff=autodiff)
    plan = choose(implementation, np.float32, options)
    # Each splat is so wide that its alpha is a half at every pixel.
    splats = splat_columns(
        jnp.zeros((COUNT, 2)), jnp.tile(jnp.array([1e-9, 0, 1e-9]), (COUNT, 1)), jnp.full(COUNT, 0.5)
    )

    def draw(colors):
        layers = Layers(splats, jnp.arange(1.0, COUNT + 1), [colors], entering=entering)
        return rasterize_vjp.composite(plan, options, layers, None).images[0]

    before = entering * 0.5 ** np.arange(COUNT)[None, None]
    weights = np.where(before >= 0.1, before / 2, 0)
    if autodiff == "forward":
        image, tangent = jax.jit(lambda colors: jax.jvp(draw, (colors,), (2 * colors,)))(colors)
        np.testing.assert_allclose(tangent, 2 * weights @ colors, rtol=1e-5)
    else:
        image, backward = jax.vjp(jax.jit(draw), colors)
        np.testing.assert_allclose(backward(jnp.ones_like(image))[0][:, 0], weights.sum(axis=(0, 1)), rtol=1e-5)
    np.testing.assert_allclose(image, weights @ colors, rtol=1e-5)

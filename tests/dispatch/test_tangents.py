"""A kernel's twin on dual numbers gives forward mode, and gets all of `jacfwd`'s tangents at once."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs._dispatch.batches import per_item
from jaxgs._dispatch.tangents import with_tangent_kernel
from tests.splatting.scenes import assert_close

X, SCALES = np.float32([0.3, 0.5, 0.7]), np.float32([[1, 2, 3], [4, 5, 6]])
TRANSFORMATIONS = {
    "jacfwd": lambda f: jax.jacfwd(f)(X, SCALES[0]),
    "jacfwd of vmap": lambda f: jax.jacfwd(jax.vmap(f, (None, 0)))(X, SCALES),
    "vmap of jacfwd": lambda f: jax.vmap(jax.jacfwd(f), (None, 0))(X, SCALES),
    "twice": lambda f: jax.jacfwd(jax.jacfwd(f))(X, SCALES[0]),
    "linearize": lambda f: jax.vmap(jax.linearize(lambda x: f(x, SCALES[0]), X)[1])(jnp.eye(3)),
}


def plain(x, scale):
    return jnp.sin(x * scale)


@pytest.mark.parametrize("in_turn", [False, True])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_it_equals_plain_jax(name, in_turn):
    counts = []

    def twin(arguments, tangents):
        (x, scale), (d_x, d_scale) = arguments, tangents
        assert d_scale is None
        counts.append(len(d_x))
        return plain(x, scale), (jnp.cos(x * scale) * scale)[None] * d_x

    kernel = with_tangent_kernel(plain, twin, plain)
    got = TRANSFORMATIONS[name](lambda *arguments: per_item(kernel, *arguments, in_turn=in_turn))
    assert_close(got, TRANSFORMATIONS[name](plain))
    assert name == "twice" or max(counts) == 3

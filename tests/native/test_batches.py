"""Under `vmap`, the bridge finds each item's part of each array."""

import functools

import jax
import numpy as np
import pytest

from jaxgs import losses
from jaxgs._native import library

pytestmark = pytest.mark.skipif(isinstance(library.load(), str), reason="the native kernels are not built")


@pytest.mark.parametrize("rows", [2, 0])
def test_nested_batches_with_shared_arrays(rows):
    """Each array lacks one of the two axes, and the results are a scalar and an image for each pair."""
    random = np.random.default_rng(0)
    images, targets = (random.random((count, 12, 13, 3), np.float32) for count in (rows, 3))
    compare = jax.jit(jax.value_and_grad(functools.partial(losses.ssim, implementation="native")))
    values, gradients = jax.vmap(jax.vmap(compare, (None, 0)), (0, None))(images, targets)
    assert gradients.shape == (rows, 3, 12, 13, 3)
    for row, column in np.ndindex(rows, 3):
        value, gradient = compare(images[row], targets[column])
        np.testing.assert_allclose(values[row, column], value, rtol=1e-6)
        np.testing.assert_allclose(gradients[row, column], gradient, rtol=1e-6)

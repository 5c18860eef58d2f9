import jax
import numpy as np
import pytest
from scipy.special import sph_harm_y

from jaxgs import spherical_harmonics


@pytest.mark.parametrize("degree", range(5))
def test_matches_scipy(degree):
    rng = np.random.default_rng(0)
    sh, directions = rng.normal(size=(50, 25, 2)), rng.normal(size=(50, 3))
    x, y, z = directions.T
    polar, azimuth = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    wanted = 0
    for n in range(degree + 1):
        for m in range(-n, n + 1):
            value = sph_harm_y(n, abs(m), polar, azimuth) * (np.sqrt(2) if m else 1)
            wanted += (value.imag if m < 0 else value.real)[:, None] * sh[:, n * (n + 1) + m]
    lengths = 10 ** rng.uniform(-25, 25, (50, 1))
    np.testing.assert_allclose(spherical_harmonics(sh, directions * lengths, degree=degree), wanted, atol=5e-6)


def test_a_zero_direction_has_a_finite_gradient():
    gradient = jax.jit(jax.grad(lambda d: spherical_harmonics(np.ones((1, 9, 3)), d).sum()))(np.zeros((1, 3)))
    assert np.isfinite(gradient).all()


def test_errors_name_the_argument():
    with pytest.raises(ValueError, match="degree must be from 0 to 1, got 2"):
        spherical_harmonics(np.ones((2, 4, 3)), np.ones((2, 3)), degree=2)
    with pytest.raises(ValueError, match="directions must have shape"):
        spherical_harmonics(np.ones((2, 4, 3)), np.ones(3))

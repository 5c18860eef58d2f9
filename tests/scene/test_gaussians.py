import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs import Gaussians, spherical_harmonics
from tests.splatting.scenes import assert_close, random_gaussians

GOOD = {
    "means": np.zeros((3, 3)),
    "quats": np.ones((3, 4)),
    "scales": np.array([[0, 1, 2.0]] * 3),
    "opacities": np.array([0, 0.25, 1]),
    "colors": np.array([[1, 0.2, 0]] * 3),
}


def rgb(gaussians):
    return 0.5 + spherical_harmonics(gaussians.sh, np.ones((gaussians.count, 3)))


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (1, [1]),
        (-1, [4]),
        (np.int8(2), [2]),
        (slice(3, 9), [3, 4]),
        ([4, 0], [4, 0]),
        ([], []),
        (np.eye(5)[3] > 0, [3]),
    ],
)
def test_indexing_keeps_the_axis(index, rows):
    gaussians = random_gaussians(5)
    for scene in (gaussians, jax.device_put(gaussians)):
        np.testing.assert_array_equal(scene[index].sh, gaussians.sh[rows])


def test_a_traced_index():
    gaussians = random_gaussians(5)
    pick = jax.jit(lambda g, i: g[i].means)
    for index in (2, -3):
        np.testing.assert_array_equal(pick(gaussians, index), gaussians.means[2:3])
    for index in (5, -6):
        np.testing.assert_array_equal(pick(gaussians, index), np.full((1, 3), np.nan))


@pytest.mark.parametrize(("scenes", "count"), [(2, 5), (5, 2)])
def test_a_batch_is_indexed_by_scene(scenes, count):
    host = jax.tree.map(lambda field: field.reshape(scenes, count, *field.shape[1:]), random_gaussians(10))
    batch = jax.device_put(host)
    np.testing.assert_array_equal(batch[scenes - 1].means, host.means[-1:])
    with pytest.raises(IndexError, match=f"index {scenes} is out of range for {scenes} scenes"):
        batch[scenes]
    with pytest.raises(TypeError, match="not iterable"):
        list(batch)
    with pytest.raises(ValueError, match=r"For a batch of scenes, use jax\.vmap"):
        batch.transform(scale=2)


def test_bad_indices_and_iteration_raise():
    gaussians = jax.device_put(random_gaussians(5))
    for index in (5, -6, [0, 99], jnp.int32(99), (0, 1)):
        with pytest.raises(IndexError):
            gaussians[index]
    with pytest.raises(TypeError, match="not iterable"):
        list(gaussians)


def test_from_activated_round_trips_with_finite_gradients():
    gaussians = Gaussians.from_activated(**{**GOOD, "colors": np.uint8([[255, 51, 0]] * 3)})
    for got, name in ((gaussians.scales, "scales"), (gaussians.opacities, "opacities"), (rgb(gaussians), "colors")):
        np.testing.assert_allclose(got, GOOD[name], atol=1e-6)

    def total(fields):
        gaussians = Gaussians.from_activated(**fields)
        return gaussians.scales.sum() + gaussians.opacities.sum()

    gradient = jax.jit(jax.grad(total))(GOOD)
    np.testing.assert_allclose(gradient["scales"], [[0, 1, 1]] * 3, atol=1e-6)
    np.testing.assert_allclose(gradient["opacities"], [0, 1, 1], atol=1e-5)
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(gaussians))
    assert gaussians.opacities[::2].tolist() == [0, 1] and not gaussians.scales[:, 0].any()


def test_traced_values_out_of_range_keep_their_gaussian():
    def total(fields):
        gaussians = Gaussians.from_activated(**fields)
        return gaussians.scales.sum() + gaussians.opacities.sum(), (gaussians.scales, gaussians.opacities)

    fields = {**GOOD, "scales": np.array([[-0.5, 1, -2]] * 3), "opacities": np.array([-0.01, 0.25, 1.01])}
    gradient, activated = jax.jit(jax.grad(total, has_aux=True))(fields)
    assert_close(activated, ([[0.5, 1, 2]] * np.ones((3, 1)), np.array([0, 0.25, 1])), 1e-6)
    assert_close([gradient["scales"], gradient["opacities"]], [np.sign(fields["scales"]), np.array([0, 1, 0])], 1e-6)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("opacities", [0, 2, 1], "opacities must be from 0 to 1, got 2"),
        ("scales", -np.ones((3, 3)), "scales must be from 0"),
        ("colors", [[255, 128, 0]] * 3, "colors must be floats, where 1 is white, or uint8"),
        ("quats", np.ones((3, 3)), "quats must have shape"),
    ],
)
def test_from_activated_names_what_is_wrong(name, value, message):
    with pytest.raises(ValueError, match=message):
        Gaussians.from_activated(**{**GOOD, name: value})
    with pytest.raises(ValueError, match=message):  # constants are known under jit too
        jax.eval_shape(lambda: Gaussians.from_activated(**{**GOOD, name: value}))


def test_from_points():
    points = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 2], [9, 9, 9]])
    gaussians = Gaussians.from_points(points, np.uint8([[255, 51, 0]] * 5), sh_degree=1, opacity=0.3)
    assert gaussians.sh.shape == (5, 4, 3)
    np.testing.assert_allclose(gaussians.scales[0], np.sqrt(3), rtol=1e-6)
    np.testing.assert_allclose(gaussians.opacities, 0.3, rtol=1e-6)
    np.testing.assert_allclose(rgb(gaussians), [[1, 0.2, 0]] * 5, atol=1e-6)
    for few in (np.zeros((0, 3)), np.zeros((1, 3)), np.zeros((5, 3))):
        assert np.isfinite(Gaussians.from_points(few).log_scales).all()
    with pytest.raises(ValueError, match=r"points must be finite, .* in row 1"):
        Gaussians.from_points([[0, 0, 0], [0, np.nan, 0]])


def test_from_points_warns_of_bytes_as_floats_and_of_map_coordinates():
    points = np.random.default_rng(0).uniform(0, 50, (5, 3))
    with warnings.catch_warnings(action="error"):
        Gaussians.from_points(points + 1000, np.full((5, 3), 3.5))
    with pytest.warns(UserWarning, match="whole numbers up to 200, .* divide them by 255"):
        Gaussians.from_points(points, np.full((5, 3), 200.0))
    with pytest.warns(UserWarning, match=r"float32 moves them by up to 0\.[12]"):
        Gaussians.from_points(points + 5e6)

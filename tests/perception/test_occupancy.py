import functools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.spatial.transform import Rotation

from jaxgs.perception import gaussians_to_voxels, grid_shape
from jaxgs.perception.occupancy.backends import BACKENDS
from tests.perception.support import on_two_devices
from tests.splatting.scenes import assert_close

TUNED = [backend.name for backend in BACKENDS if not backend.is_reference]
IMPLEMENTATIONS = [*TUNED, "reference"]
# 67 × 33 × 17 voxels are 45 of the native kernel's bricks, and no whole number of them along any axis.
GRID = (0.5, 0.4, 0.25), (-10, 2, -1, 23.5, 15.2, 3.25)
COUNT, CHANNELS, CUTOFF = 24, 19, 2.5
SHAPE = grid_shape(*GRID)
COTANGENT = np.random.default_rng(0).standard_normal((CHANNELS, *SHAPE), np.float32)


def distances_squared(means, quats, scales):
    """`[N, voxels]` in float64, with SciPy's rotations."""
    centres = GRID[1][:3] + (np.indices(SHAPE).reshape(3, -1)[::-1].T + 0.5) * GRID[0]
    rotations = Rotation.from_quat(np.float64(quats), scalar_first=True).as_matrix()
    return np.sum(((centres - np.float64(means)[:, None]) @ rotations / scales[:, None]) ** 2, axis=2)


def by_numpy(means, quats, scales, opacities, features):
    squared = distances_squared(means, quats, scales)
    weights = np.where(squared <= CUTOFF**2, np.exp(-squared / 2), 0) * opacities[:, None]
    return (features.T @ weights).reshape(-1, *SHAPE)


@functools.cache
def _scene(seed):
    rng, count = np.random.default_rng(seed), 3 * COUNT
    means = rng.uniform(np.add(GRID[1][:3], -1), np.add(GRID[1][3:], 1), (count, 3))
    scales = np.exp(rng.uniform(-2, 0.3, (count, 3)))
    scales[:3] = (90, 80, 70), (0.1, 30, 0.15), (5, 0.05, 4)  # the whole grid, a needle and a disc
    fields = means, rng.normal(size=(count, 4)), scales, rng.uniform(-0.2, 1, count), rng.normal(size=(count, CHANNELS))
    fields = [np.float32(field) for field in fields]
    # Rounding could rightly put a voxel at the cutoff on either side.
    clear = np.flatnonzero(abs(distances_squared(*fields[:3]) - CUTOFF**2).min(axis=1) > 3e-4)[:COUNT]
    assert list(clear[:3]) == [0, 1, 2]
    return [field[clear] for field in fields]


def scene(seed=0):
    return [field.copy() for field in _scene(seed)]


@functools.partial(jax.jit, static_argnums=0)
def both_ways(implementation, fields, cotangent=COTANGENT):
    grid, pull_back = jax.vjp(
        lambda *a: gaussians_to_voxels(*a, *GRID, cutoff=CUTOFF, implementation=implementation), *fields
    )
    return grid, pull_back(cotangent)


def in_float64(fields):
    with jax.enable_x64():
        return jax.device_get(both_ways("reference", [np.float64(field) for field in fields], np.float64(COTANGENT)))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_values_equal_numpys_and_gradients_those_of_the_dense_formula(implementation):
    for seed in range(2):
        grid, gradients = both_ways(implementation, scene(seed))
        assert_close(grid, by_numpy(*scene(seed)))
        assert_close(gradients, in_float64(scene(seed))[1])


@pytest.mark.parametrize("implementation", TUNED)
def test_each_gaussians_own_gradient_is_right_with_negative_scales_and_any_length_of_quaternion(implementation):
    """Each row has its own tolerance, so a large Gaussian's gradient hides no small one's."""
    fields, rng = scene(), np.random.default_rng(0)
    fields[1] *= np.float32(2.0 ** rng.integers(-40, 40, (COUNT, 1)))
    fields[2] *= np.float32(rng.choice([-1, 1], (COUNT, 3)))
    for found, wanted in zip(both_ways(implementation, fields)[1], in_float64(fields)[1], strict=True):
        error, size = (abs(each).reshape(COUNT, -1).max(axis=1) for each in (np.asarray(found) - wanted, wanted))
        assert np.all(error <= 1e-3 * size)


@pytest.mark.parametrize("implementation", ["xla", "reference"])
@pytest.mark.slow_for("xla")
def test_finite_differences(x64, implementation):
    def loss(*fields):
        return (
            COTANGENT.astype(float) * gaussians_to_voxels(*fields, *GRID, cutoff=CUTOFF, implementation=implementation)
        ).sum()

    check_grads(jax.jit(loss), [np.float64(field) for field in scene()], order=1, modes=["rev"], eps=1e-8)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_the_cutoff_is_an_ellipsoid_that_includes_its_surface(implementation):
    one = (
        np.float32([[4.5, 4.5, 4.5]]),
        np.eye(1, 4, dtype="f4"),
        np.float32([[2, 1, 1]]),
        np.ones(1, "f4"),
        np.ones((1, 1), "f4"),
    )
    grid = gaussians_to_voxels(*one, (1, 1, 1), (0, 0, 0, 9, 9, 9), cutoff=2, implementation=implementation)[0]
    z, y, x = np.indices((9, 9, 9)) - 4
    squared = x**2 / 4 + y**2 + z**2
    np.testing.assert_allclose(grid, np.where(squared <= 4, np.exp(-squared / 2), 0), rtol=1e-5)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_bad_gaussian_adds_nothing_and_gets_no_gradient(implementation):
    fields = scene()
    for victim, (slot, value) in enumerate([(1, 0), *((s, v) for s in range(5) for v in (np.nan, -np.inf))], 3):
        fields[slot][victim] = value
    fields[0][14] = 3e38
    others = np.r_[:3, 15:COUNT]
    grid, gradients = both_ways(implementation, fields)
    assert_close(grid, by_numpy(*(field[others] for field in fields)))
    assert not any(np.asarray(gradient)[3:15].any() for gradient in gradients)
    assert_close(*([np.asarray(g)[others] for g in each] for each in (gradients, in_float64(scene())[1])))


@pytest.mark.parametrize("implementation", TUNED)
def test_scales_of_any_size_and_sign(implementation):
    fields, rng = scene(), np.random.default_rng(0)
    sizes = np.float32([0, 1e-30, 1e-9, -0.7, 0.9, 1e6, 1e9, -1e30])
    for _ in range(3):
        fields[2] = rng.choice(sizes, (COUNT, 3))
        fields[2][:8] = sizes[:, None]
        grid, gradients = both_ways(implementation, fields)
        wanted = by_numpy(*fields[:2], np.maximum(abs(fields[2]), 1e-30), *fields[3:])
        assert np.mean(abs(np.asarray(grid) - wanted) > 1e-3) < 1e-3  # a few voxels lie at a cutoff
        assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("implementation", TUNED)
def test_the_gradient_of_a_shape_needs_only_opacity_times_features_to_fit_float32(implementation):
    fields = scene()
    fields[3][3:6], fields[4][3:6] = (0, 1e-37, -1e-37), 3e38
    assert_close(both_ways(implementation, fields)[1][:3], in_float64(fields)[1][:3])


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.slow_for("xla", "cuda")
def test_voxels_at_the_limit_of_flatness(implementation):
    side = np.float32([1, 1, 1e4])
    one = 4.5 * side[None], np.eye(1, 4, dtype="f4"), 0.9 * side[None], np.ones(1, "f4"), np.ones((1, 1), "f4")
    grid = gaussians_to_voxels(*one, (1, 1, 1e4), (0, 0, 0, 9, 9, 9e4), implementation=implementation)[0]
    squared = np.sum((np.indices((9, 9, 9)) - 4) ** 2, axis=0) / 0.9**2
    np.testing.assert_allclose(grid, np.where(squared <= 9, np.exp(-squared / 2), 0), rtol=1e-5)


@pytest.mark.parametrize("implementation", TUNED)
def test_a_voxel_takes_any_number_of_gaussians(implementation):
    """More than a chunk of "xla" holds, with long runs that reach nothing."""
    count = 5000
    means = np.where(np.arange(count)[:, None] < 2200, -9, np.float32([1.5, 0.5, 0.5]))
    fields = (
        means,
        np.ones((count, 4), "f4"),
        np.full((count, 3), 0.1, "f4"),
        np.ones(count, "f4"),
        np.ones((count, 1), "f2"),
    )
    grid = gaussians_to_voxels(*fields, (1, 1, 1), (0, 0, 0, 3, 1, 1), implementation=implementation)
    np.testing.assert_allclose(grid.ravel(), [0, 2800, 0], rtol=1e-6)


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.slow
@pytest.mark.runs_once
def test_vmap_inside_shard_map(implementation):
    means, *others = scene()
    batch = np.stack([np.stack([means, means + 1000]), np.stack([means + 1000, means])])

    def run(others, batch):
        cotangent = jax.lax.pcast(COTANGENT, "batch", to="varying")
        return jax.vmap(lambda means: both_ways(implementation, [means, *others], cotangent)[1][0])(batch)

    d_means = jax.jit(on_two_devices(run))(others, batch)
    assert_close(d_means, np.eye(2)[:, :, None, None] * in_float64(scene())[1][0])


def test_no_gaussians_and_no_features():
    assert not gaussians_to_voxels(*(field[:0] for field in scene()), *GRID).any()
    assert gaussians_to_voxels(*scene()[:4], np.zeros((COUNT, 0)), *GRID).shape == (0, *SHAPE)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("means", np.zeros((COUNT, 2))),
        ("quats", np.zeros((3, 4))),
        ("scales", np.zeros(COUNT)),
        ("opacities", np.zeros((COUNT, 1))),
        ("features", np.zeros(COUNT)),
        ("voxel_size", (1, 0, 1)),
        ("voxel_size", (1, 1, 5e-5)),
        ("coors_range", (0, 0, 0, 1e3, 1e3, 1e3)),
        ("cutoff", 0),
        ("cutoff", np.nan),
        ("implementation", "triton"),
    ],
)
def test_bad_input(name, value):
    names = "means", "quats", "scales", "opacities", "features", "voxel_size", "coors_range"
    with pytest.raises(ValueError, match=f"^{name}"):
        gaussians_to_voxels(**dict(zip(names, [*scene(), *GRID], strict=True)) | {name: value})

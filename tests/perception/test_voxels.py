import dataclasses

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxgs.perception import Voxelization, grid_shape, voxelization
from jaxgs.perception.grid import make_grid
from jaxgs.perception.voxels.backends import BACKENDS
from jaxgs.perception.voxels.slots import VoxelOptions
from tests.known import KNOWN
from tests.perception.support import assert_equal, on_two_devices, three_ways

TUNED = [backend.name for backend in BACKENDS if not backend.is_reference]
IMPLEMENTATIONS = [*TUNED, "reference"]
SMALL = (1.0, 0.5, 2.0), (0, -1, -2, 5, 1, 4)


def cells_by_division(points, size, bounds):
    """x, y, z cells as the contract words them."""
    shape = [round((bounds[3 + i] - bounds[i]) / size[i]) for i in range(3)]
    with np.errstate(all="ignore"):
        cells = np.floor((points[:, :3].astype(np.float32) - np.float32(bounds[:3])) / np.float32(size))
    return np.where(((cells >= 0) & (cells < shape)).all(axis=1, keepdims=True), cells, -1).astype(np.int32)


def point_by_point(points, size, bounds, max_points, max_voxels):
    members = {}
    for i, cell in enumerate(map(tuple, cells_by_division(points, size, bounds).tolist())):
        if cell[0] >= 0 and (cell in members or len(members) < max_voxels):
            members.setdefault(cell, []).append(i)
    voxels = np.zeros((max_voxels, max_points, points.shape[1]), points.dtype)
    coors, counts = np.full((max_voxels, 3), -1), np.zeros(max_voxels, int)
    for v, (cell, indices) in enumerate(members.items()):
        coors[v], counts[v] = cell, min(len(indices), max_points)
        voxels[v, : counts[v]] = points[indices[:max_points]]
    return len(members), voxels, coors, counts


def cloud(seed):
    return np.random.default_rng(seed).uniform([-1, -1.2, -3, 0], [6, 1.2, 5, 1], (600, 4)).astype(np.float32)


def test_known_cell():
    size = (35.47308521738105, 15.469724056371934, 92.16283622466237)
    low = (-266.61751401434685, -490.3904950050411, -672.6572843925751)
    layer = Voxelization(size, (*low, 191.79477406132705, 677.45900318772, 248.5950831410758), -1)
    for coors in three_ways(layer, np.float32([[0.989, 4.6407, -4.9517]])):
        assert coors.tolist() == [[7, 32, 7]]


@pytest.mark.optimized
def test_known_cell_edges():
    known = dict(np.load(KNOWN / "voxelization_cell_edges.npz"))
    for coors in three_ways(lambda p: voxelization(p, known["voxel_size"], known["coors_range"]), known["points"]):
        np.testing.assert_array_equal(coors, known["coors"], strict=True)


@pytest.mark.parametrize("implementation", TUNED)
def test_known_mmcv_voxels(data, implementation):
    known = dict(np.load(data / "operators/voxelization_mmcv.npz"))
    layer = Voxelization(
        known["voxel_size"], known["point_cloud_range"], 1000, 200, "ZYX", implementation=implementation
    )
    for count, *arrays in three_ways(layer, known["points"]):
        expected = known["voxels"], known["coors_zyx"], known["num_points_per_voxel"]
        assert_equal([np.asarray(array)[: int(count)] for array in arrays], expected)


@pytest.mark.parametrize(
    ("size", "bounds"),
    [
        ((0.05, 3.0, 1e-9), (0, 0, 0, 70.4, 10, 1e-6)),  # subnormals meet the lower edges
        ((1e-3, 0.1, 0.7), (-1000, 4e6, -1, 1000, 4e6 + 9, 0.9)),  # 2M cells; cells finer than float32
    ],
)
@pytest.mark.optimized
def test_floats_next_to_every_kind_of_edge(size, bounds):
    rng = np.random.default_rng(0)
    shape = np.array(grid_shape(size, bounds)[::-1])
    edges = rng.integers(0, shape + 1, (20_000, 3))
    edges[:2000], edges[2000:4000] = 0, shape
    points = (bounds[:3] + edges * size).astype(np.float32)
    for _ in range(3):
        points = np.nextafter(points, rng.choice(np.float32([-np.inf, np.inf]), points.shape))
    expected = cells_by_division(points, size, bounds)
    assert 0.2 < (expected[:, 0] >= 0).mean() < 1
    np.testing.assert_array_equal(voxelization(points, size, bounds), expected[:, ::-1])


def test_which_points_are_valid():
    nan, inf = np.nan, np.inf
    points = [
        [-0.9, 0, 0],
        [nan, 0, 0],
        [0, -nan, 0],
        [0, 0, inf],
        [-inf, 0, 0],
        [3e38, 0, 0],
        [2.9, 1.5, 0.5],
    ]
    # x spans 2.6 cells, which round to 3, so the last point is valid though it lies past the range.
    coors = voxelization(np.float32(points), (1, 1, 1), (0, 0, 0, 2.6, 2, 1), 5, -1, "XYZ")
    assert coors.tolist() == [[-1, -1, -1]] * 6 + [[0, 1, 2]]


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("limits", [(4, 25), (30, 700)])
def test_hard_equals_a_loop(implementation, limits):
    layer = Voxelization(*SMALL, *limits, implementation=implementation)
    for seed in range(5):
        points = cloud(seed)
        points[::7, seed % 3] = np.nan
        assert_equal(layer(points), point_by_point(points, *SMALL, *limits))


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.parametrize("size", [0.1, 0.001])
def test_grids_far_larger_than_the_cloud(implementation, size):
    # At the finer size there are 2⁴⁸ cells, and those that differ only in x alias in a 32-bit index.
    settings = (size,) * 3, (0, 0, 0, 65.536, 65.536, 65.536), 3, 1500
    rng = np.random.default_rng(0)
    points = (rng.integers(0, 14, (4000, 3)) * 4.096 + size / 2).astype(np.float32)
    assert_equal(voxelization(points, *settings, implementation=implementation), point_by_point(points, *settings))


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.parametrize(("name", "columns"), [("kitti_000001.bin", 4), ("nuscenes/LIDAR_TOP.pcd.bin", 5)])
@pytest.mark.slow_for("xla")
def test_real_sweeps_with_both_caps_hit(data, implementation, name, columns):
    points = np.fromfile(data / "lidar" / name, np.float32).reshape(-1, columns)
    settings = (0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1), 8, 3000
    expected = point_by_point(points, *settings)
    assert (expected[0], expected[3].max()) == (3000, 8)
    assert_equal(voxelization(points, *settings, implementation=implementation), expected)


@pytest.mark.parametrize("size", [SMALL[0], (2**-8,) * 3, (2**-16,) * 3], ids=["one byte", "one key", "three keys"])
@pytest.mark.parametrize("limits", [(4, 25), (30, 700)])
def test_an_accelerators_sort_equals_a_loop(size, limits):
    clouds = np.stack([np.round(cloud(0)), np.round(cloud(1)), cloud(0) * np.nan])
    grid = make_grid(size, (0, -1, -2, 5, 1, 1))
    results = jax.jit(
        jax.vmap(lambda points: BACKENDS["xla"].functions(points, VoxelOptions(grid, *limits, False), False)[0])
    )(clouds)
    for i, points in enumerate(clouds):
        assert_equal(
            [array[i] for array in jax.device_get(results)], point_by_point(points, size, (0, -1, -2, 5, 1, 1), *limits)
        )


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.parametrize("points", [np.zeros((0, 4), np.float32), cloud(0) + 100, cloud(0) * np.nan])
def test_nothing_to_voxelize(implementation, points):
    layer = Voxelization(*SMALL, 4, 25, implementation=implementation)
    assert_equal(layer(points), (0, np.zeros((25, 4, 4)), np.full((25, 3), -1), np.zeros(25)))
    np.testing.assert_array_equal(jax.grad(lambda p: layer(p).voxels.sum())(points), np.zeros_like(points))
    np.testing.assert_array_equal(voxelization(points, *SMALL), np.full((len(points), 3), -1))


@pytest.mark.parametrize("implementation", TUNED)
def test_gradients_in_float64(x64, implementation):
    # Whole quarters plus an eighth keep clear of the edges, where finite differences would jump.
    points = np.floor(cloud(0).astype(np.float64) * 4) / 4 + 0.125
    layer = Voxelization(*SMALL, 4, 25, implementation=implementation)
    assert [array.dtype for array in layer(points)] == [np.int32, np.float64, np.int32, np.int32]
    check_grads(lambda p: layer(p).voxels, (points,), order=1, modes=["rev"])


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.runs_once
def test_shard_map(implementation):
    settings = (0.05, 0.05, 0.05), SMALL[1], 2, 100
    layer = Voxelization(*settings, implementation=implementation)
    results = jax.jit(on_two_devices(lambda _, p: layer(p)))(None, np.stack([cloud(0), cloud(1)]))
    assert_equal([np.asarray(array)[1] for array in results], point_by_point(cloud(1), *settings))


def test_the_layer_is_frozen_and_hashable():
    layer = Voxelization(list(SMALL[0]), np.array(SMALL[1]), 4)
    assert {layer} == {Voxelization(*SMALL, 4, 20000, "XYZ")}
    with pytest.raises(dataclasses.FrozenInstanceError):
        layer.max_voxels = 1
    with pytest.raises(ValueError, match=r"^point_cloud_range"):
        Voxelization(SMALL[0], (0, 0, 0, 1, 1, 0), 4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("points", np.zeros((5, 2))),
        ("points", np.zeros((2, 5, 3))),
        ("points", [[0, 0, 0]]),
        ("voxel_size", (1, 1)),
        ("voxel_size", 1.0),
        ("voxel_size", (1, 1e-10, 1)),
        ("voxel_size", (1, -1, 1)),
        ("voxel_size", (1, np.nan, 1)),
        ("coors_range", (0, 0, 0, 1, 1)),
        ("coors_range", (0, 0, 0, 4, -4, 4)),
        ("coors_range", (0, 0, 0, 4, 4, 0.1)),
        ("coors_range", (0, 0, 0, np.inf, 4, 4)),
        ("coors_range", (0, 0, 0, 1e7, 4, 4)),
        ("max_points", 0),
        ("max_points", 2.5),
        ("max_points", 2**30),
        ("max_voxels", -2),
        ("layout", "xyz"),
        ("implementation", "triton"),
    ],
)
def test_bad_input(name, value):
    good = {
        "points": cloud(0),
        "voxel_size": SMALL[0],
        "coors_range": SMALL[1],
        "max_points": 4,
        "max_voxels": 9,
    }
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        voxelization(**good | {name: value})


def test_a_traced_grid_is_refused():
    with pytest.raises(TypeError, match=r"^voxel_size must be static"):
        jax.jit(voxelization)(cloud(0), *SMALL)

import json

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxgs.perception import bev_pool_v2, bev_ranks, frustum_points, grid_shape, voxelization
from tests.perception.support import assert_close, assert_equal, on_two_devices

GRID = (2.0, 1.0, 4.0), (-7, -5, -4, 7, 5, 4)
DEPTHS = np.float32([1, 2.5, 4, 9])
SIZES = (32, 80), (2, 5)


def rigid(rng, *batch):
    matrices = np.tile(np.eye(4), (np.prod(batch), 1, 1))
    matrices[:, :3, :3] = Rotation.from_rotvec(rng.normal(size=(len(matrices), 3))).as_matrix()
    matrices[:, :3, 3] = rng.normal(size=(len(matrices), 3))
    return matrices.reshape(*batch, 4, 4)


def random_rig(seed):
    rng = np.random.default_rng(seed)
    post_rots = np.tile(np.eye(3), (2, 3, 1, 1))
    post_rots[..., :2, :2] = np.diag([-0.5, 0.5]) + rng.normal(0, 0.05, (2, 3, 2, 2))
    return {
        "intrinsics": np.array([[90, 1, 80], [0, 95, 30], [0, 0, 1]]) * np.ones((2, 3, 1, 1)),
        "cam2ego": rigid(rng, 2, 3),
        "post_rots": post_rots,
        "post_trans": rng.normal([80, 0, 0], [4, 4, 0], (2, 3, 3)),
        "bda": rigid(rng, 2),
    }


def lift(rig, **options):
    return frustum_points(**rig, depths=DEPTHS, image_size=SIZES[0], feature_size=SIZES[1], **options)


@pytest.mark.parametrize(
    ("align_corners", "bda_size", "us", "vs"),
    [(True, 4, [0, 19.75, 39.5, 59.25, 79], [0, 31]), (False, 3, [7.5, 23.5, 39.5, 55.5, 71.5], [7.5, 23.5])],
)
def test_points_project_back_onto_their_pixels(x64, align_corners, bda_size, us, vs):
    rig = random_rig(0)
    rig["bda"] = rig["bda"][:, :bda_size, :bda_size]
    points = np.asarray(lift(rig, align_corners=align_corners))
    depth, v, u = (axis.ravel() for axis in np.meshgrid(DEPTHS, vs, us, indexing="ij"))
    for b, n in np.ndindex(2, 3):
        bda = np.eye(4)
        bda[:bda_size, :bda_size] = rig["bda"][b]
        homogeneous = np.vstack([points[b, n].reshape(-1, 3).T, np.ones(len(u))])
        x, y, z = rig["intrinsics"][b, n] @ np.linalg.solve(bda @ rig["cam2ego"][b, n], homogeneous)[:3]
        pixels = rig["post_rots"][b, n] @ [x / z, y / z, z] + rig["post_trans"][b, n][:, None]
        assert_close(pixels, (u, v, depth), 1e-9)


def ranks_by_numpy(points, rounding):
    cells = getattr(np, rounding)((points - np.float32(GRID[1][:3])) / np.float32(GRID[0]))
    kept = np.flatnonzero(((cells >= 0) & (cells < [7, 10, 2])).all(axis=-1))
    b, n, _, h, w = np.unravel_index(kept, points.shape[:-1])
    bev = np.ravel_multi_index((b, *cells.reshape(-1, 3)[kept].astype(int).T[::-1]), (2, 2, 10, 7))
    order = np.argsort(bev, kind="stable")
    _, starts, lengths = np.unique(bev[order], return_index=True, return_counts=True)
    return kept[order], np.ravel_multi_index((b, n, h, w), (2, 3, 2, 5))[order], bev[order], starts, lengths


def without_padding(ranks):
    ranks = [np.asarray(array) for array in ranks]
    return [a[ranks[2] >= 0] for a in ranks[:3]] + [a[ranks[4] > 0] for a in ranks[3:]]


@pytest.mark.parametrize("rounding", ["floor", "trunc"])
def test_ranks_equal_numpy(rounding):
    points = np.array(lift(random_rig(0)))
    points[0, 0, 0, 0, 0, 1] = np.nan
    batch = jax.vmap(lambda p: bev_ranks(p, *GRID, rounding=rounding))(np.stack([-points, points]))
    assert_equal(without_padding([np.asarray(array)[1] for array in batch]), ranks_by_numpy(points, rounding))


@pytest.mark.parametrize(("rounding", "expected"), [("floor", [-1, -1, 0]), ("trunc", [-1, 0, 0])])
def test_cell_coordinates_just_under_zero(rounding, expected):
    points = np.float32([[-1, 0, 0], [-0.9, 0, 0], [0.9, 0, 0]]).reshape(1, 1, 3, 1, 1, 3)
    ranks = bev_ranks(points, (1, 1, 1), (0, 0, 0, 2, 2, 2), rounding=rounding, intervals=False)
    assert ranks.ranks_bev.tolist() == expected


def test_ranks_above_2_to_the_24():
    points = np.float32([[x + 0.5, 4999.5, 0.5] for x in (3, 1, 2)]).reshape(1, 1, 3, 1, 1, 3)
    ranks = bev_ranks(points, (1, 1, 1), (0, 0, 0, 6000, 5000, 1))
    assert ranks.ranks_bev.tolist() == [4999 * 6000 + x for x in (1, 2, 3)]
    assert ranks.interval_lengths.tolist() == [1, 1, 1]


@pytest.mark.parametrize("intervals", [True, False])
def test_one_compiled_step_serves_every_rig_even_a_blind_one(intervals):
    depth, feat = np.ones((2, 3, 4, 2, 5), np.float32), np.ones((2, 3, 2, 5, 1), np.float32)

    @jax.jit
    def step(rig):
        ranks = bev_ranks(lift(rig), *GRID, intervals=intervals)._asdict()
        shape = (2, *grid_shape(*GRID), 1)
        grid, pullback = jax.vjp(lambda *a: bev_pool_v2(*a, bev_feat_shape=shape, **ranks), depth, feat)
        return grid, *pullback(grid + 1)

    for rig in map(random_rig, range(3)):
        counts = np.bincount(ranks_by_numpy(np.asarray(lift(rig)), "floor")[2], minlength=280)
        np.testing.assert_array_equal(step(rig)[0], counts.reshape(2, 1, 2, 10, 7))
    rig["cam2ego"][..., 2, 3] = 1000
    assert not any(np.any(array) for array in step(rig))


def test_shard_map():
    rigs = jax.tree.map(lambda *arrays: np.stack(arrays), random_rig(0), random_rig(1))
    shared = {"intrinsics": rigs.pop("intrinsics")[0]}
    ranks = jax.jit(on_two_devices(lambda shared, own: bev_ranks(lift(shared | own), *GRID)))(shared, rigs)
    expected = ranks_by_numpy(np.asarray(lift(random_rig(1))), "floor")
    assert_equal(without_padding([np.asarray(array)[1] for array in ranks]), expected)


def test_lidar_points_as_one_hot_depths_pool_into_their_own_voxels(data):
    folder = data / "lidar/nuscenes"
    cameras = json.loads((folder / "calibration.json").read_text())["cameras"].values()
    intrinsics, lidar2cam = (np.array([camera[key] for camera in cameras]) for key in ("cam2img", "lidar2cam"))
    points = np.fromfile(folder / "LIDAR_TOP.pcd.bin", np.float32).reshape(-1, 5)[:, :3]
    grid = (0.8, 0.8, 8), (-51.2, -40, -5, 51.2, 40, 3)
    depths, (height, width), scale, crop = np.arange(1, 60, 0.5), (32, 88), 0.44, 140
    frustum = frustum_points(
        intrinsics[None],
        np.linalg.inv(lidar2cam)[None],
        depths,
        (256, 704),
        (height, width),
        post_rots=np.tile(np.diag([scale, scale, 1]), (1, 6, 1, 1)),
        post_trans=np.tile([0.0, -crop, 0], (1, 6, 1)),
    )

    # Each feature pixel keeps one lidar point, which is well inside the grid.
    points = points[(abs(points - [0, 0, -1]) < [50, 39, 3]).all(axis=1)]
    x, y, z = np.moveaxis(intrinsics @ (lidar2cam[:, :3, :3] @ points.T + lidar2cam[:, :3, 3:]), 1, 0)
    bins = np.rint([(z - 1) * 2, (y / z * scale - crop) * (height - 1) / 255, x / z * scale * (width - 1) / 703])
    camera, point = np.nonzero(((bins >= 0) & (bins < np.reshape([118, height, width], (3, 1, 1)))).all(axis=0))
    d, h, w = bins[:, camera, point].astype(int)
    _, first = np.unique([camera, h, w], axis=1, return_index=True)
    camera, point, d, h, w = (array[first] for array in (camera, point, d, h, w))
    assert len(point) > 5000 and set(camera) == set(range(6))

    # Its features are a count, and its own voxel, so a BEV cell holds the mean voxel of the points in it.
    voxel = np.asarray(voxelization(points[point], *grid))[:, 1:]
    depth, feat = np.zeros(frustum.shape[:-1], np.float32), np.zeros((1, 6, height, width, 3), np.float32)
    depth[0, camera, d, h, w] = 1
    feat[0, camera, h, w] = np.column_stack([np.ones(len(point)), voxel])
    ranks = bev_ranks(frustum, *grid)
    bev = np.asarray(bev_pool_v2(depth, feat, *ranks[:3], (1, *grid_shape(*grid), 3), *ranks[3:]))[0, :, 0]
    assert bev[0].sum() == len(point)
    occupied = bev[0] > 0
    assert abs(bev[1:, occupied] / bev[0, occupied] - np.nonzero(occupied)).max() <= 1

    # A point moves by at most half a bin, so one further than that from a cell's edges stays in that cell.
    rays = np.linalg.norm(np.linalg.inv(intrinsics)[camera] @ np.stack([x, y, z], -1)[camera, point, :, None], axis=1)
    reach = 0.25 * rays[:, 0] / z[camera, point] + depths[d] * np.hypot(4.2, 4.2) / (scale * intrinsics[camera, 0, 0])
    assert (np.linalg.norm(np.asarray(frustum)[0, camera, d, h, w] - points[point], axis=1) <= reach).all()
    clear = (0.4 - abs((points[point, :2] - grid[1][:2]) % 0.8 - 0.4) > reach[:, None]).all(axis=1)
    assert clear.sum() > 50 and occupied[tuple(voxel[clear].T)].all()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("intrinsics", np.eye(3)),
        ("cam2ego", np.zeros((2, 4, 4, 4))),
        ("post_rots", np.zeros((2, 3, 2, 2))),
        ("post_trans", np.zeros((2, 3, 2))),
        ("bda", np.eye(3)),
        ("depths", (1, 60, 1)),
        ("image_size", 256),
        ("feature_size", (0, 5)),
        ("align_corners", "yes"),
    ],
)
def test_bad_rig(name, value):
    good = random_rig(0) | {"depths": DEPTHS, "image_size": SIZES[0], "feature_size": SIZES[1]}
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        frustum_points(**good | {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [("points", np.zeros((9, 3))), ("voxel_size", (1e-3,) * 3), ("rounding", "round"), ("intervals", None)],
)
def test_bad_ranks(name, value):
    good = {"points": np.zeros((1, 1, 1, 1, 1, 3)), "voxel_size": GRID[0], "coors_range": GRID[1]}
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        bev_ranks(**good | {name: value})

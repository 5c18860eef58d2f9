"""Inputs of the standard sizes for the perception benchmarks, made in code."""

import numpy as np

from jaxgs import perception

# Image size, depth bins, channels and cell size. Both grids span ±51.2 m, and z from -5 to 3.
BEV_SIZES = {
    "R50": ((256, 704), np.arange(1, 60, 1.0), 64, 0.8),
    "large": ((640, 1600), np.arange(1, 60, 0.5), 80, 0.4),
}
BEV_RANGE = (-51.2, -51.2, -5, 51.2, 51.2, 3)

# Voxel size, range, points a voxel and voxels, as CenterPoint sets them for nuScenes.
VOXEL_SETTINGS = {
    "pillars": ((0.2, 0.2, 8), BEV_RANGE, 20, 30_000),
    "voxels": ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3), 10, 120_000),
}


def rig(image_size, batch=1):
    """The arguments of `frustum_points`, by name, for six cameras in a ring with nuScenes' optics."""
    yaw = np.radians([0, -55, 55, 180, 110, -110])
    cam2ego = np.tile(np.eye(4), (6, 1, 1))
    forward = np.stack([np.cos(yaw), np.sin(yaw), 0 * yaw], axis=1)
    cam2ego[:, :3, 0] = np.cross(forward, [0, 0, 1])
    cam2ego[:, :3, 1] = [0, 0, -1]
    cam2ego[:, :3, 2] = forward
    cam2ego[:, :3, 3] = forward + np.array([0, 0, 1.5])
    # The 1600×900 photo is scaled to the image's width, and its top is cropped.
    scale = image_size[1] / 1600
    arrays = {
        "intrinsics": np.array([[1260, 0, 800], [0, 1260, 480], [0, 0, 1]]),
        "cam2ego": cam2ego,
        "post_rots": np.diag([scale, scale, 1]),
        "post_trans": np.array([0, image_size[0] - 900 * scale, 0]),
    }
    return {name: np.broadcast_to(a, (batch, 6, *a.shape[-2:])).astype(np.float32) for name, a in arrays.items()}


def bev_case(size, batch=1):
    """Depth, features, ranks and `bev_feat_shape` at one of `BEV_SIZES`."""
    image_size, depths, channels, cell = BEV_SIZES[size]
    features = image_size[0] // 16, image_size[1] // 16
    points = perception.frustum_points(
        **rig(image_size, batch), depths=depths, image_size=image_size, feature_size=features
    )
    grid = (cell, cell, 8), BEV_RANGE
    rng = np.random.default_rng(0)
    depth = rng.random(points.shape[:-1], np.float32) / len(depths)
    feat = rng.standard_normal((batch, 6, *features, channels), np.float32)
    return depth, feat, perception.bev_ranks(points, *grid), (batch, *perception.grid_shape(*grid), channels)


def cloud(count):
    """`[count, 5]` shuffled points that thin out with distance, as merged sweeps do."""
    rng = np.random.default_rng(0)
    radius, angle = 2 + rng.exponential(14, count), rng.uniform(0, 2 * np.pi, count)
    columns = (
        radius * np.cos(angle),
        radius * np.sin(angle),
        rng.normal(-1, 0.6, count),
        *rng.random((2, count)),
    )
    return np.stack(columns, axis=1).astype(np.float32)

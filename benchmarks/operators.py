"""Each operator but `render` at a standard size, with the function of `torch_worker.py` that does the same work."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

import jaxgs
from benchmarks import calc_render, sort
from benchmarks import perception_inputs as inputs
from jaxgs import perception, selfcheck, train


class Case(NamedTuple):
    """`function(*arrays, *others, implementation=...)`, differentiated in `arrays` if there are any."""

    function: Callable
    arrays: tuple
    others: tuple
    cotangent: np.ndarray | None
    peer: str
    peer_others: tuple  # what the peer takes in place of `others`

    @property
    def for_peer(self):
        return self.peer, self.arrays, self.peer_others, self.cotangent


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def pooling(size, scale=1):
    def pool(depth, feat, ranks, implementation):
        return perception.bev_pool_v2(
            depth, feat, bev_feat_shape=shape, implementation=implementation, **ranks._asdict()
        )

    depth, feat, ranks, shape = inputs.bev_case(size, scale)
    # The peer gets only the points in the grid; jaxgs gets the padded arrays that `bev_ranks` makes.
    bins, pixels, cells = (np.asarray(rank)[ranks.ranks_bev >= 0] for rank in ranks[:3])
    starts = np.searchsorted(cells, np.arange(np.prod(shape[:4]))).astype(np.int32)
    cotangent = normal(shape[0], shape[4], *shape[1:4])
    return Case(pool, (depth, feat), (ranks,), cotangent, "bev_pool", (bins, pixels, starts, shape))


def grid_sample(scale=1):
    """Its numbers have few bits, so that the gradient's long sums, which may cancel, do not depend on their order."""
    grid = np.random.default_rng(0).uniform(-1.1, 1.1, (6 * scale, 100, 100, 2)).astype(np.float32)
    image, cotangent = (np.round(8 * normal(6 * scale, 64, *size)) / 8 for size in ((32, 88), (100, 100)))
    return Case(perception.grid_sample, (image, np.round(1024 * grid) / 1024), (), cotangent, "grid_sample", ())


def attention(scale=1):
    def attend(value, *samples, implementation):
        return perception.multi_scale_deformable_attention(value, sizes, *samples, implementation=implementation)

    rng, sizes, samples = np.random.default_rng(0), [(32, 88), (16, 44), (8, 22), (4, 11)], (scale, 2500, 8, 4, 4)
    arrays = normal(scale, 3740, 8, 32), rng.random((*samples, 2), np.float32), rng.random(samples, np.float32) / 8
    return Case(attend, arrays, (), normal(scale, 2500, 256), "attention", (sizes,))


def voxelization(scale=1):
    def voxelize(points, implementation):
        result = perception.voxelization(points, *settings, implementation=implementation)
        return result.voxels, result  # the rest is not compared, but must be computed

    *grid, max_points, max_voxels = inputs.VOXEL_SETTINGS["voxels"]
    points, settings = inputs.cloud(250_000 * scale), (*grid, max_points, max_voxels * scale)
    return Case(voxelize, (), (points,), None, "voxelize", (points, *settings))


def dynamic_scatter(scale=1):
    def scatter(feats, coors, implementation):
        return perception.dynamic_scatter(feats, coors, "mean", implementation=implementation).feats

    points = inputs.cloud(250_000 * scale)
    coors = np.asarray(perception.voxelization(points, *inputs.VOXEL_SETTINGS["voxels"][:2]))
    return Case(scatter, (points,), (coors,), normal(*points.shape), "dynamic_scatter", (coors,))


def occupancy(scale=1):
    """GaussianFormer's sizes for nuScenes. A larger scale makes the grid longer, so that it is as crowded."""

    def to_voxels(*gaussians, implementation):
        return perception.gaussians_to_voxels(*gaussians, *grid, implementation=implementation)

    rng, count, grid = np.random.default_rng(0), 144_000 * scale, ((0.5,) * 3, (-50, -50, -5, 50, 100 * scale - 50, 3))
    means, scales = rng.uniform(grid[1][:3], grid[1][3:], (count, 3)), rng.uniform(0.08, 0.32, (count, 3))
    means = np.round(means * 4096) / 4096  # exact in float32 both in metres, as PyTorch has them, and in voxels
    arrays = tuple(map(np.float32, (means, normal(count, 4), scales, rng.random(count), normal(count, 18))))
    return Case(to_voxels, arrays, (), normal(18, 16, 200 * scale, 200), "gaussians_to_voxels", grid)


def ssim():
    image, photo = np.random.default_rng(0).random((2, 1080, 1920, 3), np.float32)
    return Case(train.ssim, (image,), (photo,), np.float32(image.size), "ssim", (photo,))


def tile_render():
    arrays, others, cotangent = calc_render.make_case(*calc_render.CASES["10,000, faint"])
    return Case(calc_render.colors_and_depths, arrays, others, cotangent, "calc_render", others)


def tile_sort():
    counts, *_ = rows = sort.make_rows(*sort.SIZES[-1])
    offsets = np.cumsum(counts.sum(-1))
    function = partial(jaxgs.gaussian_sort, max_tile_gauss=counts.max(), size=offsets[-1])
    return Case(function, (), (jaxgs.get_render_schedule(counts, 48), *rows, offsets), None, "gaussian_sort", rows)


class Operator(NamedTuple):
    make: Callable[..., Case]
    name: str  # in `selfcheck.OPERATORS`, unless it is plain JAX

    @property
    def backends(self):
        return selfcheck.OPERATORS[self.name].backends if self.name in selfcheck.OPERATORS else ()

    def case(self, *scale):
        """The inputs as NumPy arrays. They are made on the CPU, so that a kernel at fault spoils only its own row."""
        with jax.default_device(jax.devices("cpu")[0]):
            case = self.make(*scale)
        return case._replace(others=jax.device_get(case.others))


OPERATORS = {
    "pooling-R50": Operator(partial(pooling, "R50"), "bev_pool_v2"),
    "pooling-large": Operator(partial(pooling, "large"), "bev_pool_v2"),
    "grid_sample": Operator(grid_sample, "grid_sample"),
    "attention": Operator(attention, "multi_scale_deformable_attention"),
    "voxelization": Operator(voxelization, "voxelization"),
    "dynamic_scatter": Operator(dynamic_scatter, "dynamic_scatter"),
    "gaussians_to_voxels": Operator(occupancy, "gaussians_to_voxels"),
    "ssim": Operator(ssim, "ssim"),
    "calc_render": Operator(tile_render, "calc_render"),
    "gaussian_sort": Operator(tile_sort, "gaussian_sort"),
}

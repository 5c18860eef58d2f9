"""The features that JAX can transform, by group. Each is a function from a `Size` to a `Case`."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import jaxgs
from benchmarks import calc_render, sort
from benchmarks import perception_inputs as inputs
from benchmarks.operators import normal
from benchmarks.wide import targets
from benchmarks.wide.settings import scene_of
from jaxgs import losses, perception, tiles


class Case(NamedTuple):
    """`function(*arrays, *others)`, differentiated in `arrays` if there are any."""

    function: Callable
    arrays: tuple
    others: tuple = ()


def uniform(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def plain_render(size):
    scene, camera = scene_of(size)
    return Case(targets.image, (scene,), (camera,))


def render_with(size, **options):
    def draw(scene, camera):
        drawn = jaxgs.render(scene, camera, **options)
        return drawn.image, drawn.normals, drawn.median_depth, drawn.depth_variance

    return plain_render(size)._replace(function=draw)


def render_through(size, **lens):
    scene, camera = scene_of(size)
    return Case(targets.image, (scene,), (camera.replace(**lens),))


def rolling_shutter(size):
    return render_through(size, viewmat_end=scene_of(size)[1].retract(np.full(6, 0.005, np.float32)).viewmat)


def feature_channels(size):
    scene, camera = scene_of(size)
    return Case(targets.features_of, (normal(size.count, size.channels), scene), (camera,))


def contributions(size):
    def weigh(scene, camera, values):
        return jaxgs.contributions(scene, camera, values=values)

    return Case(weigh, (), (*scene_of(size), uniform(size.height, size.width, 3)))


def depth_to_normals(size):
    return Case(jaxgs.depth_to_normals, (1 + uniform(size.height, size.width),), scene_of(size)[1:])


RENDERING = {
    "render": plain_render,
    "render, antialias": partial(render_with, antialias=True),
    "render, geometry": partial(render_with, geometry=True),
    "render, surfels": partial(render_with, primitive="surfel"),
    "render, surfels and geometry": partial(render_with, primitive="surfel", geometry=True),
    "render, distortion": partial(render_through, distortion=np.float32([-0.05, 0.01, 0.001, 0.001])),
    "render, fisheye": partial(render_through, model="fisheye"),
    "render, panorama": partial(render_through, model="equirect"),
    "render, rolling shutter": rolling_shutter,
    "render, features": feature_channels,
    "the three stages": lambda size: plain_render(size)._replace(function=targets.image_by_stages),
    "contributions": contributions,
    "depth_to_normals": depth_to_normals,
}


def tile_lists(size):
    means = uniform(2, size.count) * np.float32([[size.width], [size.height]])
    radii, depths = 1 + 8 * uniform(size.count), normal(size.count)
    function = partial(tiles.tile_lists, width=size.width, height=size.height, size=4 * size.count)
    return Case(function, (), (means, radii, depths))


def tile_count(size):
    return math.ceil(size.width / 32) * math.ceil(size.height / 32)


def render_schedule(size):
    counts = np.int32(size.count * uniform(2, 3, tile_count(size)))
    return Case(partial(jaxgs.get_render_schedule, num_bins=40), (), (counts,))


def gaussian_sort(size):
    counts, *_ = rows = sort.make_rows(tile_count(size), size.count // tile_count(size))
    offsets = np.cumsum(counts.sum(axis=-1))
    function = partial(jaxgs.gaussian_sort, max_tile_gauss=counts.max(), size=offsets[-1])
    return Case(function, (), (jaxgs.get_render_schedule(counts, 40), *rows, offsets))


def tile_render(size):
    return Case(jaxgs.calc_render, *calc_render.make_case(size.count // 4, size.width, size.height, faint=True)[:2])


TILES = {
    "tile_lists": tile_lists,
    "get_render_schedule": render_schedule,
    "gaussian_sort": gaussian_sort,
    "calc_render": tile_render,
}

_GRID = {"voxel_size": (0.32, 0.32, 4), "coors_range": inputs.BEV_RANGE}
_DEPTHS = np.arange(2, 50, 1.2, np.float32)


def hard_voxelization(size):
    function = partial(perception.voxelization, **_GRID, max_points=16, max_voxels=size.count // 6)
    return Case(function, (inputs.cloud(size.count),))


def dynamic_voxelization(size):
    return Case(partial(perception.voxelization, **_GRID), (), (inputs.cloud(size.count),))


def dynamic_scatter(size, reduce):
    coors = perception.voxelization(inputs.cloud(size.count), **_GRID)
    function = partial(perception.dynamic_scatter, reduce=reduce, size=min(size.count, 100_000))
    return Case(function, (normal(size.count, size.channels),), (coors,))


def frustum_points(size):
    def points(rig):
        sizes = {"image_size": (size.height, size.width), "feature_size": (size.height // 16, size.width // 16)}
        return perception.frustum_points(**rig, depths=_DEPTHS, **sizes)

    return Case(points, (inputs.rig((size.height, size.width)),))


def bev_ranks(size):
    frustum = frustum_points(size)
    return Case(partial(perception.bev_ranks, **_GRID), (), (frustum.function(*frustum.arrays),))


def bev_pool(size):
    def pool(depth, feat, ranks):
        shape = 1, *perception.grid_shape(**_GRID), size.channels
        return perception.bev_pool_v2(depth, feat, bev_feat_shape=shape, **ranks._asdict())

    (points,) = bev_ranks(size).others
    arrays = uniform(*points.shape[:-1]), normal(1, 6, *points.shape[3:5], size.channels)
    return Case(pool, arrays, (perception.bev_ranks(points, **_GRID),))


def occupancy(size):
    count = size.count // 4
    gaussians = inputs.cloud(count)[:, :3], normal(count, 4), 0.1 + 0.5 * uniform(count, 3), uniform(count)
    function = partial(perception.gaussians_to_voxels, voxel_size=(0.64, 0.64, 0.8), coors_range=inputs.BEV_RANGE)
    return Case(function, (*gaussians, normal(count, size.channels)))


def warp(size):
    """A picture's three channels, at smoothly displaced pixels."""
    x, y = np.meshgrid(np.linspace(-1, 1, size.width), np.linspace(-1, 1, size.height))
    grid = np.dstack([x + 0.05 * np.sin(5 * y), y + 0.05 * np.sin(4 * x)])
    return Case(perception.grid_sample, (uniform(1, 3, size.height, size.width), np.float32(grid[None])))


def scattered_samples(size):
    image = normal(2, size.channels, size.height // 8, size.width // 8)
    return Case(perception.grid_sample, (image, 2.2 * uniform(2, size.count // 10, 3, 2) - 1.1))


def attention(size):
    def attend(value, locations, weights):
        return perception.multi_scale_deformable_attention(value, levels, locations, weights)

    levels = [(size.height // stride, size.width // stride) for stride in (4, 8, 16)]
    samples = 1, size.count // 50, 4, len(levels), 6
    value = normal(1, sum(map(math.prod, levels)), 4, size.channels)
    return Case(attend, (value, uniform(*samples, 2), uniform(*samples)))


def bilinear_interpolation(size):
    def interpolate(values, weights, offsets):
        return jaxgs.bilinear_interpolation(values, offsets, weights, 128, repeats, True, 1, 128, repeats)

    repeats = math.isqrt(size.count // 16)
    offsets = 32 * np.int32(size.count * uniform(8 * repeats**2))
    return Case(interpolate, (np.float16(normal(16 * size.count)), np.float16(normal(8 * repeats**2))), (offsets,))


PERCEPTION = {
    "voxelization, hard": hard_voxelization,
    "voxelization, dynamic": dynamic_voxelization,
    "dynamic_scatter, max": partial(dynamic_scatter, reduce="max"),
    "dynamic_scatter, mean": partial(dynamic_scatter, reduce="mean"),
    "frustum_points": frustum_points,
    "bev_ranks": bev_ranks,
    "bev_pool_v2": bev_pool,
    "gaussians_to_voxels": occupancy,
    "grid_sample, a warp": warp,
    "grid_sample, scattered": scattered_samples,
    "multi_scale_deformable_attention": attention,
    "bilinear_interpolation": bilinear_interpolation,
}


def loss_case(function, size):
    image, photo = uniform(2, size.height, size.width, 3)
    return Case(function, (image,), (photo,))


LOSSES = {name: partial(loss_case, getattr(losses, name)) for name in ("l1", "psnr", "ssim", "photometric_loss")}
LOSSES["ssim, as a map"] = partial(loss_case, partial(losses.ssim, as_map=True))

GROUPS = {"rendering": RENDERING, "tiles": TILES, "perception": PERCEPTION, "losses": LOSSES}

"""Each public operator on a small batch, as a function of what the items share and of the batch.

An operator with kernels that has no case of its own here gets one from its problem in `selfcheck`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxgs
from jaxgs import perception, selfcheck, tiles, train
from tests.splatting.scenes import odd_camera, random_gaussians

ITEMS = 68  # no other axis has this size, so a program that holds it holds the whole batch
RANGE, VOXEL = (-2, -2, -2, 2, 2, 2), (1, 2, 2)


class Case(NamedTuple):
    function: Callable
    shared: Any
    batch: Any
    own_axis: bool = False  # the function takes the whole batch, with no vmap
    gathers: tuple[str, ...] = ()  # the integer arrays, as HLO shapes, that its contract makes it collect


def floats(*shape, low=-1.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def integers(high, *shape):
    return np.random.default_rng(shape).integers(0, high, shape, np.int32)


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def cameras():
    return stack([odd_camera(width=19, height=11, angle=0.2 * item) for item in range(ITEMS)])


def render(implementation, **options):
    def function(shared, camera):
        out = jaxgs.render(**shared, camera=camera, implementation=implementation, capacity=16, **options)
        return out.image, out.alpha, out.features

    return Case(function, {"gaussians": random_gaussians(10, degree=1), "features": floats(10, 2)}, cameras())


def contributions(implementation):
    def function(scene, camera):
        return jaxgs.contributions(scene, camera, values=floats(11, 19, 2), implementation=implementation, capacity=16)

    return Case(function, random_gaussians(10, degree=0), cameras())


def project():
    def function(scene, camera):
        return jaxgs.project(scene.means, scene.quats, scene.scales, scene.opacities, camera)

    return Case(function, random_gaussians(10, degree=0), cameras())


def rasterize(implementation):
    def function(features, projection):
        return jaxgs.rasterize(projection, features, 19, 11, implementation=implementation, capacity=16)

    conics = floats(ITEMS, 10, 3, low=0.1, high=0.3) * np.float32([[[1, 0.2, 1]]])
    fields = floats(ITEMS, 10, 2, low=0, high=11), conics, floats(ITEMS, 10), floats(ITEMS, 10, low=0.2)
    return Case(function, floats(10, 2), jaxgs.Projection(*fields, np.ones((ITEMS, 10, 2), np.float32)))


def spherical_harmonics():
    return Case(jaxgs.spherical_harmonics, floats(10, 4, 3), floats(ITEMS, 10, 3))


def covariances():
    return floats(ITEMS, 3, 10, low=2, high=4) * np.float32([[[1], [0.2], [1]]])


def tile_helpers():
    def function(depths, item):
        means, covariances, values = item
        lists = tiles.tile_lists(means, tiles.radius(covariances), depths, 16, 8, 8, size=20)
        return lists, tiles.conic(covariances), tiles.to_image(values, 16, 8)

    return Case(function, floats(10), (floats(ITEMS, 2, 10, low=0, high=16), covariances(), floats(ITEMS, 3, 2, 64)))


def get_render_schedule(own_axis):
    return Case(lambda _, counts: jaxgs.get_render_schedule(counts, 3), (), integers(9, ITEMS, 2, 7), own_axis)


def calc_render(implementation):
    def function(shared, item):
        (opacities, colors), (means, covariances, ids) = shared, item
        lists = tiles.tile_coords(16, 8, 8), np.int32([2, 1, 0, 6, 15]), ids
        conic = tiles.conic(covariances)
        return jaxgs.calc_render(means, *conic, opacities, colors, None, *lists, implementation=implementation)

    batch = floats(ITEMS, 2, 10, low=0, high=10), covariances(), integers(10, ITEMS, 15)
    return Case(function, (floats(10, low=0.2), floats(3, 10)), batch)


def gaussian_sort(implementation, own_axis):
    leading = (ITEMS,) if own_axis else (ITEMS, 1)
    counts = integers(21, *leading, 1, 3)
    size = int(counts.sum()) + 5 if own_axis else 60

    def function(offsets, item):
        counts, depths, ids = item
        schedule = jaxgs.get_render_schedule(counts, 2)
        return jaxgs.gaussian_sort(schedule, counts, depths, ids, offsets, 20, size=size, implementation=implementation)

    offsets = np.cumsum(counts.sum(axis=(1, 2)), dtype=np.int32) if own_axis else np.int32([60])
    batch = counts, floats(*leading, 1, 3, 20), integers(99, *leading, 1, 3, 20)
    return Case(function, offsets, batch, own_axis, (f"s32[{ITEMS},1,3]", f"s32[{3 * ITEMS}]") if own_axis else ())


def voxelization(implementation):
    def function(shift, points):
        hard = jaxgs.voxelization(points + shift, VOXEL, RANGE, 2, 7, implementation=implementation)
        return hard, jaxgs.voxelization(points, VOXEL, RANGE)

    return Case(function, floats(1, 4), 2 * floats(ITEMS, 20, 4))


def dynamic_scatter():
    def function(scale, item):
        return [jaxgs.dynamic_scatter(item[0] * scale, item[1], reduce) for reduce in ("max", "mean")]

    return Case(function, floats(1, 2), (floats(ITEMS, 20, 2), integers(3, ITEMS, 20, 2)))


def bev_pool_v2(implementation):
    def function(feat, item):
        depth, points = item
        ranks = perception.bev_ranks(points, VOXEL, RANGE)
        return jaxgs.bev_pool_v2(depth, feat, *ranks[:3], (1, 2, 2, 4, 3), *ranks[3:], implementation=implementation)

    return Case(function, floats(1, 1, 2, 5, 3), (floats(ITEMS, 1, 1, 2, 2, 5), 3 * floats(ITEMS, 1, 1, 2, 2, 5, 3)))


def bev_pool_samples(implementation, strays=False):
    def function(ranks, batch):
        return jaxgs.bev_pool_v2(*batch, *ranks[:3], (ITEMS, 2, 2, 4, 3), *ranks[3:], implementation=implementation)

    ranks = jax.device_get(perception.bev_ranks(3 * floats(ITEMS, 1, 2, 2, 5, 3), VOXEL, RANGE))
    if strays:  # points that join different samples, and some ranks out of range
        ranks = ranks._replace(
            ranks_depth=integers(21 * ITEMS, 20 * ITEMS) - 10, ranks_feat=integers(11 * ITEMS, 1, 20 * ITEMS)[0] - 5
        )
    return Case(function, ranks, (floats(ITEMS, 1, 2, 2, 5), floats(ITEMS, 1, 2, 5, 3)), own_axis=True)


def frustum(own_axis):
    def function(depths, rig):
        intrinsics, cam2ego, post_rots, post_trans, bda = rig
        moves = {"post_rots": post_rots, "post_trans": post_trans, "bda": bda}
        return perception.frustum_points(intrinsics, cam2ego, depths, (4, 10), (2, 5), **moves)

    leading = (ITEMS,) if own_axis else (ITEMS, 1)
    turn = 0.1 * floats(*leading, 2, 3, 3) + np.eye(3, dtype=np.float32)
    rig = 5 * turn, floats(*leading, 2, 4, 4), turn, floats(*leading, 2, 3), floats(*leading, 4, 4)
    return Case(function, floats(3, low=0.5), rig, own_axis)


def bilinear_interpolation():
    def function(weights, item):
        return jaxgs.bilinear_interpolation(
            item[0].astype("f2"), item[1], weights.astype("f2"), 100, 2, True, 1, 128, 1
        )

    # Multiples of 1/8, whose sums and products float16 holds exactly.
    weights, values = (np.round(8 * array) / 8 for array in (floats(16), floats(ITEMS, 64)))
    return Case(function, weights, (values, 32 * integers(4, ITEMS, 16)))


def grid_sample(own_axis, autodiff="reverse"):
    leading = (ITEMS,) if own_axis else (ITEMS, 2)
    batch = floats(*leading, 2, 5, 7), 1.2 * floats(*leading, 3, 5, 2)
    return Case(
        lambda scale, item: perception.grid_sample(scale * item[0], item[1], autodiff=autodiff),
        floats(),
        batch,
        own_axis,
    )


def multi_scale_deformable_attention(own_axis):
    def function(sizes, item):
        return perception.multi_scale_deformable_attention(item[0], sizes, *item[1:])

    leading = (ITEMS,) if own_axis else (ITEMS, 2)
    batch = floats(*leading, 10, 2, 3), floats(*leading, 5, 2, 2, 2, 2, low=0), floats(*leading, 5, 2, 2, 2)
    return Case(function, np.int32([[2, 3], [2, 2]]), batch, own_axis)


def gaussians_to_voxels(implementation):
    def function(shared, means):
        return perception.gaussians_to_voxels(means, *shared, VOXEL, RANGE, implementation=implementation)

    return Case(function, (floats(10, 4), floats(10, 3, low=0.4), floats(10), floats(10, 2)), 2 * floats(ITEMS, 10, 3))


def ssim(implementation):
    function = functools.partial(train.ssim, implementation=implementation)
    return Case(function, floats(13, 14, 3, low=0), floats(ITEMS, 13, 14, 3, low=0))


def losses():
    def function(image, photo):
        target = train.over(photo, np.float32([0.2, 0.5, 0.9]))
        return train.l1(image, target), train.psnr(image, target), train.photometric_loss(image, target)

    return Case(function, floats(13, 14, 3, low=0), integers(256, ITEMS, 13, 14, 4).astype(np.uint8))


def from_problem(name):
    """The items are the problem's arguments, with their floats scaled a little."""
    problem = selfcheck.OPERATORS[name].problem()

    def items(array):
        scales = np.linspace(1, 1.01, ITEMS, dtype=np.float32) if array.dtype == np.float32 else [1] * ITEMS
        return np.stack([scale * np.asarray(array) for scale in scales])

    batch = jax.tree.map(items, (*problem.differentiable, *problem.others))
    read = (lambda item: item) if problem.differentiable else jax.lax.stop_gradient  # forward mode has no gradient
    return Case(lambda _, item: problem.run(*read(item), implementation=None), (), batch)


def _cases():
    for build in (project, spherical_harmonics, tile_helpers, dynamic_scatter, bilinear_interpolation, losses):
        yield build.__name__, build
    for build in (get_render_schedule, frustum, grid_sample, multi_scale_deformable_attention):
        yield build.__name__, functools.partial(build, False)
        yield f"{build.__name__}-own", functools.partial(build, True)
    yield "grid_sample-forward-own", functools.partial(grid_sample, True, "forward")
    for implementation, suffix in ((None, ""), ("xla", "-xla")):
        for build in (render, rasterize, calc_render, voxelization, bev_pool_v2, ssim):
            yield build.__name__ + suffix, functools.partial(build, implementation)
        yield f"gaussian_sort{suffix}", functools.partial(gaussian_sort, implementation, False)
        yield f"gaussian_sort{suffix}-own", functools.partial(gaussian_sort, implementation, True)
        yield f"bev_pool_v2{suffix}-own", functools.partial(bev_pool_samples, implementation)
        yield f"bev_pool_v2{suffix}-own-strays", functools.partial(bev_pool_samples, implementation, True)
        yield f"gaussians_to_voxels{suffix}", functools.partial(gaussians_to_voxels, implementation)
    yield "contributions", functools.partial(contributions, None)


CASES = dict(_cases())
CASES |= {name: functools.partial(from_problem, name) for name in selfcheck.OPERATORS if name not in CASES}

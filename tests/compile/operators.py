"""Programs for the compile check: the gradients of the perception operators and of SSIM, at their usual sizes."""

import functools

import jax
import numpy as np

import jaxgs
from jaxgs import perception, selfcheck, train
from jaxgs.selfcheck.comparison import both_ways
from tests.compile.rendering import shaped, transformed

GRID = (0.5, 0.5, 0.5), (-50, -50, -5, 50, 50, 3)


def pooling(transform, dtype, channels):
    arrays = shaped(1, 6, 59, 16, 44), shaped(1, 6, 16, 44, channels, dtype=dtype)
    ranks, shape = [shaped(6 * 59 * 16 * 44, dtype=np.int32)] * 5, (1, 1, 128, 128, channels)
    return transformed(transform, lambda a, r: perception.bev_pool_v2(*a, *r[:3], shape, *r[3:]), arrays, ranks)


def attention(transform, dtype, channels):
    def run(arrays, sizes):
        return perception.multi_scale_deformable_attention(arrays[0], sizes, *arrays[1:])

    arrays = shaped(1, 3740, 8, channels, dtype=dtype), shaped(1, 2500, 8, 4, 4, 2), shaped(1, 2500, 8, 4, 4)
    return transformed(transform, run, arrays, shaped(4, 2, dtype=np.int32))


def occupancy(transform, dtype, channels):
    arrays = [shaped(144_000, *shape, dtype=dtype) for shape in ([3], [4], [3], [], [channels])]
    return transformed(
        transform, lambda a, x: perception.gaussians_to_voxels(a[0] + x, *a[1:], *GRID), arrays, arrays[0]
    )


def voxels(transform, dtype, channels):
    def run(points, shift):
        hard = perception.voxelization(points + shift, *GRID, max_points=10, max_voxels=120_000).voxels
        return hard, perception.dynamic_scatter(points, perception.voxelization(points + shift, *GRID)).feats

    return transformed(transform, run, shaped(250_000, channels), shaped(1, channels))


def ssim(transform, dtype, channels):
    return transformed(transform, train.ssim, *[shaped(1080, 1920, 3)] * 2)


def contributions(transform, channels, primitive):
    """It has no gradient, so its total scales an array that has one. Ray Gaussians get a rolling shutter."""

    def run(scale, inputs):
        found = jaxgs.contributions(*inputs[:2], values=inputs[2], primitive=primitive, implementation="cuda")
        return scale * found.total * found.peak * found.lifted.sum(axis=1) * found.top.max()

    scene = jaxgs.Gaussians(*(shaped(100, *shape) for shape in ((3,), (4,), (3,), (), (1, 3))))
    viewmat_end = shaped(4, 4) if primitive == "ray_gaussian" else None
    inputs = scene, jaxgs.Camera(shaped(4, 4), shaped(3, 3), 96, 64, viewmat_end=viewmat_end), shaped(64, 96, channels)
    return transformed(transform, run, shaped(100), inputs)


def surfaces(implementation, dearest):
    """Each primitive with all that it can have. The lens has six planes of rays, and may be the `dearest` to project.

    Ray Gaussians are drawn at listed positions, which get a gradient, and also as training draws them.
    """

    def run(arrays, camera):
        scene, features, probe, pixels = arrays
        draw = functools.partial(jaxgs.render, scene, probe=probe, implementation=implementation)
        draw_all = functools.partial(draw, features=features, geometry=True)
        pinhole = camera.replace(model="pinhole", distortion=None, viewmat_end=None)
        views = (
            draw_all(pinhole, primitive="surfel"),
            draw_all(camera),
            draw_all(camera, primitive="ray_gaussian", pixels=pixels),
        )
        fields = [(view.image, view.features, view.normals, view.median_depth, view.depth_variance) for view in views]
        return fields, draw(pinhole, primitive="ray_gaussian").image

    scene = jaxgs.Gaussians(*(shaped(100, *shape) for shape in ((3,), (4,), (3,), (), (16, 3))))
    lens = {"distortion": shaped(8), "viewmat_end": shaped(4, 4)} if dearest else {"model": "ortho"}
    camera = jaxgs.Camera(shaped(4, 4), shaped(3, 3), 96, 64, **lens)
    return transformed("grad", run, (scene, shaped(100, 2), shaped(100, 4), shaped(2000, 2)), camera)


def tangents():
    """Jacobians in a pose at the usual size.

    They are of plain Gaussians, of surfels with all that they can have, and of ray Gaussians whose rays move too.
    """

    def run(scene, camera, viewmat_end, features):
        def draw(twist):
            moved = camera.retract(twist)
            render = functools.partial(jaxgs.render, scene, autodiff="forward")
            surfels = render(moved, primitive="surfel", geometry=True, features=features)
            views = render(moved), render(moved.replace(viewmat_end=viewmat_end), primitive="ray_gaussian")
            fields = surfels.image, surfels.features, surfels.normals, surfels.depth_variance
            return fields, [(view.image, view.depth) for view in views]

        return jax.jacfwd(draw)(np.zeros(6, np.float32))

    count = 10**5
    scene = jaxgs.Gaussians(*(shaped(count, *shape) for shape in ((3,), (4,), (3,), (), (16, 3))))
    return run, (scene, jaxgs.Camera(shaped(4, 4), shaped(3, 3), 640, 480), shaped(4, 4), shaped(count, 2))


def stages():
    """The gradient of `project` and `spherical_harmonics` in the scene and the camera."""

    def loss(scene, camera):
        seen = jaxgs.project(scene.means, scene.quats, scene.scales, scene.opacities, camera, antialias=True)
        shades = jaxgs.spherical_harmonics(scene.sh, scene.means - camera.position[None])
        return sum((array**2).sum() for array in (*jax.tree.leaves(seen), shades))

    scene = jaxgs.Gaussians(*(shaped(10**5, *shape) for shape in ((3,), (4,), (3,), (), (16, 3))))
    return jax.grad(loss, (0, 1)), (scene, jaxgs.Camera(shaped(4, 4), shaped(3, 3), 640, 480))


def trials():
    """What the first use of each operator in `selfcheck`'s table compiles, as one program."""
    problems = [operator.problem() for operator in selfcheck.OPERATORS.values()]
    functions = [jax.vmap(both_ways(problem, None)) for problem in problems]
    arguments = [(problem.differentiable, problem.others) for problem in problems]
    batches = jax.tree.map(lambda array: shaped(2, *array.shape, dtype=array.dtype), arguments)
    return lambda *batches: [function(*batch) for function, batch in zip(functions, batches, strict=True)], batches


def together(transform, dtype, channels, parts):
    """Several of the above as one program, which takes the compiler less time than they would apart."""
    functions, arguments = zip(*(part(transform, dtype, channels) for part in parts), strict=True)
    return lambda *arguments: jax.tree.map(lambda f, a: f(*a), functions, arguments), arguments


everything = functools.partial(together, parts=(pooling, attention, occupancy, voxels, ssim))

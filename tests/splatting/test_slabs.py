"""`render_sharded` on scenes that it draws a slab at a time."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgs
from jaxgs.splatting import slabs

COUNT, SLAB, WIDTH, HEIGHT = 240, 50, 24, 15  # the last slab is not full, and no number of bands divides the height
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    monkeypatch.setattr(slabs, "slab_size", lambda count, devices: SLAB)


def scenes():
    """Scenes of one shape, so that they share a program. The cameras look along z from near the origin."""
    rng = np.random.default_rng(0)
    spread = rng.uniform([-1, -1, 2], [1, 1, 4], (COUNT, 3))
    by_depth = spread[np.argsort(spread[:, 2])]
    shape = rng.normal(size=(COUNT, 4)), np.log(rng.uniform(0.1, 0.4, (COUNT, 3)))
    look = rng.normal(size=COUNT) - 1, rng.normal(size=(COUNT, 4, 3)) / 2
    for name, means in {
        "spread out": spread,
        "all at one depth": spread * [1, 1, 0] + [0, 0, 3],
        "at three depths": np.c_[spread[:, :2], spread[:, 2].round()],
        "all in one tile": spread * [0.02, 0.02, 1],
        "the first device's nearest": by_depth,
        "the last device's nearest": by_depth[::-1],
        "a few behind the camera, or NaN": np.where(rng.random((COUNT, 1)) < 0.1, np.nan, spread * [1, 1, -1])
        * np.where(np.arange(COUNT)[:, None] % 3, [1, 1, -1], 1),
    }.items():
        yield name, jaxgs.Gaussians(*(np.float32(array) for array in (means, *shape, *look)))


def cameras_for(views, model="pinhole"):
    viewmats = np.tile(np.eye(4, dtype=np.float32), (views, 1, 1))
    viewmats[:, 0, 3] = 0.1 * np.arange(views)
    focal = [20, 20]
    if model == "equirect":  # it looks away from the scene, which then lies across the seam
        viewmats[:, [0, 2]] *= -1
        focal = [WIDTH / (2 * np.pi), HEIGHT / np.pi]
    K = np.float32([[focal[0], 0, WIDTH / 2], [0, focal[1], HEIGHT / 2], [0, 0, 1]])
    return jaxgs.Camera(viewmats, np.tile(K, (views, 1, 1)), WIDTH, HEIGHT, model=model)


def assert_equal_up_to_rounding(got, expected, name):
    for (path, a), b in zip(jax.tree.leaves_with_path(expected), jax.tree.leaves(got), strict=True):
        assert abs(a).max() > 0 or name == "all at one depth", (name, path)
        scale = max(abs(a).max(), 1e-6)  # the variance of equal depths is nothing but rounding
        np.testing.assert_allclose(b, a, rtol=0, atol=2e-5 * scale, err_msg=f"{name}: {path}")


def with_gradients(draw):
    def loss(*arguments):
        out = draw(*arguments)
        images = [out.image, out.alpha, out.depth * out.alpha, out.features]
        if out.normals is not None:
            images += [out.normals, out.median_depth, out.depth_variance]
        # The weights are positive, or the views' gradients could cancel and leave little but rounding.
        return sum(jnp.sum(x * jnp.cos(jnp.arange(x.size).reshape(x.shape) / 50) ** 2) for x in images), out

    return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))


# With a `transmittance_min` of 0.05, a pixel that stopped in the wrong place would be far off.
@pytest.mark.parametrize(
    ("devices", "views", "model", "options"),
    [
        (4, 2, "pinhole", {"transmittance_min": 0.05, "geometry": True}),
        slow(3, 6, "equirect", {}),
        slow(4, 1, "pinhole", {"primitive": "surfel", "geometry": True}),
        slow(4, 2, "equirect", {"primitive": "ray_gaussian"}),
    ],
)
def test_values_and_gradients_equal_those_of_one_device(devices, views, model, options):
    rng = np.random.default_rng(1)
    mesh = jaxgs.make_mesh(jax.devices("cpu")[:devices], views)
    options = options | {"active": np.arange(COUNT) % 7 > 0}
    extra = {"background": rng.random((views, 3)), "features": rng.random((COUNT, 2))}
    extra |= {"probe": np.zeros((views, COUNT, 4)), "color_probe": np.zeros((views, COUNT, 3))}
    extra = jax.tree.map(np.float32, extra)

    @with_gradients
    def plain(scene, cameras, extra):
        def one(view):
            camera, own = view
            return jaxgs.render(scene, camera, features=extra["features"], **own, **options)

        return jax.lax.map(one, (cameras, {name: each for name, each in extra.items() if name != "features"}))

    @with_gradients
    def split(scene, cameras, extra):
        return jaxgs.render_sharded(scene, cameras, mesh, **extra, **options)

    with jax.default_device(jax.devices("cpu")[0]):
        for name, scene in scenes():
            arguments = scene, cameras_for(views, model), extra
            assert_equal_up_to_rounding(split(*arguments), plain(*arguments), name)


@pytest.mark.slow
def test_forward_mode_equals_that_of_one_device():
    scene, cameras = dict(scenes())["spread out"], cameras_for(2)
    mesh = jaxgs.make_mesh(jax.devices("cpu"), 2)
    options = {"autodiff": "forward", "transmittance_min": 0.05}

    def plain(scene):
        return jax.lax.map(lambda camera: jaxgs.render(scene, camera, **options).image, cameras)

    def split(scene):
        return jaxgs.render_sharded(scene, cameras, mesh, **options).image

    tangent = jax.tree.map(np.cos, scene)
    got, expected = (jax.jit(functools.partial(jax.jvp, draw))((scene,), (tangent,)) for draw in (split, plain))
    assert_equal_up_to_rounding(got, expected, "jvp")


_TEMPORARIES = """
import jax, numpy as np, jaxgs

jax.config.update("jax_num_cpu_devices", 16)
for devices in 4, 16:
    mesh = jaxgs.make_mesh(jax.devices("cpu")[:devices], devices)

    def shaped(*shape, split=()):
        return jax.ShapeDtypeStruct(shape, np.float32, sharding=jax.NamedSharding(mesh, jax.P(split)))

    rows = (3,), (4,), (3,), (), (16, 3)
    scene = jaxgs.Gaussians(*(shaped(17_000_000, *row, split=("bands", "views")) for row in rows))
    cameras = jaxgs.Camera(shaped(devices, 4, 4), shaped(devices, 3, 3), 1920, 1080)
    gradient = jax.grad(lambda scene, cameras: (jaxgs.render_sharded(scene, cameras, mesh).image ** 2).sum())
    print(jax.jit(gradient).lower(scene, cameras).compile().memory_analysis().temp_size_in_bytes)
"""


@pytest.mark.slow
def test_four_times_the_devices_need_under_half_the_memory_each():
    """It only compiles, and in another process because this one has four devices."""
    printed = subprocess.run([sys.executable, "-c", _TEMPORARIES], check=True, stdout=subprocess.PIPE).stdout
    on_four, on_sixteen = map(int, printed.split())
    assert on_sixteen < on_four / 2
    assert on_sixteen < 17_000_000 * 80  # less than the scene's splats and their gradients

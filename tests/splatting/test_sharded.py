import collections
import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgs
from jaxgs.scene import framing, synthetic
from jaxgs.splatting import make_mesh, render_sharded
from tests.present import GPU_KERNEL

COUNT, WIDTH, HEIGHT = 372, 40, 27  # no number of bands divides the height
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@functools.cache
def inputs(views):
    rng = np.random.default_rng(0)
    scene = jax.tree.map(np.array, synthetic.knot(COUNT, sh_degree=1))
    # Pairs at one depth that lie on different devices: only their order in the scene decides which is in front.
    scene.means[COUNT // 4 : COUNT // 2] = scene.means[COUNT // 2 : 3 * COUNT // 4]
    scene.means[5] = np.nan
    cameras = framing.orbit(synthetic.knot(COUNT), views, width=WIDTH, height=HEIGHT)
    cameras = jax.tree.map(lambda *each: np.stack(each), *(camera.replace(near=0.01, far=1e10) for camera in cameras))
    extra = {"background": rng.random((views, 3)), "features": rng.random((COUNT, 2))}
    extra |= {"probe": np.zeros((views, COUNT, 4)), "color_probe": np.zeros((views, COUNT, 3))}
    return scene, cameras, jax.tree.map(np.float32, extra)


def with_gradients(draw):
    def loss(*arguments):
        out = draw(*arguments)
        images = out.image, out.alpha, out.depth * out.alpha, out.features
        return sum(jnp.sum(x * jnp.cos(jnp.arange(x.size).reshape(x.shape) / 50)) for x in images), out

    return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))


@pytest.mark.parametrize(
    ("devices", "views", "options"),
    [
        (4, 2, {}),
        slow(4, 1, {}),
        slow(4, 8, {}),
        slow(3, 2, {"implementation": "xla"}),
        slow(4, 2, {"implementation": GPU_KERNEL}),
        slow(4, 6, {"primitive": "ray_gaussian", "antialias": False}),
    ],
)
def test_values_and_gradients_equal_those_of_one_device(devices, views, options):
    mesh, active = make_mesh(jax.devices("cpu")[:devices], views), np.arange(COUNT) % 7 > 0
    options = {"active": active, "antialias": True} | options

    def plain(scene, cameras, extra):
        def one(camera, own):
            return jaxgs.render(scene, camera, features=extra["features"], **own, **options)

        return jax.vmap(one)(cameras, {name: each for name, each in extra.items() if name != "features"})

    def split(scene, cameras, extra):
        return render_sharded(scene, cameras, mesh, **extra, **options)

    with jax.default_device(jax.devices("cpu")[0]):
        expected, got = (with_gradients(draw)(*inputs(views)) for draw in (plain, split))
    for (path, a), b in zip(jax.tree.leaves_with_path(expected), jax.tree.leaves(got), strict=True):
        assert abs(a).max() > 0
        np.testing.assert_allclose(b, a, rtol=0, atol=2e-5 * abs(a).max(), err_msg=str(path))
    assert got[0][0].sh.sharding.shard_shape((COUNT, 4, 3))[0] == COUNT // devices


def received(hlo, mesh):
    """The bytes that reach one device in each kind of collective."""
    total = collections.Counter()
    for shapes, kind in re.findall(r" = (.*?) (all-[\w-]+|reduce-scatter|collective-[\w-]+)\(", hlo):
        size = sum(4 * math.prod(map(int, shape.split(","))) for shape in re.findall(r"\[([\d,]+)\]", shapes))
        members = mesh.shape[{"all-to-all": "views", "all-gather": "bands", "reduce-scatter": "bands"}[kind]]
        total[kind] += size * (members - 1) // (1 if kind == "reduce-scatter" else members)
    return total


@pytest.mark.parametrize("views", [2, slow(1), slow(8)])
def test_the_bytes_exchanged_are_those_of_the_manual(views):
    scene, cameras, extra = inputs(views)
    mesh = make_mesh(jax.devices("cpu"), views)

    def loss(scene, probe):
        return jnp.sum(render_sharded(scene, cameras, mesh, probe=probe).image ** 2)

    hlo = jax.jit(jax.grad(loss, (0, 1))).lower(scene, extra["probe"]).compile().as_text()
    own_views, bands = views // math.gcd(views, 4), 4 // math.gcd(views, 4)
    most = own_views * (96 * COUNT * 3 // 4 + 12 * WIDTH * -(-HEIGHT // bands) * (bands - 1))
    depths = own_views * 4 * COUNT * 3 // 4  # their gradient is zero, which XLA may notice
    assert most - depths <= sum(received(hlo, mesh).values()) <= most, received(hlo, mesh)


def test_bad_arguments_are_named():
    scene, cameras, _ = inputs(2)
    mesh = make_mesh(jax.devices("cpu"), 2)
    for arguments, message in [
        ((scene[1:], cameras, mesh), "multiple of the 4 devices, got 371"),
        ((scene, cameras, make_mesh(jax.devices("cpu"), 4)), "multiple of 4 views, got 2"),
        ((scene, cameras, jax.sharding.Mesh(jax.devices("cpu"), "x")), "must come from"),
        ((scene, jax.tree.map(lambda x: x[0], cameras), mesh), r"viewmat must have shape \[B, 4, 4\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            render_sharded(*arguments)
    with pytest.raises(ValueError, match=r"background must have shape \[B, 3\] with B = 2"):
        render_sharded(scene, cameras, mesh, background=np.zeros((3, 3)))

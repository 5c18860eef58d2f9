"""Many channels, and gradients of only some arguments, against the dense reference."""

import functools
import re

import jax
import numpy as np
import pytest

import jaxgs
from tests.native.support import each_variant
from tests.splatting.scenes import HEIGHT, WIDTH, all_arguments, assert_close, random_projection, weighted_sum

KERNELS = ["native", "xla", pytest.param("cuda", marks=pytest.mark.slow)]


def stacked_projection(count):
    """So many faint Gaussians that every block of pixels takes more steps than its queue holds."""
    projection = random_projection("opaque", count)
    return projection.replace(opacities=np.full(count, 0.005, np.float32), conics=projection.conics / 100)


@functools.cache
def many_channels(implementation, count, channels, capacity):
    def loss(projection, features):
        options = {"implementation": implementation, "capacity": capacity}
        image, alpha = jaxgs.rasterize(projection, features, WIDTH, HEIGHT, **options)
        return weighted_sum((image, alpha)), image

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))


@each_variant
@pytest.mark.parametrize(("count", "channels", "capacity"), [(40, 16, None), (40, 83, 16), (1300, 19, None)])
def test_many_channels(implementation, count, channels, capacity):
    projection = random_projection() if count == 40 else stacked_projection(count)
    features = np.random.default_rng(0).normal(size=(count, channels)).astype(np.float32)
    got, wanted = (
        many_channels(name, count, channels, capacity)(projection, features) for name in (implementation, "reference")
    )
    assert_close(got, wanted)


@pytest.mark.parametrize("name", ["sh", "means"])
def test_the_splats_get_a_gradient_only_if_they_move(name):
    arguments = all_arguments()

    def of_one(value):
        scene = arguments["gaussians"].replace(**{name: value})
        return jaxgs.render(scene, arguments["camera"], implementation="native").image.sum()

    text = jax.jit(jax.grad(of_one)).lower(getattr(arguments["gaussians"], name)).as_text()
    (outputs,) = re.findall(r'kernel = "rasterize_backward".*?outputs = "(.*?)"', text)
    assert ("d_splats" in outputs) == (name == "means")


@pytest.mark.parametrize("implementation", [*KERNELS, pytest.param("mosaic_tpu", marks=pytest.mark.slow)])
def test_a_nan_among_many_channels_only_culls_its_gaussian(implementation):
    features = np.random.default_rng(0).normal(size=(40, 16)).astype(np.float32)
    features[[0, 17, 39], [0, 5, 15]] = np.nan
    got, wanted = (
        many_channels(name, 40, 16, None)(random_projection(), features) for name in (implementation, "reference")
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(got))
    assert_close(got, wanted)


def loss(arguments, **options):
    view = jaxgs.render(**arguments, **options)
    return weighted_sum((view.image, view.alpha, view.alpha * view.depth, view.features))


@functools.cache
def whole_gradient(channels, primitive):
    gradient = jax.grad(functools.partial(loss, implementation="reference", primitive=primitive))
    return jax.jit(gradient)(all_arguments(channels=channels))


@pytest.mark.parametrize("implementation", KERNELS)
@pytest.mark.parametrize(
    ("name", "channels", "primitive"),
    [
        ("features", 17, "gaussian"),
        ("probe", 17, "gaussian"),
        pytest.param("features", 2, "surfel", marks=pytest.mark.slow),
    ],
)
def test_the_gradient_of_one_argument(implementation, name, channels, primitive):
    def of_one(value, arguments):
        return loss(arguments | {name: value}, implementation=implementation, primitive=primitive)

    arguments = all_arguments(channels=channels)
    assert_close(jax.jit(jax.grad(of_one))(arguments[name], arguments), whole_gradient(channels, primitive)[name])

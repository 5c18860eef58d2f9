"""`autodiff="forward"` against the dense reference in float64, and against the reverse mode of the same kernels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxgs
from jaxgs.scene.gaussians import ARRAYS
from tests.native.support import each_variant
from tests.splatting.scenes import HEIGHT, WIDTH, all_arguments, assert_close, odd_camera, random_gaussians

KERNELS = ["native", *(pytest.param(name, marks=pytest.mark.slow) for name in ("cuda", "xla"))]
DRAWINGS = {"plain": {}, "geometry": {"geometry": True}, "surfels": {"geometry": True, "primitive": "surfel"}}
SCENE, CAMERA = random_gaussians(12, degree=0), odd_camera(width=19, height=11)


def outputs(arguments, **options):
    """Depths are weighted by alpha, since they are noise where it is nearly 0."""
    view = jaxgs.render(**arguments, capacity=24, **options)  # the small capacity makes several passes
    depths = [each * view.alpha for each in (view.depth, view.depth_variance, view.median_depth) if each is not None]
    return view.image, view.alpha, view.features, view.normals, depths


@functools.cache
def jvp(implementation, drawing):
    draw = functools.partial(outputs, implementation=implementation, autodiff="forward", **DRAWINGS[drawing])
    return jax.jit(lambda arguments, tangents: jax.jvp(draw, [arguments], [tangents]))


@functools.cache
def vjp(implementation, drawing):
    draw = functools.partial(outputs, implementation=implementation, **DRAWINGS[drawing])
    return jax.jit(lambda arguments, cotangents: jax.vjp(draw, arguments)[1](cotangents)[0])


def noise_like(tree, rng):
    return jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), tree)


def inner_product(a, b):
    """With the sum of the terms' sizes, which bounds its rounding."""
    terms = np.concatenate([np.ravel(np.float64(x) * y) for x, y in zip(*map(jax.tree.leaves, (a, b)), strict=True)])
    return terms.sum(), np.abs(terms).sum()


@pytest.mark.parametrize("implementation", KERNELS)
@pytest.mark.parametrize(
    "drawing",
    ["plain", pytest.param("surfels", marks=pytest.mark.slow), pytest.param("geometry", marks=pytest.mark.slow)],
)
@settings(max_examples=6, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    field=st.sampled_from([*ARRAYS, "features"]),
    bad=st.sampled_from([None, np.nan, np.inf, -np.inf]),
)
def test_jvp_agrees_with_the_reference_and_with_vjp(implementation, drawing, seed, field, bad):
    rng = np.random.default_rng(seed)
    arguments = all_arguments(random_gaussians(12, seed), channels=2)
    del arguments["probe"]
    tangents = noise_like(arguments, rng)
    if bad is not None:
        (arguments["features"] if field == "features" else getattr(arguments["gaussians"], field))[3:4] = bad

    pictures, d_pictures = jvp(implementation, drawing)(arguments, tangents)
    with jax.enable_x64():
        wanted = jvp("reference", drawing)(*jax.tree.map(np.float64, (arguments, tangents)))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(d_pictures))
    assert_close((pictures, d_pictures), wanted, 1e-3 if drawing == "surfels" else 1e-4)

    cotangents = noise_like(pictures, rng)
    forward, size = inner_product(d_pictures, cotangents)
    assert abs(forward - inner_product(tangents, vjp(implementation, drawing)(arguments, cotangents))[0]) < 1e-5 * size


@functools.cache
def jacobian(implementation):
    """Of seven numbers, which is more than a warp holds, with a Gaussian whose alpha is capped and pixels that stop."""
    scene = random_gaussians(40, degree=0)
    scene = scene.replace(opacity_logits=scene.opacity_logits + 8, log_scales=scene.log_scales + 1)
    seen = jaxgs.project(scene.means, scene.quats, scene.scales, scene.opacities, odd_camera())
    mixing = np.random.default_rng(0).normal(size=(40, 5, 7)).astype(np.float32)

    def draw(numbers):
        moves = mixing @ numbers
        moved = seen.replace(means2d=seen.means2d + moves[:, :2])
        options = {"implementation": implementation, "autodiff": "forward"}
        return jaxgs.rasterize(moved, scene.sh[:, 0] + moves[:, 2:], WIDTH, HEIGHT, **options)

    return jax.jit(jax.jacfwd(draw))


@each_variant
def test_many_tangents_in_each_variant(implementation):
    assert_close(jacobian(implementation)(jnp.zeros(7)), jacobian("reference")(jnp.zeros(7)))


@pytest.mark.slow
def test_many_tangents_in_cuda():
    assert_close(jacobian("cuda")(jnp.zeros(7)), jacobian("reference")(jnp.zeros(7)))


def image(twist, implementation=None, autodiff="forward"):
    return jaxgs.render(SCENE, CAMERA.retract(twist), implementation=implementation, autodiff=autodiff).image


TWISTS = np.float32([[0] * 6, [0.1] * 6])
TRANSFORMATIONS = {
    "linearize": lambda f: jax.vmap(jax.linearize(f, TWISTS[0])[1])(TWISTS),
    "jacfwd of vmap": lambda f: jax.jacfwd(jax.vmap(f))(TWISTS),
    "twice": lambda f: jax.jacfwd(jax.jacfwd(lambda step: f(step * TWISTS[1])))(np.float32(0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations(name):
    got, wanted = (
        jax.jit(functools.partial(TRANSFORMATIONS[name], functools.partial(image, implementation=each)))()
        for each in ("native", "reference")
    )
    assert_close(got, wanted)


def test_a_jacobian_takes_one_call_of_each_kernel():
    text = jax.jit(jax.jacfwd(functools.partial(image, implementation="native"))).lower(TWISTS[0]).as_text()
    assert text.count('kernel = "rasterize_forward"') == 1
    assert "stablehlo.while" not in text


@pytest.mark.parametrize("implementation", ["native", "xla"])
def test_the_wrong_mode_names_the_switch(implementation):
    by_default = functools.partial(image, implementation=implementation, autodiff="reverse")
    for transformed in (jax.jacfwd(by_default), lambda twist: jax.jvp(by_default, [twist], [twist])):
        with pytest.raises(TypeError, match='need autodiff="forward"'):
            jax.jit(transformed).lower(TWISTS[0])
    with pytest.raises(TypeError, match='with autodiff="forward"'):
        jax.jit(jax.grad(lambda twist: image(twist, implementation).sum())).lower(TWISTS[0])

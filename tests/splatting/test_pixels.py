"""`render(pixels=)`."""

import functools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxgs
from jaxgs.splatting import pixel_lists
from jaxgs.splatting.backends import FOR_SURFACES
from tests.splatting import lens_rays
from tests.splatting.lens_rays import CAMERAS, HEIGHT, WIDTH, hard_scene
from tests.splatting.scenes import all_arguments, assert_close, weighted_sum

pytestmark = pytest.mark.slow_for("xla")  # compiling it takes long

DRAWINGS = [("gaussian", "panorama"), ("surfel", "pinhole"), ("ray_gaussian", "distorted fisheye")]
CASES = [("native", *each) for each in DRAWINGS]
# Triton is not slow, because the slow tests run on a JAX that lacks it.
OTHERS = [name for name in FOR_SURFACES.names if name not in ("native", "reference")]
CASES += [pytest.param(name, *DRAWINGS[0], marks=[] if name == "triton" else [pytest.mark.slow]) for name in OTHERS]


def pictures(out):
    return out.image, out.alpha, out.depth * out.alpha, out.features


@functools.cache
def drawing(implementation, primitive, order=None):
    """The pictures and all gradients. With `order`, an image's pixels are listed in that order."""

    def loss(arguments):
        found = pictures(jaxgs.render(**arguments, implementation=implementation, primitive=primitive))
        if order is not None:
            found = jax.tree.map(lambda image: jax.lax.collapse(image, 0, 2)[np.array(order)], found)
        return weighted_sum(found), found

    return jax.jit(lambda arguments: jax.grad(loss, has_aux=True)(arguments)[::-1])


def spreads(count):
    """Positions as users bring them, and as they suit the arrangement least."""
    random = np.random.default_rng(0)
    anywhere = random.uniform(0, 1, (count, 2))
    beams = np.c_[anywhere[:, 0], np.round(anywhere[:, 1] * 5) / 6]
    clumps = 0.02 * anywhere + random.choice([0.1, 0.8], (count, 1))
    kinds = anywhere, beams, clumps, anywhere[:, [0, 0]], np.full((count, 2), 0.4), 1.4 * anywhere - 0.2
    return [np.float32(each * [WIDTH, HEIGHT]) for each in kinds]


@pytest.mark.parametrize(("implementation", "primitive", "lens"), CASES)
def test_all_centres_in_any_order_give_the_image_and_its_gradients(implementation, primitive, lens):
    order = np.random.default_rng(0).permutation(WIDTH * HEIGHT + 50) % (WIDTH * HEIGHT)
    pixels = np.float32(lens_rays.centres(CAMERAS[lens]).reshape(-1, 2)[order])
    arguments = all_arguments(hard_scene()[28:], CAMERAS[lens])
    got, gradients = drawing(implementation, primitive)(arguments | {"pixels": pixels})
    wanted, wanted_gradients = drawing("native", primitive, tuple(order))(arguments)
    del gradients["pixels"]
    # A position that repeats counts twice in the absolute sums, and its pixel only once.
    gradients["probe"], wanted_gradients["probe"] = gradients["probe"][:, :2], wanted_gradients["probe"][:, :2]
    assert_close(got, wanted, 1e-4)
    assert_close(gradients, wanted_gradients, 3e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("primitive", "lens"), DRAWINGS)
def test_any_spread_of_positions_matches_the_reference(primitive, lens):
    """The reference has no bounds, so the arrangement cannot mislead it."""
    for pixels in spreads(500):
        arguments = all_arguments(hard_scene()[28:], CAMERAS[lens]) | {"pixels": pixels}
        got, wanted = (drawing(name, primitive)(arguments) for name in ("native", "reference"))
        assert_close(got, wanted, 3e-4)


@pytest.mark.slow
def test_positions_between_centres_match_rays_in_float64():
    scene, camera, pixels = hard_scene(), CAMERAS["rolling fisheye"], spreads(500)[0]
    got = drawing("native", "ray_gaussian")(all_arguments(scene[28:], camera) | {"pixels": pixels})[0][1]
    alphas = np.array([alpha for _, alpha, _ in lens_rays.layers(scene[28:], camera, np.float64(pixels))])
    np.testing.assert_allclose(got, 1 - np.prod(1 - np.where(alphas >= 1 / 255, alphas, 0), axis=0), atol=2e-4)


@pytest.mark.parametrize(("primitive", "lens"), DRAWINGS)
def test_a_position_with_no_ray_shows_the_background_and_gives_no_gradient(primitive, lens):
    bad = [[np.nan, 3], [3, np.inf], [-0.01, 3], [WIDTH, 3], [3, -np.inf], [1e30, 1e30]]
    bad += [[0.5, 0.5]] * (primitive == "ray_gaussian")  # past the fold
    arguments = all_arguments(hard_scene()[28:], CAMERAS[lens]) | {"pixels": np.resize(np.float32(bad), (500, 2))}
    (image, *others), gradients = drawing("native", primitive)(arguments)
    assert (image == arguments["background"][None]).all()
    del gradients["background"]
    assert not any(np.any(leaf) for leaf in jax.tree.leaves((others, gradients)))


@pytest.mark.slow
@pytest.mark.parametrize(("primitive", "lens"), [DRAWINGS[0], ("ray_gaussian", "distorted")])
def test_the_positions_gradient_passes_finite_differences(x64, primitive, lens):
    scene, camera = jax.tree.map(np.float64, (hard_scene()[28:], CAMERAS[lens]))
    options = {"primitive": primitive, "implementation": "reference", "alpha_min": 0, "transmittance_min": 0}
    draw = jax.jit(lambda pixels: jaxgs.render(scene, camera, pixels=pixels, **options).image)
    check_grads(draw, [np.float64(spreads(20)[0])], 1, ["rev"], eps=1e-7)


def test_few_positions_batches_and_forward_mode():
    scene, camera, pixels = hard_scene(), CAMERAS["pinhole"], spreads(6)[0]
    colors = np.float32(np.arange(18).reshape(6, 3) / 18)

    def draw(pixels, background, **options):
        return jaxgs.render(scene, camera, pixels=pixels, background=background, geometry=True, **options)

    together = draw(pixels, colors)
    assert together.normals.shape == (6, 3) and together.median_depth.shape == (6,)
    assert_close(jax.vmap(draw)(pixels[:, None], colors[:, None]).image[:, 0], together.image, 1e-6)
    assert draw(pixels[:0], None).image.shape == (0, 3)
    forward = jax.jit(jax.jacfwd(lambda pixels: draw(pixels, colors, autodiff="forward").image.sum()))(pixels)
    assert_close(forward, jax.jit(jax.grad(lambda pixels: draw(pixels, colors).image.sum()))(pixels))


@pytest.mark.parametrize("in_beams", [False, True])
def test_a_small_gaussian_reaches_few_pixels_of_the_made_up_image(in_beams):
    camera = CAMERAS["pinhole"].resized(1920, 1080)
    random = np.random.default_rng(0)
    pixels, centres = (np.float32(random.uniform(0, [1920, 1080], (count, 2))) for count in (20_000, 100))
    bounds = np.float32(np.c_[centres, np.tile([-0.08, 0, -0.08, 0], (100, 1))])  # 10 pixels in radius
    if in_beams:  # one beam after another, and each is longer than a band
        pixels = np.float32(np.mgrid[50:1080:108, 0:1920:0.96][::-1].reshape(2, -1).T)

    @jax.jit
    def among(pixels):
        arrangement = pixel_lists.arrange(pixels, camera, *pixel_lists.made_up_size(len(pixels), camera))
        return pixel_lists.bounds_among(arrangement.lookup, bounds, 1 / 255)

    _, _, xx, _, yy, log2_opacity = np.float64(among(pixels)).T
    assert (np.pi / np.sqrt(xx * yy))[log2_opacity > -np.inf].mean() < (200 if in_beams else 64)  # of 20,000


@pytest.mark.parametrize("count", [0, 1, 5, 10_000, 2**26])
@pytest.mark.parametrize("size", [(1, 32768), (32768, 1), (640, 480)])
def test_the_made_up_image_holds_the_positions_and_few_more(count, size):
    width, height = pixel_lists.made_up_size(count, CAMERAS["pinhole"].replace(width=size[0], height=size[1]))
    assert count <= width * height <= 2 * count + 4 and max(width, height) <= 32768


def test_bad_arguments_are_named():
    draw = functools.partial(jaxgs.render, hard_scene(), CAMERAS["pinhole"])
    with pytest.raises(ValueError, match=r"pixels must have shape \[P, 2\]"):
        draw(pixels=np.zeros((4, 3), "f"))
    with pytest.raises(ValueError, match=r"background must have shape \[3\] or \[4, 3\]"):
        draw(pixels=np.zeros((4, 2), "f"), background=np.zeros((HEIGHT, WIDTH, 3), "f"))
    with pytest.raises(ValueError, match="the number of pixels"):
        draw(pixels=np.broadcast_to(np.float32(0), (2**26 + 1, 2)))

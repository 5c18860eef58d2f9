import functools

import jax
import numpy as np
import pytest

import jaxgs
from jaxgs.splatting.weights.backends import BACKENDS
from tests.splatting import lens_rays, rays
from tests.splatting.scenes import HEIGHT, WIDTH, assert_close, odd_camera, random_gaussians

kernels = pytest.mark.parametrize("implementation", [each.name for each in BACKENDS if not each.is_reference])


def images(channels):
    return np.random.default_rng(0).normal(size=(HEIGHT, WIDTH, channels)).astype(np.float32)


@functools.cache
def opaque_scene():
    """Pixels stop early, depths tie, and some Gaussians are broken or behind the camera."""
    scene = random_gaussians(120)
    scene.opacity_logits[:] += 3
    scene.means[:] *= np.float32([[0.3, 1, 1]])
    scene.log_scales[:] -= 0.4
    scene.means[1], scene.means[2, 0], scene.means[3], scene.quats[4] = scene.means[0], np.nan, (0, 0, -9), 0
    return scene


def weights_of(scene, camera, **options):
    """`[H,W,N]`, from `render`: the image of a feature that only one Gaussian has is its weight."""
    one_each = np.eye(scene.count, dtype=np.float32)
    return np.asarray(jaxgs.render(scene, camera, features=one_each, implementation="reference", **options).features)


def assert_fits(found, weights, values):
    assert_close((found.total, found.peak), (weights.sum(axis=(0, 1)), weights.max(axis=(0, 1))))
    assert_close(found.lifted, None if values is None else np.einsum("hwn,hwf->nf", weights, np.nan_to_num(values)))
    top = np.asarray(found.top)
    assert top.dtype == np.int32 and ((top == -1) == (weights.max(axis=2) == 0)).all()
    np.testing.assert_allclose(np.take_along_axis(weights, top[..., None], 2)[..., 0], weights.max(axis=2), rtol=1e-4)


@pytest.mark.parametrize("implementation", BACKENDS.names)
def test_it_has_the_weights_that_render_blends_with(implementation):
    scene, values, active = opaque_scene(), images(5), np.arange(120) % 7 != 6
    values[10, 20, 1] = np.nan
    found = jaxgs.contributions(
        scene, odd_camera(), values=values, active=active, capacity=64, implementation=implementation
    )
    weights = weights_of(scene, odd_camera(), active=active)
    assert (weights.max(axis=2) == 0).any() and weights.sum(axis=2).max() > 0.9999
    assert_fits(found, weights, values)


@pytest.mark.slow
@kernels
@pytest.mark.parametrize(
    ("channels", "model", "options"),
    [(None, "fisheye", {"antialias": True}), (35, "ortho", {"alpha_min": 0.05, "transmittance_min": 0.1})],
)
def test_options_and_any_number_of_channels(implementation, channels, model, options):
    scene, values = opaque_scene(), channels and images(channels)
    found = jaxgs.contributions(scene, odd_camera(model), values=values, implementation=implementation, **options)
    assert_fits(found, weights_of(scene, odd_camera(model), **options), values)


def traced_weights(layers, count):
    """`[H,W,N]`, from a ray tracer's layers: each Gaussian has a colour channel of its own."""
    return rays.composite(layers, np.eye(count), np.zeros((count, 3)))["image"]


@pytest.mark.parametrize(
    ("implementation", "lens"),
    [
        ("native", "distorted fisheye"),
        *(pytest.param(name, "rolling panorama", marks=pytest.mark.slow) for name in BACKENDS.names),
        pytest.param("native", "pinhole", marks=pytest.mark.slow),
    ],
)
def test_ray_gaussians_have_the_weights_of_a_ray_tracer(implementation, lens):
    scene, camera = lens_rays.hard_scene(), lens_rays.CAMERAS[lens]
    values = np.random.default_rng(0).normal(size=(camera.height, camera.width, 2)).astype(np.float32)
    found = jaxgs.contributions(scene, camera, values=values, capacity=64, implementation=implementation)
    assert_fits(found, traced_weights(lens_rays.layers(scene, camera, lens_rays.centres(camera)), scene.count), values)


@pytest.mark.slow
@kernels
def test_surfels_have_the_weights_of_a_ray_tracer(implementation):
    scene, camera, values = random_gaussians(), odd_camera(), images(1)
    found = jaxgs.contributions(scene, camera, values=values, primitive="surfel", implementation=implementation)
    assert_fits(found, traced_weights(rays.surfel_layers(scene, camera), scene.count), values)


def test_a_camera_that_the_primitive_cannot_take_is_refused():
    with pytest.raises(ValueError, match="needs an undistorted pinhole"):
        jaxgs.contributions(random_gaussians().replace(primitive="surfel"), odd_camera("fisheye"))


@pytest.mark.slow
@kernels
def test_under_vmap_and_grad(implementation):
    scene, cameras = opaque_scene(), [odd_camera(angle=angle) for angle in (0.3, 0.6)]

    def loss(scene, camera):
        found = jaxgs.contributions(scene, camera, values=images(1) > 0, implementation=implementation)
        return found.total.sum() + found.lifted.sum(), found

    gradients, found = jax.jit(jax.vmap(jax.grad(loss, has_aux=True), (None, 0)))(scene, jaxgs.Camera.stack(cameras))
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients))
    assert_fits(jax.tree.map(lambda x: x[1], found), weights_of(scene, cameras[1]), np.float32(images(1) > 0))


@pytest.mark.parametrize("primitive", ["gaussian", "ray_gaussian"])
def test_an_empty_scene_and_values_of_another_size(primitive):
    found = jaxgs.contributions(random_gaussians(0), odd_camera(), values=images(2), primitive=primitive)
    assert (np.asarray(found.top) == -1).all() and found.total.shape == (0,) and found.lifted.shape == (0, 2)
    with pytest.raises(ValueError, match=r"values must have shape \[21, 37, F\]"):
        jaxgs.contributions(random_gaussians(), odd_camera(), values=images(2)[1:])


@pytest.mark.optimized
@pytest.mark.slow
def test_on_a_real_scene_totals_are_the_gradient_of_a_feature(data):
    scene, known = jaxgs.load(data / "scenes/garden.ply"), np.load(data / "renders/garden.npz")
    camera = jaxgs.Camera(np.float32(known["viewmat"]), np.float32(known["K"]), *known["alpha"].shape[::-1])
    gradient = jax.grad(lambda ones: jaxgs.render(scene, camera, features=ones).features.sum())
    assert_close(jaxgs.contributions(scene, camera).total, gradient(np.ones((scene.count, 1), np.float32))[:, 0])

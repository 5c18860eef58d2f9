import functools

import jax
import numpy as np
import pytest
from jax.sharding import PartitionSpec as P
from skimage import metrics

from jaxgs import train
from jaxgs.losses.similarity.api import ssim_and_l1
from jaxgs.losses.similarity.backends import BACKENDS
from jaxgs.losses.similarity.mix import Weights

SHAPE = (171, 47, 3)  # three strips of each kernel, and rows that fill no whole vector


def pair(shape=SHAPE):
    rng = np.random.default_rng(0)
    image = rng.random(shape) * np.linspace(0, 1, shape[0])[:, None, None]
    return np.float32(image), np.float32(np.clip(image + 0.1 * rng.normal(size=shape), 0, 1))


def skimage_ssim(image, photo):
    settings = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "data_range": 1}
    return metrics.structural_similarity(np.float64(image), np.float64(photo), channel_axis=2, **settings)


@pytest.mark.parametrize("implementation", [each.name for each in BACKENDS if not each.is_reference])
@pytest.mark.parametrize("shape", [SHAPE, (11, 11, 1)])
def test_ssim_and_both_gradients_match_scikit_image(implementation, shape):
    image, photo = pair(shape)
    ssim = functools.partial(train.ssim, implementation=implementation)
    value, gradients = jax.jit(jax.value_and_grad(lambda *both: 3 * ssim(*both), (0, 1)))(image, photo)
    np.testing.assert_allclose([value / 3, ssim(image, photo)], skimage_ssim(image, photo), atol=2e-6)
    rng = np.random.default_rng(1)
    for _ in range(3):
        steps = 1e-6 * rng.normal(size=(2, *shape))
        expected = (
            3
            * (skimage_ssim(*(np.array([image, photo]) + steps)) - skimage_ssim(*(np.array([image, photo]) - steps)))
            / 2
        )
        np.testing.assert_allclose(np.sum(steps * np.array(gradients)), expected, rtol=1e-3)


@pytest.mark.parametrize("implementation", [each.name for each in BACKENDS if each.platform])
def test_the_kernels_agree_on_every_pixels_gradient(implementation):
    kernel, xla = (jax.grad(train.ssim)(*pair(), implementation=name) for name in (implementation, "xla"))
    np.testing.assert_allclose(kernel, xla, atol=1e-4 * abs(xla).max())


def test_l1_psnr_and_their_mix():
    image, photo = pair()
    np.testing.assert_allclose(train.psnr(image, photo), metrics.peak_signal_noise_ratio(photo, image), rtol=1e-5)
    mixed = 0.8 * abs(image - photo).mean() + 0.2 * (1 - skimage_ssim(image, photo))
    np.testing.assert_allclose(train.photometric_loss(image, photo), mixed, rtol=1e-5)
    assert not jax.grad(train.l1)(image, image).any()


def test_the_loss_works_under_vmap_and_shard_map():
    image, photo = pair((12, 13, 3))
    images, gradient = np.stack([image, image[::-1]]), jax.grad(train.photometric_loss)
    batched = jax.vmap(lambda image: gradient(image, photo))
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("views",))
    sharded = jax.jit(jax.shard_map(batched, mesh=mesh, in_specs=P("views"), out_specs=P("views")))(images)
    np.testing.assert_allclose(sharded, [jax.jit(gradient)(image, photo) for image in images], atol=1e-8)


def test_float64_stays_float64(x64):
    image, photo = map(np.float64, pair((11, 11, 1)))
    np.testing.assert_allclose(train.ssim(image, photo), skimage_ssim(image, photo), rtol=1e-12)


def test_a_photo_is_laid_over_the_background():
    photo = np.uint8([[[255, 0, 51, 255], [255, 0, 51, 51]]])
    np.testing.assert_allclose(train.over(photo, [0, 1, 0.5]), [[[1, 0, 0.2], [0.2, 0.8, 0.44]]], atol=1e-6)


def test_bad_images_are_refused():
    image, photo = pair()
    with pytest.raises(TypeError, match="photo must hold floats"):
        train.l1(image, np.uint8(photo))
    with pytest.raises(ValueError, match="photo must have shape"):
        train.psnr(image, photo[1:])
    with pytest.raises(ValueError, match="at least 11 by 11"):
        train.ssim(image[:10], photo[:10])


def test_ssim_refuses_an_image_with_no_channels():
    with pytest.raises(ValueError, match="at least one channel"):
        train.ssim(np.ones((11, 11, 0)), np.ones((11, 11, 0)))


@pytest.mark.parametrize("implementation", BACKENDS.names)
def test_one_sweep_gives_ssim_and_l1_of_a_uint8_photo(implementation):
    image, photo = pair((83, 24, 3))  # two strips down and across
    photo = np.uint8(255 * photo)
    image[:5], photo[:5] = 1, 255  # L1 has no gradient where white meets white

    def apart(image):
        colors = np.float32(photo / 255)
        return 0.7 * train.l1(image, colors) - 0.3 * train.ssim(image, colors, implementation="xla")

    together = functools.partial(ssim_and_l1, photo=photo, weights=Weights(-0.3, 0.7), implementation=implementation)
    (value, gradient), (expected, d_expected) = (jax.jit(jax.value_and_grad(each))(image) for each in (together, apart))
    np.testing.assert_allclose([value, together(image)], expected, atol=2e-6)
    np.testing.assert_allclose(gradient, d_expected, atol=1e-4 * abs(d_expected).max())

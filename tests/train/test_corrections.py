"""Masks, exposure and depth in the loss and in the scores."""

import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates, minimum_filter
from skimage.metrics import structural_similarity

import jaxgs
from jaxgs import train
from jaxgs.io import View, pictures
from tests.train import scenes

RANDOM = np.random.default_rng(0)
IMAGE, DEPTH = RANDOM.random((24, 32, 3), np.float32), 1 + RANDOM.random((24, 32), np.float32)
CAMERA = jaxgs.Camera(np.eye(4, dtype="f4"), np.float32([[20, 0, 16], [0, 20, 12], [0, 0, 1]]), 32, 24)


def scikit_map(image, photo):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 2}
    return structural_similarity(np.float64(image), np.float64(photo), full=True, **options)[1]


def test_the_ssim_map_is_scikit_images():
    photo = np.float32(IMAGE + 0.3 * np.roll(IMAGE, 1, 0)) / 1.3
    np.testing.assert_allclose(train.ssim(IMAGE, photo, as_map=True), scikit_map(IMAGE, photo)[5:-5, 5:-5], atol=1e-5)


def test_scores_leave_out_what_is_masked_and_can_correct_colours():
    _, camera, photo, _ = scenes.dataset().views[0]
    mask, spoiled = np.ones((32, 32), bool), pictures.to_uint8(photo / 255 * [0.7, 0.8, 0.6] + 0.1)
    mask[3:9, 20:28], spoiled[3:9, 20:28] = False, 255
    (score,) = train.evaluate(scenes.blobs(), [View("", camera, spoiled, {"mask": mask})], correct_colors=True)
    assert score.psnr == pytest.approx(-10 * np.log10(np.mean((score.image - spoiled / 255)[mask] ** 2)), abs=1e-3)
    whole = minimum_filter(mask, 11, mode="constant")
    assert score.ssim == pytest.approx(scikit_map(score.image, spoiled / 255)[whole].mean(), abs=1e-4)
    assert score.psnr < 25 and score.corrected[0] > 50 and score.corrected[1] > 0.999


@pytest.mark.parametrize("mask", [np.ones((32, 32), np.uint8), np.ones((32, 31), bool), np.zeros((32, 32), bool)])
def test_a_mask_that_cannot_be_scored_is_refused(mask):
    with pytest.raises(ValueError, match=r"00.png: its mask (must be bool \[32, 32\]|leaves nothing)"):
        next(train.evaluate(scenes.blobs(), [scenes.dataset().views[0]._replace(targets={"mask": mask})]))


def test_a_terms_mask_adds_to_the_views():
    class Left(train.Term):
        def targets(self, view):
            return {"mask": np.indices((32, 32))[1] < 16}

    view = scenes.dataset().views[0]._replace(targets={"mask": np.indices((32, 32))[0] < 16})
    assert train.Batches([view], train.Config(train.Classic(1, 1), terms=[Left()]))[0].targets["mask"].sum() == 256


def test_a_gain_leaves_a_transparent_photos_background_alone():
    alpha, background = np.float32(DEPTH > 1.7), np.float32([0.9, 0.5, 0.1])
    drawn = jaxgs.Rendering(np.where(alpha[..., None], IMAGE / 2, background[None, None]), alpha, DEPTH, None, None)
    batch = train.Batch(0, CAMERA, pictures.to_uint8(np.dstack([IMAGE, alpha])), background)
    parameters = {"gain": train.Parameters(per_view=np.log(np.float32([2, 2, 2])))}
    config = train.Config(train.Classic(1, 1), terms=[train.Gain()])
    assert train.objective._view_loss(config, parameters, {}, drawn, batch, 1)[0] < 1e-3


def test_a_masked_pixel_has_no_say_in_where_a_run_starts():
    dataset, mask = train.Frame.of(scenes.dataset()).enter(scenes.dataset()), np.indices((32, 32))[0] > 9

    def start(color, points):
        photos = (np.where(mask[..., None], view.photo, np.uint8(color)) for view in dataset.views)
        views = [View(*view[:2], photo, {"mask": mask}) for view, photo in zip(dataset.views, photos, strict=True)]
        return train.initial_gaussians(dataset.replace(views=tuple(views), points=points), 400, sh_degree=0)

    for points in (dataset.points[:3], dataset.points[:0]):
        np.testing.assert_array_equal(start([255, 0, 0], points).means, start([0, 0, 0], points).means)


def test_a_gain_is_not_blamed_for_what_the_photo_clipped():
    photo = pictures.to_uint8(IMAGE * [2, 1, 0.5])
    found = train.Gain().image(
        train.Parameters(per_view=np.log(np.float32([2, 1, 0.5]))), IMAGE, train.Batch(0, CAMERA, photo, None)
    )
    np.testing.assert_allclose(found, photo / 255, atol=0.51 / 255)


def test_the_grid_is_sampled_trilinearly_at_each_pixels_place_and_brightness():
    grid = RANDOM.normal(0, 0.2, (4, 3, 8, 8)).astype(np.float32)
    y, x = np.indices((24, 32)) + 0.5
    places = [3 * IMAGE @ [0.299, 0.587, 0.114], 7 * y / 24, 7 * x / 32]
    expected = IMAGE * np.exp(np.stack([map_coordinates(grid[:, c], places, order=1) for c in range(3)], axis=2))
    found = jax.jit(train.BilateralGrid().image)(train.Parameters(per_view=grid), IMAGE, None)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def depth_loss(term, depth, /, **targets):
    def loss(depth):
        drawn = jaxgs.Rendering(None, jax.numpy.ones_like(depth), depth, None, None)
        return term.loss(None, drawn, train.Batch(0, CAMERA, None, None, targets)) / term.weight

    return jax.jit(jax.value_and_grad(loss))(depth)


@pytest.mark.parametrize("kind", ["metric", "relative", "inverse"])
def test_depth_losses_equal_numpys_where_the_depth_is_known(kind):
    noisy, mask = DEPTH + RANDOM.normal(0, 0.1, DEPTH.shape).astype("f4"), IMAGE[..., 1] > 0.2
    target = {"metric": noisy, "relative": 7 * noisy - 20, "inverse": 7 / noisy + 3}[kind]
    target = np.where(IMAGE[..., 0] > 0.2, target, np.float32(np.nan))
    known = mask & ~np.isnan(target)
    correlation = np.corrcoef((1 / DEPTH if kind == "inverse" else DEPTH)[known], target[known])[0, 1]
    loss, gradient = depth_loss(train.Depth(kind), DEPTH, depth=target, mask=mask)
    assert loss == pytest.approx(
        np.mean(abs(DEPTH / target - 1)[known]) if kind == "metric" else 1 - correlation, abs=1e-5
    )
    np.testing.assert_array_equal(gradient != 0, known)
    loss, gradient = depth_loss(train.Depth(kind), DEPTH, depth=np.full_like(DEPTH, np.nan))
    assert loss == 0 and not gradient.any()


def test_points_hold_the_depth_of_their_pixel_unless_they_are_hidden():
    term = train.PointDepth(np.array([[0.05, 0.05, 2], [0.1, 0.1, 4], [0, 0, -1], [50, 0, 1]]))
    targets = term.targets(View("", CAMERA, IMAGE))
    loss, gradient = depth_loss(term, np.full_like(DEPTH, 2.2), **targets)
    assert loss == pytest.approx(0.1 * np.log(2), rel=1e-4)
    assert np.argwhere(gradient).tolist() == [[12, 16]] and gradient[12, 16] > 0


@pytest.mark.optimized
@pytest.mark.slow
def test_gains_find_each_photos_exposure(tmp_path):
    gains = np.random.default_rng(1).uniform(-0.3, 0.3, (scenes.VIEWS, 3))
    views = [
        view._replace(photo=pictures.to_uint8(view.photo / 255 * np.exp(gain)))
        for view, gain in zip(scenes.dataset().views, gains, strict=True)
    ]
    dataset = scenes.dataset().replace(views=tuple(views))
    run = train.Run(dataset, tmp_path, steps=600, max_gaussians=300, sh_degree=0, test_every=0, exposure="gain")
    run.train()
    np.testing.assert_allclose(run.state.parameters()["gain"].per_view, gains - gains.mean(axis=0), atol=0.05)

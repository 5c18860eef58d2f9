"""What the shared tests of rendering are too small or too tame to reach."""

import functools

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxgs
from jaxgs.splatting.compositing import Thresholds
from tests.native import support
from tests.native.support import each_variant
from tests.splatting import lists
from tests.splatting.scenes import ANY_FLOAT, assert_close, weighted_sum


@each_variant
def test_capacity_changes_no_value(implementation):
    scene = support.scene()
    chex.assert_trees_all_equal(support.render(*scene, capacity=1000), support.render(*scene))


@functools.partial(jax.jit, static_argnames="capacity")
def _at_pixels(gaussians, camera, pixels, capacity=None):
    def loss(gaussians, pixels):
        out = jaxgs.render(gaussians, camera, pixels=pixels, capacity=capacity, implementation="native")
        return weighted_sum((out.image, out.depth * out.alpha)), out

    return jax.grad(loss, (0, 1), has_aux=True)(gaussians, pixels)


@pytest.mark.slow
@each_variant
def test_sparse_pixels_of_small_gaussians_match_the_image_in_any_number_of_passes(implementation):
    """Most of these Gaussians lie between the positions, and the lookup drops them."""
    gaussians, camera, _ = support.scene()
    gaussians = gaussians.replace(log_scales=gaussians.log_scales - 1)
    x, y = np.random.default_rng(0).integers(0, [camera.width, camera.height], (1500, 2)).T
    pixels = np.float32(np.c_[x, y] + 0.5)
    gradients, out = _at_pixels(gaussians, camera, pixels)
    whole = jaxgs.render(gaussians, camera, implementation="native")
    assert whole.alpha.mean() > 0.1 and np.any(gradients[1])
    assert_close((out.image, out.depth), (whole.image[y, x], whole.depth[y, x]), 1e-5)
    chex.assert_trees_all_equal(_at_pixels(gaussians, camera, pixels, capacity=300), (gradients, out))


@pytest.mark.slow
@each_variant
def test_a_large_scene_matches_xla(implementation):
    gaussians, camera, probe = support.scene()
    projection = jaxgs.project(gaussians.means, gaussians.quats, gaussians.scales, gaussians.opacities, camera)

    def gradients(name):
        def loss(projection, features, probe):
            # With thresholds, rounding would decide a few of these millions of terms.
            options = {"probe": probe, "alpha_min": 1e-9, "transmittance_min": 1e-9, "implementation": name}
            return weighted_sum(jaxgs.rasterize(projection, features, camera.width, camera.height, **options))

        return jax.jit(jax.grad(loss, (0, 1, 2)))(projection, gaussians.sh[:, 0], probe)

    assert_close(gradients(implementation), gradients("xla"))


@each_variant
@pytest.mark.parametrize(
    ("thresholds", "lengths", "side", "channels", "opaque"),
    [
        (Thresholds(alpha_min=1 / 255, transmittance_min=1e-4), [0, 5, 123, 300, 32], 16, 11, {3: 60}),
        (support.CLIPPED, [115, *[64] * 16, *range(3, 12)], 8, 4, {t: max(17 - t, 0) for t in range(1, 26)}),
        (support.CLIPPED._replace(tile_transmittance_min=0.0), [3, 0, 70], 64, 3, {}),
    ],
)
def test_the_compositor_matches_a_plain_loop(implementation, thresholds, lengths, side, channels, opaque):
    work = lists.make_work(lengths, side, channels, opaque)
    image, after, _, before, behind, sums = lists.there_and_back(thresholds, *work)
    got = support.there_and_back(thresholds, *work)
    assert_close([*got[:4], *np.asarray(got[4]).T], [image, after, before, behind, *(1 + sums.T)])


@each_variant
@given(
    arrays(np.int32, 49, elements=st.integers(-(2**31), 2**31 - 1) | st.integers(-2, 130)),
    arrays(np.float32, (2, 64), elements=ANY_FLOAT),
)
def test_any_lists_and_coordinates(implementation, indices, coords):
    tiles, *others = lists.make_work([20, 20], 8, 4)
    tiles.coords[0] = coords
    tiles = tiles._replace(ids=indices[:43], starts=indices[43:45], ends=indices[45:47], order=indices[47:])
    after = np.asarray(support.there_and_back(support.CLIPPED, tiles, *others)[1])
    assert ((after >= 0) & (after <= others[2])).all()

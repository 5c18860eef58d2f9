"""Every kernel against the dense reference, in values and gradients."""

import jax
import numpy as np
import pytest

import jaxgs
from tests.splatting.scenes import (
    IMPLEMENTATIONS,
    KERNELS,
    all_arguments,
    assert_close,
    odd_camera,
    random_gaussians,
    render_and_grad,
)


def assert_matches_reference(implementation, arguments, capacity=None, **options):
    got = render_and_grad(implementation, **({"capacity": capacity} if capacity else {}), **options)(arguments)
    assert_close(got, render_and_grad("reference", **options)(arguments))
    return got[0]


def scene_of(kind):
    """Scenes of one shape, so that they share a compiled program."""
    gaussians = random_gaussians(seed=len(kind))
    if kind == "opaque":  # every pixel stops early, and alpha is capped in places
        return gaussians.replace(log_scales=gaussians.log_scales + 2, opacity_logits=gaussians.opacity_logits + 9)
    if kind == "corner":  # most tiles are empty
        return gaussians.replace(means=0.1 * gaussians.means + 0.6, log_scales=gaussians.log_scales - 1)
    if kind == "needles":  # most tiles of each box are culled
        return gaussians.replace(log_scales=np.tile(np.float32([0, -5, -5]), (gaussians.count, 1)))
    if kind == "ties":
        return gaussians.replace(means=gaussians.means[np.arange(gaussians.count) % 3])
    return gaussians


@pytest.mark.parametrize("kind", ["random", "opaque", "corner", "needles", "ties"])
@pytest.mark.parametrize("capacity", [None, 16])
@pytest.mark.parametrize("implementation", KERNELS)
def test_matches_reference(implementation, capacity, kind):
    out = assert_matches_reference(implementation, all_arguments(scene_of(kind)), capacity)
    assert out.alpha.max() > 0.9
    if kind == "opaque":
        assert out.alpha.min() > 1 - 1e-4
    if kind == "corner":
        assert (out.alpha[:, :16] == 0).all()


@pytest.mark.parametrize("capacity", [1, 100, 2**20])
def test_any_capacity(capacity):
    assert_matches_reference("xla", all_arguments(), capacity)


@pytest.mark.parametrize("implementation", KERNELS)
def test_many_channels_one_column_and_no_thresholds(implementation):
    """So many opaque layers that T would underflow, which the backward pass must survive."""
    gaussians = scene_of("opaque")
    gaussians = gaussians.replace(log_scales=gaussians.log_scales + 3)
    arguments = all_arguments(gaussians, odd_camera(width=1, height=19), channels=13)
    out = assert_matches_reference(implementation, arguments, alpha_min=0.0, transmittance_min=0.0)
    assert np.isinf(out.radii).all()


def flat_projection(means2d, conics, depths, opacities):
    fields = (means2d, conics, depths, opacities, np.ones((len(depths), 2)))
    return jaxgs.Projection(*(np.asarray(field, np.float32) for field in fields))


def rasterize_and_grad(implementation, projection, features, cotangent):
    def loss(projection, features):
        image, _ = jaxgs.rasterize(projection, features, *cotangent.shape[1::-1], implementation=implementation)
        return (image * cotangent).sum(), image

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(projection, features)[::-1]


@pytest.mark.parametrize("implementation", KERNELS)
def test_almost_hidden_gaussians_one_by_one(implementation):
    rng, count = np.random.default_rng(0), 30
    projection = flat_projection(
        rng.uniform(2, 6, (count, 2)),
        np.tile([0.004, 0.001, 0.003], (count, 1)),
        np.arange(count),
        [0.27] * count,
    )
    features = np.linspace(3, 1, count, dtype=np.float32)[:, None] ** 2
    cotangent = rng.uniform(0.5, 1, (8, 8, 1)).astype(np.float32)
    _, (got, got_features) = rasterize_and_grad(implementation, projection, features, cotangent)
    with jax.enable_x64():
        wide = jax.tree.map(np.float64, (projection, features, cotangent))
        _, (wanted, wanted_features) = rasterize_and_grad("reference", *wide)
    assert 0 < np.asarray(wanted_features)[-1, 0] < 1e-3 * np.asarray(wanted_features)[0, 0]
    np.testing.assert_allclose(got_features, wanted_features, rtol=1e-4)
    np.testing.assert_allclose(got.opacities, wanted.opacities, rtol=1e-4)
    for field in ("means2d", "conics"):
        a, b = np.asarray(getattr(got, field)), np.asarray(getattr(wanted, field))
        assert (np.linalg.norm(a - b, axis=1) < 1e-4 * np.linalg.norm(b, axis=1)).all()


@pytest.mark.parametrize("implementation", KERNELS)
def test_one_tile_holds_50000_gaussians(implementation):
    """They are small and faint, so the last ones still show."""
    rng, count = np.random.default_rng(0), 50_000
    projection = flat_projection(
        rng.integers(0, 8, (count, 2)) + rng.uniform(0.4, 0.6, (count, 2)),
        np.tile([3.0, 0.0, 3.0], (count, 1)),
        rng.uniform(1, 2, count),
        rng.uniform(0.005, 0.007, count),
    )
    features = rng.uniform(size=(count, 1)).astype(np.float32)
    cotangent = rng.uniform(0.5, 1, (8, 8, 1)).astype(np.float32)
    got = rasterize_and_grad(implementation, projection, features, cotangent)
    assert (got[1][1] > 0).all()

    # Each Gaussian reaches one pixel, so the answer is a running product for each pixel.
    pixel, offset = np.divmod(projection.means2d.astype(np.float64), 1)
    alpha = projection.opacities * np.exp(-1.5 * ((offset - 0.5) ** 2).sum(axis=1))
    image, gradient, transmittance = np.zeros((8, 8, 1)), np.zeros((count, 1)), np.ones((8, 8))
    for i in np.argsort(projection.depths, kind="stable"):
        at = int(pixel[i, 1]), int(pixel[i, 0])
        image[at] += alpha[i] * transmittance[at] * features[i]
        gradient[i] = alpha[i] * transmittance[at] * cotangent[at]
        transmittance[at] *= 1 - alpha[i]
    assert_close((got[0], got[1][1]), (image, gradient))


@pytest.mark.parametrize("implementation", KERNELS)
def test_edited_projections_are_drawn_in_full(implementation):
    """Conics that are indefinite, flat or all but singular reach further than their radii say."""
    projection = flat_projection(
        [[10, 9], [-50, 5], [20, 10], [30, 4], [5, 5]],
        [[0.02, 0.1, 0.02], [0, 0, 0], [1, 0.99999, 1], [-1, 0, 0.5], [0.01, 0, 0.01]],
        [0.0, -1.0, -0.0, 3.0, -2.0],
        [0.001, 0.2, 0.7, 0.002, 1.5],
    )
    features = np.arange(10, dtype=np.float32).reshape(5, 2)
    cotangent = np.random.default_rng(0).normal(size=(21, 37, 2)).astype(np.float32)
    got, wanted = (rasterize_and_grad(name, projection, features, cotangent) for name in (implementation, "reference"))
    assert_close(got, wanted, 1e-4)


@pytest.mark.parametrize("implementation", KERNELS)
def test_a_loss_on_alpha_alone(implementation):
    def gradient(name):
        return jax.jit(jax.grad(lambda g: jaxgs.render(g, odd_camera(), implementation=name).alpha.sum()))

    assert_close(gradient(implementation)(random_gaussians()), gradient("reference")(random_gaussians()))


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_nothing_to_draw_gives_the_background(implementation):
    behind = random_gaussians().replace(means=np.full((40, 3), -9, np.float32))
    for gaussians in (behind, random_gaussians(0)):
        arguments = all_arguments(gaussians)
        out, gradients = render_and_grad(implementation)(arguments)
        np.testing.assert_array_equal(out.image, np.broadcast_to(arguments["background"], out.image.shape))
        del gradients["background"]
        for leaf in jax.tree.leaves((out.alpha, out.depth, out.features, out.radii, gradients)):
            assert not np.asarray(leaf).any()

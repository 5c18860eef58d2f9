"""What the shared tests of rendering are too small or too tame to reach."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import jaxgs
from jaxgs.kernels.blend import Rule
from jaxgs.kernels.choice import Backend
from jaxgs.splatting import shading
from tests.kernels import lists
from tests.native import support
from tests.native.support import each_variant
from tests.splatting.scenes import assert_close, flat_projection, odd_camera, random_gaussians, weighted_sum

ANY_FLOAT = st.floats(width=32) | st.floats(-4, 4, width=32)


@functools.partial(jax.jit, static_argnums=(0, 1))
def shade_and_pull(backend, options, gaussians, camera, cotangents):
    results, pullback = jax.vjp(
        lambda *scene: shading.shade_fused((backend,), options, *scene, None), gaussians, camera
    )
    return results, pullback([*cotangents, np.zeros((gaussians.count, 2), np.float32)])


def wide_scene(model, degree):
    """Some Gaussians are behind the camera, and some reach in from beyond the margin of its Jacobian."""
    gaussians = random_gaussians(2101, degree=degree)
    rng = np.random.default_rng(0)
    cotangents = [rng.normal(size=(gaussians.count, *shape)).astype(np.float32) for shape in ((6,), (3,), ())]
    return gaussians.replace(means=3.5 * gaussians.means), odd_camera(model).replace(near=0.5), cotangents


@functools.cache
def projected_in_float64(model, degree, options):
    """The plain projection, and its central differences. Gaussians are independent, so all move at once."""
    *scene, cotangents = jax.tree.map(np.float64, wide_scene(model, degree))
    leaves, structure = jax.tree.flatten(tuple(scene))
    project = jax.jit(lambda leaves: shading._splats(options, *structure.unflatten(leaves), None))

    def losses(which, step):
        results = project([leaf + step if i == which else leaf for i, leaf in enumerate(leaves)])
        terms = (np.nan_to_num(a, neginf=0) * b for a, b in zip(results, cotangents, strict=False))
        return sum(term.reshape(len(term), -1).sum(axis=1) for term in terms)

    gradients = [np.zeros_like(leaf) for leaf in leaves]
    with jax.enable_x64():
        for which, gradient in enumerate(gradients):
            of_camera = which >= 5
            for at in np.ndindex(gradient.shape if of_camera else gradient.shape[1:]):
                at, step = at if of_camera else (..., *at), np.zeros_like(gradient)
                step[at] = 1e-7
                slopes = (losses(which, step) - losses(which, -step)) / 2e-7
                gradient[at] = slopes.sum() if of_camera else slopes
        return jax.device_get(project(leaves)), structure.unflatten(gradients)


@each_variant
@pytest.mark.parametrize(
    ("model", "stored", "used", "antialias"), [("pinhole", 4, 4, False), ("fisheye", 3, 2, True), ("ortho", 1, 1, True)]
)
def test_projection_and_its_gradients(implementation, model, stored, used, antialias):
    options = shading.Options(used, antialias, 1 / 255)
    results, gradients = shade_and_pull(Backend("cpu", implementation), options, *wide_scene(model, stored))
    wanted, wanted_gradients = projected_in_float64(model, stored, options)
    kept = wanted[3][:, 0] > 0
    assert 0.1 < kept.mean() < 0.9
    assert_close(
        [*np.asarray(results[0]).T, results[1][kept], *results[2:]], [*wanted[0].T, wanted[1][kept], *wanted[2:]], 1e-5
    )
    assert_close(gradients, wanted_gradients, 2e-5)


@pytest.mark.slow
def test_other_platforms_project_alike(native):
    options, scene = shading.Options(1, True, 1 / 255), wide_scene("ortho", 1)
    got, wanted = (shade_and_pull(Backend("cpu", name), options, *scene) for name in ("xla", "native"))
    assert_close((got[0][0], got[1]), (wanted[0][0], wanted[1]))


@each_variant
def test_capacity_changes_no_value(implementation):
    scene = support.scene()
    jax.tree.map(np.testing.assert_array_equal, support.render(*scene, capacity=1000), support.render(*scene))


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
def test_culling_drops_no_pixel_and_adds_none(implementation):
    """Needles and discs of all sizes, from near and far, one to an image."""
    rng, count, width, height = np.random.default_rng(0), 400, 75, 41
    long, short = 10 ** rng.uniform(0, 2, count), 10 ** rng.uniform(-0.5, 1, count)
    angles = rng.uniform(0, np.pi, count)
    c, s, u, v = np.cos(angles), np.sin(angles), long**-2, short**-2
    conics = np.stack([c * c * u + s * s * v, c * s * (u - v), s * s * u + c * c * v], axis=1)
    means = rng.uniform(0, [width, height], (count, 2)) + np.stack([c, s], 1) * (long * rng.normal(size=count))[:, None]
    each = jax.tree.map(lambda field: field[:, None], flat_projection(means, conics, long, rng.uniform(0, 0.9, count)))

    def draw(projection):
        return jaxgs.rasterize(projection, np.ones((1, 0), np.float32), width, height, implementation=implementation)[1]

    got = np.asarray(jax.vmap(draw)(each))
    dx = np.arange(width) + 0.5 - np.float64(each.means2d[..., :1])
    dy = np.arange(height)[:, None] + 0.5 - np.float64(each.means2d[..., 1:])
    xx, xy, yy = np.moveaxis(each.conics, 2, 0)[..., None]
    alpha = each.opacities[..., None] * np.exp(-0.5 * (xx * dx**2 + yy * dy**2) - xy * dx * dy)
    assert (got[alpha > 1.05 / 255] > 0).all() and not got[alpha < 0.95 / 255].any()
    assert (got > 0).any(axis=(1, 2)).mean() > 0.9


@each_variant
@pytest.mark.parametrize(
    ("rule", "lengths", "side", "channels", "opaque"),
    [
        (Rule(alpha_min=1 / 255, transmittance_min=1e-4), [0, 5, 123, 300, 32], 16, 11, {3: 60}),
        (support.CLIPPED, [115, *[64] * 16, *range(3, 12)], 8, 4, {t: max(17 - t, 0) for t in range(1, 26)}),
        (support.CLIPPED._replace(tile_transmittance_min=0.0), [3, 0, 70], 64, 3, {}),
    ],
)
def test_the_compositor_matches_a_plain_loop(implementation, rule, lengths, side, channels, opaque):
    work = lists.make_work(lengths, side, channels, opaque)
    image, after, _, before, behind, sums = lists.there_and_back(rule, *work)
    got = support.there_and_back(rule, *work)
    assert_close([*got[:4], *np.asarray(got[4]).T], [image, after, before, behind, *(1 + sums.T)])


@each_variant
@settings(max_examples=100)
@given(arrays(np.float32, (9, 23), elements=ANY_FLOAT), st.sampled_from(range(24)))
def test_any_numbers_in_a_scene(implementation, wild, tame_from):
    """The last columns stay ordinary, so that wild ones get past the culling."""
    gaussians, camera, probe = support.scene()
    fields = np.concatenate([field.reshape(gaussians.count, -1) for field in jax.tree.leaves(gaussians)], axis=1)
    fields[:9, :tame_from], fields[9:, 10] = wild[:, :tame_from], -np.inf
    parts = np.split(fields, [3, 7, 10, 11], axis=1)
    gaussians = jaxgs.Gaussians(*parts[:3], parts[3][:, 0], parts[4].reshape(-1, 4, 3))
    (gradient, _, _), out = support.render(gaussians, camera, probe)
    assert ((np.asarray(out.alpha) >= 0) & (np.asarray(out.alpha) < 1.0001)).all()
    culled = np.asarray(out.radii)[:, 0] == 0
    assert culled[np.isnan(fields).any(axis=1)].all()
    assert not any(np.asarray(field)[culled].any() for field in jax.tree.leaves(gradient))


@functools.partial(jax.jit, static_argnums=0)
def alpha_and_gradient(implementation, projection):
    def draw(projection):
        return jaxgs.rasterize(projection, np.ones((9, 1), np.float32), 70, 35, implementation=implementation)[1]

    alpha, pullback = jax.vjp(draw, projection)
    return alpha, pullback(alpha)


@each_variant
@settings(max_examples=100)
@given(arrays(np.float32, (9, 7), elements=ANY_FLOAT, fill=st.nothing()))
def test_any_numbers_on_the_screen(implementation, wild):
    alpha, _ = alpha_and_gradient(implementation, flat_projection(wild[:, :2], wild[:, 2:5], wild[:, 5], wild[:, 6]))
    assert ((np.asarray(alpha) >= 0) & (np.asarray(alpha) < 1.0001)).all()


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

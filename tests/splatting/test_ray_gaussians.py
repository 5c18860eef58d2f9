"""`primitive="ray_gaussian"`."""

import functools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxgs
from jaxgs.scene import pixel_rays
from jaxgs.scene.camera import with_poses
from jaxgs.scene.harmonics import Y00
from jaxgs.splatting.backends import BACKENDS, FOR_SURFACES, FOR_TANGENTS
from jaxgs.splatting.options import RenderOptions
from tests.splatting import lens_rays, rays
from tests.splatting.lens_rays import CAMERAS, hard_scene
from tests.splatting.scenes import all_arguments, assert_close, augmented, psnr, weighted_sum

pytestmark = pytest.mark.slow_for("xla")  # compiling it takes long

SLOW_ONCE = [pytest.mark.slow, pytest.mark.runs_once]  # the tests of pictures take every variant
FIELDS = ("image", "alpha", "depth", "normals", "median_depth", "depth_variance")
# JAX differentiates the lenses, so the kernels' derivatives need only each kind of columns and planes.
FOR_DERIVATIVES = ["pinhole", "distorted fisheye", "rolling fisheye"]


def cases(registry, in_native=CAMERAS):
    """To the other compositors than "native", lenses differ only in their planes, of which these have all."""
    few = {"xla": ["pinhole", "rolling fisheye"], "cuda": ["pinhole", "distorted fisheye", "rolling fisheye"]}
    names = [name for name in registry.names if name != "reference"]
    lenses = {name: in_native if name == "native" else few.get(name, ["rolling fisheye"]) for name in names}
    pairs = [(name, lens) for name in names for lens in lenses[name]]
    # The slow tests run on a JAX that lacks Triton.
    quick = [("native", "pinhole"), ("native", "distorted fisheye"), ("triton", "rolling fisheye")]
    return [pytest.param(*pair, marks=[] if pair in quick else [pytest.mark.slow]) for pair in pairs]


@functools.cache
def drawing(implementation):
    """A compiled function from `render`'s arrays to the rendering and all gradients."""

    def loss(arguments):
        out = jaxgs.render(**arguments, implementation=implementation, geometry=True)
        of_depth = out.depth * out.alpha, out.median_depth, out.depth_variance * out.alpha
        return weighted_sum((out.image, out.alpha, out.features, out.normals, of_depth)), out

    return jax.jit(lambda arguments: jax.grad(loss, has_aux=True)(arguments)[::-1])


def traced(scene, camera):
    normals = rays.normals(scene, camera, 2 - scene.log_scales[:, ::-1].argmin(axis=1))
    if camera.model == "ortho":
        normals *= np.where(normals[:, 2:] > 0, -1, 1)
    colors = np.maximum(0.5 + Y00 * np.float64(scene.sh[:, 0]), 0)
    return rays.composite(lens_rays.layers(scene, camera, lens_rays.centres(camera)), colors, normals)


@pytest.mark.parametrize(("implementation", "lens"), cases(FOR_SURFACES))
def test_every_field_matches_rays_in_float64(implementation, lens):
    for seed in range(3):
        scene = hard_scene(seed)
        arguments = all_arguments(scene, CAMERAS[lens]) | {"background": np.zeros(3, "f")}
        got, wanted = drawing(implementation)(arguments)[0], traced(scene, CAMERAS[lens])
        assert wanted["alpha"].mean() > 0.1
        for name in FIELDS:
            assert psnr(getattr(got, name), wanted[name]) > 70, name


@pytest.mark.parametrize(("implementation", "lens"), cases(FOR_SURFACES, FOR_DERIVATIVES))
def test_gradients_match_the_reference(implementation, lens):
    arguments = all_arguments(hard_scene(), CAMERAS[lens])
    got, wanted = (drawing(name)(arguments)[1] for name in (implementation, "reference"))
    assert_close(got, wanted, 1e-3)


@pytest.mark.parametrize(("implementation", "lens"), cases(FOR_TANGENTS, FOR_DERIVATIVES))
def test_tangents_agree_with_gradients(implementation, lens):
    arguments = all_arguments(hard_scene(), CAMERAS[lens])
    gradient = drawing(implementation)(arguments)[1]
    del arguments["probe"], gradient["probe"]
    random = np.random.default_rng(0)
    tangent = jax.tree.map(lambda leaf: np.float32(random.normal(size=leaf.shape)), arguments)

    def loss(arguments):
        out = jaxgs.render(**arguments, implementation=implementation, geometry=True, autodiff="forward")
        of_depth = out.depth * out.alpha, out.median_depth, out.depth_variance * out.alpha
        return weighted_sum((out.image, out.alpha, out.features, out.normals, of_depth))

    terms = np.concatenate([np.ravel(each) for each in jax.tree.leaves(jax.tree.map(np.multiply, gradient, tangent))])
    got = jax.jit(lambda *pair: jax.jvp(loss, *pair)[1])([arguments], [tangent])
    assert abs(got - terms.sum()) < 1e-4 * np.abs(terms).sum()


@pytest.mark.slow
@pytest.mark.parametrize("lens", ["pinhole", "distorted", "rolling fisheye", "ortho", "panorama"])
def test_gradients_pass_finite_differences(x64, lens):
    """The other back ends are compared with the reference."""

    def draw(scene, camera):
        out = jaxgs.render(scene, camera, implementation="reference", alpha_min=0, transmittance_min=0)
        return out.image, out.depth * out.alpha

    camera = CAMERAS[lens].resized(14, 9)
    scene = hard_scene()[np.r_[1:7, 10, 20, 30:40]]
    check_grads(jax.jit(draw), jax.tree.map(np.float64, (scene, camera)), 1, ["rev"], eps=1e-7)


@pytest.mark.parametrize(
    ("implementation", "lens"),
    [
        pytest.param("native", "rolling fisheye", marks=pytest.mark.runs_once),
        *(pytest.param("native", lens, marks=SLOW_ONCE) for lens in CAMERAS if lens != "rolling fisheye"),
        *(("xla", lens) for lens in ("distorted", "distorted fisheye", "panorama", "rolling ortho")),
    ],
)
def test_bounds_hold_every_pixel_that_counts(implementation, lens):
    """The image is finer than elsewhere, and skewed, turned and flipped, and the world is stretched."""
    random = np.random.default_rng(1)
    scene = hard_scene(3, count=300)
    scene.log_scales[30:] += random.uniform(-2, 1, (270, 1)).astype("f")
    options = RenderOptions(140, 90, primitive="ray_gaussian")
    project = jax.jit(functools.partial(BACKENDS[implementation].functions.projector.forward, True, options))
    finer = jax.device_get(CAMERAS[lens].resized(140, 90))
    for camera in (finer, augmented(finer)):
        *_, depths, bounds, radii = map(np.float64, project(scene.replace(primitive="gaussian"), camera, None))
        pixels = lens_rays.centres(camera).reshape(-1, 2)
        counts = lens_rays.peaks(scene, camera, pixels)[0] >= 1 / 255
        counts &= ((lens_rays.centre_depths(scene, camera) > 0.3) | (depths > 0))[:, None]
        x, y, xx, xy, yy, log2_opacity = bounds.T[..., None]
        dx, dy = pixels[:, 0] - x, pixels[:, 1] - y
        inside = log2_opacity + xx * dx * dx + xy * dx * dy + yy * dy * dy >= np.log2(1 / 255)
        assert not (counts & ~inside).any()
        assert inside.sum() < 6 * counts.sum()  # large Gaussians make up most of both
        assert ((radii[:, 0] > 0) == (log2_opacity[:, 0] > -np.inf)).all()


@pytest.mark.slow
@pytest.mark.parametrize("lens", CAMERAS)
def test_the_bounds_of_a_small_gaussian_are_about_its_footprint(lens):
    scene = hard_scene(count=300)[30:]
    scene.log_scales[:] -= 3.5
    camera = CAMERAS[lens].resized(1400, 900).replace(blur=1e-6)
    radii = jax.jit(lambda scene, camera: jaxgs.render(scene, camera).radii)
    own, plain = (np.asarray(radii(scene.replace(primitive=name), camera)) for name in ("ray_gaussian", "gaussian"))
    # These shutters move the image by up to a third of its height, and bounds smear that way in every direction.
    assert 1 < np.median(own[plain[:, 0] > 0] / plain[plain[:, 0] > 0]) < (1.5 if "rolling" in lens else 1.2)


@pytest.mark.parametrize("lens", ["pinhole", "distorted fisheye"])
def test_the_probe_is_the_gradient_of_a_move_by_one_pixel(lens):
    """A plain Gaussian is a good stand-in for a small ray Gaussian, and its probe is tested by itself."""
    camera = CAMERAS[lens].replace(blur=1e-6)
    camera = with_poses(camera.resized(280, 180), lambda _: np.eye(4, dtype="f"))
    scene = jaxgs.Gaussians.from_activated(
        np.float32([[0.5, -0.3, 2]]), np.eye(1, 4), np.full((1, 3), 0.05), np.array([0.7]), np.eye(1, 3)
    )
    ramp = lens_rays.centres(camera).astype("f") @ np.float32([1, -2])
    ramp -= (ramp * jaxgs.render(scene, camera).alpha).sum() / jaxgs.render(scene, camera).alpha.sum()

    def probed(primitive):
        def loss(probe):
            return (jaxgs.render(scene, camera, probe=probe, primitive=primitive).alpha * ramp).sum()

        return jax.jit(jax.grad(loss))(np.zeros((1, 4), "f"))

    got, wanted = probed("ray_gaussian"), probed("gaussian")
    np.testing.assert_allclose(got[:, :2], wanted[:, :2], rtol=0.02)
    np.testing.assert_allclose(got[:, 2:], wanted[:, 2:], rtol=0.2)


@pytest.mark.parametrize(("implementation", "lens"), [("native", "distorted fisheye"), ("xla", "pinhole")])
def test_bad_gaussians_are_culled_and_extreme_ones_stay_finite(implementation, lens):
    scene = hard_scene()
    scene.means[30:40] = scene.means[0] + np.linspace(0, 0.1, 10, dtype="f")[:, None]  # all in view
    scene.log_scales[36:40] = [[-np.inf] * 3, [-np.inf, -np.inf, 0], [40, 40, 40], [30, -80, 0]]
    scene.opacity_logits[38:40] = -3
    clean = jax.tree.map(np.copy, scene)
    clean.opacity_logits[30:36] = -np.inf
    scene.means[30, 0], scene.means[31, 1], scene.quats[32] = np.nan, np.inf, 0
    scene.log_scales[33, 0], scene.log_scales[34, 1], scene.log_scales[35, 2] = np.nan, np.inf, 60
    got, wanted = (drawing(implementation)(all_arguments(each, CAMERAS[lens])) for each in (scene, clean))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((got[0].image, got[0].depth, got[1])))
    assert_close(got, wanted, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("blank", [np.nan, 0])
def test_a_camera_that_pads_a_batch_draws_nothing_and_gets_no_gradient(blank):
    camera = jax.tree.map(lambda leaf: np.full_like(leaf, blank), CAMERAS["rolling fisheye"])
    out, gradients = drawing("native")(all_arguments(hard_scene(), camera))
    assert not out.alpha.any()
    assert not any(np.any(leaf) for leaf in (gradients["camera"].K, gradients["camera"].distortion))


@pytest.mark.slow
def test_a_distorted_ray_has_second_derivatives(x64):
    camera = jax.tree.map(np.float64, CAMERAS["distorted"])
    x, y = np.array([[3.0, 60], [5, 30]])
    check_grads(jax.jit(lambda camera, x: pixel_rays.rays_at(camera, x, y).direction), (camera, x), 2, eps=1e-6)


def test_it_takes_no_antialias():
    with pytest.raises(ValueError, match=r"ray_gaussian.*no antialias"):
        jaxgs.render(hard_scene(), CAMERAS["pinhole"], antialias=True)

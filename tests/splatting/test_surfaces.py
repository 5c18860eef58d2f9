"""Surfels and `geometry=True`."""

import functools
import os

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.spatial.transform import Rotation

import jaxgs
from jaxgs.scene.harmonics import Y00
from jaxgs.splatting.backends import FOR_SURFACES as BACKENDS
from tests.splatting import rays
from tests.splatting.scenes import (
    all_arguments,
    assert_close,
    augmented,
    odd_camera,
    psnr,
    random_gaussians,
    weighted_sum,
)

PALLAS = ("mosaic_tpu", "triton", "mosaic_gpu")
pytestmark = pytest.mark.slow_for("xla", *PALLAS)  # compiling them takes long

KERNELS = [backend.name for backend in BACKENDS if not backend.is_reference]
PRIMITIVES = ["gaussian", "surfel"]
FIELDS = ("image", "alpha", "depth", "normals", "median_depth", "depth_variance")
CAMERA = odd_camera(width=70, height=45).replace(near=0.3)
FRONTAL = jaxgs.Camera(np.eye(4, dtype=np.float32), np.float32([[9, 0, 4.5], [0, 9, 4.5], [0, 0, 1]]), 9, 9)


def cases(names):
    """The Pallas kernels are the same for every primitive, and test_pixels.py has them draw plain Gaussians."""
    return [(name, primitive) for name in names for primitive in (["surfel"] if name in PALLAS else PRIMITIVES)]


def colors_of(gaussians):
    return np.maximum(0.5 + Y00 * np.float64(gaussians.sh[:, 0]), 0)


def awkward_scene(seed=0):
    """Of 60 discs, ten are edge-on or nearly so, ten cross the near plane, and five are far smaller than a pixel."""
    scene, random = random_gaussians(60, seed, degree=0), np.random.default_rng(seed)
    to_world, eye = CAMERA.viewmat[:3, :3].T, np.asarray(CAMERA.position)
    for n, tilt in enumerate([0, 0, 0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 0.03, 0.1]):
        along = (scene.means[n] - eye) / np.linalg.norm(scene.means[n] - eye)
        across = np.cross(along, random.normal(size=3))
        across /= np.linalg.norm(across)
        turned = Rotation.from_matrix(np.c_[along, across, np.cross(along, across)]) * Rotation.from_rotvec(
            [0, tilt, 0]
        )
        scene.quats[n] = np.roll(turned.as_quat(), 1)
    scene.means[10:20] = eye + random.uniform([-1, -1, 0.31], [1, 1, 0.8], (10, 3)) @ to_world.T
    scene.log_scales[10:20], scene.opacity_logits[10:20] = random.uniform(-2, -0.5, (10, 3)), -1
    scene.log_scales[20:25] = -8
    scene.log_scales[:10].sort()  # as Gaussians, the first ten then have a normal that is not edge-on
    return scene


@functools.cache
def drawing(implementation, primitive):
    """A compiled function from `render`'s arrays to the rendering and all gradients."""
    options = {"capacity": 32} if implementation == "mosaic_tpu" else {}  # so that it takes several passes, like "xla"

    def loss(arguments):
        out = jaxgs.render(**arguments, implementation=implementation, primitive=primitive, geometry=True, **options)
        of_depth = out.depth * out.alpha, out.median_depth, out.depth_variance * out.alpha
        return weighted_sum((out.image, out.alpha, out.features, out.normals, of_depth)), out

    return jax.jit(lambda arguments: jax.grad(loss, has_aux=True)(arguments)[::-1])


@pytest.mark.parametrize(("implementation", "primitive"), cases(BACKENDS.names))
def test_every_field_matches_rays_in_float64(implementation, primitive):
    for seed in range(3):
        scene = awkward_scene(seed)
        got, _ = drawing(implementation, primitive)(all_arguments(scene, CAMERA) | {"background": np.zeros(3, "f")})
        if primitive == "surfel":
            layers, axis = rays.surfel_layers(scene, CAMERA), 2
        else:
            projection = jaxgs.project(scene.means, scene.quats, scene.scales, scene.opacities, CAMERA)
            layers, axis = (
                rays.gaussian_layers(jax.device_get(projection), CAMERA),
                2 - scene.log_scales[:, ::-1].argmin(1),
            )
        normals = rays.normals(scene, CAMERA, axis)
        wanted = rays.composite(layers, colors_of(scene), normals)
        # An edge-on disc may be turned either way, which moves no other field.
        sure = rays.composite(rays.surfel_layers(scene, CAMERA), np.eye(60)[:, :5], normals)["image"].sum(axis=2) == 0
        assert sure.mean() > 0.9 and wanted["alpha"].mean() > 0.25
        for name in FIELDS:
            where = sure if name == "normals" and primitive == "surfel" else ...
            assert psnr(np.asarray(getattr(got, name))[where], wanted[name][where]) > 70, name


@pytest.mark.parametrize(("implementation", "primitive"), cases(KERNELS))
def test_gradients_match_the_reference(implementation, primitive):
    scene = awkward_scene()
    scene.opacity_logits[:5] = -np.inf  # rounding decides which way their normals point
    arguments = all_arguments(scene, CAMERA)
    got, wanted = (drawing(name, primitive)(arguments)[1] for name in (implementation, "reference"))
    assert_close(got, wanted, 3e-4)


@pytest.mark.parametrize("implementation", KERNELS)
def test_a_still_camera_many_features_and_many_passes(implementation):
    """The camera's gradient is not asked for, so the fused projection gives the scene's."""
    scene = random_gaussians(50, degree=2)
    arguments = all_arguments(scene, channels=19)
    camera = augmented(arguments.pop("camera"))

    def gradients(name):
        def loss(arguments):
            out = jaxgs.render(**arguments, camera=camera, primitive="surfel", capacity=32, implementation=name)
            assert out.normals is None and out.median_depth is None and out.depth_variance is None
            return weighted_sum((out.image, out.features)), out.features

        return jax.jit(jax.grad(loss, has_aux=True))(arguments)

    assert_close(gradients(implementation), gradients("reference"))


@pytest.mark.slow
@pytest.mark.parametrize(("implementation", "primitive"), [("xla", "surfel"), ("reference", "gaussian")])
def test_gradients_pass_finite_differences(x64, implementation, primitive):
    scene, camera = random_gaussians(8, dtype=np.float64), odd_camera(width=14, height=10, dtype=np.float64)

    def draw(scene, camera, autodiff):
        options = {"alpha_min": 0, "transmittance_min": 0, "implementation": implementation, "autodiff": autodiff}
        out = jaxgs.render(scene, camera, primitive=primitive, geometry=True, **options)
        return out.image, out.normals, out.median_depth, out.depth * out.alpha, out.depth_variance * out.alpha

    for mode, autodiff in (("rev", "reverse"), ("fwd", "forward")):
        check_grads(jax.jit(functools.partial(draw, autodiff=autodiff)), (scene, camera), 1, [mode], eps=1e-7)


@pytest.mark.parametrize(("implementation", "primitive"), cases(BACKENDS.names))
def test_bad_values_are_culled_and_get_no_gradient(implementation, primitive):
    clean = all_arguments(awkward_scene(), CAMERA)
    spoiled = jax.tree.map(np.copy, clean)
    scene = spoiled["gaussians"]
    scene.means[30, 0], scene.means[31, 2], scene.quats[32], scene.quats[33, 1] = np.nan, np.inf, 0, np.nan
    scene.log_scales[34, 0], scene.log_scales[35, 1], scene.log_scales[36, :2] = np.inf, np.nan, 60
    scene.opacity_logits[37], scene.sh[38, 0, 1], spoiled["features"][39, 0] = np.nan, np.inf, np.nan
    clean["gaussians"].opacity_logits[30:40] = -np.inf
    if primitive == "surfel":
        scene.log_scales[40:43, 2] = np.nan, np.inf, -np.inf  # they are not read
    got, wanted = (drawing(implementation, primitive)(arguments) for arguments in (spoiled, clean))
    assert not np.any(got[0].radii[30:40]) and not any(np.any(x[30:40]) for x in jax.tree.leaves(got[1]["gaussians"]))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(got[1]))
    assert_close(got, wanted, 1e-6)


@pytest.mark.parametrize(("implementation", "primitive"), cases(BACKENDS.names))
def test_a_thin_far_surface_keeps_its_variance_and_a_half_is_no_median(implementation, primitive):
    """Three wide discs lie a 64th apart at 1,000, where float32 resolves a square only to 0.06."""
    depths = 1000 + np.arange(3) / 64
    scene = jaxgs.Gaussians(
        *map(np.float32, (np.c_[np.zeros((3, 2)), depths], np.eye(4)[[0, 0, 0]], np.tile([8, 8, 0], (3, 1)))),
        np.float32([-1, 0, 0]),
        np.zeros((3, 1, 3), np.float32),
    )
    out = jaxgs.render(scene, FRONTAL, primitive=primitive, geometry=True, implementation=implementation)
    first = 1 / (1 + np.e)
    weights = np.array([first, (1 - first) / 2, (1 - first) / 4])
    variance = np.cov(depths, aweights=weights, ddof=0)
    np.testing.assert_allclose(out.depth_variance[4, 4], variance, rtol=0.02)
    np.testing.assert_allclose(out.median_depth[4, 4], depths[1], rtol=2e-7)
    np.testing.assert_allclose(out.normals[4, 4], [0, 0, -weights.sum()], atol=1e-6)


def test_times_alpha_squared_the_variance_is_the_distortion_loss():
    scene, camera = random_gaussians(degree=0), odd_camera()
    out = jaxgs.render(scene, camera, primitive="surfel", geometry=True, features=np.eye(40, dtype=np.float32))
    depths = np.zeros((camera.height, camera.width, 40))
    for n, _, depth in rays.surfel_layers(scene, camera):
        depths[..., n] = depth
    weights = np.float64(out.features)
    pairs = weights[..., None] * weights[..., None, :] * (depths[..., None] - depths[..., None, :]) ** 2
    assert_close(out.depth_variance * out.alpha**2, pairs.sum(axis=(2, 3)) / 2)


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_an_empty_scene_and_one_behind_the_camera_give_zeros(primitive):
    behind = random_gaussians(3)
    behind.means[:, 2] = -5
    for scene in (behind[:0], behind):
        out = jaxgs.render(scene, FRONTAL, primitive=primitive, geometry=True)
        assert all(getattr(out, name).shape[:2] == (9, 9) and not getattr(out, name).any() for name in FIELDS)


@pytest.mark.slow
@pytest.mark.parametrize("implementation", [n for n in KERNELS if n not in PALLAS or os.getenv("JAXGS_EVERY_MESH")])
@pytest.mark.runs_once
def test_vmap_and_sharding_equal_one_view_at_a_time(implementation):
    scene, cameras = random_gaussians(), jaxgs.Camera.stack([odd_camera(angle=angle) for angle in (0.1, 0.4)])
    options = {"primitive": "surfel", "geometry": True, "implementation": implementation}
    draw = functools.partial(jaxgs.render, **options)

    def with_gradient(function):
        def loss(scene):
            out = function(scene)
            return weighted_sum((out.image, out.normals, out.median_depth)), out

        return jax.jit(jax.grad(loss, has_aux=True))(scene)

    wanted = with_gradient(lambda scene: jax.lax.map(functools.partial(draw, scene), cameras))
    assert_close(with_gradient(lambda scene: jax.vmap(draw, (None, 0))(scene, cameras)), wanted)
    if implementation != "cuda":  # the emulator runs on one device
        mesh = jaxgs.make_mesh(jax.devices(), 2)
        assert_close(with_gradient(lambda scene: jaxgs.render_sharded(scene, cameras, mesh, **options)), wanted)


@pytest.mark.parametrize(
    ("camera", "options", "message"),
    [
        ({}, {"primitive": "disc"}, "primitive must be"),
        ({"model": "fisheye"}, {"primitive": "surfel"}, 'primitive="surfel" needs an undistorted pinhole.*fisheye'),
        ({"distortion": np.zeros(2, "f")}, {"primitive": "surfel"}, "got one with distortion"),
        ({"viewmat_end": np.eye(4, dtype="f")}, {"primitive": "surfel"}, "got one with viewmat_end"),
        ({}, {"primitive": "surfel", "antialias": True}, "no antialias"),
    ],
)
def test_what_nothing_supports_is_refused_by_name(camera, options, message):
    with pytest.raises(ValueError, match=message):
        jaxgs.render(random_gaussians(), odd_camera().replace(**camera), **options)


@pytest.mark.slow
def test_a_real_scene_of_surfels_is_the_same_in_native_and_xla(data, native):
    scene, known = jaxgs.load(data / "scenes/garden.ply"), np.load(data / "renders/garden.npz")
    camera = jaxgs.Camera(np.float32(known["viewmat"]), np.float32(known["K"]), 648, 420)
    first, second = (
        jaxgs.render(scene, camera, primitive="surfel", geometry=True, implementation=name)
        for name in ("native", "xla")
    )
    assert psnr(first.image, np.asarray(second.image)) > 70 and psnr(first.normals, np.asarray(second.normals)) > 60

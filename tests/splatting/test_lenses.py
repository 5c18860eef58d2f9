"""Distortion, panoramas and the rolling shutter."""

import functools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import ndimage
from scipy.spatial.transform import Rotation, Slerp

import jaxgs
from jaxgs.io.captures import colmap_library
from jaxgs.scene import lenses, rays
from jaxgs.scene.distortion import Distortion
from tests.splatting.scenes import COMPILED, assert_close, augmented, odd_camera, psnr, random_gaussians, weighted_sum

TERMS = {
    "pinhole": [-0.21, 0.07, 0.004, -0.006, 0.01, 0.02, -0.01, 0.003],
    "fisheye": [-0.04, 0.012, -0.005, 0.0007],
}
TWIST = np.array([0.2, -0.1, 0.15, 0.05, -0.12, 0.08])
KINDS = ["pinhole", "fisheye", "equirect", "rolling", "rolling equirect", "rolling ortho"]


def panorama(width, viewmat=None, dtype=np.float32):
    K = np.array([[width / 2 / np.pi, 0, width / 2], [0, width / 2 / np.pi, width / 4], [0, 0, 1]], dtype)
    return jaxgs.Camera(np.asarray(np.eye(4) if viewmat is None else viewmat, dtype), K, width, width // 2, "equirect")


def lens_camera(kind, dtype=np.float32, width=40):
    model = "pinhole" if kind == "rolling" else kind.split()[-1]
    camera = odd_camera(model, width, width // 2, dtype=dtype)
    if model == "equirect":  # among the Gaussians
        camera.viewmat[2, 3] = 0.4
        camera = panorama(width, camera.viewmat, dtype)
    elif model in TERMS:
        camera = camera.replace(distortion=np.array(TERMS[model], dtype))
    if kind.startswith("rolling"):
        camera = camera.replace(viewmat_end=np.asarray(camera.retract(TWIST.astype(dtype) / 2).viewmat))
    return camera


def projected(points, camera, scale=1e-3):
    count = len(points)
    fields = (points, np.ones((count, 4)), np.full((count, 3), scale), np.ones(count))
    return jax.device_get(jaxgs.project(*(field.astype(camera.K.dtype) for field in fields), camera))


def directions(count, seed=0):
    found = np.random.default_rng(seed).normal(size=(count, 3))
    return found / np.linalg.norm(found, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("model", "terms", "colmap"),
    [
        ("pinhole", 1, ("SIMPLE_RADIAL", 1)),
        ("pinhole", 4, ("OPENCV", 4)),
        ("pinhole", 5, ("FULL_OPENCV", 8)),
        ("pinhole", 8, ("FULL_OPENCV", 8)),
        ("fisheye", 4, ("OPENCV_FISHEYE", 4)),
        ("equirect", 0, ("EQUIRECTANGULAR", 0)),
    ],
)
def test_centres_match_pycolmap(model, terms, colmap):
    camera = panorama(1920)
    if terms:
        K = np.float32([[700, 0, 950], [0, 700, 490], [0, 0, 1]])
        camera = camera.replace(K=K, model=model, distortion=np.float32(TERMS[model][:terms]))
        params = (700, 700, 950, 490, *np.pad(TERMS[model][:terms], (0, colmap[1] - terms)))
    theirs = colmap_library.camera(colmap[0], 1920, 960, params if terms else (1920, 960))
    points = 3 * directions(2000)
    found = projected(points, camera)
    kept = found.radii[:, 0] > 0
    assert kept.sum() > 300
    assert abs(found.means2d[kept] - theirs.img_from_cam(points[kept])).max() < 0.01

    pixels, depths, seen = rays.locate(camera, points)
    assert (kept | ~seen | (depths < camera.near)).all() and abs(pixels - found.means2d)[seen & kept].max() < 0.01
    back, exists = rays.unproject(camera, *pixels[seen].T, depths[seen])
    assert exists.mean() > 0.99
    np.testing.assert_allclose(np.stack(back, axis=1)[exists], points[seen][exists], atol=2e-3)


@pytest.mark.slow_for(*KINDS[4:])
@pytest.mark.parametrize("kind", KINDS)
def test_the_jacobian_is_the_derivative_of_the_centre(x64, kind):
    camera = jax.tree.map(jax.numpy.asarray, augmented(lens_camera(kind, np.float64)))
    points = np.random.default_rng(0).uniform([-0.6, -0.3, 2], [0.6, 0.3, 3], (20, 3))

    @jax.jit
    def both(points):
        lens, push = jax.linearize(lambda *point: lenses.through_lens(list(point), camera)[:3], *points)
        rows = [push(*(jax.numpy.full(20, float(i == k)) for i in range(3)))[0] for k in range(3)]
        return lens[1], [[rows[k][i] for k in range(3)] for i in range(2)]

    got, wanted = both(list(points.T))
    np.testing.assert_allclose(np.array(got), np.array(wanted), atol=1e-5)


@pytest.mark.parametrize("model", TERMS)
def test_what_lies_past_the_fold_is_culled_even_where_the_model_turns_out_again(model):
    """r (1 − r² + 0.4 r⁴) rises up to r² = 1/2, falls up to 1, and then rises again."""
    camera = odd_camera(model).replace(viewmat=np.eye(4, dtype="f"), distortion=np.float32([-1, 0.4]))
    radii = np.array([0.3, 0.69, 0.72, 0.9, 1.1])
    points = np.c_[radii if model == "pinhole" else np.tan(radii), np.zeros(5), np.ones(5)]
    assert (projected(points, camera).radii[:, 0] > 0).tolist() == [True, True, False, False, False]
    assert rays.locate(camera, points)[2].tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("terms", [[0.5, -2.6, 7e-4, -3e-4, 1.55, 0.38, -2.42, 1.47], [0, 0, 0.005, 0.005, 0, 0, 0, 0]])
def test_tangential_terms_bring_nothing_in_from_beside_the_camera(terms):
    K = np.float32([[48, 0, 32], [0, 48, 24], [0, 0, 1]])
    camera, points = jaxgs.Camera(np.eye(4, dtype="f"), K, 64, 48, distortion=np.float32(terms)), 3 * directions(40_000)
    scene = jaxgs.Gaussians.from_points(np.float32(points), sh_degree=0)
    beside = scene.replace(log_scales=np.full((40_000, 3), -4, "f"))[points[:, 2] < 0.9]
    for implementation in COMPILED:
        assert not jaxgs.render(beside, camera, implementation=implementation).alpha.any()


def test_points_from_depth_have_the_gradient_of_the_distortion(x64):
    depth, camera = np.full((6, 12), 2.0), lens_camera("pinhole", np.float64, width=12)
    check_grads(jaxgs.depth_to_points, (depth, camera), 1, ["rev"], eps=1e-6)


def test_no_distortion_and_no_motion_change_nothing():
    scene, camera = random_gaussians(), odd_camera()
    scene.means[:, :2] *= 3  # some lie beyond the margin
    idle = camera.replace(distortion=np.zeros(8, np.float32), viewmat_end=camera.viewmat)
    assert_close(jaxgs.render(scene, idle), jaxgs.render(scene, camera), 2e-5)
    assert len(jax.tree.leaves(camera)) == 2


def pose_at(camera, time):
    turn = Slerp([0, 1], Rotation.from_matrix([camera.viewmat[:3, :3], camera.viewmat_end[:3, :3]]))(time).as_matrix()
    eye = (1 - time) * np.asarray(camera.position) + time * np.asarray(
        camera.replace(viewmat=camera.viewmat_end).position
    )
    return np.float32(np.r_[np.c_[turn, -turn @ eye], [[0, 0, 0, 1]]])


def test_each_row_of_a_rolling_shutter_is_that_of_its_own_pose():
    scene, camera = random_gaussians(300, degree=0), odd_camera(width=96, height=64)
    scene.log_scales[:] -= 1.3
    rolling = camera.replace(viewmat_end=np.asarray(camera.retract(TWIST.astype("f")).viewmat))
    rows = [jaxgs.render(scene, camera.replace(viewmat=pose_at(rolling, y / 63))).image[y] for y in range(64)]
    halfway = jaxgs.render(scene, camera.replace(viewmat=pose_at(rolling, 0.5))).image
    assert psnr(jaxgs.render(scene, rolling).image, np.array(rows)) > 40 > 25 > psnr(halfway, np.array(rows))


def by_range(scene, camera):
    """A pinhole's image with a panorama's order. By z, each of six views would have an order of its own."""
    projection = jaxgs.project(scene.means, scene.quats, scene.scales, scene.opacities, camera)
    offsets = scene.means - camera.position[None]
    colors = np.maximum(0.5 + jaxgs.spherical_harmonics(scene.sh, offsets), 0)
    projection = projection.replace(depths=np.linalg.norm(offsets, axis=1))
    return jaxgs.rasterize(projection, colors, camera.width, camera.height)[0]


def by_z(scene, camera):
    return jaxgs.render(scene, camera).image


def from_six_views(scene, camera, side, draw):
    """A panorama resampled from pinholes that overlap, so that none is used near its border."""
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    azimuth, elevation = (x / camera.width - 0.5) * 2 * np.pi, (y / camera.height - 0.5) * np.pi
    ray = np.dstack([np.cos(elevation) * np.sin(azimuth), np.sin(elevation), np.cos(elevation) * np.cos(azimuth)])
    turns = Rotation.from_euler("yx", [[0, 0], [90, 0], [180, 0], [270, 0], [0, 90], [0, -90]], True).as_matrix()
    local, focal = np.einsum("vij,hwj->vhwi", turns, ray), 0.45 * side
    K, image = np.float32([[focal, 0, side / 2], [0, focal, side / 2], [0, 0, 1]]), np.zeros(ray.shape)
    for number, turn in enumerate(turns):
        viewmat = np.float32(np.r_[turn @ camera.viewmat[:3], [[0, 0, 0, 1]]])
        view = np.asarray(draw(scene, jaxgs.Camera(viewmat, K, side, side, near=camera.near)))
        own = local[..., 2].argmax(axis=0) == number
        at = (focal * local[number, own, :2] / local[number, own, 2:] + side / 2 - 0.5).T[::-1]
        image[own] = np.stack([ndimage.map_coordinates(view[..., c], at, order=3) for c in range(3)], axis=1)
    return image


@pytest.mark.slow
def test_a_panorama_of_a_real_scene_matches_six_pinholes(data):
    scene = jaxgs.load(data / "scenes/garden.ply")
    camera = panorama(2048, np.load(data / "renders/garden.npz")["viewmat"])
    got = np.asarray(jaxgs.render(scene, camera).image)
    assert psnr(got, from_six_views(scene, camera, 720, by_z)) > 35
    assert psnr(got, from_six_views(scene, camera, 720, by_range)) > 42


def sphere_of_gaussians(count=3000):
    scene = random_gaussians(count, degree=0)
    scene.means[:] = directions(count) * np.random.default_rng(1).uniform(2, 4, (count, 1))
    scene.log_scales[:] = np.random.default_rng(2).uniform(-3.5, -2.7, (count, 3))
    return scene


def test_the_seam_is_like_any_other_column():
    scene, camera = sphere_of_gaussians(), panorama(128)
    turned = camera.replace(viewmat=np.diag(np.float32([-1, 1, -1, 1])))
    shifted = camera.replace(K=camera.K + np.float32([[0, 0, 64], [0, 0, 0], [0, 0, 0]]))
    first, second, third = (jaxgs.render(scene, each, geometry=True) for each in (camera, turned, shifted))
    away_from_the_poles = np.s_[6:-6]
    for name in ("image", "depth", "median_depth"):
        wanted = np.roll(getattr(first, name), 64, axis=1)[away_from_the_poles]
        for other in (second, third):
            assert psnr(getattr(other, name)[away_from_the_poles], wanted) > 60

    values = np.random.default_rng(0).random((64, 128, 1), np.float32)
    found, rolled = (
        jaxgs.contributions(scene, *pair[:1], values=pair[1])
        for pair in ((camera, values), (turned, np.roll(values, 64, 1)))
    )
    level = abs(scene.means[:, 1]) < 0.9 * np.linalg.norm(scene.means, axis=1)
    assert_close(*([each.total[level], each.peak[level], each.lifted[level]] for each in (found, rolled)), 1e-3)
    assert np.mean(np.roll(found.top, 64, axis=1) == rolled.top) > 0.99


def test_a_panorama_goes_by_range_and_shows_a_gaussian_on_its_pole_once():
    means = np.float32([[0, 2, 0], [-3, 0, -4], [0, 0, -20]])
    scene = jaxgs.Gaussians.from_activated(
        means, np.ones((3, 4), "f"), np.full((3, 3), 0.3, "f"), np.full(3, 0.6, "f"), np.eye(3, dtype="f")
    )
    out = jax.device_get(jaxgs.render(scene, panorama(256).replace(far=10)))
    np.testing.assert_allclose(out.alpha[-1], 0.6, atol=0.01)
    np.testing.assert_allclose(out.depth[64, round(128 + np.arctan2(-3, -4) * 128 / np.pi)], 5, rtol=1e-6)
    assert not out.radii[2].any()


@functools.cache
def gradients(implementation, moves):
    def loss(scene, probe, camera):
        out = jaxgs.render(scene, camera, probe=probe, implementation=implementation)
        return weighted_sum((out.image, out.depth * out.alpha)), out.image

    return jax.jit(jax.grad(loss, (0, 1, 2) if moves else (0, 1), has_aux=True))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fisheye", "equirect", "rolling"])  # the last is a distorted pinhole too
@pytest.mark.parametrize("implementation", ["cuda", "native"])
def test_kernels_match_the_reference(implementation, kind):
    scene = random_gaussians()
    scene.means[0], scene.means[1, 0], scene.means[2:6, :2] = np.nan, np.inf, 4 * scene.means[2:6, :2]
    arguments = scene, np.zeros((40, 4), np.float32), augmented(lens_camera(kind))
    (*wanted, d_camera), image = gradients("reference", True)(*arguments)
    assert_close(gradients(implementation, False)(*arguments), (tuple(wanted), image), 2e-4)
    if implementation == "native":  # the camera's own gradient takes another path
        assert_close(gradients(implementation, True)(*arguments)[0], (*wanted, d_camera), 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS[1:4])
def test_gradients_pass_finite_differences(x64, kind):
    def draw(scene, camera):
        out = jaxgs.render(scene, camera, alpha_min=0, transmittance_min=0, implementation="reference")
        return out.image, out.depth * out.alpha

    arguments = random_gaussians(8, dtype=np.float64), augmented(lens_camera(kind, np.float64, width=16))
    check_grads(jax.jit(draw), arguments, 1, ["rev"], eps=1e-7)


@pytest.mark.slow_for(*KINDS[3:])
@pytest.mark.parametrize("kind", KINDS)
def test_points_from_depth_project_to_their_own_pixels(kind):
    camera = lens_camera(kind)
    depth = np.random.default_rng(0).uniform(2, 4, (20, 40)).astype(np.float32)
    depth[3, 4], depth[5, 6] = 0, np.nan
    points = np.asarray(jaxgs.depth_to_points(depth, camera))
    known = np.isfinite(points).all(axis=2)
    assert np.argwhere(~known).tolist() == [[3, 4], [5, 6]]
    found = projected(points[known], camera)
    np.testing.assert_allclose(found.means2d, np.argwhere(known)[:, ::-1] + 0.5, atol=5e-3)
    np.testing.assert_allclose(found.depths, depth[known], rtol=1e-4)


@pytest.mark.parametrize("model", ["pinhole", "fisheye", "ortho", "equirect"])
def test_normals_from_the_depth_of_a_plane(model):
    camera, normal = odd_camera(model), np.array([0.36, -0.48, -0.8])
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    start, end = (np.dstack(rays.unproject(camera, x, y, np.full(x.shape, at))[0]) @ normal for at in (0.0, 1.0))
    depth = np.float32((-3 - start) / (end - start))
    depth[9, 9] = 0
    normals = np.asarray(jaxgs.depth_to_normals(depth, camera))
    known = ndimage.binary_erosion(depth != 0)
    assert not normals[~known].any() and abs(normals[known] - normal).max() < 1e-4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"distortion": np.zeros(9)}, "distortion may have 8 terms for a pinhole camera, k1, k2, p1"),
        ({"distortion": np.zeros(5), "model": "fisheye"}, "distortion may have 4 terms"),
        ({"distortion": np.zeros(1), "model": "equirect"}, "distortion needs the model"),
        ({"distortion": np.zeros((2, 2))}, "distortion must have shape"),
        ({"viewmat_end": np.eye(3)}, "viewmat_end must have shape"),
    ],
)
def test_a_bad_lens_is_refused_by_name(fields, message):
    with pytest.raises(ValueError, match=message):
        jaxgs.render(random_gaussians(), odd_camera().replace(**fields))


def test_cameras_stack_only_with_the_same_leaves_and_retract_moves_both_poses():
    camera = lens_camera("rolling")
    assert jaxgs.Camera.stack([camera] * 3)[1].distortion.shape == (8,)
    with pytest.raises(ValueError, match="share the shape of viewmat_end"):
        jaxgs.Camera.stack([camera, camera.replace(viewmat_end=None)])
    moved = camera.retract(np.float32([1, 0, 0, 0, 0, 0]))
    np.testing.assert_allclose(moved.viewmat_end[:3, 3] - camera.viewmat_end[:3, 3], [1, 0, 0], atol=1e-6)


@pytest.mark.parametrize("model", ["pinhole", "fisheye"])
def test_distortion_is_undone_almost_up_to_its_fold(model):
    random = np.random.default_rng(0)
    sizes = [0.25, 0.1, 0.005, 0.005, 0.03, 0.2, 0.05, 0.01] if model == "pinhole" else [0.05, 0.02, 0.005, 0.001]
    for _ in range(40):
        camera = jaxgs.Camera(np.eye(4), np.eye(3), 9, 9, model, distortion=random.normal(0, sizes))
        distortion = Distortion.of(camera)
        radii = min(np.sqrt(distortion.fold(camera)), 2.5) * random.uniform(0, 0.97, 500)
        points = radii * np.exp(2j * np.pi * random.uniform(size=500))
        image = distortion.apply(points.real, points.imag)
        x, y, exists = distortion.undo(image.x, image.y, distortion.fold(camera))
        shown = np.hypot(image.x, image.y) < 4
        assert exists[shown].all()
        np.testing.assert_allclose((x + 1j * y)[shown], points[shown], atol=1e-4)

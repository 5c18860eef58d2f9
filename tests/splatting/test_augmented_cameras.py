"""A K that skews, turns or flips the image, and a view matrix that scales the world."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxgs
from jaxgs.scene import rays
from tests.splatting.scenes import (
    COMPILED,
    all_arguments,
    assert_close,
    augmented,
    odd_camera,
    random_gaussians,
    render_and_grad,
)
from tests.splatting.test_lenses import KINDS, lens_camera, projected

EVERYONE = np.ones(40, bool)
STILL = [("plain", "gaussian"), ("plain", "surfel"), ("ortho", "gaussian"), *((kind, "gaussian") for kind in KINDS[:3])]


def camera_of(kind):
    """All are square, so that a turned image has the same shape."""
    camera = {"plain": odd_camera(), "ortho": odd_camera("ortho")}.get(kind) or lens_camera(kind)
    return jax.device_get(camera.resized(24, 24))


def wide_scene():
    scene = random_gaussians()
    scene.means[:8, :2] *= 3  # some lie beyond the margin of the Jacobian
    return scene


def pictures(scene, camera, primitive):
    out = jaxgs.render(scene, camera, primitive=primitive, geometry=True)
    return [out.image, out.alpha, out.depth * out.alpha, out.normals]


@pytest.mark.parametrize("implementation", COMPILED)
def test_a_picture_matches_the_pinhole_model_in_float64(implementation):
    scene, camera = wide_scene(), augmented(odd_camera())
    viewmat, K, size = np.float64(camera.viewmat), np.float64(camera.K), np.array([camera.width, camera.height])
    eye = np.linalg.inv(viewmat)[:3, 3]
    pixels = np.indices(size[::-1]).transpose(1, 2, 0)[..., ::-1] + 0.5
    points = (scene.means @ viewmat[:3, :3].T + viewmat[:3, 3]) @ K.T
    image, transmittance, clamped = 0, np.ones(size[::-1]), 0
    for n in np.argsort(points[:, 2]):
        centre, depth = points[n, :2] / points[n, 2], points[n, 2]
        tame = np.clip(centre, -0.15 * size, 1.15 * size)
        jacobian = np.c_[np.eye(2), -tame] @ K @ viewmat[:3, :3] / depth
        axes = (
            jacobian @ Rotation.from_quat(scene.quats[n], scalar_first=True).as_matrix() * np.exp(scene.log_scales[n])
        )
        conic = np.linalg.inv(axes @ axes.T + 0.3 * np.eye(2))
        squared = np.einsum("hwi,ij,hwj->hw", pixels - centre, conic, pixels - centre)
        alpha = np.minimum(0.999, np.exp(-squared / 2) / (1 + np.exp(-scene.opacity_logits[n])))
        alpha *= (alpha >= 1 / 255) & (transmittance >= 1e-4) & (depth > camera.near)
        x, y, z = (scene.means[n] - eye) / np.linalg.norm(scene.means[n] - eye)
        color = 0.5 + np.sqrt(1 / 4 / np.pi) * np.array([1, *np.sqrt(3) * np.array([-y, z, -x])]) @ scene.sh[n]
        image += (transmittance * alpha)[..., None] * np.maximum(color, 0)
        transmittance *= 1 - alpha
        clamped += alpha.any() and (tame != centre).any()
    assert clamped > 1
    arguments = all_arguments(scene, camera) | {"background": np.zeros(3, np.float32)}
    assert_close(render_and_grad(implementation)(arguments, EVERYONE)[0].image, image)


@pytest.mark.slow_for(*KINDS)
@pytest.mark.parametrize(("kind", "primitive"), STILL)
def test_a_turn_or_a_flip_in_K_does_the_same_to_the_picture(kind, primitive):
    scene, camera = wide_scene(), camera_of(kind)
    plain = pictures(scene, camera, primitive)
    for matrix, change in (
        ([[0, 1, 0], [-1, 0, 24], [0, 0, 1]], np.rot90),
        ([[0, 1, 0], [1, 0, 0], [0, 0, 1]], lambda image: image.swapaxes(0, 1)),
    ):
        moved = camera.replace(K=np.float32(matrix) @ camera.K)
        assert_close(pictures(scene, moved, primitive), list(map(change, plain)))


@pytest.mark.slow_for(*KINDS)
@pytest.mark.parametrize(("kind", "primitive"), [*STILL, ("rolling", "gaussian")])
def test_a_scale_in_the_view_matrix_is_that_of_the_scene(kind, primitive):
    scene, camera, scale = wide_scene(), camera_of(kind), np.diag(np.float32([0.6, 0.6, 0.6, 1]))
    end = None if camera.viewmat_end is None else camera.viewmat_end @ scale
    scaled = camera.replace(viewmat=camera.viewmat @ scale, viewmat_end=end)
    assert_close(pictures(scene, scaled, primitive), pictures(scene.transform(scale=0.6), camera, primitive))
    np.testing.assert_allclose(0.6 * scaled.position, camera.position, atol=1e-5)


@pytest.mark.slow_for(*KINDS[1:])
@pytest.mark.parametrize("kind", KINDS)
def test_points_from_depth_project_to_their_own_pixels(kind):
    camera, depth = augmented(lens_camera(kind)), np.full((20, 40), 3, np.float32)
    points = np.asarray(jaxgs.depth_to_points(depth, camera))
    inner = np.s_[5:-5, 5:-5]  # the corners of a turned panorama lie past its poles
    pixels = (np.indices(depth.shape).transpose(1, 2, 0)[..., ::-1] + 0.5)[inner].reshape(-1, 2)
    found = projected(points[inner].reshape(-1, 3), camera)
    np.testing.assert_allclose(found.means2d, pixels, atol=5e-3)
    np.testing.assert_allclose(found.depths, 3, rtol=1e-4)
    if camera.viewmat_end is None:
        local = points[inner].reshape(-1, 3) @ camera.viewmat[:3, :3].T + camera.viewmat[:3, 3]
        np.testing.assert_allclose(rays.locate(camera, local)[0], pixels, atol=5e-3)


def test_the_normals_of_a_disc_are_those_of_its_depth():
    """The camera stretches the world unevenly, which turns the disc in its frame."""
    disc = jaxgs.Gaussians.from_activated([[0.0, 0, 0]], [[1, 0.2, -0.3, 0]], [[30.0] * 3], [0.9], [[1.0] * 3])
    camera = augmented(odd_camera())
    out = jaxgs.render(disc, camera, primitive="surfel", geometry=True)
    wanted = jaxgs.depth_to_normals(out.depth, camera)
    assert_close((out.normals / out.alpha[..., None])[1:-1, 1:-1], wanted[1:-1, 1:-1], 1e-3)


@pytest.mark.parametrize("implementation", COMPILED)
def test_a_camera_of_zeros_sees_nothing_and_gets_no_gradient(implementation):
    arguments = all_arguments(camera=jax.tree.map(np.zeros_like, odd_camera()))
    out, gradients = render_and_grad(implementation)(arguments, EVERYONE)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves((out.alpha, gradients["camera"], gradients["gaussians"])))

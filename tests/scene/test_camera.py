import chex
import jax
import numpy as np
import pytest
import scipy.linalg

from jaxgs import Camera, render
from tests.splatting.scenes import random_gaussians


def some_camera():
    return Camera.look_at([1, 2, 3], [0, 0.5, 0], [0, 1, 0], width=64, height=48, fov_y_degrees=90)


def pixel(camera, point):
    x, y, z = np.asarray(camera.K) @ (np.asarray(camera.viewmat) @ [*point, 1])[:3]
    return np.array([x, y]) / z


def test_look_at():
    camera = Camera.look_at([0, 0, 2], [0, 0, 0], [0, 1, 0], width=64, height=48, fov_y_degrees=90)
    np.testing.assert_allclose(pixel(camera, [0, 2, 0]), [32, 0], atol=1e-5)
    np.testing.assert_allclose(pixel(camera, [2, 0, 0]), [56, 24], atol=1e-5)
    np.testing.assert_allclose(some_camera().position, [1, 2, 3], atol=1e-5)
    np.testing.assert_allclose(pixel(some_camera(), [0, 0.5, 0]), [32, 24], atol=1e-4)


def test_look_at_is_rigid_when_up_is_nearly_the_view():
    rotation = np.asarray(Camera.look_at([1, 2, 3], [0, 0, 0], [1, 2, 3.0001], width=4, height=4).viewmat)[:3, :3]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)


def test_resized_keeps_the_view():
    point = [0.3, -0.2, 0.7]
    resized = some_camera().resized(32, 96)
    assert (resized.width, resized.height) == (32, 96)
    np.testing.assert_allclose(pixel(resized, point), pixel(some_camera(), point) * [0.5, 2], rtol=1e-6)


@pytest.mark.parametrize("angle", [0, 1e-20, 1e-4, 0.316, 0.317, 1, np.pi, 10])
def test_retract_is_the_matrix_exponential(angle):
    twist = np.r_[0.3, -2, 1, angle * np.array([2, -1, 2]) / 3]
    x, y, z = twist[3:]
    generator = np.array([[0, -z, y, twist[0]], [z, 0, -x, twist[1]], [-y, x, 0, twist[2]], [0, 0, 0, 0]])
    camera = some_camera()
    np.testing.assert_allclose(camera.retract(twist).viewmat, scipy.linalg.expm(generator) @ camera.viewmat, atol=1e-5)
    assert np.isfinite(twist_jacobian(camera, twist)).all()


@jax.jit
def twist_jacobian(camera, twist):
    return jax.jacrev(lambda twist: camera.retract(twist).viewmat)(twist)


def test_only_the_matrices_are_leaves():
    assert [leaf.shape for leaf in jax.tree.leaves(some_camera())] == [(4, 4), (3, 3)]
    assert jax.tree.map(lambda _: "label", some_camera()).K == "label"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"width": 0}, "width must be at least 1"),
        ({"height": 4.5}, "height must be a static integer"),
        ({"model": "opencv"}, "model must be one of"),
        ({"near": 2, "far": 1}, "near must be less than far"),
        ({"blur": 0}, "blur must be finite and above 0"),
        ({"near": -1}, "near must be at least 0 for a pinhole"),
    ],
)
def test_errors_name_the_field(fields, message):
    with pytest.raises((TypeError, ValueError), match=message):
        some_camera().replace(**fields)


@pytest.mark.parametrize("target", [[0, 0, 0], [1, 2, 3], [-0.7, -1.4, -2.1]])
def test_look_at_refuses_a_view_with_no_direction(target):
    with pytest.raises(ValueError, match="eye must differ from target, and up must not"):
        Camera.look_at([0, 0, 0], target, [1, 2, 3], width=4, height=4)
    with pytest.raises(ValueError, match="eye must differ from target, and up must not"):
        jax.eval_shape(lambda: Camera.look_at([0, 0, 0], target, [1, 2, 3], width=4, height=4))


def test_a_traced_view_along_up_still_shows_its_target():
    camera = jax.jit(lambda eye: Camera.look_at(eye, [0, 0, 0], [0, 1, 0], width=4, height=6))(np.float32([0, 2, 0]))
    rotation = np.asarray(camera.viewmat)[:3, :3]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)
    assert np.linalg.det(rotation) > 0
    np.testing.assert_allclose(pixel(camera, [0, 0, 0]), [2, 3], atol=1e-6)


def three_cameras():
    return [Camera(np.eye(4, dtype="f") + i, np.eye(3, dtype="f") - i, 8, 6, "ortho", far=9) for i in range(3)]


@pytest.mark.parametrize("place", [jax.device_get, jax.device_put])
def test_stacked_cameras_can_be_indexed_and_iterated(place):
    cameras = three_cameras()
    stacked = Camera.stack(place(cameras))
    assert (stacked.viewmat.shape, stacked.K.shape) == ((3, 4, 4), (3, 3, 3))
    chex.assert_trees_all_equal(list(stacked), cameras, strict=True)
    chex.assert_trees_all_equal(stacked[-1], cameras[2], strict=True)
    for index in (slice(1, None), [1, 2], np.arange(3) > 0):
        chex.assert_trees_all_equal(list(stacked[index]), cameras[1:], strict=True)
    for index in (3, -4, [0, 3], (0, 1), 0.5, None, np.ones(2, bool)):
        with pytest.raises(IndexError, match="cameras"):
            stacked[index]


def test_a_traced_index_picks_one_camera_or_none():
    stacked, pick = Camera.stack(three_cameras()), jax.jit(lambda cameras, index: cameras[index])
    chex.assert_trees_all_equal(pick(stacked, -2), three_cameras()[1], strict=True)
    assert np.isnan(np.asarray(pick(stacked, 3).viewmat)).all()


def test_errors_of_stacked_cameras():
    cameras = three_cameras()
    with pytest.raises(ValueError, match="share their width, got 8 in camera 0 and 9 in camera 3"):
        Camera.stack([*cameras, cameras[0].replace(width=9)])
    with pytest.raises(ValueError, match="at least one Camera"):
        Camera.stack([])
    for unstacked in (cameras[0], Camera.stack(cameras).replace(K=np.eye(3))):
        with pytest.raises(TypeError, match="only stacked cameras can be indexed"):
            list(unstacked)
    with pytest.raises(ValueError, match=r"viewmat must have shape \[4, 4\], got \[3, 4, 4\].* use jax.vmap"):
        render(random_gaussians(), Camera.stack(cameras))

import jax
import numpy as np
import pytest
import scipy.linalg

from jaxgs import Camera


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

"""`project` against the textbook formula, with Jacobians from finite differences."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxgs
from tests.splatting.scenes import assert_close, odd_camera, random_gaussians


def to_pixels(points, camera):
    xy, z = points[:, :2], points[:, 2:]
    off_axis = np.maximum(np.linalg.norm(xy, axis=1, keepdims=True), 1e-30)
    lens = {"pinhole": xy / z, "ortho": xy, "fisheye": xy / off_axis * np.arctan2(off_axis, z)}[camera.model]
    return lens * camera.K.diagonal()[:2] + camera.K[:2, 2]


def textbook(g, camera):
    R, size = camera.viewmat[:3, :3], np.array([camera.width, camera.height])
    points = g.means @ R.T + camera.viewmat[:3, 3]
    centres, at = to_pixels(points, camera), points.copy()
    if camera.model == "pinhole":
        clamped = np.clip(centres, -0.15 * size, 1.15 * size)
        at[:, :2] = (clamped - camera.K[:2, 2]) / camera.K.diagonal()[:2] * points[:, 2:]
    steps = 1e-6 * np.eye(3)
    J = np.stack([to_pixels(at + step, camera) - to_pixels(at - step, camera) for step in steps], axis=2) / 2e-6
    M = J @ R @ Rotation.from_quat(g.quats, scalar_first=True).as_matrix() * np.exp(g.log_scales)[:, None]
    sharp = M @ M.swapaxes(1, 2)
    covariances = sharp + 0.3 * np.eye(2)
    opacities = np.sqrt(np.linalg.det(sharp) / np.linalg.det(covariances)) / (1 + np.exp(-g.opacity_logits))
    radii = np.sqrt(2 * np.log(np.maximum(255 * opacities, 1))[:, None] * covariances.diagonal(axis1=1, axis2=2))
    kept = (camera.near < points[:, 2]) & (points[:, 2] < camera.far)
    kept &= ((radii > 0) & (centres + radii > 0) & (centres - radii < size)).all(axis=1)
    conics = np.linalg.inv(covariances).reshape(-1, 4)[:, [0, 1, 3]]
    return jaxgs.Projection(*((field.T * kept).T for field in (centres, conics, points[:, 2], opacities, radii)))


@pytest.mark.parametrize("model", ["pinhole", "fisheye", "ortho"])
def test_matches_the_textbook(model):
    g, camera = random_gaussians(300, dtype=np.float64), odd_camera(model, dtype=np.float64).replace(near=1.0, far=5.0)
    g.means[:] *= 3
    # On the optical axis and ever further from it, through where the fisheye's series ends.
    close = np.column_stack([np.r_[0, np.geomspace(1e-9, 1, 39)], np.zeros(40), np.full(40, 2)])
    g.means[:40] = (close - camera.viewmat[:3, 3]) @ camera.viewmat[:3, :3]
    wanted = textbook(g, camera)
    assert 50 < (wanted.radii[:, 0] > 0).sum() < 250
    got = jaxgs.project(
        g.means, g.quats, np.exp(g.log_scales), 1 / (1 + np.exp(-g.opacity_logits)), camera, antialias=True
    )
    assert_close(got, wanted, 1e-5)


def test_gradients_are_finite_at_every_magnitude():
    sizes = 10.0 ** np.arange(-40, 39, 2)
    scales, offsets = (grid.reshape(-1, 1).astype(np.float32) for grid in np.meshgrid(sizes, sizes))
    camera = jaxgs.Camera(np.eye(4), odd_camera().K, 37, 21, "fisheye")

    def total(means, scales, camera):
        ones = np.ones((len(means), 4), np.float32)
        projection = jaxgs.project(means, ones, scales, ones[:, 0], camera, antialias=True)
        return projection.means2d.sum() + projection.conics.sum() + projection.opacities.sum()

    means = offsets * np.float32([1, 0.5, 0]) + np.float32([0, 0, 1])
    gradients = jax.jit(jax.grad(total, (0, 1, 2)))(means, scales * np.float32([1, 0.5, 0.1]), camera)
    assert all(np.isfinite(leaf).all() and np.asarray(leaf).any() for leaf in jax.tree.leaves(gradients))


def test_a_needle_keeps_its_width_in_float32():
    """Its covariance's xx·yy and xy² agree in their first nine digits."""
    camera = jaxgs.Camera(np.eye(4), np.eye(3), 8, 8, "ortho")
    quats = Rotation.from_euler("z", 45, degrees=True).as_quat(scalar_first=True)[None]
    conic = jaxgs.project(np.ones((1, 3)), quats, np.array([[1e5, 1, 1]]), np.ones(1), camera).conics[0]
    np.testing.assert_allclose(conic, np.array([0.5, -0.5, 0.5]) / 1.3, rtol=1e-5)


def test_errors_name_the_argument():
    ones = np.ones((5, 4))
    with pytest.raises(ValueError, match=r"scales must have shape \[N, 3\] with N = 5 as in means, got \[5, 4\]"):
        jaxgs.project(ones[:, :3], ones, ones, ones[:, 0], odd_camera())
    projection = jaxgs.Projection(ones[:, :2], ones[:, :3], ones[:, 0], ones[:, 0], ones[:, :2])
    with pytest.raises(ValueError, match=r"projection\.conics must have shape"):
        jaxgs.rasterize(projection.replace(conics=ones), ones, 8, 8)
    with pytest.raises(ValueError, match="height must be from 1"):
        jaxgs.rasterize(projection, ones, 8, 0)

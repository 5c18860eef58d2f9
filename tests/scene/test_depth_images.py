"""Depth images of ray Gaussians, which through a fisheye hold the range."""

import numpy as np
import pytest

import jaxgs
from jaxgs.scene import viewpoints
from tests.splatting import lens_rays


@pytest.mark.parametrize("name", ["pinhole", "distorted fisheye", "rolling fisheye"])
def test_points_lie_on_the_true_rays_over_the_whole_field(name):
    camera = lens_rays.CAMERAS[name]
    depth = np.random.default_rng(0).uniform(1, 3, (camera.height, camera.width)).astype(np.float32)
    origins, directions = lens_rays.world_rays(camera, lens_rays.centres(camera))
    wanted = origins + depth[..., None] * directions
    got = np.asarray(jaxgs.depth_to_points(depth, camera, primitive="ray_gaussian"))
    both = np.isfinite(got + wanted)
    assert both.sum() > 0.99 * np.isfinite(wanted).sum() and np.isnan(got[np.isnan(wanted)]).all()
    np.testing.assert_allclose(got[both], wanted[both], atol=2e-3)


def test_a_constant_range_is_a_sphere_whose_normals_point_at_the_camera():
    camera = lens_rays.CAMERAS["fisheye"]
    directions = lens_rays.world_rays(camera, lens_rays.centres(camera))[1] @ camera.viewmat[:3, :3].T
    normals = np.asarray(jaxgs.depth_to_normals(np.full(directions.shape[:2], 2.0), camera, primitive="ray_gaussian"))
    # Around the point behind the camera, rows of pixels bend too sharply for central differences.
    known = normals.any(axis=2) & (directions[..., 2] > -0.93)
    assert directions[known][:, 2].min() < -0.9
    np.testing.assert_allclose(normals[known], -directions[known], atol=2e-3)


def test_an_unknown_primitive_is_refused():
    camera = lens_rays.CAMERAS["fisheye"]
    with pytest.raises(ValueError, match="primitive must be"):
        jaxgs.depth_to_points(np.ones((camera.height, camera.width)), camera, primitive="range")


def test_a_fisheye_finds_a_subject_behind_it_only_among_ray_gaussians():
    camera = lens_rays.CAMERAS["fisheye"].replace(viewmat=np.eye(4))
    behind = jaxgs.Gaussians.from_points([[4, 0, -3], [-4, 0, -3], [4, 0.01, -3]])
    assert np.isnan(viewpoints.subject_distances(behind, [camera])).all()
    distances = viewpoints.subject_distances(behind.replace(primitive="ray_gaussian"), [camera])
    np.testing.assert_allclose(distances, [5], atol=1e-3)

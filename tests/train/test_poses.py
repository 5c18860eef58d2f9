import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxgs
from jaxgs import train
from jaxgs.train.data.frames import position
from jaxgs.train.poses import Alignment, PoseRefinement
from tests.splatting.scenes import assert_close, augmented, odd_camera
from tests.train import scenes


def capture(size=64):
    frame = train.Frame.of(scenes.dataset(size))
    return frame.enter_scene(scenes.blobs()), frame.enter(scenes.dataset(size))


def shaken(views):
    """Each camera turned by a degree, and moved by as much as is seen from a viewing distance."""
    twists = np.random.default_rng(0).normal(size=(len(views), 2, 3))
    twists *= np.radians(1) / np.linalg.norm(twists, axis=2, keepdims=True)
    cameras = [jax.device_get(view.camera.retract(twist.ravel())) for view, twist in zip(views, twists, strict=True)]
    return [view._replace(camera=camera) for view, camera in zip(views, cameras, strict=True)]


def refined(views, poses):
    return [view.camera.retract(row) for view, row in zip(views, poses.corrections, strict=True)]


def turns(cameras, views):
    """The rotation of the world from each camera to its view's."""
    pairs = zip(cameras, views, strict=True)
    return Rotation.from_matrix([view.camera.viewmat[:3, :3].T @ camera.viewmat[:3, :3] for camera, view in pairs])


@jax.jit
def measure(scene, camera, photo, correction):
    def loss(correction):
        rendering = jaxgs.render(scene, camera.retract(correction))
        return train.photometric_loss(rendering.image, photo), Alignment.of(camera, rendering, photo)

    return jax.grad(loss, has_aux=True)(correction)


update = jax.jit(PoseRefinement(1200).update)


def visit(poses, index, scene, view, step):
    found = measure(scene, view.camera, view.photo / np.float32(255), poses.corrections[index])
    return update(poses, index, *found, step)


@pytest.mark.optimized
@pytest.mark.slow
def test_in_a_known_scene_cameras_off_by_a_degree_are_recovered_to_a_tenth():
    scene, dataset = capture()
    truth, poses = dataset.views[:3], PoseRefinement(1200).init(3)
    views = shaken(truth)
    for step in range(120):
        poses = visit(poses, step % 3, scene, views[step % 3], 10 * step)
    cameras = refined(views, poses)
    assert turns(cameras, truth).magnitude().max() < np.radians(0.1)
    for camera, view in zip(cameras, truth, strict=True):
        assert np.linalg.norm(position(camera) - position(view.camera)) < np.radians(0.1)


@pytest.mark.parametrize(
    "warp",
    [np.eye(3), [[0, 1, 0], [-1, 0, 64], [0, 0, 1]], [[-1, 0.3, 54.4], [0, 1, 0], [0, 0, 1]]],
    ids=["plain", "turned", "flipped and skewed"],
)
def test_the_curvature_of_a_surface_is_that_of_finite_differences_in_every_direction(warp):
    scene, dataset = capture()
    camera, still = dataset.views[0].camera.replace(viewmat=np.eye(4)), np.zeros(6, np.float32)
    camera = camera.replace(K=np.float32(warp) @ camera.K)
    # Off centre, since neighbours at equal depths would swap places between the two renders.
    x, y = np.mgrid[-0.29:0.32:10j, -0.28:0.32:6j].reshape(2, 60)
    bowl = np.stack([x, y, np.ones(60)], axis=1) * (0.8 + 3 * (x**2 + y**2))[:, None]
    scene = scene.replace(means=np.float32(bowl), log_scales=np.float32(np.log(0.02 * bowl[:, [2, 2, 2]])))

    def draw(twist):
        return jaxgs.render(scene, camera.retract(twist)).image

    slopes = np.stack([np.ravel(draw(twist) - draw(-twist)) / 4e-3 for twist in np.eye(6, dtype=np.float32) * 2e-3])
    _, alignment = measure(scene, camera, np.asarray(draw(still)) + np.float32(0.1), still)
    expected = slopes @ slopes.T / slopes.shape[1] / (0.1 + 1 / 255)
    ratios = np.linalg.eigvals(np.linalg.solve(alignment.curvature, expected)).real
    assert np.linalg.cond(expected) > 100 and abs(ratios - 1).max() < 0.2, ratios
    np.testing.assert_allclose(alignment.residual, 0.1, rtol=1e-4)


def test_the_flow_through_any_lens_is_a_pinholes_for_a_pinhole():
    camera, depth = augmented(odd_camera()), np.random.default_rng(0).uniform(1, 2, (20, 36)).astype(np.float32)
    flow = jax.jit(train.poses._flow)
    assert_close(flow(camera.replace(distortion=np.zeros(1, np.float32)), depth), flow(camera, depth))


@pytest.mark.parametrize("logit", [-4.6, -30], ids=["reset", "blank"])
def test_a_camera_does_not_chase_a_scene_that_has_faded(logit):
    scene, dataset = capture()
    poses = visit(PoseRefinement(1200).init(3), 0, scene, dataset.views[0], 0)
    faded = scene.replace(opacity_logits=np.full(60, logit, np.float32))
    assert abs(visit(poses, 0, faded, dataset.views[0], 600).corrections).max() < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [True, False])
@pytest.mark.optimized
def test_poses_are_learned_along_with_the_scene(wrong):
    _, dataset = capture()
    views = shaken(dataset.views) if wrong else dataset.views
    config = train.Config(train.Classic(1000, 300), refine_poses=True)
    start = train.init(config, train.initial_gaussians(dataset, 300, sh_degree=0), len(views), 300)
    *_, (state, _) = train.fit(config, start, views)
    errors = turns(refined(views, state.poses), dataset.views)
    # Photos cannot tell a turn of the whole world.
    assert np.degrees((errors * errors.mean().inv()).magnitude()).mean() < 0.1


def test_the_curvature_at_sharp_edges_is_the_same_under_a_stride():
    def curvature(stride):
        x, y = np.meshgrid(*[np.arange(0, 160, stride)] * 2)
        image = np.float32(np.dstack([(x // 16 + y // 16) % 2] * 3))
        K = np.float32([[200, 0, 80], [0, 200, 80], [0, 0, stride]]) / stride
        rendering = jaxgs.Rendering(image, None, np.ones(x.shape, np.float32), None, None)
        camera = jaxgs.Camera(np.eye(4, dtype=np.float32), K, *x.shape)
        return np.diag(jax.jit(Alignment.of)(camera, rendering, image, np.float32(stride)).curvature)[3:5]

    np.testing.assert_allclose(curvature(4), curvature(1), rtol=0.05)

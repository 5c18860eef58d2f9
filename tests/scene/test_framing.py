import jax
import numpy as np
import pytest

from jaxgs.scene import framing
from tests.io.scenes import random_scene


def box(count=4000):
    scene = random_scene(count, 0)
    return scene.replace(means=scene.means * np.float32([1, 0.5, 0.3]), log_scales=scene.log_scales - 4)


def screen(camera, points):
    """Positions from −1 to 1 across the image, and depths."""
    viewmat, K = np.asarray(camera.viewmat, float), np.asarray(camera.K, float)
    pixels = (points @ viewmat[:3, :3].T + viewmat[:3, 3]) @ K.T
    return 2 * pixels[:, :2] / pixels[:, 2:] / [camera.width, camera.height] - 1, pixels[:, 2]


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
@pytest.mark.parametrize(("size", "unit"), [((640, 480), 1e-5), ((100, 900), 1), ((900, 100), 1e9)])
def test_the_scene_fills_the_picture_upright(up, size, unit):
    scene = box()
    scene = scene.replace(means=(scene.means + 7) * unit, log_scales=scene.log_scales + np.log(unit))
    camera = framing.frame(scene, width=size[0], height=size[1], up=up)
    positions, depths = screen(camera, scene.means)
    assert 0.8 < np.quantile(abs(positions).max(axis=1), 0.99) < 1
    assert np.mean((camera.near < depths) & (depths < camera.far)) > 0.99
    above = unit * (7 + 0.1 * np.eye(3)["xyz".index(up[-1])] * (-1 if "-" in up else 1))
    (high, middle), _ = screen(camera, np.stack([above, np.full(3, 7 * unit)]))
    assert high[1] < middle[1]


def test_floaters_and_broken_gaussians_do_not_move_the_camera():
    clean, dirty = box(), box()
    dirty.means[:300] = np.random.default_rng(0).normal(size=(300, 3)) * 1000 + 500
    dirty.means[300], dirty.log_scales[301], dirty.opacity_logits[302] = np.nan, 9, np.nan
    positions = [framing.frame(scene, width=64, height=48).position for scene in (clean, dirty)]
    np.testing.assert_allclose(*positions, atol=0.2)


def test_an_orbit_is_even_keeps_the_scene_in_view_and_compiles_once():
    scene = box()
    cameras = framing.orbit(scene, 8, width=64, height=48, up="z", elevation_degrees=30)
    offsets = np.array([camera.position for camera in cameras]) - framing.Subject.of(scene).center
    np.testing.assert_allclose(offsets[:, 2] / np.linalg.norm(offsets, axis=1), 0.5, atol=1e-5)
    around = offsets[:, 0] + 1j * offsets[:, 1]
    np.testing.assert_allclose(np.roll(around, -1) / around, np.exp(2j * np.pi / 8), atol=1e-5)
    assert all(np.mean(abs(screen(camera, scene.means)[0]) < 1) > 0.99 for camera in cameras)
    assert len({jax.tree.structure(camera) for camera in cameras}) == 1


@pytest.mark.parametrize("log_scale", [-2, -np.inf])
def test_one_gaussian(log_scale):
    scene = box(1).replace(log_scales=np.full((1, 3), log_scale))
    camera = framing.frame(scene, width=64, height=48)
    position, depth = screen(camera, scene.means)
    assert abs(position).max() < 0.05
    assert depth[0] > camera.near


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (0, {}, "nothing to frame"),
        (9, {"up": "w"}, "up must be"),
        (9, {"zoom": 0}, "zoom"),
        (9, {"elevation_degrees": 90}, "elevation"),
        (9, {"azimuth_degrees": np.nan}, "azimuth"),
        (9, {"fov_y_degrees": 0}, "field of view"),
    ],
)
def test_bad_input(count, options, message):
    with pytest.raises(ValueError, match=message):
        framing.frame(box(count), width=64, height=48, **options)

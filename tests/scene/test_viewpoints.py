import numpy as np
import pytest

import jaxgs
from jaxgs.scene import ground, pinholes, upright
from jaxgs.scene.viewpoints import Viewpoints
from tests.scene.rigs import CENTRE, TILT, UP, ball, camera, places


def degrees_off(up):
    return np.degrees(np.arccos(min(up @ UP, 1)))


def assert_level_and_centred(cameras):
    for each in cameras:
        viewmat = np.float64(each.viewmat)
        assert abs(viewmat[0, :3] @ UP) < 0.02 and viewmat[1, :3] @ UP < 0
        x, y, z = viewmat[:3] @ [*CENTRE, 1]
        assert np.hypot(x, y) < 0.1 * z


def test_up_comes_from_horizons_though_all_cameras_look_down_from_one_side():
    rolls = np.random.default_rng(0).normal(0, 1, 20)
    cameras = [camera(azimuth, 45, roll=roll) for azimuth, roll in zip(np.linspace(0, 100, 20), rolls, strict=True)]
    assert degrees_off(upright.vector(-np.mean([each.viewmat[1, :3] for each in cameras], axis=0))) > 35
    assert degrees_off(upright.of_cameras(cameras)) < 2
    assert degrees_off(upright.of_cameras(cameras + [camera(50, roll=90)] * 4)) < 2


@pytest.mark.parametrize("seed", range(4))
def test_a_drone_that_flies_to_and_fro_looks_down(seed):
    noise = np.random.default_rng(seed).normal(size=(40, 2))
    cameras = [camera(180 * (number // 8) + a, 90 + 0.3 * b) for number, (a, b) in enumerate(noise)]
    assert degrees_off(upright.of_cameras(cameras)) < 1


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_photos_that_are_stored_turned(turns):
    stored = [camera(azimuth, roll=-90 * turns) for azimuth in range(0, 360, 40)]
    assert degrees_off(upright.of_cameras(stored, [turns] * 9)) < 0.1
    assert upright.turns_to_upright(stored[0], UP) == turns
    first = stored[0].replace(K=np.array([[50, 30, 20], [-20, 60, 10], [0, 0, 1.0]]))
    marks = []
    for each in (first, pinholes.turned(first, turns)):
        x, y, z = each.K @ each.viewmat[:3] @ [*CENTRE + 0.3, 1]
        marks.append(np.zeros((each.height, each.width)))
        marks[-1][int(y / z), int(x / z)] = 1
    np.testing.assert_array_equal(np.rot90(marks[0], -turns), marks[1])


@pytest.mark.parametrize("up", ["x", "-x", "y", "-y", "z", "-z", (1, 2, -3), (0, 1e-30, 0)])
def test_levelling_is_a_rotation_that_takes_up_to_minus_y(up):
    axes = upright.level_axes(up)
    np.testing.assert_allclose(axes @ upright.vector(up), [0, -1, 0], atol=1e-12)
    np.testing.assert_allclose([*(axes @ axes.T).ravel(), np.linalg.det(axes)], [*np.eye(3).ravel(), 1], atol=1e-12)


def test_the_central_view_is_the_middle_one_made_level():
    found = Viewpoints(ball(), [camera(azimuth, roll=5) for azimuth in (80, 0, 40, 20, 60)], UP)
    assert found.central_index == 2
    assert Viewpoints(ball(), [camera(0, 85), *(camera(azimuth) for azimuth in range(0, 360, 30))]).central_index
    np.testing.assert_allclose(np.ravel(places([found.central()])), [40, 30, 4], atol=1e-3)
    assert_level_and_centred([found.central()])
    np.testing.assert_allclose(np.ravel(places([found.central(azimuth_degrees=10)])), [50, 30, 4], atol=1.5)
    np.testing.assert_allclose(found.central((96, 300)).K[[0, 1], [0, 1]], 100)  # it sees the photo's whole width


def test_an_orbit_keeps_the_photos_height_and_distance():
    cameras = Viewpoints(ball(), [camera(azimuth) for azimuth in range(0, 360, 30)]).orbit(36)
    azimuths, elevations, distances = places(cameras)
    assert_level_and_centred(cameras)
    np.testing.assert_allclose(np.diff(azimuths) % 360, 10, atol=0.1)
    np.testing.assert_allclose([elevations / 30, distances / 4], 1, atol=0.01)


def share_in_view(points, each):
    pixels = (np.asarray(points) @ each.viewmat[:3, :3].T + each.viewmat[:3, 3]) @ each.K.T
    return np.mean(((pixels[:, :2] > 0) & (pixels[:, :2] < pixels[:, 2:] * (each.width, each.height))).all(axis=1))


def test_an_orbit_backs_off_from_close_ups_to_show_the_whole_subject():
    distances = [2.2, 2.2, 4.5] * 4
    orbit = Viewpoints(ball(), [camera(30 * i, distance=each) for i, each in enumerate(distances)], UP).orbit(12)
    assert all(share_in_view(ball().means, each) == 1 for each in orbit)
    assert places(orbit)[2].max() < 4.5 and orbit[0].K[0, 0] == 50


def test_an_orbit_shows_the_head_of_a_statue_that_no_photo_shows_whole():
    statue = jaxgs.Gaussians.concatenate(
        [ball().replace(means=np.float32(ball().means) + np.float32(2 * i * UP)) for i in (0, 1)]
    )
    lift = np.eye(4)
    lift[:3, 3] = -2 * UP
    low = [camera(azimuth, 10) for azimuth in range(0, 360, 30)]
    found = Viewpoints(statue, [*low, *(each.replace(viewmat=each.viewmat @ lift) for each in low[::3])], UP)
    assert max(share_in_view(statue.means, each) for each in found.cameras) < 0.7
    assert all(share_in_view(statue.means, each) == 1 for each in found.orbit(12))
    assert found.orbit(1, fov_y_degrees=90)[0].K[1, 1] == pytest.approx(18)  # a field of view that is given stays


def test_the_floor_is_no_part_of_an_orbits_subject():
    floor = np.c_[np.random.default_rng(0).uniform(-9, 9, (300, 2)), np.full(300, -1.0)] @ TILT.T + CENTRE
    standing = jaxgs.Gaussians.concatenate([ball(), ball().replace(means=np.float32(floor))])
    orbit = Viewpoints(standing, [camera(azimuth) for azimuth in range(0, 360, 30)]).orbit(12)
    magnification = orbit[0].K[0, 0] / places(orbit)[2] / (50 / 4)  # of the ball, against the photos
    assert magnification.min() > 0.75


def test_an_orbit_stays_within_the_photos():
    found = Viewpoints(ball(), [camera(azimuth) for azimuth in range(20, 101, 20)])
    azimuths = places(found.orbit(100))[0]
    np.testing.assert_allclose([azimuths[0], azimuths.min(), azimuths.max()], [60, 20, 100], atol=1.5)
    assert abs(np.diff(azimuths, append=azimuths[0])).max() < 3
    moved = found.orbit(1, azimuth_degrees=15, elevation_degrees=50, zoom=2)
    np.testing.assert_allclose(np.ravel(places(moved)), [75, 50, 2], rtol=0.05)


def test_an_orbit_in_a_room_looks_outwards():
    cameras = [camera(azimuth, 0, 0.2, outward=True) for azimuth in range(0, 360, 30)]
    orbit = Viewpoints(ball(3000), cameras).orbit(12)
    np.testing.assert_allclose(places(orbit)[2], 0.2, atol=0.02)
    assert all((each.viewmat[:3] @ [*CENTRE, 1])[2] < -0.15 for each in orbit)
    assert places(Viewpoints(ball(3000), cameras).orbit(1, zoom=2))[2] == pytest.approx(0.6, abs=0.05)


def test_a_tour_passes_all_views_smoothly_and_never_cuts_through_the_subject():
    azimuths = np.random.default_rng(0).permutation([0, 20, 40, 60, 170, 190, 210])
    cameras = Viewpoints(ball(), [camera(azimuth, 20 + azimuth / 10) for azimuth in azimuths]).tour()
    found, _, distances = places(cameras)
    found = np.unwrap(found, period=360)
    assert_level_and_centred(cameras)
    assert distances.min() > 3.7 and abs(np.ptp(found) - 210) < 2
    assert abs(np.diff(found)).max() < 2.5 and abs(np.diff(found, 2)).max() < 0.5


def test_one_camera_that_looks_straight_down():
    found = Viewpoints(ball(), [camera(30, 90)], UP)
    for each in (found.central(), *found.tour(2)):
        np.testing.assert_allclose(each.viewmat, camera(30, 90).viewmat, atol=1e-4)
    assert all(np.isfinite(each.viewmat).all() for each in found.orbit(3))


def world_scaled(each, *factors):
    return each.replace(viewmat=np.diag([*factors, 1]) @ each.viewmat)


def image_mapped(each, matrix, width=48, height=36):
    return each.replace(K=np.array([*matrix, [0, 0, 1]]) @ each.K, width=width, height=height)


@pytest.mark.parametrize(
    "change",
    [
        lambda each: world_scaled(each, 20, 20, 20),
        lambda each: world_scaled(each, 0.01, 0.01, 0.01),
        lambda each: world_scaled(each, -1, 1, 1),
        lambda each: image_mapped(world_scaled(each, 2, 1, 1), [[0.5, 0, 12], [0, 1, 0]]),
        lambda each: image_mapped(each, [[-1, 0, 48], [0, 1, 0]]),
        lambda each: image_mapped(each, [[1, 0, 0], [0, -1, 36]]),
        lambda each: image_mapped(each, [[0, -1, 36], [1, 0, 0]], 36, 48),
    ],
    ids=["enlarged", "shrunk", "mirrored", "stretched", "flipped across", "flipped down", "turned"],
)
def test_cameras_that_see_the_same_give_the_same_paths(change):
    photos = [camera(azimuth, 20 + azimuth / 10, roll=azimuth / 50) for azimuth in (0, 50, 90, 150, 200)]
    wanted, found = (Viewpoints(ball(), each) for each in (photos, [change(photo) for photo in photos]))
    np.testing.assert_allclose(found.distances, wanted.distances)
    for ours, theirs in zip(
        *([each.central(), *each.orbit(3), *each.tour(3)] for each in (found, wanted)), strict=True
    ):
        assert (ours.width, ours.height) == (theirs.width, theirs.height)
        np.testing.assert_allclose(ours.K @ ours.viewmat[:3], theirs.K @ theirs.viewmat[:3], atol=1e-3)


def test_the_central_view_shows_all_of_a_skewed_photo():
    central = Viewpoints(ball(), [image_mapped(camera(0), [[1, 0.5, -9], [0, 1, 0]])], UP).central((480, 100))
    assert 100 / central.K[1, 1] == pytest.approx(36 / 50, rel=0.02)
    central = Viewpoints(ball(), [image_mapped(camera(0), [[1, 0.5, -9], [0, 1, 0]])], UP).central((100, 480))
    assert 100 / central.K[0, 0] == pytest.approx((48 + 18) / 50, rel=0.02)


def test_cameras_that_see_nothing_are_refused():
    with pytest.raises(ValueError, match="viewmat and K must be invertible"):
        Viewpoints(ball(), [world_scaled(camera(0), 1, 1, 0)])
    with pytest.raises(ValueError, match="none of the 1 cameras sees"):
        Viewpoints(ball(), [camera(0, outward=True)])


def test_without_cameras_up_is_the_grounds_normal_or_else_minus_y():
    floor = np.c_[np.random.default_rng(0).uniform(-2, 2, (300, 2)), np.full(300, -1.0)] @ TILT.T + CENTRE
    standing = jaxgs.Gaussians.concatenate([ball(), ball().replace(means=np.float32(floor))])
    assert degrees_off(ground.estimate_up(standing)) < 1
    assert ground.estimate_up(ball()).tolist() == [0, -1, 0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")
@pytest.mark.parametrize(
    ("name", "up"),
    [
        *((name, "z") for name in ("garden.ply", "fox_statue_sh0.ply")),
        *((name, "-y") for name in ("playbot_8k.ply", "train-1000.ply", "guitar.compressed.ply", "angel.sog")),
        ("lastchance.splat", "-y"),
    ],
)
def test_real_scenes_stand_upright(data, name, up):
    assert ground.estimate_up(jaxgs.load(data / "scenes" / name)) @ upright.vector(up) > 0.99

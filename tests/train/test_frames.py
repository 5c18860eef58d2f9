import chex
import numpy as np
import pytest
import scipy.spatial

import jaxgs
from jaxgs import train
from jaxgs.io import Dataset, FormatWarning, View
from jaxgs.train.data import frames, start
from tests.io.captures import noise
from tests.splatting.scenes import augmented
from tests.train import scenes

pytestmark = pytest.mark.filterwarnings("error::jaxgs.io.FormatWarning")


def view(name, eye, turn=0.0):
    """From `eye`, looking along z turned by `turn` about y."""
    rotation = np.array([[np.cos(turn), 0, -np.sin(turn)], [0, 1, 0], [np.sin(turn), 0, np.cos(turn)]])
    viewmat = np.r_[np.c_[rotation, -rotation @ eye], [[0, 0, 0, 1]]]
    return View(name, jaxgs.Camera(viewmat, np.array([[30.0, 0, 16], [0, 30, 12], [0, 0, 1]]), 32, 24), noise(0))


RING = tuple(view("", [-3 * np.sin(turn), 0, -3 * np.cos(turn)], turn) for turn in np.arange(12) * np.pi / 6)
ROW = tuple(view("", [x, 0, -3]) for x in np.linspace(-1, 1, 9))
POINTS = np.random.default_rng(0).normal(0, 0.01, (20, 3))


@pytest.mark.parametrize("distance", [30, 1e7])
@pytest.mark.parametrize(
    ("dataset", "unit"),
    [(Dataset(RING), 3), (Dataset(ROW), 2), (Dataset(RING, POINTS), 3)],
    ids=["ring", "row", "points"],
)
def test_stray_cameras_are_named_and_change_neither_the_frame_nor_the_start(dataset, unit, distance):
    strays = view("lost.png", [distance, distance, 0]), view("gone.png", [0, distance, -distance], 1)
    spoiled = dataset.replace(views=dataset.views + strays)
    with pytest.warns(FormatWarning, match=r"2 of \d+ cameras lie far .*: lost.png, gone.png"):
        frame = train.Frame.of(spoiled)
    assert frame == train.Frame.of(dataset) and frame.unit == pytest.approx(unit, rel=0.01)
    one, other = (train.initial_gaussians(frame.enter(data), 1000, sh_degree=0) for data in (dataset, spoiled))
    np.testing.assert_array_equal(one.means, other.means)


def test_a_step_aside_is_no_stray():
    huddle = [view("", [x, 0, -3]) for x in np.linspace(-0.01, 0.01, 9)]
    assert train.Frame.of(Dataset((*huddle, view("", [0.5, 0, -3])), POINTS)).unit == pytest.approx(3, rel=0.01)


def test_a_checkpoint_with_no_frame_gets_the_one_that_a_stray_has_set():
    assert frames.fitted(Dataset((*ROW, view("", [100.125, 0, -3])))) == train.Frame((0.125, 0, -3), 200)


def test_repeated_points_are_sized_as_by_brute_force_from_a_small_tree(monkeypatch):
    distinct = np.random.default_rng(0).random((12, 3))
    points = np.random.default_rng(1).permutation(np.repeat(distinct, [500, 5, 4, 3, 2, *[1] * 7], axis=0))
    sizes, build = [], scipy.spatial.KDTree
    monkeypatch.setattr(scipy.spatial, "KDTree", lambda data: sizes.append(len(data)) or build(data))
    scales = np.exp(jaxgs.Gaussians.from_points(points).log_scales[:, 0])
    nearest = np.sort(np.linalg.norm(points - points[:, None], axis=2))[:, 1:4]
    expected = np.sqrt(np.mean(nearest**2, axis=1))
    np.testing.assert_allclose(scales, np.where(expected > 0, expected, scales.min()), rtol=1e-5)
    assert sizes == [24]


def test_too_many_far_cameras_to_be_strays_are_still_named():
    lost = tuple(view(f"lost{index}.png", [3000 + index, 0, 0]) for index in range(4))
    with pytest.warns(FormatWarning, match="4 of 13 cameras .* set the scene's scale, such as lost0.png"):
        train.Frame.of(Dataset(ROW + lost))


def scaled(view, scale):
    """The same picture from a view matrix that scales the world, with a depth map in the scaled units."""
    camera = view.camera.replace(viewmat=np.diag([scale, scale, scale, 1]) @ view.camera.viewmat)
    return view._replace(camera=camera, targets={"depth": np.full((24, 32), 3 * scale, np.float32)})


@pytest.mark.parametrize("points", [POINTS, POINTS[:0]], ids=["points", "no points"])
def test_a_scale_in_the_view_matrices_changes_nothing_in_the_frame(points):
    plain = Dataset(tuple(scaled(each, 1) for each in RING), points + np.array([0, 0.2, 0]))
    mixed = plain.replace(views=tuple(map(scaled, RING, np.geomspace(1e-3, 1e3, 12))))
    frame, expected = train.Frame.of(mixed), train.Frame.of(plain)
    np.testing.assert_allclose([*frame.origin, frame.unit], [*expected.origin, expected.unit], atol=1e-9)
    for found, wanted, given in zip(frame.enter(mixed).views, expected.enter(plain).views, RING, strict=True):
        chex.assert_trees_all_close(found.camera, wanted.camera, atol=1e-9)
        np.testing.assert_allclose(found.targets["depth"], 3 / expected.unit, rtol=1e-6)
        np.testing.assert_allclose(frame.leave_pose(found.camera.viewmat), given.camera.viewmat, atol=1e-9)


@pytest.mark.parametrize("model", ["pinhole", "ortho"])
def test_any_camera_takes_the_same_picture_in_the_frame_and_after_leaving_it(model):
    given = scaled(RING[1], 2.5)
    K = given.camera.K / ([6, 6, 1] if model == "ortho" else 1)
    given = given._replace(camera=augmented(given.camera.replace(model=model, K=K)))
    frame, scene = train.Frame((1, -2, 0.5), 7), scenes.blobs()
    (entered,) = frame.enter(Dataset((given,))).views
    expected = jaxgs.render(scene, given.camera)
    inside = jaxgs.render(frame.enter_scene(scene), entered.camera)
    assert expected.alpha.mean() > 0.1
    np.testing.assert_allclose(inside.image, expected.image, atol=1e-4)
    factor = np.asarray(entered.targets["depth"]) / given.targets["depth"]
    np.testing.assert_allclose(inside.depth, factor * expected.depth, rtol=1e-3)
    left = given.camera.replace(viewmat=frame.leave_pose(entered.camera.viewmat))
    np.testing.assert_allclose(frames.position(left), np.linalg.inv(given.camera.viewmat)[:3, 3], atol=1e-9)

    pixels = np.array([[3.5, 20], [17, 2]])
    found, depths, _ = frames.locate(entered.camera, start._along(entered.camera, pixels, np.array([0.5])))
    np.testing.assert_allclose(np.c_[found[:, 0], depths], np.c_[pixels, [0.5, 0.5]], atol=1e-4)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_camera_with_no_position_is_named(value):
    broken = RING[0]._replace(name="a.png", camera=RING[0].camera.replace(viewmat=np.full((4, 4), value)))
    with pytest.raises(ValueError, match=r"a\.png: its viewmat must be finite and invertible"):
        train.Frame.of(Dataset((*RING, broken)))

import chex
import jax
import numpy as np
import pytest
from scipy.spatial import KDTree

import jaxgs
from jaxgs import train
from jaxgs.io import Dataset, View
from jaxgs.scene import framing, synthetic
from jaxgs.train import sampler
from jaxgs.train.data import batches, frames
from tests.train import scenes


def normalized(dataset):
    frame = train.Frame.of(dataset)
    return frame, frame.enter(dataset)


def ramp(width, height, channels=3):
    """A view whose red and green are the offset from its principal point."""
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    photo = np.stack([x % 256, y % 256] + [0 * x] * (channels - 2), axis=2).astype(np.uint8)
    return View(f"{width}x{height}", jaxgs.Camera(np.eye(4), np.diag([50.0, 50, 1]), width, height), photo)


def test_an_epoch_shows_each_view_once_through_few_windows():
    views = [ramp(100 + i % 5, 70 + i // 5) for i in range(15)] + [ramp(70, 100, 4)]
    source = train.Batches(views, train.Config(train.Classic(100, 10), background=(1, 0, 0)))
    epochs = [[source[16 * epoch + turn] for turn in range(16)] for epoch in range(2)]
    first, second = ([batch.view for batch in epoch] for epoch in epochs)
    assert sorted(first) == sorted(second) == list(range(16)) and first != second
    assert {batch.photo.shape for batch in epochs[0]} == {(70, 100, 3), (100, 70, 4)}
    for batch in epochs[0]:
        np.testing.assert_array_equal(batch.photo[0, 0, :2], -batch.camera.K[:2, 2])
        assert (batch.background.tolist() == [1, 0, 0]) == (batch.view < 15)
    assert len({tuple(batch.camera.K[:2, 2]) for batch in epochs[0]}) > 3


def test_any_mix_of_sizes_needs_few_windows():
    sizes = set(map(tuple, np.random.default_rng(0).integers(200, 2000, (60, 2)).tolist()))
    windows = batches.windows(sizes)
    assert len(set(windows.values())) <= batches.MAX_SIZES
    assert all(np.less_equal(windows[size], size).all() for size in sizes)


@pytest.mark.parametrize(
    ("size", "budget", "seen"),
    [
        ((270, 480), 1000, (270, 480)),
        ((471, 635), 10**6, (235, 317)),
        ((1920, 1080), 1000, (384, 216)),
        ((1920, 1080), 200_000, (640, 360)),
        ((8000, 100), 1000, (8000, 100)),
    ],
)
def test_the_stride_follows_the_photo_and_the_budget(size, budget, seen):
    source = train.Batches([ramp(*size)], train.Config(train.Classic(100, budget), coarse=0.6))
    assert (source[59].photo.shape[1::-1], source[60].photo.shape[1::-1]) == (seen, size)


def test_coarse_steps_see_every_pixel_in_time_and_cut_the_targets_alike():
    view = ramp(601, 500)
    view = view._replace(targets={"mask": view.photo[..., 0] % 3 == 0, "depth": np.float32(view.photo[..., 1])})
    source = train.Batches([view], train.Config(train.Classic(60, 10)))
    corners = set()
    for batch in map(source.__getitem__, range(60)):
        corners.add(tuple(batch.photo[0, 0, :2].tolist()))
        np.testing.assert_array_equal(batch.targets["mask"], batch.photo[..., 0] % 3 == 0)
        np.testing.assert_array_equal(batch.targets["depth"], batch.photo[..., 1])
    assert corners == {(x, y) for x in range(3) for y in range(2)}


@pytest.mark.parametrize("implementation", [None, "xla", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize("drawing", [{"antialias": True}, {"primitive": "surfel"}], ids=str)
def test_a_coarse_step_draws_the_very_pixels_of_the_whole_view(monkeypatch, implementation, drawing):
    monkeypatch.setattr(sampler, "_COARSE_PIXELS", 100)
    monkeypatch.setattr(sampler, "_COARSE_SIDE", 1)
    knot = synthetic.knot(300, sh_degree=0)
    scene = knot.replace(log_scales=knot.log_scales - 1, **drawing)  # small enough for the blur to matter
    view = ramp(35, 31)._replace(camera=jax.device_get(framing.frame(scene, width=35, height=31)))
    batch = train.Batches([view], train.Config(train.Classic(10, 1), seed=3))[0]
    assert batch.photo.shape == (10, 11, 3)
    whole = np.asarray(jaxgs.render(scene, view.camera, implementation="xla").image)
    expected = whole[batch.photo[..., 1], batch.photo[..., 0]]
    assert expected.max() > 0.1
    found = jaxgs.render(scene, batch.camera, implementation=implementation).image
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("count", "size", "steps"), [(8, (177, 133), 1000), (100, (400, 400), 6000), (2000, (1920, 1080), 30_000)]
)
def test_the_default_length_follows_the_capture(count, size, steps):
    assert train.default_steps(Dataset((ramp(*size),) * count)) == steps


@pytest.mark.parametrize("with_points", [True, False])
def test_the_normalized_frame_puts_the_subject_at_depth_one(with_points):
    dataset = scenes.dataset() if with_points else Dataset(scenes.dataset().views)
    frame, entered = normalized(dataset)
    centre = -np.array([frame.origin]) / frame.unit
    np.testing.assert_allclose([frames.locate(view.camera, centre)[1] for view in entered.views], 1, atol=0.1)
    np.testing.assert_allclose(
        frame.leave_pose(entered.views[3].camera.viewmat), dataset.views[3].camera.viewmat, atol=1e-5
    )


def test_cameras_that_do_not_converge_still_get_a_frame():
    view = ramp(20, 20)
    moved = view._replace(camera=view.camera.replace(viewmat=np.eye(4) + 6 * np.eye(4, k=3)))
    assert (train.Frame.of(Dataset((view,))).unit, train.Frame.of(Dataset((view, moved))).unit) == (1, 6)


def test_more_points_than_the_budget_are_sampled_with_a_warning():
    _, dataset = normalized(scenes.dataset())
    with pytest.warns(UserWarning, match="a random 20 of the 50 points"):
        gaussians = train.initial_gaussians(dataset, 20)
    distances, rows = KDTree(dataset.points).query(gaussians.means)
    assert len(set(rows)) == gaussians.count == 20 and distances.max() < 1e-6
    assert len(train.init(train.Config(train.Classic(10, 20)), gaussians, 1).model.alive) == 20
    with pytest.raises(ValueError, match="20 Gaussians, but the budget is 19"):
        train.init(train.Config(train.Classic(10, 19)), gaussians, 1)


def test_options_without_data_need_a_budget():
    assert train.Options(steps=50, max_gaussians=9, strategy="classic").config().strategy == train.Classic.original(
        50, 9
    )
    with pytest.raises(ValueError, match="give `training`, or else `budget` or `max_gaussians`"):
        train.Options(steps=50).config()


@pytest.mark.parametrize("primitive", ["gaussian", "surfel"])
def test_the_defaults_are_those_of_a_run(tmp_path, primitive):
    run = train.Run(scenes.dataset(), tmp_path, primitive=primitive)
    training, _ = normalized(scenes.dataset())[1].split()
    budget = train.default_budget(training, run.options.steps)
    terms = [train.NormalConsistency(), train.DepthDistortion()] if primitive == "surfel" else []
    config = train.Config(train.Classic(run.options.steps, budget), terms=terms)
    assert config == run.config == train.Options(primitive=primitive).config(training=training)
    assert config.steps == train.default_steps(training)
    scene = train.initial_gaussians(training, budget, primitive=primitive)
    chex.assert_trees_all_equal(train.init(config, scene, len(training.views)), run.state)


@pytest.mark.parametrize("strategy", [train.Classic, train.MCMC])
@pytest.mark.parametrize("fields", [{"antialias": True}, {"primitive": "surfel"}], ids=str)
def test_a_scene_keeps_how_it_is_drawn(strategy, fields):
    config = train.Config(strategy(100, 200))
    batch = train.Batches([ramp(16, 16)], config)[0]

    def advance(scene):
        state, _ = train.train_step(config, train.init(config, scene, 1, 60), batch)
        return train.step._update(config, train.step._grown(config, 200, state)).model.gaussians

    after = jax.eval_shape(advance, scenes.blobs().replace(**fields))
    assert after.count == 200 and {name: getattr(after, name) for name in fields} == fields


def test_without_points_gaussians_start_near_the_surfaces():
    frame, dataset = normalized(Dataset(scenes.dataset().views))
    means = frame.leave_scene(train.initial_gaussians(dataset, 2000)).means
    assert len(means) == 500 and np.median(KDTree(scenes.blobs().means).query(means)[0]) < 0.35


def test_what_no_point_covers_starts_on_its_surface_or_beyond_the_cameras():
    """A striped floor of radius 0.8 under a sky, with points only in its middle."""

    def view(azimuth):
        eye = np.array([0.8 * np.cos(azimuth), -0.5, 0.8 * np.sin(azimuth)])
        camera = jax.device_get(
            jaxgs.Camera.look_at(eye, [0, -0.1, 0], [0, -1, 0], width=64, height=64, fov_y_degrees=70)
        )
        pixels = np.stack([*np.mgrid[:64, :64][::-1] + 0.5, np.ones((64, 64))], axis=2)
        rays = pixels @ np.linalg.inv(camera.K).T @ camera.viewmat[:3, :3]
        hits = eye + rays * (0.5 / rays[..., 1:2])
        on_floor = (rays[..., 1:2] > 0) & (np.linalg.norm(hits, axis=2, keepdims=True) < 0.8)
        floor = np.dstack([0.5 + 0.4 * np.sin(5 * hits[..., ::2]), np.zeros((64, 64))])
        sky = np.dstack([0.5 + 0.4 * rays[..., ::2] / np.linalg.norm(rays, axis=2, keepdims=True), np.ones((64, 64))])
        return View("", camera, np.uint8(255 * np.where(on_floor, floor, sky)))

    known = np.random.default_rng(0).uniform(-0.15, 0.15, (200, 3)) * [1, 0, 1]
    dataset = Dataset(tuple(map(view, np.linspace(0, 2 * np.pi, 24, endpoint=False))), known)
    start = jax.device_get(train.initial_gaussians(dataset, 4200, sh_degree=0))
    np.testing.assert_allclose(start.means[:200], known, atol=1e-7)
    added = start[200:]
    sky, floor = added.means[added.sh[:, 0, 2] > 0], added.means[added.sh[:, 0, 2] < 0]
    assert len(sky) > 100 and np.mean(np.linalg.norm(sky, axis=1) > 1) > 0.95, "none of the sky is among the cameras"
    assert len(floor) > 100 and np.median(abs(floor[:, 1])) < 0.05
    assert np.mean(abs(floor).max(axis=1) < 0.12) < 0.01, "what the points cover is left alone"


def test_an_object_on_its_own_gets_no_backdrop():
    frame, dataset = normalized(scenes.dataset())
    assert abs(frame.leave_scene(train.initial_gaussians(dataset, 4000)).means).max() < 3


@pytest.mark.parametrize("strategy", [train.Classic, train.MCMC])
def test_the_state_keeps_its_types_under_x64(x64, strategy):
    config = train.Config(strategy(100, 50), refine_poses=True)
    gaussians = jaxgs.Gaussians(*(np.ones((50, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (1, 3))))
    batch = train.Batches([ramp(16, 16, 4)], config)[0]

    def advance():
        state = train.init(config, gaussians, 1)
        return state, train.step._update(config, train.train_step(config, state, batch)[0])

    before, after = jax.eval_shape(advance)
    assert before == after

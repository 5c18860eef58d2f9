"""A run's options for masks and depth maps, and its checks of those maps against the points."""

import json

import numpy as np
import pytest

from jaxgs import train
from jaxgs.io import FormatWarning, load_dataset
from jaxgs.train.run import depth_checks, loading
from jaxgs.train.run.records import Record
from tests.io import captures
from tests.train import scenes

COLUMNS = np.indices((24, 32))[1] + 0.5
SLOPE = 3 / (1 - (COLUMNS - 16) / 30)  # the depths of the plane z = 3 + x, which three cameras see


def write_slope(folder, maps, points=200):
    """The cameras differ only in y, so they all have the same depth map."""
    frames = []
    for index in range(3):
        captures.save(folder / f"{index}.png", captures.noise(index))
        np.save(folder / f"{index}.npy", maps)
        viewmat = np.eye(4)
        viewmat[1, 3] = index / 4
        frames.append(captures.frame(f"{index}.png", viewmat, depth_file_path=f"{index}.npy"))
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, points))
    captures.write_cloud(folder / "cloud.ply", np.c_[x, y, 3 + x], np.full((points, 3), 128))
    captures.write_transforms(folder, frames, fl_x=30, **{"ply_file_path": "cloud.ply"} if points else {})
    return folder


def check(folder, **fields):
    options = train.Options(**fields)
    dataset = loading.load(folder, Record(options), print)
    depth_checks.check("data", train.Frame.of(dataset).enter(dataset), options)
    return dataset.views[0].targets["depth"]


@pytest.mark.parametrize("points", [200, 0])
@pytest.mark.parametrize("unit", [1e-3, 1e-2, 1e4])
def test_metric_maps_in_other_units_are_refused_until_the_unit_is_given(tmp_path, unit, points):
    write_slope(tmp_path, SLOPE / unit, points)
    with pytest.raises(ValueError, match=r"other units than its poses. Give `depth_unit`"):
        train.Run(tmp_path, tmp_path / "run", depth="metric", test_every=0)
    np.testing.assert_allclose(check(tmp_path, depth="metric", depth_unit=unit), SLOPE, rtol=1e-6)
    assert not (tmp_path / "run").exists()


def test_a_given_unit_is_kept_though_the_points_disagree(tmp_path):
    with pytest.warns(FormatWarning, match=r"`depth_unit=(1|1\.0\d|0\.9\d+)` would fit"):
        np.testing.assert_allclose(check(write_slope(tmp_path, SLOPE), depth="metric", depth_unit=4), 4 * SLOPE, 1e-6)


@pytest.mark.parametrize(
    ("maps", "wrong", "right"),
    [(5 / SLOPE, "relative", "inverse"), (1 / SLOPE, "metric", "inverse"), (9 * SLOPE + 1, "inverse", "relative")],
)
def test_maps_that_would_swap_near_and_far_are_refused(tmp_path, maps, wrong, right):
    with pytest.raises(ValueError, match=f"near and far would swap: give `depth='{right}'`"):
        check(write_slope(tmp_path, maps), depth=wrong)
    np.testing.assert_allclose(check(tmp_path, depth=right), maps, rtol=1e-6)


def test_the_3dgs_codes_maps_serve_every_kind_of_depth_loss(tmp_path):
    write_slope(tmp_path, SLOPE)
    text = (tmp_path / "transforms.json").read_text()
    (tmp_path / "transforms.json").write_text(text.replace(".npy", "-inverse.png"))
    (tmp_path / "depth_params.json").write_text(json.dumps({name: {"scale": 2, "offset": 0} for name in "012"}))
    for name in "012":
        captures.save(tmp_path / f"{name}-inverse.png", np.uint16(32768 / SLOPE))
    for kind in ("metric", "relative"):
        np.testing.assert_allclose(check(tmp_path, depth=kind), SLOPE, rtol=1e-3)
    assert np.corrcoef(check(tmp_path, depth="inverse").ravel(), 1 / SLOPE.ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"remove_background": True, "ignore_masks": True}, "leave out `ignore_masks`"),
        ({"depth_unit": 0.001, "depth": "relative"}, "needs `depth='metric'`"),
        ({"invert_masks": True}, "are for loading: give them to load_dataset"),
    ],
)
def test_options_that_would_have_no_effect_are_refused(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train.Run(load_dataset(write_slope(tmp_path, SLOPE), depth=True), tmp_path / "run", **options)


def test_a_run_without_background_starts_on_the_object_and_resumes_only_with_its_masks(tmp_path):
    data = scenes.write(tmp_path / "data")
    for name, _, photo, _ in scenes.dataset().views:
        captures.save(data / "masks" / name, photo.max(axis=2) < 8)
    on_object = np.float64(scenes.blobs().means[:50])
    around = 4 * np.r_[np.eye(3), -np.eye(3), [[0, 0, 40], [40, 0, 0]]]
    captures.write_cloud(data / "cloud.ply", np.r_[on_object, around], np.full((58, 3), 128))
    options = {"remove_background": True, "invert_masks": True, "steps": 1, "max_gaussians": 50, "sh_degree": 0}
    run = train.Run(data, tmp_path / "run", **options)
    np.testing.assert_allclose(run.frame.leave_scene(run.state.model.living()).means, on_object, atol=1e-5)
    run.train()

    resumed = train.Run(data, tmp_path / "run", resume=True)
    np.testing.assert_array_equal(
        resumed.held_out.views[0].photo[..., 3] > 0, scenes.dataset().views[0].photo.max(2) >= 8
    )
    captures.save(data / "masks/03.png", np.eye(scenes.SIZE, dtype=bool))
    with pytest.raises(ValueError, match=r"1 of the 16 photos have changed .* such as 03\.png"):
        train.Run(data, tmp_path / "run", resume=True)

"""Training ray Gaussians on whole fisheyes and on panoramas. The photos come from an independent ray tracer."""

import json
import re
import shutil

import jax
import numpy as np
import pytest

import jaxgs
from benchmarks import room, wide_lenses
from jaxgs import cli, train
from jaxgs.io import datasets, load_dataset
from jaxgs.train import poses
from jaxgs.train.data.batches import with_primitive
from jaxgs.train.run import depth_checks
from jaxgs.train.run.records import Record
from tests.io import captures

pytestmark = pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")

SIDE = 96
RAYS, IS_LIT = room.rays("fisheye", SIDE)
COSINES = RAYS[..., 2]
ALONG_RAYS = {"primitive": "ray_gaussian"}
SHORT_RUN = {"steps": 120, "downscale": 3, "max_gaussians": 2400, "sh_degree": 0}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    return room.write(tmp_path_factory.mktemp("room"), 24, SIDE)


@pytest.fixture(scope="module")
def dataset(capture):
    return load_dataset(capture, depth=True, **ALONG_RAYS)


def rendering(depth):
    return jaxgs.Rendering(np.zeros((SIDE, SIDE, 3), np.float32), np.ones_like(depth), depth, None, None)


def loss_of(term, view, depth):
    """A term's loss for a scene of ray Gaussians that shows that depth."""
    batch = train.Batches([view], train.Config(train.Classic(1, 1), terms=[term]))[0]
    return float(jax.jit(term.loss)(train.Parameters(), rendering(depth), with_primitive(batch, "ray_gaussian")))


@pytest.mark.parametrize("source", ["json", "colmap"])
def test_a_fisheye_counts_up_to_its_image_circle(capture, tmp_path, source):
    if source == "colmap":
        lens = f"RADIAL_FISHEYE {SIDE} {SIDE} {room.fisheye_focal(SIDE)} {SIDE / 2} {SIDE / 2} {room.K1} 0"
        captures.write_colmap(tmp_path / "sparse/0", [lens], ["000.png", "001.png"])
        capture = shutil.copytree(capture / "images", tmp_path / "images").parent
    whole, plain = (load_dataset(capture, primitive=each).views[0].mask for each in ("ray_gaussian", "gaussian"))
    assert not whole[~IS_LIT].any() and whole[COSINES > 0].all() and whole[COSINES < 0].sum() > 50
    assert np.array_equal(plain, COSINES > 0)
    assert load_dataset(capture, primitive="surfel").views[0].camera.model == "pinhole"


def test_pixels_with_no_ray_are_masked_and_a_wide_frame_is_no_fault(tmp_path):
    captures.save(tmp_path / "a.png", captures.noise(0, 96, 32))
    frames = [captures.frame("a.png", np.eye(4))]
    captures.write_transforms(tmp_path, frames, camera_model="OPENCV_FISHEYE", fl_x=12)
    found, notes = captures.load_with_notes(tmp_path, **ALONG_RAYS)
    y, x = np.indices((32, 96)) + 0.5
    assert np.array_equal(found.views[0].mask, np.hypot(x - 48, y - 16) < 12 * np.pi)
    assert len(notes) == 1 and "over 180 degrees" in notes[0]


def test_a_data_set_that_was_read_for_another_primitive_is_refused(capture, dataset, tmp_path):
    with pytest.raises(ValueError, match="were read for the primitive gaussian"):
        train.Run(load_dataset(capture), tmp_path, **ALONG_RAYS)
    with pytest.raises(ValueError, match="were read for the primitive ray_gaussian"):
        train.initial_gaussians(dataset, 5000, primitive="gaussian")
    with pytest.raises(ValueError, match="takes no antialias"):
        train.Options(antialias=True, **ALONG_RAYS)


def with_maps(capture, folder, maps, **keys):
    """A capture of the first views, with those depth maps. Only the `keys` say what they hold."""
    content = json.loads((capture / "transforms.json").read_text())
    del content["is_euclidean_depth"]
    shutil.copytree(capture / "images", folder / "images")
    captures.write_transforms(folder, **content | {"frames": content["frames"][: len(maps)]} | keys)
    shutil.copy(capture / "points.npy", folder)
    (folder / "depths").mkdir()
    for index, values in enumerate(maps):
        np.save(folder / f"depths/{index:03}.npy", np.float32(values))
    return folder


@pytest.mark.parametrize(("step", "downscale"), [(1, 1), (1, 2), (1, 3), (1, 4), (2, 1), (4, 1), (4, 2)])
def test_a_map_of_z_stays_z_at_any_size_and_that_is_told(capture, tmp_path, step, downscale):
    with_maps(capture, tmp_path, [np.maximum(2 * COSINES, 0)[::step, ::step]])  # a sphere around the camera
    found, notes = captures.load_with_notes(tmp_path, depth=True, downscale=downscale, **ALONG_RAYS)
    targets = found.views[0].targets
    assert np.nanmedian(abs(targets["depth"] / targets["depth_per_range"] - 2)) < 0.2
    assert sum("1 fisheye photos to hold z" in note for note in notes) == 1


def test_ranges_must_be_declared_and_then_all_views_hold_them(capture, tmp_path, capsys):
    data = with_maps(capture, tmp_path / "data", [2 * (COSINES > 0), 2 * IS_LIT])
    command = ["train", str(data), "-o", str(tmp_path / "run"), "--primitive", "ray_gaussian", "--depth", "metric"]
    assert cli.main(command) != 0
    assert re.search(r"001\.npy: it has depths over 90 degrees.*--depth-measure range", capsys.readouterr().err)
    reading = Record(train.Options(depth="metric", depth_measure="range", **ALONG_RAYS)).reading
    for view in datasets.read(data, reading).views:
        assert loss_of(train.Depth(), view, np.full((SIDE, SIDE), 2, np.float32)) == 0
    plain = load_dataset(data, depth=True, depth_measure="range").views[0]
    np.testing.assert_allclose(plain.targets["depth"][COSINES > 0.1], 2 * COSINES[COSINES > 0.1], atol=1e-3)
    with pytest.raises(ValueError, match="must become z"):
        train.Run(data, tmp_path / "run", depth="inverse", depth_measure="range")


@pytest.mark.parametrize("said_by", ["is_euclidean_depth", "depth_params", "depth_measure"])
def test_a_map_that_is_said_to_hold_z_does_whatever_lies_behind_the_camera(capture, tmp_path, said_by):
    z = np.where(COSINES > 0.04, 2 * COSINES, 9)
    keys = {} if said_by == "depth_params" else {"is_euclidean_depth": said_by == "depth_measure"}
    with_maps(capture, tmp_path, [z], **keys)
    if said_by == "depth_params":
        (tmp_path / "depths/000.npy").unlink()
        captures.save(tmp_path / "depths/000.png", np.uint16(2**16 / 16 / z))
        (tmp_path / "depth_params.json").write_text(json.dumps({"images/000": {"scale": 16, "offset": 0}}))
    measure = "z" if said_by == "depth_measure" else None
    found, notes = captures.load_with_notes(tmp_path, depth=True, depth_measure=measure, **ALONG_RAYS)
    assert loss_of(train.Depth(), found.views[0], np.full((SIDE, SIDE), 2, np.float32)) < 1e-4
    assert not any("to hold z" in note for note in notes)


@pytest.mark.parametrize(("read_for", "drawn_as"), [("gaussian", "ray_gaussian"), ("ray_gaussian", "gaussian")])
def test_ones_own_loop_refuses_depths_that_were_read_for_another_primitive(capture, tmp_path, read_for, drawn_as):
    with_maps(capture, tmp_path, [2 * IS_LIT], is_euclidean_depth=True)
    views = load_dataset(tmp_path, depth=True, primitive=read_for).views
    config = train.Config(train.Classic(1, 8), terms=[train.Depth()])
    scene = jaxgs.Gaussians.from_points(np.eye(3)).replace(primitive=drawn_as)
    state = jax.eval_shape(lambda: train.init(config, scene, 1))
    with pytest.raises(ValueError, match=f"not read for the scene's primitive, {drawn_as}"):
        train.train_step.trace(config, state, train.Batches(views, config)[0])


@pytest.mark.parametrize(("kind", "held"), [("metric", "range"), ("metric", "z"), ("relative", "z"), ("inverse", "z")])
def test_a_depth_map_may_hold_the_range_or_z(capture, dataset, tmp_path, kind, held):
    ranges = np.load(capture / "depths/000.npy")
    z = ranges * COSINES
    values = ranges if held == "range" else {"metric": z, "relative": 3 * z + 1, "inverse": 2 / z + 1}[kind]
    with_maps(capture, tmp_path, [np.where((COSINES > 0) | (held == "range"), values, 0)])

    found = load_dataset(tmp_path, depth=True, depth_measure=held, **ALONG_RAYS)
    assert loss_of(train.Depth(kind), found.views[0], ranges) < 1e-4
    assert loss_of(train.Depth(kind), found.views[0], np.float32(ranges * (1.5 + RAYS[..., 0]))) > 0.005
    np.testing.assert_array_equal(dataset.views[0].targets["depth"], ranges)
    if kind == "metric":
        mapped, true = depth_checks._at_points(found.views[0], found.points, "ray_gaussian")
        assert np.median(mapped / true) == pytest.approx(1, abs=0.02)


def test_points_give_their_range_over_the_whole_field(dataset):
    view, term = dataset.views[0], train.PointDepth(dataset.points, weight=1, **ALONG_RAYS)
    ranges = view.targets["depth"]
    assert loss_of(term, view, ranges) < 0.03
    assert loss_of(term, view, np.where(COSINES < 0, 2 * ranges, ranges)) > loss_of(term, view, ranges) + 0.002


def test_the_frame_and_the_start_go_by_range(dataset):
    frame = train.Frame.of(dataset)
    ranges = [np.linalg.norm(dataset.points - np.asarray(view.camera.position)[None], axis=1) for view in dataset.views]
    assert frame.unit == pytest.approx(np.median(ranges), rel=0.1)
    start = train.initial_gaussians(frame.enter(dataset.replace(points=np.zeros((0, 3)), colors=None)), 2000)
    from_walls = abs(abs(frame.leave_scene(start).means) - room.HALF_SIZE).min(axis=1)
    assert start.primitive == "ray_gaussian" and np.median(from_walls) < 0.2


def test_the_flow_of_a_moving_camera_is_right_past_90_degrees(dataset):
    view = dataset.views[0]
    camera = jax.tree.map(np.float32, view.camera)
    flow = np.stack(jax.jit(poses._flow, static_argnums=2)(camera, view.targets["depth"], "ray_gaussian"), axis=2)

    def pixels(points):
        across = np.linalg.norm(points[:, :2], axis=1, keepdims=True)
        angle = np.arctan2(across, points[:, 2:])
        return room.fisheye_focal(SIDE) * angle * (1 + room.K1 * angle**2) * points[:, :2] / across

    points = (RAYS * view.targets["depth"][..., None])[IS_LIT]
    for twist, found in zip(1e-6 * np.eye(6), flow[:, IS_LIT.ravel()], strict=True):
        moved = points + twist[None, :3] + np.cross(twist[None, 3:], points)
        np.testing.assert_allclose(found, (pixels(moved) - pixels(points)) / 1e-6, atol=0.05)


def test_a_run_keeps_the_primitive_of_the_scene_that_it_starts_from():
    scene = jaxgs.Gaussians.from_points(np.eye(3)).replace(**ALONG_RAYS)
    assert train.run.starting_scene.drawing_options(scene, {}) == ALONG_RAYS
    assert (
        train.run.starting_scene.drawing_options(scene.replace(primitive="gaussian", antialias=True), ALONG_RAYS) == {}
    )


@pytest.mark.slow
@pytest.mark.optimized
def test_ray_gaussians_beat_plain_ones_through_a_fisheye(capture):
    parts = wide_lenses.regions("fisheye", SIDE // 3)
    plain = wide_lenses.scores(capture, parts, **SHORT_RUN)
    along_rays = wide_lenses.scores(capture, parts, **SHORT_RUN, **ALONG_RAYS)
    assert along_rays["up to 90°"] > plain["up to 90°"] + 1


@pytest.mark.slow
@pytest.mark.optimized
def test_the_commands_resume_and_score_a_run_over_the_whole_field(capture, tmp_path, capsys):
    train.Run(capture, tmp_path, **SHORT_RUN, **ALONG_RAYS).train(until=60)
    assert cli.main(["train", str(capture), "-o", str(tmp_path), "--resume"]) == 0
    assert jaxgs.load(tmp_path / "scene.ply").primitive == "ray_gaussian"
    capsys.readouterr()
    assert cli.main(["eval", str(tmp_path), str(capture)]) == 0
    own = json.loads((tmp_path / "metrics.json").read_text())["psnr"]
    assert json.loads(capsys.readouterr().out)["psnr"] == pytest.approx(own, abs=1e-3)

"""Starting from a file, and extending a finished run."""

import json

import chex
import jax
import numpy as np
import pytest

import jaxgs
from jaxgs import cli, train
from jaxgs.train.run.records import Record
from tests.io import captures
from tests.train import scenes

POINTS = np.random.default_rng(3).uniform(-1, 1, (20, 3))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return scenes.write(tmp_path_factory.mktemp("photos"))


def test_a_scene_is_taken_as_it_is(photos, tmp_path):
    jaxgs.save(tmp_path / "a.ply", scenes.blobs())
    run = train.Run(photos, tmp_path / "run", init=tmp_path / "a.ply", **scenes.OPTIONS)
    assert train.summarize(train.evaluate(run.state.model.living(), run.held_out.views))["psnr"] > 50
    assert run.state.model.gaussians.sh.shape[1] == 4


def test_a_runs_folder_stands_for_its_scene_and_is_not_overwritten_by_its_own_restart(photos, tmp_path):
    (tmp_path / "first").mkdir()
    train.run.outputs.write_record(tmp_path / "first", Record(train.Options()))
    with pytest.raises(FileNotFoundError, match=r"first/scene\.ply"):
        train.Run(photos, tmp_path / "run", init=tmp_path / "first")
    jaxgs.save(tmp_path / "first/scene.ply", scenes.blobs())
    run = train.Run(photos, tmp_path / "run", init=tmp_path / "first", **scenes.OPTIONS)
    chex.assert_trees_all_close(run.frame.leave_scene(run.state.model.living()).means, scenes.blobs().means, atol=1e-5)
    with pytest.raises(ValueError, match="starting over would delete this file"):
        train.Run(photos, tmp_path / "first", init=tmp_path / "first", overwrite=True, **scenes.OPTIONS)


@pytest.mark.parametrize("name", ["a.ply", "a.xyz", "a.npy", "a.csv", "a.pts"])
def test_a_cloud_takes_the_place_of_the_datas_points(photos, tmp_path, name):
    colors = np.arange(60).reshape(20, 3)
    captures.write_cloud(tmp_path / "a.ply", POINTS, colors)
    np.savetxt(tmp_path / "a.xyz", np.c_[POINTS, colors], header="x y z r g b")
    np.savetxt(tmp_path / "a.csv", np.c_[POINTS, colors], delimiter=",", header="X,Y,Z,R,G,B", comments="")
    np.savetxt(tmp_path / "a.pts", np.c_[POINTS, -np.ones(20), colors], header="20", comments="")
    np.save(tmp_path / "a.npy", np.c_[POINTS, colors / 255])
    run = train.Run(photos, tmp_path / "run", init=tmp_path / name, **scenes.OPTIONS)
    chex.assert_trees_all_close(run.frame.leave_scene(run.state.model.living()).means[:20], POINTS, atol=1e-5)
    np.testing.assert_array_equal(run.training.colors, colors)


@pytest.mark.parametrize(("text", "cause"), [("1,500 2,500 3,500", "plain numbers"), ("x y z", "no points")])
def test_a_table_that_is_unclear_is_refused(photos, tmp_path, text, cause):
    (tmp_path / "a.xyz").write_text(text)
    with pytest.raises(ValueError, match=f"a.xyz: .*{cause}"):
        train.Run(photos, tmp_path / "run", init=tmp_path / "a.xyz")


class Unit(train.Term):
    """Starts from values that were made for this very scene, and would make NaN of a free slot."""

    def init(self, gaussians, views):
        return train.Parameters(per_gaussian=np.ones((60, 3), np.float32))

    def constrain(self, parameters):
        rows = parameters.per_gaussian
        return parameters._replace(per_gaussian=rows / jax.numpy.linalg.norm(rows, axis=1, keepdims=True))


@pytest.mark.slow
def test_a_term_that_is_tied_to_its_start_scene_trains_and_resumes(photos, tmp_path):
    jaxgs.save(tmp_path / "a.ply", scenes.blobs(), antialias=True)
    run = train.Run(photos, tmp_path / "run", init=tmp_path / "a.ply", terms=[Unit()], steps=2, max_size=16)
    run.train()
    again = train.Run(photos, tmp_path / "run", resume=True, terms=[Unit()])
    np.testing.assert_allclose(again.state.parameters()["unit"].per_gaussian, np.full((60, 3), 3**-0.5), rtol=1e-6)
    assert again.training.views[0].photo.shape[:2] == (16, 16) and again.state.model.gaussians.antialias


def test_a_start_that_no_camera_sees_or_that_would_be_deleted_is_refused(photos, tmp_path):
    np.save(tmp_path / "far.npy", POINTS + np.array([0, 1e4, 0]))
    with pytest.raises(ValueError, match=r"far.npy: the cameras see none of its 20 points"):
        train.Run(photos, tmp_path / "run", init=tmp_path / "far.npy")
    train.run.outputs.write_record(tmp_path, Record(train.Options()))
    jaxgs.save(tmp_path / "scene.ply", scenes.blobs())
    with pytest.raises(ValueError, match=r"scene.ply: starting over would delete this file"):
        train.Run(photos, tmp_path, init=tmp_path / "scene.ply", overwrite=True)


@pytest.mark.parametrize(
    ("stored", "given", "expected"),
    [
        ({"antialias": True}, {}, ("gaussian", True)),
        ({"antialias": True}, {"antialias": False}, ("gaussian", False)),
        ({"antialias": True}, {"primitive": "surfel"}, ("surfel", False)),
        ({"primitive": "surfel"}, {}, ("surfel", False)),
        ({"primitive": "surfel"}, {"antialias": True}, ("gaussian", True)),
    ],
)
def test_a_starting_scene_keeps_how_it_is_drawn_unless_told_otherwise(photos, tmp_path, stored, given, expected):
    jaxgs.save(tmp_path / "a.ply", scenes.blobs().replace(**stored))
    run = train.Run(photos, tmp_path / "run", init=tmp_path / "a.ply", **given)
    for holder in (run.options, run.state.model.gaussians):
        assert (holder.primitive, holder.antialias) == expected


def test_the_commands_draw_a_file_as_it_says(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene, seen = scenes.blobs().replace(antialias=True), []
    jaxgs.save("first.ply", scene)
    assert cli.main(["convert", "first.ply", "a.spz"]) == 0
    monkeypatch.setattr("jaxgs.cli.eval.evaluate", lambda scene, *_, **__: seen.append(scene.antialias) or [])
    picture = jaxgs.Rendering(np.ones((2, 2, 3)), *[None] * 4)
    monkeypatch.setattr(jaxgs, "render", lambda scene, *_, **__: seen.append(scene.antialias) or picture)
    assert cli.main(["render", "a.spz"]) == cli.main(["eval", "a.spz", str(photos)]) == 0 and seen == [True, True]


@pytest.mark.optimized
@pytest.mark.slow
def test_more_steps_extend_a_finished_run_and_its_logs(photos, tmp_path, capsys):
    line = ["train", str(photos), "-o", str(tmp_path), "--tensorboard"]
    assert cli.main([*line, *scenes.FLAGS]) == 0
    before = json.loads((tmp_path / "metrics.json").read_text())
    assert cli.main([*line, "--resume", "--steps", "360"]) == 0
    after = json.loads((tmp_path / "metrics.json").read_text())
    assert after["steps"] == 360 and after["psnr"] > before["psnr"] + 1 and after["scores"][:5] == before["scores"]
    assert train.Run(photos, tmp_path, resume=True).saved == 360
    assert f"held out {after['psnr']:.2f} dB" in capsys.readouterr().err
    assert b"held_out/psnr" in b"".join(file.read_bytes() for file in tmp_path.glob("tensorboard/events*"))
    assert cli.main([*line, "--resume", "--steps", "200"]) == 1

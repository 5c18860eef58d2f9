"""What protects a folder, and what a run must not pass over in silence. Nothing here trains."""

import importlib
import warnings

import numpy as np
import pytest

import jaxgs
from jaxgs import cli, train
from jaxgs.cli import flags
from jaxgs.io import FormatWarning
from jaxgs.io.scenes.origins import read_origin
from jaxgs.train import loop
from jaxgs.train.run import outputs, results
from jaxgs.train.run.records import Record
from tests.io.captures import frame, noise, save, viewmat, write_transforms
from tests.io.scenes import to_columns


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(4):
        save(tmp_path / f"p/renders/{index}.png", noise(index))
    write_transforms(tmp_path / "p", [frame(f"renders/{i}.png", viewmat(i)) for i in range(4)], fl_x=30)
    (tmp_path / "run").mkdir()


@pytest.fixture
def refusal(capsys):
    def said(line):
        assert cli.main(line.split()) == 1
        (error,) = capsys.readouterr().err.splitlines()
        return error

    return said


def three(**fields):
    arrays = (np.ones((3, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (1, 3)))
    return jaxgs.Gaussians(*arrays).replace(**fields)


@pytest.mark.parametrize("record", [None, "[]", '{"lr": 0.1}'])
def test_overwrite_spares_what_no_run_wrote(tmp_path, refusal, record):
    if record:
        (tmp_path / "p/run.json").write_text(record)
    assert "holds renders but no run.json of a jaxgs run" in refusal("train p -o p --overwrite")
    with pytest.raises(FileExistsError):
        outputs.clear(tmp_path / "p")
    assert len(list(tmp_path.glob("p/renders/*"))) == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing the training libraries
def test_overwrite_spares_photos_among_a_runs_files(tmp_path, refusal):
    outputs.write_record(tmp_path / "p", Record(train.Options()))
    (tmp_path / "link").symlink_to("p")
    assert "would delete this photo" in refusal("train link -o p --overwrite")
    assert "would delete this photo" in refusal("train p -o link --overwrite")
    outputs.check_inputs_survive(tmp_path / "p", [tmp_path / "p/images/0.png"])
    outputs.clear(tmp_path / "p")
    assert sorted(path.name for path in (tmp_path / "p").iterdir()) == ["renders", "transforms.json"]
    assert len(list(tmp_path.glob("p/renders/*"))) == 4


def test_resume_neither_guesses_options_nor_replaces_a_finished_scene(tmp_path, refusal):
    run = tmp_path / "run"
    assert "no run to resume" in refusal("train p -o run --resume")
    outputs.write_record(run, outputs.record_for(run, True, False, {"steps": 5}))
    assert outputs.record_for(run, True, False, {}).options.steps == 5
    (run / "scene.ply").touch()
    assert "scene.ply of a finished run" in refusal("train p -o run --resume")
    (run / "checkpoints/5").mkdir(parents=True)
    assert outputs.record_for(run, True, False, {}).options.steps == 5


def test_the_viewers_options_need_the_viewer(refusal):
    assert "need --view" in refusal("train p -o run --port 8080")


def test_the_command_speaks_of_flags_where_the_library_speaks_of_arguments(tmp_path, refusal):
    (tmp_path / "seed=1").mkdir()
    outputs.write_record(tmp_path / "seed=1", Record(train.Options()))
    with pytest.raises(ValueError, match="seed=1: the run was started with `strategy='absgrad'`, so"):
        train.Run("p", "seed=1", resume=True, strategy="mcmc")
    assert "seed=1: the run was started with --strategy absgrad," in refusal(
        "train p -o seed=1 --resume --strategy mcmc"
    )
    assert "--resume continues it, and --overwrite starts over" in refusal("train p -o seed=1")
    with pytest.warns(UserWarning, match="^--depth-unit 0.5 would fit$"), flags.rewording():
        warnings.warn("`depth_unit=0.5` would fit", stacklevel=1)


def test_eval_follows_the_run_beside_the_scene(tmp_path, monkeypatch, capsys):
    calls = []

    def evaluate(gaussians, views, background, **options):
        calls.append(([view.name[-5] for view in views], views[0].camera.width, background))
        return []

    monkeypatch.setattr(importlib.import_module("jaxgs.cli.eval"), "evaluate", evaluate)
    jaxgs.save("run/scene.ply", three())
    outputs.write_record(tmp_path / "run", Record(train.Options(test_every=3, downscale=2, background=(1, 1, 1))))
    assert cli.main(["eval", "run/scene.ply", "p"]) == 0
    said = capsys.readouterr().err
    assert "the run's --test-every 3" in said and "trained on" not in said
    assert cli.main(["eval", "run/scene.ply", "p", "--test-every", "2", "--downscale", "1"]) == 0
    assert "1 of the 2 scored photos were trained on" in capsys.readouterr().err
    assert calls == [(["0", "3"], 16, (1, 1, 1)), (["0", "2"], 32, (1, 1, 1))]


def test_gaussians_that_all_faded_are_reported():
    gaussians = three(opacity_logits=np.float32([-9, -9, 0]))
    assert not loop._warn_if_dead(train.Model(gaussians, np.ones(3, bool), None), 20)
    with pytest.warns(UserWarning, match="every Gaussian had faded by step 20"):
        assert loop._warn_if_dead(train.Model(gaussians, np.array([True, True, False]), None), 20)


def test_broken_gaussians_are_counted(tmp_path):
    state = train.init(train.Config(train.Classic(9, 3)), three(opacity_logits=np.float32([0, np.nan, 0])), 1)
    with pytest.warns(FormatWarning, match="left out 1 of 3 Gaussians"):
        assert results.without_broken(state, tmp_path)[0].count == 2


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from importing the training libraries
def test_two_runs_cannot_share_a_folder(tmp_path, refusal):
    late = train.Run("p", "run", steps=5, max_gaussians=8)
    with outputs.locked(tmp_path / "run"):
        outputs.write_record(tmp_path / "run", Record(train.Options()))
        for flag in ("--resume", "--overwrite"):
            assert "another run is using this folder" in refusal(f"train p -o run {flag}")
        with pytest.raises(BlockingIOError):
            late.train()
    with pytest.raises(FileExistsError, match="already holds"):
        late.train()


def test_convert_carries_the_origin(tmp_path, refusal):
    jaxgs.save("run/scene.ply", three())
    (tmp_path / "run/scene.origin.json").write_text('{"origin": [4000000.5, -2, 3]}')
    assert cli.main(["convert", "run/scene.ply", "far.splat"]) == 0
    assert read_origin("far.splat").tolist() == [4000000.5, -2, 3]
    jaxgs.save("near.ply", three())
    assert "far.origin.json: it holds another scene's origin" in refusal("convert near.ply far.ply")
    assert not (tmp_path / "far.ply").exists()
    assert "near.ply: an origin for near.splat would move it too" in refusal("convert run/scene.ply near.splat")


def test_convert_finds_an_origin_for_map_coordinates_and_replaces_only_its_own(tmp_path, refusal):
    means = np.array([500_000.0, 5_400_000, 300]) + np.arange(9).reshape(3, 3) / 7
    columns = to_columns(three(log_scales=np.full((3, 3), -4.0))) | dict(zip("xyz", means.T, strict=True))
    np.savetxt("map.csv", np.column_stack([*columns.values()]), delimiter=",", header=",".join(columns), comments="")
    assert cli.main(["convert", "map.csv", "a.ply"]) == 0
    np.testing.assert_allclose(np.float64(jaxgs.load("a.ply").means) + read_origin("a.ply"), means, 0, 1e-6)
    jaxgs.save("near.ply", three())
    assert cli.main(["convert", "near.ply", "a.ply"]) == 0 and not read_origin("a.ply").any()
    (tmp_path / "b.origin.json").write_text('{"origin": [1, 2, 3]}')
    assert "b.origin.json: jaxgs convert did not write this file" in refusal("convert near.ply b.ply")
    assert read_origin("b/meta.json").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("file", "cause"), [("checkpoints/2024/notes.txt", "no part of a checkpoint"), ("scene.glb", "scene.origin.json")]
)
def test_starting_over_is_refused_if_it_would_harm_a_file(tmp_path, refusal, file, cause):
    outputs.write_record(tmp_path / "run", Record(train.Options()))
    (tmp_path / "run/checkpoints/2024").mkdir(parents=True)
    for name in (file, "scene.origin.json"):
        (tmp_path / "run" / name).touch()
    error = refusal("train p -o run --overwrite")
    assert file in error and cause in error and (tmp_path / "run" / file).exists()


@pytest.mark.parametrize(
    ("before", "after"), [('"batch": 1', '"batch": 1,'), ('"downscale": 1.0', '"downscale": null'), (": 3,", ': "3",')]
)
def test_a_mistyped_record_is_named(tmp_path, refusal, before, after):
    outputs.write_record(tmp_path / "run", Record(train.Options()))
    (tmp_path / "run/checkpoints/4").mkdir(parents=True)
    (record := tmp_path / "run/run.json").write_text(record.read_text().replace(before, after))
    assert "run.json: cannot read the run's options" in refusal("train p -o run --resume")


def test_eval_notes_a_record_that_it_cannot_read_and_a_scene_far_from_the_cameras(tmp_path, capsys):
    (tmp_path / "run/run.json").write_text("{,}")
    jaxgs.save("run/edited.ply", three(means=np.full((3, 3), 1e5, np.float32)))
    assert cli.main(["eval", "run/edited.ply", "p"]) == 0
    notes = capsys.readouterr().err
    assert "no options are taken from it" in notes and "does it lack its edited.origin.json?" in notes

"""A command replaces a file only if it wrote that file and nobody has changed it, or with --overwrite."""

import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxgs
from jaxgs import cli, train
from jaxgs.io import pictures
from jaxgs.io.ledger import LEDGER, Ledger
from jaxgs.io.scenes.origins import read_origin
from jaxgs.train.run import outputs
from jaxgs.train.run.records import Record
from tests.io.captures import frame, noise, save, viewmat, write_transforms
from tests.io.scenes import random_scene

COMMANDS = {
    "render a.ply --size 48 40 -o out/0.png": "out/0.png",
    "render a.ply --size 48 40 --path orbit --frames 5 -o out/0.gif": "out/0.gif",
    "convert a.ply out/0.ply": "out/0.ply",
    "clean a.ply -o out/0.ply": "out/0.ply",
    "eval a.ply data --renders out": "out/0.png",
    "eval a.ply data -o out": "out/scores.json",
    "eval a.ply data -o out/0.json": "out/0.json",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    def evaluate(gaussians, views, **options):
        return (train.Score(name, 1.0, 1.0, photo / 255, photo / 255) for name, _, photo, _ in views)

    monkeypatch.setattr(importlib.import_module("jaxgs.cli.eval"), "evaluate", evaluate)  # spares a compilation
    monkeypatch.chdir(tmp_path)
    jaxgs.save("a.ply", random_scene())
    save(tmp_path / "data/0.png", noise(0))
    write_transforms(tmp_path / "data", [frame("0.png", viewmat(0))], fl_x=30)
    Path("out").mkdir()


@pytest.fixture
def refusal(capsys):
    def said(line, path):
        before = Path(path).read_bytes()
        assert cli.main(line.split()) == 1 and Path(path).read_bytes() == before
        return capsys.readouterr().err.splitlines()[-1]

    return said


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_replaces_only_its_own_unchanged_file(refusal, line):
    path = Path(COMMANDS[line])
    path.write_text("mine")
    assert f"{path}: jaxgs {line.split()[0]} did not write this file" in refusal(line, path)
    assert cli.main([*line.split(), "--overwrite"]) == 0 and path.read_bytes() != b"mine"
    assert cli.main(line.split()) == 0
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert "it has changed since" in refusal(line, path)


def test_demo_refuses_before_it_trains(refusal):
    assert "jaxgs demo did not write this file" in refusal("demo -o data/0.png", "data/0.png")


def test_a_source_and_another_commands_result_are_spared(refusal):
    Path("link.ply").symlink_to("a.ply")
    for line in ("convert a.ply a.ply", "convert a.ply link.ply --overwrite", "clean link.ply -o a.ply --overwrite"):
        assert "this is an input of the command" in refusal(line, "a.ply")
    assert cli.main(["eval", "a.ply", "data", "--renders", "out"]) == 0
    assert "jaxgs render did not write" in refusal("render a.ply -o out/0.png", "out/0.png")


def test_eval_never_replaces_a_photo(refusal):
    Path("link").symlink_to("data")
    for line in ("--renders data", "--renders link --overwrite"):
        assert "this is a photo of the data" in refusal(f"eval a.ply data {line}", "data/0.png")
    assert "needs --renders" in refusal("eval a.ply data --overwrite", "data/0.png")


def test_eval_writes_what_it_prints(capsys):
    assert cli.main(["eval", "a.ply", "data", "-o", "new"]) == 0
    assert json.loads(Path("new/scores.json").read_text()) == json.loads(capsys.readouterr().out)
    assert Path("new/0.png").exists()


@pytest.mark.parametrize(
    ("of_the_run", "flags", "alpha"),
    [
        ({"remove_background": True}, "", [255, 0]),
        ({"remove_background": True, "invert_masks": True}, "", [0, 255]),
        ({"ignore_masks": True}, "--remove-background --invert-masks", [0, 255]),
        ({"remove_background": True}, "--ignore-masks", None),
    ],
)
def test_eval_reads_the_masks_as_the_run_did_unless_told_otherwise(monkeypatch, of_the_run, flags, alpha):
    photos = []

    def evaluate(gaussians, views, **options):
        photos.extend(view.photo for view in views)
        return []

    monkeypatch.setattr(importlib.import_module("jaxgs.cli.eval"), "evaluate", evaluate)
    mask = np.zeros_like(noise(0))
    mask[:, :16] = 255
    save(Path("data/masks/0.png"), mask)
    outputs.write_record(Path(), Record(train.Options(**of_the_run)))
    assert cli.main(f"eval a.ply data {flags}".split()) == 0
    assert photos[0][0, [0, -1], 3].tolist() == alpha if alpha else photos[0].shape[2] == 3


@pytest.mark.parametrize(
    ("exposure", "learnt", "named"),
    [
        (None, ["tint"], ["tint"]),
        ("gain", ["gain", "tint"], ["tint"]),
        (None, ["gain"], ["gain"]),
        ("gain", ["gain"], []),
    ],
)
def test_eval_names_the_own_terms_of_a_run_that_recorded_none(capsys, exposure, learnt, named):
    options = {"steps": 6, "strategy": "absgrad", "exposure": exposure}
    Path("run.json").write_text(json.dumps({"format_version": 2, "options": options}))
    np.savez("parameters.npz", views=["0.png"], **{f"{name}.per_view": np.zeros((1, 3)) for name in learnt})
    assert cli.main(["eval", "a.ply", "data"]) == 0
    assert re.findall(r"without the run's terms (\[.*?\])", capsys.readouterr().err) == [str(named)] * bool(named)


@pytest.mark.parametrize("place", ["data/masks", "data/depths", "data/images_2", "linked", "named"])
def test_eval_never_replaces_another_file_of_the_data(refusal, place):
    save(Path(place) / "0.png", noise(1))
    Path("data/extra").symlink_to("../linked")
    write_transforms(Path("data"), [frame("0.png", viewmat(0)) | {"mask_path": "../named/0.png"}], fl_x=30)
    line = f"eval a.ply data -o {place} --overwrite --ignore-masks"
    assert "lies among the data" in refusal(line, f"{place}/0.png")


@pytest.mark.parametrize("command", ["convert a.ply", "clean a.ply -o"])
@pytest.mark.parametrize(
    ("name", "text"),
    [("b.origin.json", '{"origin": [1, 2, 3]}'), ("b.splat.cameras.json", "[]"), ("b.splat.up.json", "{}")],
)
def test_overwrite_does_not_reach_a_sidecar_of_the_users(refusal, command, name, text):
    Path(name).write_text(text)
    assert f"{name}: jaxgs {command.split()[0]} did not write" in refusal(f"{command} b.splat --overwrite", name)
    assert not Path("b.splat").exists()


def test_overwrite_reaches_the_sidecars_that_another_command_wrote():
    Path("a.origin.json").write_text('{"origin": [1, 2, 3]}')
    assert cli.main(["convert", "a.ply", "b.ply"]) == 0
    Path("a.origin.json").unlink()
    assert cli.main(["clean", "a.ply", "-o", "b.ply", "--overwrite"]) == 0
    assert not read_origin("b.ply").any()


@pytest.mark.parametrize("name", ["b.SPZ", "b.zip", "b"])
def test_a_new_scene_does_not_move_another_that_shares_its_origin(refusal, name):
    Path("a.origin.json").write_text('{"origin": [1, 2, 3]}')
    first = Path("b.spz" if name == "b.SPZ" else "b.sog")
    assert cli.main(["convert", "a.ply", str(first)]) == 0
    if name == "b":
        shutil.unpack_archive(first, name, "zip")
        first.unlink()
    else:
        first.rename(name)
    Path("a.origin.json").unlink()
    assert f"another scene's origin, that of {name}" in refusal("convert a.ply b.ply", "b.origin.json")


def test_photos_of_the_same_name_share_no_origin():
    Path("a.origin.json").write_text('{"origin": [1, 2, 3]}')
    shutil.make_archive("data", "zip", "data")
    assert cli.main(["convert", "a.ply", "data.ply"]) == 0


def test_a_folder_with_a_dot_in_its_name_has_its_own_origin():
    Path("scan.v2").mkdir()
    Path("scan.origin.json").write_text('{"origin": [1, 2, 3]}')
    Path("scan.v2.origin.json").write_text('{"origin": [4, 5, 6]}')
    assert read_origin("scan.v2").tolist() == read_origin("scan.v2/meta.json").tolist() == [4, 5, 6]


def write_run(folder, names):
    outputs.write_record(folder, Record(train.Options()))
    with outputs.ledger(folder).guarding():
        for name in names:
            outputs.write_json(folder / name, "the run's")


@pytest.mark.parametrize("name", ["scene.ply.cameras.json", "scene.origin.json", "loss.png"])
def test_a_new_run_stops_at_a_file_in_its_way_that_no_run_wrote(name):
    write_run(run := Path("out"), ["scene.ply"])
    (run / name).write_text("mine")
    with pytest.raises(FileExistsError, match=f"{name}: jaxgs train did not write this file"):
        outputs.clear(run, [run / "scene.ply", run / "loss.png", outputs.cameras_file(run)])
    assert (run / name).read_text() == "mine" and (run / "scene.ply").exists()


def test_a_new_run_leaves_the_edited_files_that_it_does_not_write_again():
    edited = ["cameras.json", "poses.json", "scene.ply"]
    write_run(run := Path("out"), [*edited, "parameters.npz"])
    for name in edited:
        (run / name).write_text("mine")
    outputs.clear(run, [run / "scene.ply", outputs.cameras_file(run)])
    assert sorted(path.name for path in run.glob("[!.]*")) == ["cameras.json", "poses.json"]


def test_a_folder_may_move_but_a_copy_under_another_name_is_the_users(refusal):
    assert cli.main(["convert", "a.ply", "out/b.ply"]) == 0
    shutil.move("out", "moved")
    assert cli.main(["convert", "a.ply", "moved/b.ply"]) == 0
    shutil.move("moved/b.ply", "moved/kept.ply")
    Path("moved/b.ply").symlink_to("kept.ply")
    for name in ("kept", "b"):
        assert "did not write" in refusal(f"convert a.ply moved/{name}.ply", "moved/kept.ply")


def test_a_file_that_appears_during_the_work_is_spared():
    def frames():
        Path("out/0.gif").write_text("mine")
        yield np.zeros((4, 4, 3))

    with pytest.raises(FileExistsError), Ledger(Path("out"), "render").guarding():
        pictures.save_animation("out/0.gif", frames())
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"]


def test_a_list_that_is_another_users_does_not_stop_a_command(monkeypatch, capsys, refusal):
    def as_another_user(path, *arguments, open_file=Path.open, **options):
        if path.name == LEDGER:
            raise PermissionError
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", as_another_user)
    assert cli.main(["convert", "a.ply", "b.ply"]) == 0
    assert "b.ply will count as someone else's file" in capsys.readouterr().err
    assert "did not write" in refusal("convert a.ply b.ply", "b.ply")

import json
import shutil
import signal

import jax
import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs import cli, train
from jaxgs.io import FormatWarning
from jaxgs.io.scenes.origins import read_origin
from jaxgs.train.run import figures
from tests.train import scenes

pytestmark = pytest.mark.optimized


def complete(data, folder, **options):
    run = train.Run(data, folder, **{**scenes.OPTIONS, **options})
    run.train(checkpoint_every=100)
    return run.finish()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return scenes.write(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def unbroken(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, complete(photos, folder)


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken[0], tmp_path / "run")


def test_a_run_learns_and_writes_its_scene_in_the_datas_frame(photos, tmp_path):
    folder = tmp_path / "run"
    metrics = complete(photos, folder, steps=240)
    fresh = train.Run(photos, tmp_path / "fresh", **scenes.OPTIONS)
    before = train.summarize(train.evaluate(fresh.state.model.living(), fresh.held_out.views))
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    assert metrics["psnr"] > before["psnr"] + 5 and before["ssim"] < metrics["ssim"] < 1 and metrics["seconds"] > 0
    assert metrics["events"]["split"] > 0 and metrics["origin"] == [0, 0, 0]
    scene = jaxgs.load(folder / "scene.ply")
    assert 50 < scene.count == metrics["gaussians"] <= 300
    errors = [
        np.mean((np.clip(jaxgs.render(scene, view.camera).image, 0, 1) - view.photo / 255) ** 2)
        for view in scenes.dataset().views[::8]
    ]
    assert np.mean(-10 * np.log10(errors)) == pytest.approx(metrics["psnr"], abs=0.01)
    assert sorted(path.name for path in (folder / "renders").iterdir()) == ["00.png", "08.png"]
    with Image.open(folder / "renders/08.png") as picture, Image.open(folder / "loss.png") as plot:
        assert picture.size == (64, 32) and len(plot.getcolors(1 << 24)) > 10


@pytest.mark.parametrize(("scale", "shift"), [(2000, (0, 0, 0)), (1, (4e6, -5.5e6, 300))])
@pytest.mark.slow
def test_units_and_origin_do_not_matter(unbroken, tmp_path, scale, shift, recwarn, capsys):
    metrics = complete(scenes.write(tmp_path / "data", scale, shift), tmp_path / "run")
    assert metrics["psnr"] == pytest.approx(unbroken[1]["psnr"], abs=0.5)
    told = [warning for warning in recwarn if warning.category is FormatWarning and "float32" in str(warning.message)]
    origin = read_origin(tmp_path / "run/scene.ply")
    assert len(told) == any(shift) == origin.any() and metrics["origin"] == origin.tolist()
    means = (np.float64(jaxgs.load(tmp_path / "run/scene.ply").means) + origin - shift) / scale
    np.testing.assert_allclose(np.quantile(means, [0.1, 0.9], axis=0), [[-0.8] * 3, [0.8] * 3], atol=0.3)
    assert cli.main(["eval", str(tmp_path / "run/scene.ply"), str(tmp_path / "data")]) == 0
    assert json.loads(capsys.readouterr().out)["psnr"] == pytest.approx(metrics["psnr"], abs=0.01)


def test_ctrl_c_saves_and_resuming_ends_bit_identical(photos, unbroken, tmp_path):
    before = signal.getsignal(signal.SIGINT)
    run = train.Run(photos, tmp_path, **scenes.OPTIONS)
    with pytest.raises(KeyboardInterrupt):
        run.train(watch=lambda progress: progress.step == 33 and signal.raise_signal(signal.SIGINT))
    assert signal.getsignal(signal.SIGINT) is before
    resumed = train.Run(photos, tmp_path, resume=True)
    assert resumed.saved == 33 and resumed.seconds > 0
    resumed.train()
    resumed.finish()
    for name in ("scene.ply", "loss.png"):
        assert (tmp_path / name).read_bytes() == (unbroken[0] / name).read_bytes()


def test_training_until_a_step_saves_there_and_goes_on_bit_identical(photos, unbroken, tmp_path):
    run = train.Run(photos, tmp_path, **scenes.OPTIONS)
    run.train(until=33)
    run.train(until=20)
    assert (run.saved, int(run.state.step)) == (33, 33)
    run.train()
    run.finish()
    assert (tmp_path / "scene.ply").read_bytes() == (unbroken[0] / "scene.ply").read_bytes()


@pytest.mark.parametrize(("where", "message"), [("loss", "the loss became nan at step 26"), ("scene", "were NaN")])
def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(photos, tmp_path, monkeypatch, where, message):
    def faulty(config, state, batch):
        if int(state.step) == 25 and where == "loss":
            batch = batch._replace(background=batch.background * np.nan)
        elif int(state.step) == 25:
            broken = state.model.gaussians.replace(sh=state.model.gaussians.sh * np.nan)
            state = state._replace(model=state.model._replace(gaussians=broken))
        return train.train_step(config, state, batch)

    monkeypatch.setattr(train.loop, "train_step", faulty)
    with pytest.raises(train.Diverged, match=f"{message}.*kept the checkpoint of step 14"):
        train.Run(photos, tmp_path, **scenes.OPTIONS).train(checkpoint_every=14)
    resumed = train.Run(photos, tmp_path, resume=True)
    assert resumed.saved == 14 and all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(resumed.state))


def test_a_run_in_which_every_gaussian_dies_says_so(photos, tmp_path):
    run = train.Run(photos, tmp_path, **scenes.OPTIONS)
    faint = run.state.model.gaussians.replace(opacity_logits=run.state.model.gaussians.opacity_logits - 20)
    run.state = run.state._replace(model=run.state.model._replace(gaussians=faint))
    with pytest.warns(UserWarning, match="every Gaussian was pruned by step 20"):
        run.train(checkpoint_every=1000)
    assert run.finish()["gaussians"] == jaxgs.load(tmp_path / "scene.ply").count == 0


def test_starting_over_is_refused_unless_asked_for(photos, copy):
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="`resume=True` continues it, and `overwrite=True` starts over"):
        train.Run(photos, copy)
    with pytest.raises(FileNotFoundError):
        train.Run(photos / "gone", copy, overwrite=True)
    assert (copy / "scene.ply").exists()
    complete(photos, copy, overwrite=True, test_every=0)
    assert json.loads((copy / "metrics.json").read_text())["psnr"] is None
    assert not (copy / "renders").exists() and (copy / "notes.txt").exists()


def test_resuming_refuses_other_options_and_other_data(photos, copy, tmp_path):
    with pytest.raises(ValueError, match="started with `steps=120`, so it cannot resume with 5"):
        train.Run(photos, copy, resume=True, steps=5)
    with pytest.raises(ValueError, match="not the photos and poses"):
        train.Run(scenes.write(tmp_path / "other", scale=2), copy, resume=True)
    assert train.Run(shutil.copytree(photos, tmp_path / "moved"), copy, resume=True, steps=120).saved == 120


def test_resuming_notices_a_changed_photo_but_not_a_new_file_of_the_same_one(photos, copy, tmp_path):
    data, (name, _, photo, _) = shutil.copytree(photos, tmp_path / "data"), scenes.dataset().views[3]
    Image.fromarray(photo).save(data / name, compress_level=0)
    assert (data / name).read_bytes() != (photos / name).read_bytes()
    assert train.Run(data, copy, resume=True).saved == 120
    retouched = photo.copy()
    retouched[5, 5, 0] ^= 1
    Image.fromarray(retouched).save(data / name)
    with pytest.raises(ValueError, match=r"1 of the 16 photos have changed since .* such as 03\.png"):
        train.Run(data, copy, resume=True)


def test_resuming_notices_edited_options(photos, copy):
    (copy / "run.json").write_text((copy / "run.json").read_text().replace('"seed": 0', '"seed": 1'))
    with pytest.raises(ValueError, match=r"run\.json: its options are no longer those of the checkpoint"):
        train.Run(photos, copy, resume=True)


def test_a_damaged_checkpoint_costs_only_the_steps_since_the_one_before(photos, unbroken, copy):
    (copy / "checkpoints/120/arrays/0.npz").write_bytes(b"")
    (copy / "scene.ply").unlink()
    with pytest.warns(FormatWarning, match="120: the checkpoint is damaged.*that of step 100 is used"):
        run = train.Run(photos, copy, resume=True)
    run.train()
    run.finish()
    assert (copy / "scene.ply").read_bytes() == (unbroken[0] / "scene.ply").read_bytes()
    assert sorted(path.name for path in (copy / "checkpoints").iterdir()) == ["100", "120", "120.damaged"]


@pytest.mark.parametrize("name", ["scene.ply", "metrics.json", "loss.png", "renders/08.png"])
def test_a_result_that_was_edited_is_not_replaced(photos, copy, name):
    run = train.Run(photos, copy, resume=True)
    (copy / name).write_text("edited")
    for attempt in (run.finish, lambda: train.Run(photos, copy, resume=True)):
        with pytest.raises(FileExistsError, match=f"{name}: it has changed since jaxgs train wrote it"):
            attempt()
    assert (copy / name).read_text() == "edited"


def test_starting_over_keeps_what_others_put_among_the_runs_files(photos, copy):
    theirs = [copy / name for name in ("renders/orbit.gif", "checkpoints/best.txt", "poses.json")]
    for path in [*theirs, copy / "scene.ply"]:
        path.write_text("theirs")
    complete(photos, copy, overwrite=True, test_every=15)
    assert [path.read_text() for path in theirs] == ["theirs"] * 3 and jaxgs.load(copy / "scene.ply").count > 50
    assert sorted(path.name for path in (copy / "renders").iterdir()) == ["00.png", "15.png", "orbit.gif"]


def test_a_views_name_cannot_lead_out_of_the_folder_or_onto_anothers_file(tmp_path):
    paths = figures.picture_paths(tmp_path, ["../../a.jpg", "a-2", "/A.png", "b/a"])
    assert list(paths) == [tmp_path / name for name in ("a.png", "a-2.png", "A-2-2.png", "b_a.png")]


def test_a_run_that_is_given_no_length_takes_that_of_its_capture_and_keeps_it(photos, tmp_path):
    run = train.Run(photos, tmp_path)
    assert run.config.steps == train.default_steps(run.training) == 1000
    run.train(until=0)
    assert json.loads((tmp_path / "run.json").read_text())["options"]["steps"] == 1000
    assert train.Run(photos, tmp_path, resume=True).config.steps == 1000

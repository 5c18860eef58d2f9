import json
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import jaxgs
from jaxgs import cli, train
from jaxgs.io import load_dataset
from jaxgs.train.data.frames import position
from jaxgs.train.run import perceptual
from jaxgs.viewer import Viewer
from tests.train import scenes

pytestmark = pytest.mark.optimized

PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes.write(tmp_path / "data")
    (tmp_path / "empty").mkdir()


def test_train_shows_its_progress_and_eval_agrees(tmp_path, capsys, monkeypatch):
    shown, update = [], Viewer.update

    def spy(viewer, gaussians, **options):
        update(viewer, gaussians, **options)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(viewer.url) as page:
            shown.append((viewer.url, page.status, options["progress"], int(options["active"].sum())))

    monkeypatch.setattr(Viewer, "update", spy)
    # A stand-in, as the real LPIPS needs PyTorch. tests/train/test_lpips.py has the real one.
    monkeypatch.setattr(perceptual, "load", lambda network: None)
    monkeypatch.setattr(perceptual, "lpips", lambda image, photo: abs(image - photo).mean())
    assert cli.main(["train", "data", "-o", "new/run", *scenes.FLAGS, "--view", "--port", "0", "--lpips"]) == 0
    said, metrics = capsys.readouterr(), json.loads((tmp_path / "new/run/metrics.json").read_text())
    assert re.search(r"120/120 \[.*<.*loss 0\.\d+, \d+ Gaussians", said.err)
    assert f"{metrics['psnr']:.2f} dB" in said.out and f"{metrics['lpips']:.4f} LPIPS" in said.out
    url, status, progress, count = shown[-1]
    assert url.startswith("http://127.0.0.1:") and url in said.out
    assert (status, count) == (200, metrics["gaussians"]) and progress == (120, 120) and len(shown) > 1

    assert cli.main(["eval", "new/run/scene.ply", "data", "--test-every", "8", "--lpips"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert [scores["psnr"], scores["ssim"]] == pytest.approx([metrics["psnr"], metrics["ssim"]], abs=1e-3)
    assert scores["lpips"] == pytest.approx(metrics["lpips"], rel=1e-3)


def test_the_manuals_examples_train_to_the_commands_score(tmp_path):
    with_files, by_hand = PYTHON_BLOCK.findall((Path(__file__).parents[2] / "docs/training.md").read_text("utf-8"))[1:3]
    assert cli.main(["train", "data", "-o", "command", "--steps", "60"]) == 0
    expected = json.loads((tmp_path / "command/metrics.json").read_text())
    assert expected["events"]["split"] > 0
    for example in (with_files, by_hand):
        names = {"train": train, "dataset": load_dataset("data"), "steps": 60}
        exec(example, names)
        assert names["scores"]["psnr"] == pytest.approx(expected["psnr"], abs=1e-4)


def test_eval_scores_any_scene_file(tmp_path, capsys):
    jaxgs.save("true.compressed.ply", scenes.blobs())
    assert cli.main(["eval", "true.compressed.ply", "data", "--test-every", "1", "--renders", "out"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["psnr"] > 45 and len(scores["views"]) == len(list(tmp_path.glob("out/*.png"))) == scenes.VIEWS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train gone -o run", "gone: no such file or folder"),
        ("train empty -o run", "empty: no COLMAP model, no transforms.json and no photos"),
        ("train data/00.png -o run", "a data set is a folder, a .json file, a .zip or a video"),
        ("train data -o data/00.png", "the output must be a folder"),
        ("train data -o run --steps 0", "steps must be from 1"),
        ("train data -o run --downscale 0", "downscale must be at least 1"),
        ("train data -o run --downscale 4", "00.png: the photo is 8 by 8 pixels"),
        ("train data -o run --test-every 1", "all 16 views are held out"),
        ("train data -o run --max-gaussians 0", "max_gaussians must be from 1"),
        ("train data -o run --checkpoint-every 0", "--checkpoint-every must be at least 1"),
        ("train data -o run --resume --overwrite", "not both"),
        ("eval gone.ply data", "gone.ply: No such file"),
        ("eval gone.ply data --test-every 0", "--test-every must be at least 1"),
    ],
)
def test_bad_input_gets_one_line_before_training(tmp_path, capsys, line, message):
    assert cli.main(line.split()) == 1
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_resuming_after_kills_and_ctrl_c_ends_bit_identical(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    command = [sys.executable, "-m", "jaxgs", "train", "data", "--steps", "300", "--refine-poses", "-o"]
    subprocess.run([*command, "unbroken"], check=True)

    def steps(pattern):
        return [int(re.match(r"\d+", path.name)[0]) for path in tmp_path.glob(f"broken/checkpoints/{pattern}")]

    def stop_when(condition, how):
        with subprocess.Popen([*command, "broken", "--resume", "--checkpoint-every", "25"]) as process:
            while not condition():
                assert process.poll() is None
                time.sleep(0.002)
            process.send_signal(how)
        return process.returncode

    assert stop_when((tmp_path / "broken/run.json").exists, signal.SIGKILL) == -9  # before any checkpoint
    assert stop_when(lambda: max(steps("*tmp*"), default=0) >= 75, signal.SIGKILL) == -9  # while one is written
    assert stop_when(lambda: max(steps("*[0-9]"), default=0) >= 150, signal.SIGINT) == 130
    subprocess.run([*command[:5], "-o", "broken", "--resume"], check=True)
    for name in ("scene.ply", "poses.json"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


@pytest.mark.slow
def test_a_plain_folder_is_reconstructed_and_its_poses_kept(data, tmp_path, capsys):
    known = load_dataset(data / "photos/flowerpot").views[:6]
    for view in known:
        shutil.copy(data / "photos/flowerpot/images" / view.name, tmp_path / "empty" / view.name.upper())
    assert (
        cli.main(["train", "empty", "-o", "empty/run", "--steps", "150", "--downscale", "8", "--test-every", "0"]) == 0
    )
    assert "Kept the poses" in capsys.readouterr().out

    def distances(views):
        positions = np.array([position(view.camera) for view in views])
        lengths = np.linalg.norm(positions[:, None] - positions, axis=2)
        return lengths / lengths.max()

    np.testing.assert_allclose(distances(load_dataset("empty").views), distances(known), atol=0.03)
    assert cli.main(["eval", "empty/run/scene.ply", "empty", "--downscale", "8"]) == 0
    assert json.loads(capsys.readouterr().out)["psnr"] > 20

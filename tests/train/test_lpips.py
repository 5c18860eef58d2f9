"""LPIPS. The tests that need PyTorch and the networks' weights run only where the extra `lpips` is installed."""

import importlib.util
import json
import sys

import numpy as np
import pytest

import jaxgs
from jaxgs import cli, train
from jaxgs.train.run import perceptual
from tests.train import scenes

needs_the_extra = pytest.mark.skipif(not importlib.util.find_spec("torchmetrics"), reason="needs the extra lpips")


def waves(phase):
    y, x = np.mgrid[:48, :64, :1][:2]
    return 0.5 + 0.5 * np.sin(x / np.array([3, 5, 7]) + phase) * np.cos(y / 4)


@needs_the_extra
@pytest.mark.slow
@pytest.mark.parametrize(("network", "expected"), [("vgg", 0.271111), ("alex", 0.057492)])
def test_it_is_what_the_authors_own_package_gives(network, expected):
    """The values are those of lpips 0.1.4, as `LPIPS(net=network)(a, b, normalize=True)`."""
    assert train.lpips(waves(0), waves(1), network) == pytest.approx(expected, abs=1e-5)
    assert train.lpips(waves(1), waves(1), network) == 0


@pytest.mark.parametrize(
    ("image", "photo", "message"),
    [
        (waves(0), waves(0)[1:], r"both have shape \[H, W, 3\], got \[48, 64, 3\] and \[47, 64, 3\]"),
        (waves(0)[:15], waves(0)[:15], "needs 16 pixels each way, but got 64 by 15"),
        (waves(0), waves(0) * 255, "values from 0 to 1"),
    ],
)
def test_bad_pictures_are_refused(image, photo, message):
    with pytest.raises(ValueError, match=message):
        train.lpips(image, photo)


@pytest.mark.parametrize("line", ["train gone -o run --lpips", "eval gone.ply gone --lpips"])
def test_without_the_extra_a_command_says_how_to_get_it_before_it_reads_anything(tmp_path, monkeypatch, capsys, line):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "torchvision", None)
    perceptual.load.cache_clear()
    assert cli.main(line.split()) == 1 and "[lpips]" in capsys.readouterr().err


@needs_the_extra
@pytest.mark.slow
@pytest.mark.optimized
def test_both_commands_report_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scenes.write(tmp_path / "data")
    assert cli.main(["train", "data", "-o", "run", *scenes.FLAGS, "--lpips"]) == 0
    found, scene = json.loads((tmp_path / "run/metrics.json").read_text()), jaxgs.load("run/scene.ply")
    each = [
        train.lpips(np.clip(jaxgs.render(scene, view.camera).image, 0, 1), view.photo / 255)
        for view in scenes.dataset().views[::8]
    ]
    assert [view["lpips"] for view in found["views"]] == pytest.approx(each, abs=1e-4) and min(each) > 1e-3
    assert f"{found['lpips']:.4f} LPIPS" in capsys.readouterr().out
    assert cli.main(["eval", "run", "data", "--lpips"]) == 0
    assert json.loads(capsys.readouterr().out)["lpips"] == pytest.approx(np.mean(each), abs=1e-4)

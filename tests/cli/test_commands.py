import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs import cli
from jaxgs.scene import framing
from tests.io.scenes import FLOAT_ERROR, assert_close, assert_same, random_scene


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxgs.save("a.ply", random_scene())
    (tmp_path / "cut.ply").write_bytes((tmp_path / "a.ply").read_bytes()[:-9])


def test_render_draws_what_the_library_draws():
    assert (
        cli.main(["render", "a.ply", "-o", "out.PNG", "--size", "48", "40", "--up", "-z", "--background", "#ff0000"])
        == 0
    )
    camera = framing.frame(random_scene(), width=48, height=40, up="-z")
    expected = jaxgs.render(random_scene(), camera, background=np.float32([1, 0, 0]))
    assert expected.alpha.max() > 0.5
    np.testing.assert_allclose(Image.open("out.PNG"), 255 * np.clip(expected.image, 0, 1), atol=0.51)


@pytest.mark.parametrize("name", ["out.gif", "out.webp", "out.png"])
def test_orbit_makes_an_animation(name):
    assert cli.main(f"render a.ply -o {name} --size 48 40 --path orbit --frames 5".split()) == 0
    with Image.open(name) as animation:
        assert (animation.n_frames, animation.size) == (5, (48, 40))


def test_convert_says_what_it_loses(capsys):
    assert cli.main(["convert", "a.ply", "b.splat"]) == 0
    said = capsys.readouterr()
    assert "rounds rotations" in said.out
    assert said.err.startswith("jaxgs: note: b.splat: dropped view-dependent colour")
    assert cli.main(["convert", "b.splat", "c.ply"]) == 0
    assert capsys.readouterr().err == ""
    assert_same(jaxgs.load("c.ply"), jaxgs.load("b.splat"))


def test_convert_repairs_the_axes_of_an_spz_file():
    assert cli.main(["convert", "a.ply", "b.spz", "--spz-axes", "RDF"]) == 0
    assert cli.main(["convert", "b.spz", "c.spz", "--spz-axes", "RDF"]) == 0
    np.testing.assert_allclose(jaxgs.load("b.spz").means, random_scene().means * [1, -1, -1], atol=2e-4)
    assert_close(jaxgs.load("c.spz"), jaxgs.load("b.spz", spz_axes="RDF"), **FLOAT_ERROR)
    np.testing.assert_allclose(jaxgs.load("c.spz").means, random_scene().means, atol=2e-4)


@pytest.mark.optimized
@pytest.mark.slow
def test_demo_improves_an_unseen_view(capsys):
    assert cli.main(["demo", "--steps", "300", "--count", "1000", "--size", "48"]) == 0
    said = capsys.readouterr()
    before, after = map(float, re.findall(r"([\d.]+) dB", said.out))
    assert after > before + 4
    assert "300/300" in said.err
    with Image.open("demo.png") as picture:
        assert picture.size == (3 * 96, 96)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("render gone.ply", "gone.ply: No such file"),
        ("render new\nline.ply", r"new\nline.ply"),
        ("render cut.ply", "cut.ply: truncated"),
        ("render .", "no meta.json"),
        ("render a.ply -o out.txt", "needs one of .png"),
        ("render a.ply -o out.jpg --path orbit --frames 3", "an animation needs"),
        ("render a.ply -o gone/out.png", "no folder gone"),
        ("render a.ply --size 0 5", "--size must be from 1 to 8192"),
        ("render a.ply --path orbit --frames 0", "--frames must be"),
        ("render a.ply --path orbit --frames 3000", "--frames times --size"),
        ("render a.ply --background nope", "--background must be a colour"),
        ("render a.ply --background #00000000", "--background must be an opaque colour"),
        ("convert a.ply b.splat --spz-axes RDF", "--spz-axes needs an .spz file"),
        ("convert a.ply b.obj", "cannot write this extension"),
        ("convert a.ply gone/b.spz", "gone/b.spz: No such file"),
        ("demo --steps 0", "--steps must be"),
        ("view a.ply --port 70000", "port must be"),
    ],
)
def test_errors_take_one_line(capsys, line, message):
    assert cli.main(line.split(" ")) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert error.startswith("jaxgs: error: ")
    assert message in error


@pytest.mark.parametrize(
    ("module", "line", "extra"),
    [
        ("tyro", "--help", "all"),
        ("PIL.Image", "render a.ply", "all"),
        ("optax", "demo", "all"),
        ("viser", "view a.ply", "viewer"),
    ],
)
def test_a_missing_extra_gives_the_install_command(capsys, monkeypatch, module, line, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert cli.main(line.split()) == 1
    said = capsys.readouterr()
    assert f'pip install ".[{extra}]"' in said.err
    assert said.out == ""


def test_no_arguments_list_the_commands(capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([])
    assert set(cli.COMMANDS) <= set(re.findall(r"\w+", capsys.readouterr().out))


def test_the_module_runs_and_fails_without_a_traceback():
    result = subprocess.run([sys.executable, "-m", "jaxgs", "render", "cut.ply"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("jaxgs: error: cut.ply: truncated")
    assert "Traceback" not in result.stderr

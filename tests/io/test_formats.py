"""What every row of the table of formats must do. A new row is tested here with no further code."""

from pathlib import Path

import numpy as np
import pytest

import jaxgs
from jaxgs import cli
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.formats import FORMATS, WRITABLE, Format
from tests.io.scenes import in_order_of, random_scene

FIELDS = [{}, {"antialias": True}, {"primitive": "surfel"}, {"primitive": "ray_gaussian"}]


@pytest.mark.parametrize("fields", FIELDS, ids=str)
@pytest.mark.parametrize("extension", WRITABLE)
def test_a_scene_comes_back_as_it_is_drawn_or_is_refused(tmp_path, extension, fields):
    scene = random_scene(degree=0).replace(**fields)
    file = tmp_path / f"a{extension}"
    if fields and not FORMATS[extension].has_comments:
        with pytest.raises(
            ValueError, match=r"cannot record that the scene (needs antialiasing|is made of \w+).* \.ply"
        ):
            jaxgs.save(file, scene)
        assert not file.exists()
        return
    jaxgs.save(file, scene)
    loaded = jaxgs.load(file)
    assert (loaded.primitive, loaded.antialias) == (scene.primitive, scene.antialias)
    expected = in_order_of(scene, loaded)
    np.testing.assert_allclose(loaded.means, expected.means, atol=0.01)
    np.testing.assert_allclose(loaded.log_scales[:, :2], expected.log_scales[:, :2], atol=0.05)
    if scene.primitive == "surfel":
        assert (loaded.scales[:, 2] < 3e-3 * loaded.scales[:, :2].min(axis=1)).all()


def test_arrays_that_disagree_are_refused_whatever_the_reader(tmp_path, monkeypatch):
    scene = random_scene(degree=0)
    contents = Contents(scene.replace(quats=scene.quats[1:]), None)
    monkeypatch.setitem(FORMATS, ".toy", Format("a toy file", lambda path, notes: contents))
    (tmp_path / "a.toy").write_text("toy")
    with pytest.raises(ValueError, match=r"a\.toy: quats must have shape"):
        jaxgs.load(tmp_path / "a.toy")


def test_the_manual_has_every_format():
    manual = (Path(__file__).parents[2] / "docs/files.md").read_text(encoding="utf-8")
    table = manual.partition("## Formats")[2].partition("###")[0]
    assert [extension for extension in FORMATS if f"`{extension}`" not in table] == []


def test_keywords_override_the_fields(tmp_path):
    def saved(fields, **keywords):
        jaxgs.save(tmp_path / "a.ply", random_scene().replace(**fields), **keywords)
        loaded = jaxgs.load(tmp_path / "a.ply")
        return loaded.primitive, loaded.antialias

    assert saved({}, antialias=True) == ("gaussian", True)
    assert saved({"antialias": True}, antialias=False) == ("gaussian", False)
    assert saved({"antialias": True}, primitive="surfel") == ("surfel", False)
    assert saved({"antialias": True}, primitive="ray_gaussian") == ("ray_gaussian", False)
    assert saved({"primitive": "surfel"}, primitive="gaussian") == ("gaussian", False)


def test_an_unknown_way_to_draw_gets_a_note(tmp_path):
    file = tmp_path / "a.ply"
    jaxgs.save(file, random_scene().replace(primitive="ray_gaussian"))
    content = file.read_bytes()
    file.write_bytes(content.replace(b"SplatRenderMode: 3dgut", b"SplatRenderMode: default"))
    assert jaxgs.load(file).primitive == "gaussian"
    file.write_bytes(content.replace(b"SplatRenderMode: 3dgut", b"SplatRenderMode: beta"))
    with pytest.warns(jaxgs.io.FormatWarning, match="beta', which names an unknown way to draw"):
        assert jaxgs.load(file).primitive == "gaussian"


def test_convert_records_the_primitive_that_a_file_does_not_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scene = random_scene(degree=0)
    jaxgs.save("a.ply", scene)
    assert cli.main(["convert", "a.ply", "b.ply", "--primitive", "ray_gaussian"]) == 0
    loaded = jaxgs.load("b.ply")
    assert (loaded.primitive, loaded.antialias) == ("ray_gaussian", False)
    np.testing.assert_array_equal(loaded.log_scales, scene.log_scales)
    assert cli.main(["convert", "a.ply", "c.ply", "--primitive", "surfel", "--plain"]) == 1
    assert "not both" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recorded", "same", "other"),
    [
        ({"antialias": True}, "gaussian", "ray_gaussian"),
        ({"primitive": "surfel"}, "surfel", "ray_gaussian"),
        ({"primitive": "ray_gaussian"}, "ray_gaussian", "gaussian"),
    ],
)
def test_convert_does_not_overrule_how_a_file_says_that_it_is_drawn(tmp_path, capsys, recorded, same, other):
    source, target = tmp_path / "a.ply", tmp_path / "b.ply"
    jaxgs.save(source, jaxgs.Gaussians.from_points(np.eye(3)).replace(**recorded))
    command = ["convert", str(source), str(target), "--primitive"]
    assert cli.main([*command, other]) == 1
    assert "--plain" in capsys.readouterr().err and not target.exists()
    assert cli.main([*command, same]) == 0
    assert {name: getattr(jaxgs.load(target), name) for name in recorded} == recorded


@pytest.mark.parametrize("fields", FIELDS[1:], ids=str)
def test_convert_forgets_how_a_scene_is_drawn_only_if_asked(tmp_path, monkeypatch, capsys, fields):
    monkeypatch.chdir(tmp_path)
    jaxgs.save("a.ply", random_scene(degree=0).replace(**fields))
    assert cli.main(["convert", "a.ply", "a.splat"]) == 1
    assert "--plain" in capsys.readouterr().err
    assert cli.main(["convert", "a.ply", "a.splat", "--plain"]) == 0
    assert jaxgs.load("a.splat").count == 40

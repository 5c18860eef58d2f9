import contextlib
import os

import numpy as np
import plyfile
import pytest

import jaxgs
from jaxgs.io import FormatWarning
from jaxgs.io.scenes import ply, ply_tables
from tests.io.scenes import (
    FLOAT_ERROR,
    OPAQUE,
    assert_close,
    assert_same,
    from_columns,
    random_scene,
    to_columns,
    write_ply,
)


@pytest.fixture
def path(tmp_path):
    jaxgs.save(tmp_path / "scene.ply", random_scene())
    return tmp_path / "scene.ply"


def rewrite(path, *, keep=lambda name: True, dtype="f4", before=(), after=(), **options):
    """Writes the file again with another library, with its properties shuffled."""
    table = plyfile.PlyData.read(path, mmap=False)["vertex"].data
    names = [str(name) for name in np.random.default_rng(0).permutation(table.dtype.names) if keep(name)]
    vertex = plyfile.PlyElement.describe(table[names].astype([(name, dtype) for name in names]), "vertex")
    plyfile.PlyData([*before, vertex, *after], comments=["element vertex 3"], **options).write(path)


FACES = plyfile.PlyElement.describe(np.array([([0, 1, 2],)], [("vertex_indices", "i4", 3)]), "face")
CAMERAS = plyfile.PlyElement.describe(np.ones(2, [("focal", "f8"), ("id", "u1")]), "camera")


@pytest.mark.parametrize(("count", "degree"), [(0, 2), (1, 0), (7, 1), (7, 2), (9000, 3), (7, 4)])
def test_round_trip_is_exact_and_another_reader_agrees(tmp_path, count, degree):
    scene = random_scene(count, degree)
    scene.opacity_logits[:1], scene.means[1:2] = 100, np.nan
    jaxgs.save(tmp_path / "a.ply", scene)
    assert_same(jaxgs.load(tmp_path / "a.ply"), scene)
    table = plyfile.PlyData.read(tmp_path / "a.ply", mmap=False)["vertex"].data
    assert_same(from_columns(table, table.dtype.names), scene)


def test_a_file_of_the_original_code_is_written_back_byte_for_byte(data, tmp_path):
    jaxgs.save(tmp_path / "a.ply", jaxgs.load(data / "scenes/train-1000.ply"))
    assert (tmp_path / "a.ply").read_bytes() == (data / "scenes/train-1000.ply").read_bytes()


@pytest.mark.parametrize("options", [{}, {"text": True}, {"byte_order": ">"}, {"dtype": "f8"}])
@pytest.mark.parametrize("others", [{}, {"before": [CAMERAS], "after": [FACES]}])
def test_any_encoding_order_and_company(path, options, others, monkeypatch):
    monkeypatch.setattr(ply_tables, "BLOCK_BYTES", 3000)
    rewrite(path, keep=lambda name: name[0] != "n", **options, **others)
    with pytest.warns(FormatWarning, match="elements 'camera, face'") if others else contextlib.nullcontext():
        assert_same(jaxgs.load(path), random_scene())


@pytest.mark.parametrize("text", [False, True])
def test_a_file_from_windows(path, text):
    rewrite(path, text=text)
    header, body = path.read_bytes().split(b"end_header\n")
    header = b"\xef\xbb\xbf" + header.replace(b"comment", b"comment caf\xe9") + b"end_header\n"
    other = path.with_name("Ma scène 1.PLY")
    other.write_bytes(header.replace(b"\n", b"\r\n") + (body.replace(b"\n", b" \r\n\r\n") if text else body))
    assert_same(jaxgs.load(str(other)), random_scene())


def test_binary_data_that_was_copied_as_text_is_refused(path):
    header, body = path.read_bytes().split(b"end_header\n")
    assert 0 < body.count(b"\n") < len(body) / 40  # the rows shift by less than one row
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(ValueError, match="damaged"):
        jaxgs.load(path)
    path.write_bytes(header.replace(b"\n", b"\r\n") + b"end_header\r\n" + body + b"\r\n")
    assert_same(jaxgs.load(path), random_scene())


def test_old_mac_line_ends_are_named(path):
    rewrite(path, text=True)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(ValueError, match="CR alone"):
        jaxgs.load(path)


@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply"])
@pytest.mark.parametrize(
    ("comment", "drawn"),
    [
        (b"SplatRenderMode: mip", ("gaussian", True)),
        (b"postshot.anti_aliasing=1", ("gaussian", True)),
        (b"SplatRenderMode: 2dgs", ("surfel", False)),
        (b"SplatRenderMode: mip\ncomment SplatRenderMode: 2dgs", ("surfel", False)),
        (b"SplatRenderMode: 2dgs\ncomment SplatRenderMode: mip", ("surfel", False)),
    ],
)
def test_comments_say_how_a_scene_is_drawn(tmp_path, name, comment, drawn):
    scene = jaxgs.load(with_comment(tmp_path / name, comment))
    assert (scene.primitive, scene.antialias) == drawn


@pytest.mark.parametrize("name", ["a.ply", "a.compressed.ply"])
def test_an_offset_on_a_map_gets_a_note(tmp_path, name):
    with pytest.warns(FormatWarning, match="ignored the comment 'Offset: 609424.34"):
        jaxgs.load(with_comment(tmp_path / name, b"Offset: 609424.34 5678598.16 264.02"))


def with_comment(path, comment):
    jaxgs.save(path, random_scene())
    path.write_bytes(path.read_bytes().replace(b"end_header", b"comment " + comment + b"\nend_header"))
    return path


def test_unknown_properties_of_a_compressed_file_get_a_note(tmp_path):
    path = tmp_path / "a.compressed.ply"
    jaxgs.save(path, random_scene(40, 0))
    path.write_bytes(path.read_bytes().replace(b"end_header", b"property uchar label\nend_header") + bytes(40))
    with pytest.warns(FormatWarning, match="properties 'label'"):
        jaxgs.load(path)


def test_unknown_properties_get_a_note(path):
    path.write_bytes(path.read_bytes().replace(b"float nx", b"float label"))
    with pytest.warns(FormatWarning, match="label"):
        assert_same(jaxgs.load(path), random_scene())


def without(prefix, columns):
    return {name: column for name, column in columns.items() if not name.startswith(prefix)}


def test_2dgs_gets_a_vanishing_third_scale(path):
    scene = random_scene()
    write_ply(path, without("scale_2", to_columns(scene)))
    scene.log_scales[:, 2] = -20
    assert_same(jaxgs.load(path), scene.replace(primitive="surfel"))


def test_the_filter_of_mip_splatting_is_applied(path):
    scene = random_scene(4, 1)
    scene.log_scales[:] = np.log([[3, 3, 3], [5, 9, 16], [1, 2, 3], [1e-30, 1e-30, 1e-30]])
    scene.log_scales[2, 0], scene.opacity_logits[:] = -np.inf, [np.inf, 0, 30, 0]
    write_ply(path, to_columns(scene) | {"filter_3D": np.float32([4, 12, 0, 1])})
    loaded = jaxgs.load(path)
    assert loaded.antialias
    np.testing.assert_allclose(loaded.scales, [[5, 5, 5], [13, 15, 20], [np.exp(-20), 2, 3], [1, 1, 1]], rtol=1e-6)
    odds = [27 / (125 - 27), 360 / (3900 - 360), np.exp(30), 0.5e-90]
    np.testing.assert_allclose(loaded.opacity_logits, np.log(odds), rtol=1e-6)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("i4", 255), ("f4", 1)])
def test_plain_colours_stand_in_for_sh(path, dtype, white):
    scene, rgb = random_scene(2, 0), np.array([[1, 0.2, 0], [0.4, 0.6, 0.8]])
    colors = dict(zip(["red", "green", "blue"], (rgb * white).round(3).astype(dtype).T, strict=True))
    loaded = jaxgs.load(write_ply(path, without("f_dc", to_columns(scene)) | colors))
    assert_close(loaded, scene.replace(sh=(rgb[:, None] - 0.5) * 2 * np.pi**0.5), **FLOAT_ERROR)
    with pytest.warns(FormatWarning, match="ignored the properties 'red, green, blue'"):
        assert_same(jaxgs.load(write_ply(path, to_columns(scene) | colors)), scene)


def test_float_colours_up_to_255_are_refused(path):
    colors = dict.fromkeys(["red", "green", "blue"], np.float32([0, 200]))
    with pytest.raises(ValueError, match="from 0 to 1 as float32, but reach 200"):
        jaxgs.load(write_ply(path, without("f_dc", to_columns(random_scene(2, 0))) | colors))


def test_linear_opacity_is_clamped_with_a_note(path):
    linear = {"opacity_linear": np.float32([0, 0.2, 1, 1.5])}
    with pytest.warns(FormatWarning, match="clamped the opacities of 1 "):
        loaded = jaxgs.load(write_ply(path, without("opacity", to_columns(random_scene(4))) | linear))
    np.testing.assert_allclose(loaded.opacity_logits, [-OPAQUE, -np.log(4), OPAQUE, OPAQUE], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": lambda name: name in "xyz"}, "plain point cloud.*lack f_dc_0.*opacity.*rot_3"),
        ({"keep": lambda name: name in "xyz", "after": [FACES]}, "a mesh.*lack f_dc_0"),
        ({"keep": lambda name: name != "scale_1"}, "its vertices lack scale_1$"),
        ({"keep": lambda name: name != "f_rest_3"}, "44 f_rest properties"),
        ({"before": [FACES]}, "list properties"),
    ],
)
def test_errors_say_what_is_missing(path, options, message):
    rewrite(path, **options)
    with pytest.raises(ValueError, match=f"scene.ply: .*{message}"):
        jaxgs.load(path)


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"vertex 40\n", b"vertex 41\n", "truncated"),
        (b"vertex 40\n", b"vertex 400000000000000000000\n", "truncated"),
        (b"vertex 40\n", b"vertex 39\n", "header promises"),
        (b"vertex 40\n", b"vertex -1\n", "bad or truncated line"),
        (b" 1.0\n", b" 2.0\n", "unknown PLY format or version"),
        (b"float nx", b"float x", "'x' twice"),
        (b"f_rest_3\n", b"f_rest_99\n", "vertices lack f_rest_3"),
        (b"comment", b"comment \n" * 200_000, "longer than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_headers(path, text, old, new, message):
    rewrite(path, text=text)
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        jaxgs.load(path)


def test_a_decimal_comma_is_named(path):
    rewrite(path, text=True)
    header, body = path.read_bytes().split(b"end_header")
    path.write_bytes(header + b"end_header" + body.replace(b".", b","))
    with pytest.raises(ValueError, match=r"could not convert string '-?\d,\d+"):
        jaxgs.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fill_the_disk(file, *_):
        file.write(b"ply\n")
        raise OSError("No space left on device")

    monkeypatch.setattr(ply, "write_header", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        jaxgs.save(path, random_scene(seed=1))
    with pytest.raises(ValueError, match="quats must have shape"):
        jaxgs.save(path, random_scene().replace(quats=np.ones((40, 3))))
    assert_same(jaxgs.load(path), random_scene())
    assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o600)
    link = path.with_name("latest.ply")
    link.symlink_to(path)
    jaxgs.save(link, random_scene(seed=1))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert_same(jaxgs.load(path), random_scene(seed=1))

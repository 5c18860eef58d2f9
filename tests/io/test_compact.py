"""The compact formats, against real files, another implementation and their own precision."""

import gzip
import struct
import warnings

import jax
import numpy as np
import plyfile
import pytest

import jaxgs
from jaxgs.io import FormatWarning
from jaxgs.io.scenes import axes
from jaxgs.io.scenes.formats import WRITABLE
from tests.io import scenes
from tests.io.scenes import (
    FLOAT_ERROR,
    OPAQUE,
    assert_close,
    assert_same,
    covariances,
    in_order_of,
    on_host,
    random_scene,
)

pytestmark = pytest.mark.filterwarnings("error")

# Half a step of each format on `random_scene`; a quaternion's largest component gathers three errors.
PRECISION = {
    extension: dict(zip(FLOAT_ERROR, np.add(half_steps, 3e-6), strict=True))
    for extension, half_steps in {
        ".ply": [0, 0, 0, 0, 0, 0],
        ".compressed.ply": [4 / 2046, 3 * 2**0.5 / 2046, 3 / 2046, 1 / 510, 1.8 / 510, 1 / 64],
        ".splat": [0, 2 / 256, 0, 1 / 510, 1 / 510 / 0.282, 0],
        ".spz": [2**-13, 3 * 2**0.5 / 2044, 1 / 32, 1 / 510, 1 / 510 / 0.15, 1 / 256],
        # A codebook's steps follow the data, so allow a whole step of an even one. Positions are stored as log(1 + x).
        ".sog": [3 * np.log(3) / 65535, 3 * 2**0.5 / 510, 3 / 255, 1 / 510, 1.8 / 255, 1.8 / 255],
        ".glb": [0, 0, 0, 0, 0, 0],
        ".gltf": [0, 0, 0, 0, 0, 0],
    }.items()
}
LOSSY = [extension for extension in PRECISION if extension != ".ply"]


def test_real_files_agree_with_another_decoder(data):
    answers = sorted((data / "scenes/decoded").glob("*.npz"))
    assert len(answers) >= 12
    for answer in answers:
        with np.load(answer) as rows:
            scene = on_host(jaxgs.load(data / "scenes" / answer.stem, spz_axes="RDF"))
            assert_close(scene[rows["index"]], scenes.from_columns(rows, rows.files), **FLOAT_ERROR)


@pytest.mark.parametrize(
    ("name", "count"), [("garden", 111_785), ("fox_statue_sh0", 50_000), ("playbot_8k", 8406), ("train-3points", 3)]
)
def test_real_ply_files_agree_with_another_reader(data, name, count):
    table = plyfile.PlyData.read(data / f"scenes/{name}.ply")["vertex"].data
    assert len(table) == count
    assert_same(jaxgs.load(data / f"scenes/{name}.ply"), scenes.from_columns(table, table.dtype.names))


def test_three_files_of_one_scene_agree(data):
    exact, splat, spz = (on_host(jaxgs.load(data / f"scenes/train-3points.{e}")) for e in ("ply", "splat", "spz"))
    # Their writer truncates the bytes of a .splat, and keeps four bits of each SH coefficient.
    truncated = PRECISION[".splat"] | {"opacities": 1 / 255, "constant": 1 / 255 / 0.282}
    assert_close(splat, exact.replace(sh=exact.sh[:, :1]), **truncated)
    assert_close(spz, exact, **PRECISION[".spz"] | {"rest": 8.5 / 128})


@pytest.mark.parametrize("extension", LOSSY)
@pytest.mark.parametrize(("count", "degree"), [(1, 1), (256, 0), (700, 3)])
def test_round_trip_is_within_half_a_step(tmp_path, extension, count, degree):
    scene = random_scene(count, 0 if extension == ".splat" else degree)
    path = tmp_path / f"é {extension.upper()}"
    jaxgs.save(path, scene)
    assert_close(in_order_of(jaxgs.load(path), scene), scene, **PRECISION[extension])


@pytest.mark.parametrize("extension", [extension for extension in PRECISION if extension != ".gltf"])
@pytest.mark.slow
def test_splat_transform_reads_what_jaxgs_writes(tmp_path, extension):
    scene = random_scene(700, 0 if extension == ".splat" else 3)
    jaxgs.save(tmp_path / f"ours{extension}", scene, spz_axes="RDF", up="-y")
    scenes.splat_transform(tmp_path, f"ours{extension} theirs.ply")
    theirs = in_order_of(scenes.read_ply(tmp_path / "theirs.ply"), scene)
    assert_close(theirs, scenes.half_turned(scene) if extension == ".glb" else scene, **PRECISION[extension])


def test_splat_transform_reads_sog_version_1_alike(tmp_path):
    scenes.write_folder(tmp_path, scenes.sog_files(1))
    scenes.splat_transform(tmp_path, "meta.json a.ply")
    assert_close(jaxgs.load(tmp_path), jaxgs.load(tmp_path / "a.ply"), **FLOAT_ERROR)


@pytest.mark.parametrize("extension", [".splat", ".sog", ".glb"])
def test_some_formats_refuse_an_empty_scene(tmp_path, extension):
    with pytest.raises(ValueError, match="cannot hold an empty scene"):
        jaxgs.save(tmp_path / f"a{extension}", random_scene(0, 0))


@pytest.mark.parametrize("extension", WRITABLE)
def test_opacities_of_0_and_1_load_as_logits_that_can_learn_and_are_written_back_alike(tmp_path, extension):
    scene = random_scene(2, 0).replace(opacity_logits=np.array([np.inf, -np.inf]))
    for _ in range(2):
        jaxgs.save(tmp_path / f"a{extension}", scene)
        scene = in_order_of(jaxgs.load(tmp_path / f"a{extension}"), scene)
        np.testing.assert_allclose(scene.opacity_logits, [OPAQUE, -OPAQUE], atol=1e-4)
    opaque, clear = jax.nn.sigmoid(scene.opacity_logits)
    assert opaque >= 0.999 and clear < 1 / 255  # the renderer's limits, so pictures stay as they were
    assert opaque * (1 - opaque) > 9e-4  # the sigmoid's slope


@pytest.mark.parametrize("extension", [".ply", ".splat", ".glb"])
def test_a_scale_of_0_loads_with_a_finite_logarithm(tmp_path, extension):
    scene = random_scene(2, 0)
    scene.log_scales[0, 1] = -np.inf
    jaxgs.save(tmp_path / f"a{extension}", scene)
    assert jaxgs.load(tmp_path / f"a{extension}").log_scales[0, 1] == -20


@pytest.mark.parametrize("extension", [".compressed.ply", ".spz"])
def test_an_empty_scene(tmp_path, extension):
    jaxgs.save(tmp_path / f"a{extension}", random_scene(0))
    assert_same(jaxgs.load(tmp_path / f"a{extension}"), random_scene(0))


@pytest.mark.parametrize("extension", LOSSY)
def test_broken_gaussians_are_dropped_with_a_note(tmp_path, extension):
    scene = random_scene(40, 0)
    scene.means[0, 1], scene.quats[1], scene.log_scales[2, 0] = np.inf, 0, np.inf
    scene.opacity_logits[3], scene.sh[4, 0, 2] = np.nan, np.nan
    with pytest.warns(FormatWarning, match="dropped 5 Gaussians"):
        jaxgs.save(tmp_path / f"a{extension}", scene)
    assert_close(in_order_of(jaxgs.load(tmp_path / f"a{extension}"), scene[5:]), scene[5:], **PRECISION[extension])


@pytest.mark.parametrize(
    ("extension", "degree", "field", "index", "value", "note"),
    [
        (".splat", 2, "means", 0, 0, "above SH degree 0"),
        (".splat", 0, "sh", (0, 0), 3, r"colours of 1 Gaussians to \[0, 1\]"),
        (".compressed.ply", 4, "means", 0, 0, "above SH degree 3"),
        (".compressed.ply", 3, "sh", (0, 1), 5, "SH coefficients of 1 "),
        (".compressed.ply", 0, "log_scales", 0, -np.inf, "log scales of 1 "),
        (".compressed.ply", 0, "sh", (0, 0), 1000, "extreme colours coarsened those of 39 "),
        (".sog", 4, "means", 0, 0, "above SH degree 3"),
        (".sog", 0, "log_scales", 0, -np.inf, "log scales of 1 "),
        (".glb", 4, "means", 0, 0, "above SH degree 3"),
        (".spz", 0, "log_scales", 0, -np.inf, "log scales of 1 "),
        (".spz", 0, "sh", (0, 0), 4, "constant SH coefficients of 1 "),
        (".spz", 4, "sh", (0, 1), 2, "higher SH coefficients of 1 "),
        (".spz", 0, "means", 0, 5000, "steps of 0.000977"),
    ],
)
def test_what_does_not_fit_gets_a_note(tmp_path, extension, degree, field, index, value, note):
    scene, path = random_scene(40, degree), tmp_path / f"a{extension}"
    getattr(scene, field)[index] = value
    with pytest.raises(FormatWarning, match=note):
        jaxgs.save(path, scene)
    assert not path.exists()
    with warnings.catch_warnings(action="ignore", category=FormatWarning):
        jaxgs.save(path, scene)
    loaded = in_order_of(jaxgs.load(path), scene)
    np.testing.assert_allclose(loaded.means, scene.means, atol=2e-3)
    assert np.isfinite(loaded.log_scales).all()


def test_the_older_chunk_layout_has_plain_colours(tmp_path):
    names = [f"{end}_{kind}{axis}" for kind in ("", "scale_") for end in ("min", "max") for axis in "xyz"]
    chunk = np.array([(0, 0, 0, 1, 2, 3, -3, -2, -1, 0, 0, 0)], [(name, "f4") for name in names])
    words = [(f"packed_{name}", "u4") for name in ("position", "rotation", "scale", "color")]
    vertex = np.array([(0x1FFFFF, 2 << 30 | 1023 << 20 | 512 << 10 | 511, 0x7FF, 0xFF3300CC)], words)
    elements = [plyfile.PlyElement.describe(chunk, "chunk"), plyfile.PlyElement.describe(vertex, "vertex")]
    plyfile.PlyData(elements).write(tmp_path / "a.ply")
    expected = jaxgs.Gaussians.from_activated([[0, 2, 3]], [[1, 0, 1, 0]], np.exp([[-3, -2, 0]]), [0.8], [[1, 0.2, 0]])
    assert_close(jaxgs.load(tmp_path / "a.ply"), expected, **FLOAT_ERROR | {"quats": 1e-3})


def expanded_spz(path, scene, **options):
    jaxgs.save(path, scene, **options)
    return gzip.decompress(path.read_bytes())


def test_spz_negates_y_and_z_unless_overridden(tmp_path):
    scene, path = random_scene(), tmp_path / "a.spz"
    jaxgs.save(path, scene)
    odd = np.array([1, -1, -1, 1, -1, 1, 1, -1, 1, -1, 1, -1, -1, 1, -1, 1])  # the harmonics' parity in y and z
    turned = scene.replace(
        means=scene.means * [1, -1, -1], quats=scene.quats * [1, 1, -1, -1], sh=scene.sh * odd[:, None]
    )
    assert_close(jaxgs.load(path, spz_axes="RDF"), turned, **PRECISION[".spz"])
    with pytest.raises(ValueError, match="spz_axes must be one of"):
        jaxgs.load(path, spz_axes="up")


@pytest.mark.parametrize(("number", "name"), [(6, "RDF"), (7, "LUF"), (8, "RUF"), (9, "LFD"), (12, "RFU")])
@pytest.mark.parametrize("version", [3, 4])
def test_spz_files_may_name_their_axes(tmp_path, number, name, version):
    scene, path = random_scene(), tmp_path / "a.spz"
    scene = scene.replace(sh=scene.sh / 2)  # turning mixes coefficients, and they must stay within ±1
    content = expanded_spz(path, scene, spz_axes=name)
    extension = struct.pack("<III", 0xADBE0003, 4, number)
    flagged = content[:14] + b"\2" + content[15:] + extension
    path.write_bytes(gzip.compress(flagged) if version == 3 else scenes.spz_v4(content, extension))
    assert_close(jaxgs.load(path), scene, **PRECISION[".spz"] | {"rest": 2 / 256})


def test_spz_version_4_may_be_under_gzip(tmp_path):
    content = expanded_spz(tmp_path / "a.spz", random_scene())
    (tmp_path / "a.spz").write_bytes(gzip.compress(content[:4] + b"\4" + content[5:]))
    assert_close(jaxgs.load(tmp_path / "a.spz"), random_scene(), **PRECISION[".spz"])


def test_spz_loads_while_a_function_is_traced(tmp_path):
    jaxgs.save(tmp_path / "a.spz", random_scene())
    assert_same(jax.jit(lambda: jaxgs.load(tmp_path / "a.spz"))(), jaxgs.load(tmp_path / "a.spz"))


def test_left_handed_axes_mirror_shapes_and_colours():
    scene = random_scene()
    moved = axes.convert(scene, "RDF", "LFU")
    mirror = np.array([[-1, 0, 0], [0, 0, 1], [0, -1, 0]], np.float32)

    np.testing.assert_array_equal(moved.means, scene.means @ mirror.T)
    np.testing.assert_allclose(covariances(moved), mirror @ covariances(scene) @ mirror.T, atol=1e-6)
    colors = [jaxgs.spherical_harmonics(s.sh, s.means) for s in (scene, moved)]
    np.testing.assert_allclose(*colors, atol=5e-5)


def test_spz_keeps_a_tiny_scene_sharp_and_refuses_a_huge_one(tmp_path):
    scene = random_scene(40, 0)
    tiny = scene.replace(means=scene.means / 1000, log_scales=scene.log_scales * 0 - 9)
    jaxgs.save(tmp_path / "a.spz", tiny)
    np.testing.assert_allclose(jaxgs.load(tmp_path / "a.spz").means, tiny.means, rtol=0, atol=np.exp(-9) / 8)
    with pytest.raises(ValueError, match="SPZ holds positions up to"):
        jaxgs.save(tmp_path / "a.spz", scene.replace(means=scene.means * 1e7))


def test_spz_flags_are_read_and_unknown_extensions_get_a_note(tmp_path):
    path = tmp_path / "a.spz"
    content = expanded_spz(path, random_scene(40, 0))
    expected = jaxgs.load(path)
    path.write_bytes(scenes.spz_v4(content[:14] + b"\1" + content[15:], struct.pack("<II3x", 0x12340001, 3)))
    with pytest.warns(FormatWarning, match="0x12340001"):
        assert_same(jaxgs.load(path), expected.replace(antialias=True))

import json
import struct
import zipfile

import numpy as np
import pytest

import jaxgs
from jaxgs.io import FormatWarning
from tests.io.scenes import FLOAT_ERROR, assert_close, assert_same, sog_files, webp, write_folder, zipped


def with_meta(field, key, value):
    files = sog_files(2)
    meta = json.loads(files["meta.json"])
    (meta[field] if field else meta)[key] = value
    return files | {"meta.json": json.dumps(meta).encode()}


@pytest.mark.parametrize("version", [1, 2])
def test_known_answer(tmp_path, version):
    logs = np.array([[-1, 2, 1], [1, 0, 3], [-1, 0, 1]])
    expected = jaxgs.Gaussians(
        np.sign(logs) * (np.exp(abs(logs)) - 1),
        np.array([[1, 1, 0, 0], [0, 1, 0, 0], [0, -1, 0, 1]]),
        np.array([[-4, -3, -2], [-1, 0, 1], [-4, -4, -4]]),
        np.array([-4, 0, 1] if version == 1 else [-np.inf, np.log(4), np.inf]),
        np.array(
            [
                [[0, -1, 1], [-4, -3, -2], [-1, 0, 1], [1, -4, -3]],
                [[-4, -3, -2], *[[0, 0, 0]] * 3],
                [[-4, -4, -4], *[[1, 1, 1]] * 3],
            ]
        ),
    )
    scene = jaxgs.load(write_folder(tmp_path, sog_files(version)))
    assert_close(scene, expected, **FLOAT_ERROR | {"quats": 3e-3})


def test_every_container_gives_the_same_scene(tmp_path):
    files = sog_files(2)
    folder = write_folder(tmp_path / "ma scène", files)
    write_folder(tmp_path, {"a.SOG": zipped(files, method=zipfile.ZIP_STORED), "b.zip": zipped(files, "scène/")})
    cache = write_folder(tmp_path / "cache", {})
    for name in files:
        (cache / name).symlink_to(folder / name)
    notepad = write_folder(tmp_path / "notepad", files | {"meta.json": b"\xef\xbb\xbf" + files["meta.json"]})
    for path in (folder / "meta.json", tmp_path / "a.SOG", tmp_path / "b.zip", cache, notepad):
        assert_same(jaxgs.load(path), jaxgs.load(folder))


def test_a_count_may_have_a_decimal_point(tmp_path):
    assert jaxgs.load(write_folder(tmp_path, with_meta(None, "count", 3.0))).count == 3


def test_other_json_is_told_apart(tmp_path):
    with pytest.raises(ValueError, match=r"not the meta\.json of a SOG scene"):
        jaxgs.load(write_folder(tmp_path, {"transforms.json": b'{"frames": []}'}) / "transforms.json")


def test_a_null_first_codebook_entry_takes_the_second(tmp_path):
    scene = jaxgs.load(write_folder(tmp_path, with_meta("scales", "codebook", [None, *range(-9, 246)])))
    assert scene.log_scales[0].tolist() == [-9, 41, 92]


@pytest.mark.parametrize(("model", "note"), [("antialiased", "antialiasing"), ("2dgs", "2D Gaussian")])
def test_other_models_get_a_note(tmp_path, model, note):
    with pytest.warns(FormatWarning, match=note):
        jaxgs.load(write_folder(tmp_path, with_meta(None, "model", model)))


@pytest.mark.parametrize(
    ("field", "key", "value", "message"),
    [
        (None, "version", 3, "unknown SOG version 3"),
        (None, "count", 5, "has 4 pixels, too few for 5"),
        (None, "count", 10**12, "past the limit of 50,000,000"),
        (None, "count", "3", "whole number"),
        (None, "count", 2.5, "whole number"),
        (None, "count", np.inf, "whole number"),
        (None, "quats", {}, "lacks quats.files"),
        (None, "lodLevels", 2, "streamed SOG"),
        ("means", "mins", [0, 0], "means.mins .* 3 finite numbers"),
        ("sh0", "files", ["gone.webp"], "'gone.webp' is missing"),
        ("sh0", "files", ["meta.json"], "neither WebP nor PNG"),
        ("quats", "files", ["sh0.webp"], "must be 252 to 255"),
        ("shN", "files", ["centroids.webp", "scales.webp"], "points past the 320 SH centroids"),
        ("shN", "files", ["sh0.webp", "labels.webp"], "fits no SH degree"),
        *[("sh0", "files", [name], "outside its folder") for name in ("../a", "b/../../a", "/a", "..\\a", "C:a")],
    ],
)
def test_errors_name_the_cause(tmp_path, field, key, value, message):
    files = with_meta(field, key, value)
    write_folder(tmp_path, {"a": files["sh0.webp"], "a.sog": zipped(files)})
    for path in (write_folder(tmp_path / "scene", files), tmp_path / "a.sog"):
        with pytest.raises(ValueError, match=message):
            jaxgs.load(path)


def test_a_link_cannot_lead_outside_the_folder(tmp_path):
    folder = write_folder(tmp_path / "scene", sog_files(2))
    (folder / "sh0.webp").rename(tmp_path / "private.webp")
    (folder / "sh0.webp").symlink_to(tmp_path / "private.webp")
    with pytest.raises(ValueError, match="links outside its folder"):
        jaxgs.load(folder)


def test_what_expands_too_far_is_refused(tmp_path):
    files = sog_files(2)
    archive = bytearray(zipped(files))
    struct.pack_into("<I", archive, archive.index(b"PK\1\2") + 24, 2**31)  # the first member's size
    cases = {
        "past the limit of 268,435,456": archive,
        "past the limit of 4,194,304": zipped(files | {"meta.json": b" " * 5_000_000}),
        "4,410,000 pixels, past the limit": zipped(files | {"sh0.webp": webp(np.zeros((2100, 2100, 3), "u1"))}),
        "neither stored nor deflated": zipped(files, method=zipfile.ZIP_BZIP2),
        "no JSON": zipped(files | {"meta.json": b"[" * 100_000}),
        "has one meta.json, but this has 0": zipped({"a.txt": b""}),
    }
    for message, content in cases.items():
        (tmp_path / "a.sog").write_bytes(content)
        with pytest.raises(ValueError, match=message):
            jaxgs.load(tmp_path / "a.sog")

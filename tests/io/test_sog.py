import json
import re
import struct
import warnings
import zipfile

import numpy as np
import pytest

import jaxgs
from jaxgs.io import FormatWarning
from jaxgs.io.scenes import codebooks
from tests.io.scenes import (
    FLOAT_ERROR,
    OPAQUE,
    assert_close,
    assert_same,
    in_order_of,
    random_scene,
    sog_files,
    webp,
    write_folder,
    zipped,
)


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
        np.array([-4, 0, 1] if version == 1 else [-OPAQUE, np.log(4), OPAQUE]),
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


def test_what_version_3_changes(tmp_path):
    centroids = np.full((1025, 192, 3), 204)
    centroids[1024, 3:6] = 255  # entry 65,537
    pixels = {
        "quats": [[128, 128, 128, 255], [255, 128, 128, 255], [128, 128, 64, 255]],
        "sh0": [[0, 0, 0, 102], [0, 0, 0, 204], [0, 0, 0, 255]],
        "labels": [[1, 0, 0, 255], [1, 0, 1, 255], [0, 0, 1, 255]],
    }
    files = sog_files(3) | {f"{name}.webp": webp(np.array([rows])) for name, rows in pixels.items()}
    files |= {"centroids.webp": webp(centroids), "meta.json": files["meta.json"].replace(b"257,", b"65538,")}
    with pytest.warns(FormatWarning, match="clamped the opacities of 1 "):
        scene = jaxgs.load(write_folder(tmp_path, files))
    half = 64 / 127 * np.pi / 2
    np.testing.assert_allclose(
        scene.quats, [[1, 0, 0, 0], [0, 1, 0, 0], [np.cos(half), 0, 0, -np.sin(half)]], atol=1e-6
    )
    np.testing.assert_allclose(scene.opacities, [0.25, 1019 / 1020, 1019 / 1020], atol=1e-6)
    assert scene.sh[:, 1:].sum(axis=(1, 2)).tolist() == [0, 9, 0]


def streamed(**changes):
    """Two parts at the finest level, and a coarser one that is never read."""
    leaves = [
        {"0": {"file": 1, "count": 3}, "1": {"file": 0, "count": 9}},
        *[{"0": {"file": 2, "count": n}} for n in (1, 2)],
    ]
    index = {
        "lodLevels": 2,
        "filenames": ["gone/meta.json", "a/meta.json", "b/meta.json"],
        "tree": {"children": [{"lods": lods} for lods in leaves]},
    }
    parts = {"a": sog_files(2), "b": with_meta(None, "shN", None)}
    files = {f"{part}/{name}": content for part in parts for name, content in parts[part].items()}
    return files | {"lod-meta.json": json.dumps(index | changes).encode()}


def test_a_streamed_scene_joins_its_finest_parts(tmp_path):
    part = jaxgs.load(write_folder(tmp_path, sog_files(2)))
    (tmp_path / "a.zip").write_bytes(zipped(streamed(), "scene/"))
    with pytest.warns(FormatWarning, match="only the finest of its 2 levels"):
        scene = jaxgs.load(tmp_path / "a.zip")
    assert_same(scene, jaxgs.Gaussians.concatenate([part, part.replace(sh=part.sh[:, :1])]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "unknown version 2"),
        ({"filenames": ["a/meta.json"]}, "points past its 1 filenames"),
        ({"environment": "../meta.json"}, "outside its folder"),
        ({"tree": {"lods": {"0": {"file": 1, "count": 4}}}}, "holds 3 Gaussians, but the index promises 4"),
        ({"tree": {"children": 3}}, "children must be a list"),
    ],
)
def test_a_bad_index(tmp_path, changes, message):
    (tmp_path / "a.zip").write_bytes(zipped(streamed(**changes)))
    with pytest.raises(ValueError, match=message):
        jaxgs.load(tmp_path / "a.zip")


@pytest.mark.parametrize(
    ("url", "message"),
    [(None, "no viewer"), ("data:;base64,UEs", "truncated"), ("https://example.invalid/a.sog", "downloads nothing")],
)
def test_a_page_without_its_scene(tmp_path, url, message):
    script = f'<script id="sse-bootstrap">{json.dumps({"contentUrl": url})}</script>' if url else ""
    (tmp_path / "a.html").write_text(f"<!DOCTYPE html>{script}")
    with pytest.raises(ValueError, match=message):
        jaxgs.load(tmp_path / "a.html")


def test_outliers_do_not_coarsen_a_codebook(tmp_path):
    scene = random_scene(700, 0)
    scene.sh[:3, 0, 0] = [-1e9, 1e4, 1e20]
    jaxgs.save(tmp_path / "a.sog", scene)
    np.testing.assert_allclose(in_order_of(jaxgs.load(tmp_path / "a.sog"), scene).sh, scene.sh, rtol=0, atol=1.8 / 255)


@pytest.mark.parametrize("kinds", [1, 400, 3000])
def test_a_full_palette_merges_similar_colours_and_says_how_well(tmp_path, monkeypatch, kinds):
    monkeypatch.setattr(codebooks, "BRANCHES", 20)
    scene = random_scene(3000, 1)
    scene.sh[:, 1:] = scene.sh[np.arange(3000) % kinds, 1:]
    with warnings.catch_warnings(record=True, action="always", category=FormatWarning) as notes:
        jaxgs.save(tmp_path / "a.sog", scene)
    change = in_order_of(jaxgs.load(tmp_path / "a.sog"), scene).sh[:, 1:] - scene.sh[:, 1:]
    if kinds <= 20**2:  # they fit the palette, so only the codebook of 256 levels rounds them
        assert abs(change).max() <= (0 if kinds == 1 else 1.8 / 255)
        assert not notes
        return
    # An ideal code of 400 entries leaves 400^(-1/9), or half, of nine independent values.
    assert change.std() < 0.6 * scene.sh[:, 1:].std()
    said = float(re.search(r"RMS error of (\S+) in 255", str(notes[0].message))[1])
    assert said == pytest.approx(255 * change.std() * (3 / (4 * np.pi)) ** 0.5, rel=0.02)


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


def test_the_model_says_how_a_scene_is_drawn(tmp_path):
    assert jaxgs.load(write_folder(tmp_path, with_meta(None, "model", "antialiased"))).antialias
    assert jaxgs.load(write_folder(tmp_path, with_meta(None, "antialias", True))).antialias
    assert jaxgs.load(write_folder(tmp_path, with_meta(None, "model", "2dgs"))).primitive == "surfel"


@pytest.mark.parametrize(
    ("key", "value", "note"),
    [
        ("model", "new", "unknown model 'new'"),
        ("blind", [{"files": ["id.webp"]}], "blind data"),
        ("extras", {"author": "me"}, "extras"),
        ("comments", ["Offset: 1 2 3"], "Offset: 1 2 3"),
    ],
)
def test_what_a_scene_cannot_hold_gets_a_note(tmp_path, key, value, note):
    with pytest.warns(FormatWarning, match=note):
        jaxgs.load(write_folder(tmp_path, with_meta(None, key, value)))


@pytest.mark.parametrize(
    ("field", "key", "value", "message"),
    [
        (None, "version", 4, "unknown SOG version 4"),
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
        ("shN", "files", ["centroids.webp", "scales.webp"], "points past the 257 SH centroids"),
        ("shN", "count", 256, "points past the 256 SH centroids"),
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

"""Whatever the bytes, a reader gives a scene or a one-line `ValueError`."""

import gzip
import itertools
import json
import struct
import tracemalloc

import numpy as np
import plyfile
import pytest

import jaxgs
from jaxgs.io.scenes.formats import WRITABLE
from jaxgs.scene.gaussians import check_gaussians
from tests.io import scenes

pytestmark = pytest.mark.filterwarnings("error", "ignore::jaxgs.io.FormatWarning")

NAMES = [f"a{extension}" for extension in WRITABLE] + ["text.ply", "text.compressed.ply", "v4.spz"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for extension in WRITABLE:
        jaxgs.save(folder / f"a{extension}", scenes.random_scene(9, 0 if extension == ".splat" else 1))
    for extension in (".ply", ".compressed.ply"):
        plyfile.PlyData(plyfile.PlyData.read(folder / f"a{extension}").elements, text=True).write(
            folder / f"text{extension}"
        )
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return files | {
        "v4.spz": scenes.spz_v4(gzip.decompress(files["a.spz"])),
        "a.sog": scenes.zipped(scenes.sog_files(2)),
    }


def mutations(content, number):
    rng = np.random.default_rng(0)
    words = [b"", b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\n", b" ", b"-", b"9" * 12, b"nan", b"list "]
    for _ in range(number):
        mutant = bytearray(content)
        for _ in range(rng.integers(1, 4)):
            near = rng.integers(min(len(mutant), 128))  # headers sit at the ends
            at = [near, len(mutant) - 1 - near, rng.integers(len(mutant))][rng.integers(3)]
            word = words[rng.integers(len(words))] if rng.random() < 0.4 else rng.bytes(1)
            mutant[at : at + (len(word) if rng.random() < 0.8 else rng.integers(4))] = word
        yield bytes(mutant)


def loads(path):
    try:
        check_gaussians(jaxgs.load(path))
    except ValueError as error:
        assert str(error).startswith(f"{path}: ")
        assert "\n" not in str(error)
        return False
    return True


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_mutated_files(samples, tmp_path, name):
    outcomes = []
    for content in [samples[name], *mutations(samples[name], 300)]:
        (tmp_path / name).write_bytes(content)
        outcomes.append(loads(tmp_path / name))
    assert outcomes[0]
    assert not all(outcomes)


def test_mutations_behind_the_gzip_checksum(samples, tmp_path):
    outcomes = set()
    for content in mutations(gzip.decompress(samples["a.spz"]), 300):
        (tmp_path / "a.spz").write_bytes(gzip.compress(content))
        outcomes.add(loads(tmp_path / "a.spz"))
    assert outcomes == {False, True}


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.slow
def test_mutated_sog_members(tmp_path, version):
    files, outcomes = scenes.sog_files(version), set()
    meta = json.loads(files["meta.json"])
    changes = [(name, content) for name in files for content in mutations(files[name], 15)]
    for field, odd in itertools.product(meta, [None, -1, 1e400, 10**400, "a\0\n", [], [[1]], ["\ud800"], {}]):
        inner = [meta[field] | {key: odd} for key in meta[field]] if isinstance(meta[field], dict) else []
        changes += [("meta.json", json.dumps(meta | {field: value}).encode()) for value in [odd, *inner]]
    scenes.write_folder(tmp_path, files)
    for name, content in changes:
        (tmp_path / name).write_bytes(content)
        outcomes.add(loads(tmp_path))
        (tmp_path / name).write_bytes(files[name])
    assert outcomes == {False, True}


@pytest.mark.parametrize("name", NAMES)
def test_truncated_files(samples, tmp_path, name):
    content = samples[name]
    # Cutting a text file's last number, or a .splat between rows, leaves a valid file.
    for size in {*range(5, len(content) - 30, 32), len(content) - (30 if "text" in name else 1)}:
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(ValueError, match="truncated"):
            jaxgs.load(tmp_path / name)


@pytest.mark.parametrize("name", ["a.ply", "a.splat", "a.spz", "v4.spz", "a.sog", "a.glb"])
def test_wrong_extensions(samples, tmp_path, name):
    right = name[name.index(".") :]
    for wrong in {".ply", ".splat", ".spz", ".sog", ".bin", ""} - {right}:
        (tmp_path / f"b{wrong}").write_bytes(samples[name])
        message = "not a PLY|no SPZ|no SOG|unknown extension" if right == ".splat" else f"wrong extension.*{right}"
        with pytest.raises(ValueError, match=message):
            jaxgs.load(tmp_path / f"b{wrong}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "web page"),
        (np.random.default_rng(0).bytes(3200), "no .splat file"),
    ],
    ids=range(4),
)
def test_failed_downloads(tmp_path, content, message):
    (tmp_path / "a.splat").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        jaxgs.load(tmp_path / "a.splat")


def test_false_promises_are_refused_before_allocating(samples, tmp_path):
    spz = gzip.decompress(samples["a.spz"])

    def patched(content, offset, value):
        return content[:offset] + struct.pack("<I", value) + content[offset + 4 :]

    cases = [
        ("a.ply", samples["a.ply"].replace(b"vertex 9", b"vertex 40000000"), "truncated"),
        ("a.ply", samples["a.compressed.ply"].replace(b"vertex 9", b"vertex 40000000"), "truncated"),
        ("a.spz", gzip.compress(patched(spz, 8, 40_000_000)), "truncated"),
        ("a.spz", gzip.compress(patched(spz, 8, 2**32 - 1)), "past the limit"),
        ("a.spz", gzip.compress(spz + bytes(30_000_000), 1), "expands past"),
        ("a.spz", gzip.compress(patched(spz, 4, 1)), "unknown SPZ version 1"),
        ("a.spz", patched(samples["v4.spz"], 4, 5), "unknown SPZ version 5"),
        ("a.spz", patched(samples["v4.spz"], 8, 40_000_000), "does not fit"),
        ("a.spz", patched(samples["v4.spz"], 32, 2**31), "truncated"),
    ]
    for name, content, message in cases:
        (tmp_path / name).write_bytes(content)
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=message):
                jaxgs.load(tmp_path / name)
            assert tracemalloc.get_traced_memory()[1] < 8e6
        finally:
            tracemalloc.stop()

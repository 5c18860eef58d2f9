"""The cache folder is private, and whatever is wrong with it costs only a missing entry."""

import errno
import os
import stat
import subprocess
import sys
import types

import pytest

import jaxgs
from jaxgs._cuda import nvrtc
from jaxgs._cuda.source import Program
from jaxgs._dispatch import cache
from jaxgs.scene import synthetic


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home" / "cache"))
    return tmp_path / "home" / "cache" / "jaxgs"


def test_a_missing_folder_is_made_private(root):
    cache.write("kind", "key", "two\nlines")
    assert (cache.read("kind", "key"), cache.read("kind", "other"), cache.read("other", "key")) == (
        "two\nlines",
        None,
        None,
    )
    assert [stat.S_IMODE(path.stat().st_mode) for path in (root, *root.glob("kind/*"))] == [0o700, 0o600]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: bytes(len(data)), lambda data: b"", lambda data: b"\xff" + data]
)
def test_a_damaged_entry_is_missing_until_it_is_written_again(root, damage):
    cache.write("kind", "key", "text")
    (entry,) = root.glob("kind/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.read("kind", "key") is None
    cache.write("kind", "key", "text")
    assert cache.read("kind", "key") == "text"


def test_an_entry_under_another_keys_name_is_missing(root):
    cache.write("kind", "key", "text")
    (root / "kind" / cache.digest("key")).rename(root / "kind" / cache.digest("other"))
    assert cache.read("kind", "other") is None


@pytest.mark.parametrize(("level", "mode"), [("kind", 0o707), (".", 0o770), (".", 0o1777), ("..", 0o777)])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(root, level, mode):
    cache.write("kind", "key", "text")
    (root / level).chmod(mode)
    cache.write("kind", "other", "text")
    assert cache.read("kind", "key") is None
    assert len(list(root.glob("kind/*"))) == 1


def test_another_users_folder_is_not_read(root, monkeypatch):
    cache.write("kind", "key", "text")
    monkeypatch.setattr(os, "geteuid", lambda: root.stat().st_uid + 1)
    assert cache.read("kind", "key") is None


def test_a_file_in_the_folders_place_is_no_error(root):
    root.parent.mkdir(parents=True)
    root.write_text("mine")
    cache.write("kind", "key", "text")
    assert cache.read("kind", "key") is None
    assert root.read_text() == "mine"


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_keeps_the_old_entry_and_leaves_no_part(root, monkeypatch, number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    cache.write("kind", "key", "old")
    monkeypatch.setattr(os, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    cache.write("kind", "key", "new")
    assert cache.read("kind", "key") == "old"
    assert len(list(root.glob("kind/*"))) == 1


def test_the_entries_used_longest_ago_make_room(root, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 2500)
    for age, key in enumerate("ab"):
        cache.write("kind", key, "x" * 1000)
        os.utime(root / "kind" / cache.digest(key), (age, age))
    cache.read("kind", "a")
    cache.write("kind", "c", "x" * 1000)
    assert [key for key in "abc" if cache.read("kind", key)] == ["a", "c"]


def test_ptx_is_kept_for_one_text_its_headers_and_one_nvrtc(root, tmp_path, monkeypatch):
    compiled, state = [], types.SimpleNamespace(version="13.0")
    monkeypatch.setattr(nvrtc, "_compile", lambda name, text, folder: compiled.append(text) or f"ptx of {text}")
    monkeypatch.setattr(nvrtc, "version", lambda: state.version)

    def compiles_in_a_new_process(text):
        nvrtc._kept_or_compiled.cache_clear()
        cache.digest_of_sources.cache_clear()
        compiled.clear()
        assert nvrtc.compile_ptx(Program("kernel", text, tmp_path, (), 1, 32)) == f"ptx of {text}"
        return bool(compiled)

    assert [compiles_in_a_new_process(text) for text in "aab"] == [True, False, True]
    (tmp_path / "header.h").write_text("changed")
    assert [compiles_in_a_new_process("a") for _ in range(2)] == [True, False]
    state.version = "13.1"
    assert compiles_in_a_new_process("a")


@pytest.mark.slow
def test_a_command_heals_damaged_programs_and_loads_none_that_others_could_change(root, tmp_path):
    def render():
        environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
        environment["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        command = [sys.executable, "-m", "jaxgs", "render", tmp_path / "scene.ply", "--size", "8", "8"]
        done = subprocess.run([*command, "-o", tmp_path / "a.png"], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr, (tmp_path / "a.png").read_bytes()

    def cut_short():
        for entry in entries:
            entry.write_bytes(entry.read_bytes()[:20])

    jaxgs.save(tmp_path / "scene.ply", synthetic.knot(20))
    first = render()
    entries = list(root.glob("*-cache"))
    assert entries
    cut_short()
    assert render() == first
    assert all(entry.stat().st_size > 20 for entry in entries)

    cut_short()
    root.chmod(0o777)
    said, picture = render()
    assert picture == first[1]
    assert "compiled programs are not kept (other users can write to" in said
    assert all(entry.stat().st_size == 20 for entry in entries)

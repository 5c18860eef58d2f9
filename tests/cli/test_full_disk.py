"""A write that finds no room names its file, and leaves the folder as it was."""

import contextlib
import errno
import os
from pathlib import Path

import pytest

import jaxgs
from jaxgs import cli
from jaxgs.io import NamedCamera, save_cameras
from jaxgs.io.ledger import LEDGER
from jaxgs.io.scenes.formats import WRITABLE
from tests.scene.rigs import ball, camera

resource = pytest.importorskip("resource")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxgs.save("scene.ply", ball())
    save_cameras("cameras.json", [NamedCamera(str(each), camera(each)) for each in range(100)])
    Path("scene.origin.json").write_text('{"origin": [1, 2, 3]}')
    Path("out").mkdir()


@contextlib.contextmanager
def room_for(size):
    """The system cuts a write short at that size, and refuses the next one, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir() if path.name != LEDGER}


@pytest.mark.parametrize(
    "line",
    [
        *(f"convert scene.ply out/a{extension}" for extension in WRITABLE),
        *(f"render scene.ply --size 48 36 -o out/a.{kind}" for kind in ("png", "jpg")),
        *(f"render scene.ply --size 48 36 --path orbit --frames 3 -o out/a.{kind}" for kind in ("gif", "mp4", "webm")),
        "render scene.ply --size 48 36 -o a.png --depth out/a.npy",
    ],
)
def test_the_last_byte_does_not_fit(capsys, line):
    assert cli.main(line.split()) == 0
    before, output = contents(), Path(line.split()[-1])
    with room_for(output.stat().st_size - 1):
        assert cli.main(line.split()) == 1
    assert capsys.readouterr().err.splitlines()[-1] == f"jaxgs: error: {output}: {os.strerror(errno.EFBIG)}"
    assert contents() == before


def test_a_scene_is_not_left_without_its_cameras(capsys):
    with room_for(Path("scene.ply").stat().st_size + 100):
        assert cli.main(["convert", "scene.ply", "out/a.ply"]) == 1
    assert "a.ply.cameras.json: " in capsys.readouterr().err
    assert not contents()


def test_new_files_are_taken_back_if_the_folder_has_no_room_for_a_name(monkeypatch, capsys):
    def replace(draft, target, rename=os.replace):
        if len(list(Path("out").glob("a.*"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), os.fspath(draft))
        rename(draft, target)

    monkeypatch.setattr(os, "replace", replace)
    assert cli.main(["convert", "scene.ply", "out/a.ply"]) == 1
    assert f"out/a.ply: {os.strerror(errno.ENOSPC)}" in capsys.readouterr().err
    assert not contents()


def test_half_a_line_in_the_ledger_does_not_spoil_the_next():
    Path("out", LEDGER).write_text('convert "b.ply" 3fa')
    for _ in range(2):
        assert cli.main(["convert", "scene.ply", "out/a.ply"]) == 0

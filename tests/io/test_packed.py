"""A capture as a zip archive or a video."""

import errno
import shutil
import zipfile

import av
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

from jaxgs.io import load_dataset
from jaxgs.io.captures import packed
from tests.io.captures import frame, noise, save, viewmat, write_project, write_transforms


def test_a_zip_of_a_project_is_unpacked_once_and_never_over_other_files(tmp_path):
    write_project(tmp_path / "scan")
    archive = shutil.make_archive(tmp_path / "scan", "zip", tmp_path, "scan")
    for _ in range(2):
        np.testing.assert_array_equal([view.photo for view in load_dataset(archive).views], [*map(noise, range(3))])
    with zipfile.ZipFile(archive, "a") as changed:
        changed.writestr("scan/new.txt", "")
    with pytest.raises(FileExistsError, match=r"scan-unzipped: it was not unpacked from scan.zip as that is now"):
        load_dataset(archive)


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_are_read_whether_or_not_the_zip_flags_them_as_utf8(tmp_path, encoding):
    raw = "Küche/café.png".encode(encoding)
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("?" * len(raw), "")  # zipfile would flag the real name
        archive.writestr("Küche/├⌐.png", "")  # flagged, and so not the é that its bytes in code page 437 spell
    path.write_bytes(path.read_bytes().replace(b"?" * len(raw), raw))
    folder = packed.unpacked(path)
    assert folder.name == "Küche" and {file.name for file in folder.iterdir()} == {"café.png", "├⌐.png"}


@pytest.mark.parametrize(
    ("names", "capture"),
    [
        ("README.txt preview.jpg a/images/0.jpg", "a"),
        ("LICENSE docs/manual.pdf a/README a/b/0.jpg", "a/b"),
        ("docs/figure.png a/transforms.json a/rgb/0.png", "a"),
        ("1.jpg 2.jpg 3.jpg images/figure.png a/transforms.json a/rgb/0.png", "a"),
        ("docs/figure.png a/0.jpg a/1.jpg a/2.jpg", "a"),
        ("transforms.json rgb/0.png", "."),
        ("cameras.txt images.txt rgb/0.png", "."),
        ("0.jpg 1.jpg 2.jpg masks/0.png", "."),
        ("photos/0.jpg masks/0.png", "."),
        ("README photos/0.jpg sparse/0/cameras.bin", "."),
    ],
)
def test_the_capture_is_found_among_the_other_files_of_a_zip(tmp_path, names, capture):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in names.split():
            archive.writestr(name, "")
    assert packed.unpacked(tmp_path / "a.zip") == tmp_path / "a-unzipped" / capture


def test_a_zip_of_two_captures_asks_for_one(tmp_path):
    write_project(tmp_path / "both/a")
    save(tmp_path / "both/b/0.png", noise(0))
    write_transforms(tmp_path / "both/b", [frame("0.png", viewmat(0))], fl_x=30)
    with pytest.raises(ValueError, match=r"it holds 2 captures: give one of them, such as .*both-unzipped.a"):
        load_dataset(shutil.make_archive(tmp_path / "both", "zip", tmp_path / "both"))


def test_a_full_disk_names_the_folder_and_leaves_nothing(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.png", "")
    monkeypatch.setattr(shutil, "copyfileobj", fail)
    with pytest.raises(OSError, match=r"a\.zip: cannot unpack it into .*a-unzipped: No space left"):
        load_dataset(tmp_path / "a.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        *((name, "outside itself") for name in ("../a.png", "/a.png", r"b\..\..\a.png", "C:a.png")),
        ("a.png", "past the limit"),
    ],
)
def test_a_zip_that_leads_outside_or_is_too_large_leaves_nothing(tmp_path, monkeypatch, name, cause):
    monkeypatch.setattr(packed, "MAX_BYTES", 99)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, bytes(100))
    with pytest.raises(ValueError, match=f"a.zip: .*{cause}"):
        load_dataset(tmp_path / "a.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zip"]


@pytest.mark.parametrize(("name", "cause"), [("a.zip", "cannot unpack it"), ("a.mp4", "cannot read the video")])
def test_a_damaged_file_is_named(tmp_path, name, cause):
    (tmp_path / name).write_bytes(noise(0).tobytes())
    with pytest.raises(ValueError, match=f"{name}: {cause}"):
        load_dataset(tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_video_gives_its_sharp_frames_evenly_along_its_way_and_upright(tmp_path):
    wall = np.kron(noise(0, 40, 8), np.ones((8, 8, 1), np.uint8))
    shifts = [0] * 40 + [*range(0, 240, 2)]  # it stands still at first
    with av.open(tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 30, width=80, height=64, bit_rate=10**7)
        stream.set_display_rotation(90)
        for number, shift in enumerate(shifts):
            picture = (
                gaussian_filter(wall[:, shift : shift + 80], [0, 1.5 * (number % 2), 0]) if shift else wall[:, :80]
            )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))))
        container.mux(stream.encode())
    files = sorted(packed.unpacked(tmp_path / "clip.mp4").glob("images/*.jpg"))
    numbers = np.array([int(file.stem) for file in files])
    assert len(numbers) == 40 and (numbers < 40).sum() <= 1 and np.diff(numbers[1:]).max() <= 6
    assert not (numbers[1:] % 2).any(), "odd frames are blurred"
    with Image.open(files[5]) as image:
        assert abs(np.int32(image) - np.rot90(wall[:, shifts[numbers[5]] :][:, :80])).mean() < 15

import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from jaxgs.io import FormatWarning, has_poses, load_dataset, reconstruct
from jaxgs.io.captures import colmap_library
from tests.io.captures import noise, save, viewmat, write_colmap

NAMES = ["c.png", "a.png", "rig/b.png"]
PINHOLE = "PINHOLE 32 24 30 31 16.5 11"


def project(folder, cameras=(PINHOLE,), model="sparse/0", binary=False):
    write_colmap(folder / model, cameras, NAMES)
    for index, name in enumerate(NAMES):
        save(folder / "images" / name, noise(index))
    if binary:
        colmap_library.library().Reconstruction(folder / model).write_binary(folder / model)
        for text in (folder / model).glob("*.txt"):
            text.unlink()
    return folder


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("model", ["sparse", "sparse/0"])
def test_reads_a_model_in_name_order(tmp_path, model, binary):
    dataset = load_dataset(project(tmp_path / "ä b", model=model, binary=binary))
    assert [view.name for view in dataset.views] == sorted(NAMES)
    for name, camera, photo, _ in dataset.views:
        np.testing.assert_allclose(camera.viewmat, viewmat(NAMES.index(name)), atol=1e-14)
        np.testing.assert_array_equal(camera.K, [[30, 0, 16.5], [0, 31, 11], [0, 0, 1]])
        np.testing.assert_array_equal(photo, noise(NAMES.index(name)), strict=True)
    assert dataset.points.tolist() == [[1, 2, 3], [4, 5, 6.5]]
    assert dataset.colors.tolist() == [[10, 20, 30], [40, 50, 60]]


def test_each_image_may_have_its_own_camera_and_have_been_resized(tmp_path):
    project(tmp_path, [PINHOLE, "SIMPLE_PINHOLE 129 96 120 64.5 48", "SIMPLE_RADIAL 24 32 20 12 16 0"])
    save(tmp_path / "images/rig/b.png", noise(2, 24, 32))
    (tmp_path / "images").rename(tmp_path / "images_4")
    resized, _, upright = (view.camera for view in load_dataset(tmp_path, downscale=2).views)
    np.testing.assert_allclose(resized.K, [[120 * 16 / 129, 0, 8], [0, 15, 6], [0, 0, 1]])
    np.testing.assert_allclose(upright.K, [[10, 0, 6], [0, 10, 8], [0, 0, 1]])
    assert (resized.width, resized.height, upright.width, upright.height) == (16, 12, 12, 16)


def radial(x, y):
    return x * (1 - 0.15 * (x * x + y * y)), y * (1 - 0.15 * (x * x + y * y))


def opencv(x, y):
    r2 = x * x + y * y
    grow = 1 + 0.1 * r2 + 0.02 * r2**2
    return x * grow + 0.02 * x * y - 0.005 * (r2 + 2 * x * x), y * grow - 0.01 * x * y + 0.01 * (r2 + 2 * y * y)


def fisheye(x, y):
    angle = np.arctan(np.hypot(x, y))
    shrink = angle * (1 + 0.05 * angle**2) / np.hypot(x, y)
    return x * shrink, y * shrink


@pytest.mark.parametrize(
    ("camera", "distort"),
    [
        ("SIMPLE_RADIAL 640 480 600 330 230 -0.15", radial),
        ("OPENCV 640 480 600 600 330 230 0.1 0.02 0.01 -0.005", opencv),
        ("OPENCV_FISHEYE 640 480 600 600 330 230 0.05 0 0 0", fisheye),
    ],
)
def test_undistorts_on_load(tmp_path, camera, distort):
    def waves(u, v):
        return np.stack([128 + 100 * np.sin(u / 4), 128 + 100 * np.sin(v / 4), np.full_like(u, 255)], axis=2)

    write_colmap(tmp_path / "sparse", [camera], ["a.png"])
    save(tmp_path / "images/a.png", waves(*np.meshgrid(np.arange(320) + 0.5, np.arange(240) + 0.5)).round().astype("B"))
    ((_, pinhole, photo, _),) = load_dataset(tmp_path).views
    u, v = np.meshgrid(np.arange(pinhole.width) + 0.5, np.arange(pinhole.height) + 0.5)
    x, y = distort((u - pinhole.K[0, 2]) / pinhole.K[0, 0], (v - pinhole.K[1, 2]) / pinhole.K[1, 1])
    # The waves climb 25 levels a pixel, so this is an eighth of a pixel, with two roundings in it.
    assert abs(photo - waves(300 * x + 165, 300 * y + 115))[2:-2, 2:-2].max() < 3
    assert photo[..., 2].min() == 255, "no blank pixels"
    assert np.ptp(300 * x) > 300, "and little is cropped"


def test_missing_photos_get_one_warning_that_counts_them(tmp_path):
    project(tmp_path)
    (tmp_path / "images/a.png").unlink()
    (tmp_path / "images/c.png").unlink()
    with pytest.warns(FormatWarning, match="skipped 2 of 3 frames whose photo is missing: a.png") as caught:
        assert [view.name for view in load_dataset(tmp_path).views] == ["rig/b.png"]
    assert len(caught) == 1
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(ValueError, match="all 3 photos are missing"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ("EQUIRECTANGULAR 32 24 64 24", "cameras.txt: a EQUIRECTANGULAR camera's parameters must be its size"),
        ("PERISCOPE 32 24 1 2", "cameras.txt: the camera model PERISCOPE is not supported"),
        ("PINHOLE 32 24 30 0 16 12", "cameras.txt: a camera needs a positive"),
        ("PINHOLE 32 24 30", "cameras.txt: a PINHOLE camera needs fx, fy, cx, cy, got 1 numbers"),
        ("PINHOLE 24 32 30 30 12 16", "a.png: the photo is 32 by 24, which is not the shape of its camera"),
    ],
)
def test_a_bad_camera_is_named(tmp_path, capfd, camera, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(project(tmp_path, [camera]))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin", "frames.bin"])
def test_a_file_cut_anywhere_is_named(tmp_path, name):
    file = project(tmp_path, binary=True) / "sparse/0" / name
    whole = file.read_bytes()
    for size in range(0, len(whole), 7):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"{name}: the file is truncated"):
            load_dataset(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    (project(tmp_path) / "sparse/0/points3D.txt").unlink()
    with pytest.raises(ValueError, match=r"points3D.txt: this file of the COLMAP model is missing"):
        load_dataset(tmp_path)


def test_real_points_project_onto_their_own_colours(data):
    dataset = load_dataset(data / "photos/flowerpot", downscale=2)
    assert (len(dataset.views), len(dataset.points)) == (44, 6463)
    training, held_out = dataset.split(8)
    assert [view.name for view in held_out.views] == [view.name for view in dataset.views[::8]]
    assert len(training.views) == 38
    for _, camera, photo, _ in held_out.views:
        projected = (dataset.points @ camera.viewmat[:3, :3].T + camera.viewmat[:3, 3]) @ camera.K.T
        pixels = projected[:, :2] / projected[:, 2:]
        seen = ((pixels > 0) & (pixels < (camera.width, camera.height))).all(axis=1)
        there = photo[pixels[seen, 1].astype(int), pixels[seen, 0].astype(int)]
        assert np.corrcoef(there.ravel(), dataset.colors[seen].ravel())[0, 1] > 0.5


def test_a_reconstruction_that_cannot_work_says_why_and_leaves_nothing(tmp_path, capfd):
    assert not has_poses(tmp_path)
    with pytest.raises(ValueError, match="no photos"):
        reconstruct(tmp_path)
    save(tmp_path / "0.JPG", noise(0))
    with pytest.raises(ValueError, match="at least 3 photos, got 1"):
        reconstruct(tmp_path)
    save(tmp_path / "1.png", noise(1))
    (tmp_path / "2.jpg").write_text("no photo")
    with pytest.raises(ValueError, match=r"2.jpg: cannot read the photo"):
        reconstruct(tmp_path)
    exif = Image.Exif()
    exif[0x0112] = 0  # no valid orientation, but some phones write it
    save(tmp_path / "2.jpg", noise(2), exif=exif)
    with pytest.raises(ValueError, match="the reconstruction failed"):
        reconstruct(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.JPG", "1.png", "2.jpg"]
    assert capfd.readouterr().err == ""


@pytest.mark.slow
def test_pngs_can_be_written_after_pycolmap_is_loaded(tmp_path):
    code = "from jaxgs.io.captures.colmap_library import library; library()\n"
    code += "from jaxgs.io import pictures; import numpy as np\n"
    code += "for _ in range(5): pictures.save_picture('a.png', np.random.rand(300, 900, 3))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)

"""Photos are found where people leave them, and what else lies in a data set is counted."""

import unicodedata

import numpy as np
import pytest

from jaxgs.io import load_dataset
from tests.io.captures import (
    frame,
    load_with_notes,
    noise,
    save,
    viewmat,
    write_cloud,
    write_colmap,
    write_project,
    write_transforms,
)

PINHOLE = "PINHOLE 32 24 30 30 16 12"


def write_poses(folder, kind, names, **fields):
    if kind == "colmap":
        write_colmap(folder / "sparse/0", [PINHOLE], names)
    else:
        write_transforms(folder, [frame(name, viewmat(i)) for i, name in enumerate(names)], fl_x=30, **fields)


def assert_in_order(dataset, count):
    np.testing.assert_array_equal([view.photo for view in dataset.views], [noise(index) for index in range(count)])


@pytest.mark.parametrize("kind", ["colmap", "json"])
@pytest.mark.parametrize(
    ("named", "stored"),
    [
        ("/home/someone/scan/images/{}.png", "images/{}.png"),
        (r"D:\scans\one\rgb\{}.png", "rgb/{}.png"),
        ("../../data/images/{}.png", "images/{}.png"),
        ("scan/camera{}/0.png", "images/camera{}/0.png"),
        ("old/{}.png", "{}.png"),
        ("images/{}.png", "photos/{}.png"),
        (r"C:\Users\me\DCIM\{}.png", "photos/{}.png"),
        ("{}.png", "images/DCIM/{}.png"),
        ("images/{}.jpg", "images/{}.png"),
    ],
)
def test_moved_photos_are_found_with_a_note(tmp_path, kind, named, stored):
    write_poses(tmp_path, kind, [named.format(index) for index in range(2)])
    for index in range(2):
        save(tmp_path / stored.format(index), noise(index))
    dataset, (note,) = load_with_notes(tmp_path)
    assert_in_order(dataset, 2)
    assert note.startswith("found 2 photos elsewhere")


@pytest.mark.parametrize("kind", ["colmap", "json"])
@pytest.mark.parametrize(("named", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_name_in_another_unicode_form_is_the_same_name(tmp_path, kind, named, stored):
    write_poses(tmp_path, kind, [unicodedata.normalize(named, "été/사진.png")])
    save(tmp_path / unicodedata.normalize(stored, "été/사진.png"), noise(0))
    dataset, notes = load_with_notes(tmp_path)
    assert_in_order(dataset, 1)
    assert not notes


@pytest.mark.parametrize("kind", ["colmap", "json"])
def test_two_names_never_share_one_photo(tmp_path, kind):
    write_poses(tmp_path, kind, ["left/0.png", "right/0.png"])
    save(tmp_path / "images/0.png", noise(0))
    with pytest.raises(ValueError, match="all 2 photos are missing"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("size", [{}, {"w": 96, "h": 72}])
def test_the_largest_downscaled_copies_stand_in_with_their_intrinsics(tmp_path, size):
    write_transforms(tmp_path, [frame("images/0.png", viewmat(0))], fl_x=90, cx=48, cy=39, **size)
    save(tmp_path / "images_3/0.png", noise(0))
    save(tmp_path / "images_12/0.png", noise(0, 8, 6))
    dataset, _ = load_with_notes(tmp_path)
    assert_in_order(dataset, 1)
    np.testing.assert_allclose(dataset.views[0].camera.K, [[30, 0, 16], [0, 30, 13], [0, 0, 1]])


@pytest.mark.parametrize("given", ["sparse", "sparse/0", "colmap", "colmap/sparse/0"])
def test_a_models_own_folder_leads_to_its_photos(tmp_path, given):
    write_project(tmp_path)
    if "colmap" in given:
        (tmp_path / "colmap").mkdir()
        (tmp_path / "sparse").rename(tmp_path / "colmap/sparse")
    dataset, notes = load_with_notes(tmp_path / given)
    assert_in_order(dataset, 3)
    assert not notes


def test_a_folder_of_any_name_may_hold_the_photos_if_no_other_could(tmp_path):
    write_project(tmp_path, photos="masks")
    write_project(tmp_path, photos="input")
    dataset, notes = load_with_notes(tmp_path)
    assert {file.parent.name for file in dataset.files} == {"input"} and "found 3 photos elsewhere" in notes[0]
    write_project(tmp_path, photos="renders")
    with pytest.raises(ValueError, match="may be those in input or in renders"):
        load_dataset(tmp_path)


def test_distorted_originals_do_not_stand_in_for_undistorted_photos(tmp_path):
    write_project(tmp_path, photos="input")
    (tmp_path / "distorted").mkdir()
    with pytest.raises(ValueError, match="all 3 photos are missing"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("kind", ["colmap", "json"])
@pytest.mark.parametrize(
    ("files", "what"),
    [
        (["images/x.JPG", "images/second camera/0.png"], "photos that have no pose"),
        (["masks/9.png.png", "sky_masks/0.png", "images/0.png.png", "mask.png"], "masks"),
        (["depths/0.npy", "images/0_depth.png", "stereo/depth_maps/0.png.geometric.bin"], "depth maps"),
        (["monodepth/0.png", "depthAnything/0.png", "dense/0/stereo/depth_maps/0.png.geometric.bin"], "depth maps"),
        (["skyMasks/0.png", "colmap/masks/0.png"], "masks"),
        (["dense/0/sparse/cameras.bin"], "undistorted COLMAP models"),
        (["normals/0.png"], "normal maps"),
        (["init.ply", "dense/0/fused.ply"], "point clouds"),
        (["images/._0.png", "images/Thumbs.db", "images_2/0.png", "run/renders/0.png", "notes.txt"], None),
    ],
)
def test_files_that_training_does_not_use_are_counted(tmp_path, kind, files, what):
    write_poses(tmp_path, kind, ["images/0.png"])
    save(tmp_path / "images/0.png", noise(0))
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    notes = [note.partition(",")[0] for note in load_with_notes(tmp_path)[1]]
    assert notes == ([f"ignored {len(files)} {what}"] if what else [])


def test_what_a_frame_names_is_counted_once(tmp_path):
    for name in ("images/0.png", "depth/0.png"):
        save(tmp_path / name, noise(0))
    frames = [frame("images/0.png", viewmat(0), depth_file_path="depth/0.png"), {"file_path": None}]
    write_transforms(tmp_path, frames, fl_x=30, is_fisheye=True, p1=0.1, s1=0, rolling_shutter=[0, 0, 1])
    skipped, terms, depths = load_with_notes(tmp_path)[1][:3]
    assert skipped.startswith("skipped 1 of 2 frames") and skipped.endswith("frame 1 has no file_path")
    assert terms == "ignored the lens terms p1, rolling_shutter of 1 frames"
    assert depths.startswith(
        "ignored the 1 depth maps that depth_file_path names in transforms.json. The option `depth`"
    )


@pytest.mark.parametrize("kind", ["colmap", "json"])
@pytest.mark.parametrize(("posed", "unposed"), [("cam0", "cam1"), ("photos/left", "photos/right")])
def test_a_rigs_camera_with_no_poses_is_counted(tmp_path, kind, posed, unposed):
    write_poses(tmp_path, kind, [f"{posed}/0.png"])
    for folder in (posed, unposed, "renders"):
        save(tmp_path / folder / "0.png", noise(0))
    assert load_with_notes(tmp_path)[1] == [f"ignored 1 photos that have no pose, such as {unposed}/0.png"]


def test_a_list_of_held_out_photos_and_any_file_that_a_frame_names_are_counted(tmp_path):
    (write_project(tmp_path) / "test.txt").write_text("a.png")
    assert load_with_notes(tmp_path)[1][0].startswith("ignored 1 lists of held-out photos")
    write_transforms(tmp_path, [frame("images/a.png", viewmat(0), thermal_path="a.raw")], fl_x=30)
    assert "the 1 files that thermal_path names" in load_with_notes(tmp_path / "transforms.json")[1][0]


def test_a_point_that_windows_printed_as_not_a_number_is_skipped(tmp_path):
    write_project(tmp_path)
    write_cloud(tmp_path / "cloud.ply", [["-nan(ind)", 0, 0], [1, 2, 3]], [[0, 0, 0]] * 2)
    write_transforms(tmp_path, [frame("images/a.png", viewmat(0))], fl_x=30, ply_file_path="cloud.ply")
    dataset, notes = load_with_notes(tmp_path / "transforms.json")
    assert dataset.points.tolist() == [[1, 2, 3]] and "skipped 1 points" in notes[-1]


def test_a_second_set_of_poses_is_named(tmp_path):
    write_project(tmp_path)
    write_colmap(tmp_path / "sparse/manual", [PINHOLE], ["a.png"])
    write_poses(tmp_path, "json", ["images/a.png"])
    model, file = load_with_notes(tmp_path)[1]
    assert model.endswith("sparse/manual") and "not transforms.json" in file

import json
import math

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from jaxgs.io import FormatWarning, load_dataset
from tests.io.captures import frame, noise, save, viewmat, write_cloud, write_colmap, write_transforms

K = [[30, 0, 16], [0, 30, 12], [0, 0, 1]]


def one_view(folder, file_path="a.png", **fields):
    write_transforms(folder, [frame(file_path, viewmat(1))], **{"fl_x": 30, **fields})
    (view,) = load_dataset(folder, undistort=True).views
    return view


def test_blender_has_an_angle_no_extensions_alpha_and_its_own_split(tmp_path):
    for part, numbers in {"train": [0, 1], "test": [2], "val": [3]}.items():
        for index in numbers:
            save(tmp_path / part / f"r.{index}.png", noise(index, channels=4))
        frames = [frame(f"./{part}/r.{index}", viewmat(index)) for index in numbers]
        write_transforms(tmp_path, frames, f"transforms_{part}.json", camera_angle_x=2 * math.atan(16 / 30))
    dataset = load_dataset(tmp_path)
    training, held_out = dataset.split()
    assert [view.name for view in training.views + held_out.views] == ["train/r.0", "train/r.1", "test/r.2"]
    for index, (_, camera, photo, _) in enumerate(training.views + held_out.views):
        np.testing.assert_allclose(camera.viewmat, viewmat(index), atol=1e-14)
        np.testing.assert_allclose(camera.K, K)
        np.testing.assert_array_equal(photo, noise(index, channels=4), strict=True)
    assert dataset.points.shape == (0, 3)
    assert [len(dataset.split(every)[1].views) for every in (0, 1, 2)] == [0, 3, 2]


def test_a_camera_with_no_rotation_looks_down_minus_z_with_y_up(tmp_path):
    save(tmp_path / "a.png", noise(0))
    matrix = [[3, 0, 0, 7e6 + 0.001], [0, 3, 0, 0], [0, 0, 3, 5]]  # scaled, and without its last row
    write_transforms(tmp_path, [{"file_path": "a.png", "transform_matrix": matrix}], fl_x=30)
    camera = load_dataset(tmp_path / "transforms.json").views[0].camera
    np.testing.assert_allclose(camera.viewmat @ [7e6, 1, 0, 1], [-0.001, -1, 5, 1], atol=1e-8)


def test_nerfstudio_has_intrinsics_for_each_frame_a_cloud_and_a_split(tmp_path):
    save(tmp_path / "images/a.png", noise(0))
    save(tmp_path / "images/b.png", noise(1, 24, 32))
    write_cloud(tmp_path / "cloud.ply", [[5e6 + 0.25, 2, 3], [math.nan, 0, 0]], [[1, 0, 1], [0, 0, 0]])
    frames = [frame("images/b.png", viewmat(1), w=24, h=32, cx=11, cy=17, fl_y=25), frame("images/a.png", viewmat(0))]
    shared = {"camera_model": "OPENCV", "w": 64.0, "h": 48.0, "fl_x": 60, "fl_y": 60, "cx": 32, "cy": 24, "k1": 0}
    write_transforms(tmp_path, frames, **shared, ply_file_path="cloud.ply", test_filenames=["./images/b.png"])
    with pytest.warns(FormatWarning, match="skipped 1 points that are not finite"):
        training, held_out = load_dataset(tmp_path).split()
    np.testing.assert_allclose(training.views[0].camera.K, K)
    np.testing.assert_allclose(held_out.views[0].camera.K, [[60, 0, 11], [0, 25, 17], [0, 0, 1]])
    assert (training.points.tolist(), training.colors.tolist()) == ([[5e6 + 0.25, 2, 3]], [[1, 0, 1]])


@pytest.mark.parametrize(
    ("fields", "camera"),
    [
        ({"k1": 0.1, "k2": 0.02, "p1": 0.03, "p2": -0.02}, "OPENCV 32 24 30 30 16 12 0.1 0.02 0.03 -0.02"),
        ({"k1": 0.2, "k3": 0.5, "is_fisheye": True}, "OPENCV_FISHEYE 32 24 30 30 16 12 0.2 0 0.5 0"),
    ],
)
def test_instant_ngp_distortion_means_what_colmaps_does(tmp_path, fields, camera):
    save(tmp_path / "a.png", noise(0))
    view = one_view(tmp_path, camera_angle_x=0.1, aabb_scale=16, **fields)
    write_colmap(tmp_path / "sparse", [camera], ["a.png"])
    (expected,) = load_dataset(tmp_path, undistort=True).views
    np.testing.assert_allclose(view.camera.K, expected.camera.K)
    np.testing.assert_allclose(view.photo, expected.photo, atol=1)
    assert not np.array_equal(view.photo, noise(0))


@pytest.mark.parametrize("file_path", ["Photos/IMG.JPG", r".\Photos\IMG.JPG", "Photos/IMG", r"photos\img.jpg"])
def test_a_path_from_any_system_finds_its_photo(tmp_path, file_path):
    save(tmp_path / "Photos/IMG.JPG", np.full((24, 32, 3), 128, np.uint8))
    assert (one_view(tmp_path, file_path).photo == 128).all()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(tmp_path, encoding):
    save(tmp_path / "é.png", noise(0))
    text = json.dumps({"fl_x": 30, "frames": [frame("é.png", viewmat(0))]}, ensure_ascii=False, indent=1)
    (tmp_path / "transforms.json").write_text(text, encoding, newline="\r\n")
    np.testing.assert_array_equal(load_dataset(tmp_path).views[0].photo, noise(0))


@pytest.mark.parametrize("kind", ["grey", "16-bit", "16-bit TIFF", "palette", "opaque alpha"])
def test_every_kind_of_pixel_becomes_rgb_bytes(tmp_path, kind):
    grey, name = noise(0)[..., 0], "a.tif" if "TIFF" in kind else "a.png"
    image = Image.fromarray(grey.astype(np.uint16) * 257 if "16" in kind else grey)
    image.convert({"palette": "P", "opaque alpha": "LA"}.get(kind, image.mode)).save(tmp_path / name)
    np.testing.assert_array_equal(one_view(tmp_path, name).photo, np.stack([grey] * 3, axis=2), strict=True)


@pytest.mark.parametrize("applied", [False, True])
def test_exif_rotation_is_treated_as_the_posing_tool_did(tmp_path, applied):
    for name, orientation in {"half.png": 3, "quarter.png": 6}.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        save(tmp_path / name, noise(0), exif=exif)
    size = {"w": 24, "h": 32} if applied else {"w": 32, "h": 24}
    write_transforms(tmp_path, [frame("half.png", viewmat(0)), frame("quarter.png", viewmat(1), **size)], fl_x=30)
    half, quarter = load_dataset(tmp_path).views
    np.testing.assert_array_equal(half.photo, np.rot90(noise(0), 2 * applied))
    np.testing.assert_array_equal(quarter.photo, np.rot90(noise(0), -applied))


def test_what_is_left_out_is_told(tmp_path):
    save(tmp_path / "a.png", noise(0))
    frames = [frame("a", viewmat(0), mask_path="m.png"), frame("b", viewmat(1))]
    write_transforms(tmp_path, frames, fl_x=30, ply_file_path="gone.ply")
    with pytest.warns(FormatWarning) as caught:
        assert len(load_dataset(tmp_path).views) == 1
    for warning, words in zip(caught, ["masks", "gone.ply is missing", "skipped 1 of 2 frames"], strict=True):
        assert words in str(warning.message)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"camera_model": "VR180_L"}, "camera model VR180_L is not supported"),
        ({"equirectangular": True}, "camera model equirectangular is not supported"),
        ({"k4": 0.1, "k5": 0.1}, "k4 multiplies r⁸ .* FULL_OPENCV"),
        ({"fl_x": None}, "no focal length"),
        ({"fl_x": None, "camera_angle_x": 50}, "between 0 and π radians"),
        ({"fl_x": "wide"}, "fl_x must be a finite number"),
        ({"cx": 64, "cy": 48}, "lies outside the photo, which is 32 by 24: give w and h"),
        ({"fl_x": 0.9}, "must be in pixels"),
        ({"k1": -900}, "cannot be undistorted"),
        ({"is_fisheye": "false"}, "is_fisheye must be true or false"),
        ({"is_fisheye": True, "camera_model": "OPENCV"}, "is_fisheye is true, but camera_model is OPENCV"),
        ({"w": 0}, "a positive size"),
        ({"transform_matrix": [[1, 2], [3]]}, "4 by 4 or 3 by 4"),
        ({"transform_matrix": viewmat(1).T.tolist()}, "transposed"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrored"),
    ],
)
def test_a_bad_frame_is_named(tmp_path, fields, message):
    save(tmp_path / "a.png", noise(0))
    write_transforms(tmp_path, [{**frame("a.png", viewmat(0), fl_x=30), **fields}])
    with pytest.raises(ValueError, match=f"transforms.json: frame a.png: .*{message}"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "truncated or no JSON"), ("[]", "no list of frames"), ('{"frames": [3]}', "frame 0 has no file_path")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    (tmp_path / "transforms.json").write_text(text)
    with pytest.raises(ValueError, match=f"transforms.json: .*{message}"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("share", [0, 0.02, 0.9])
def test_an_unreadable_photo_is_named(tmp_path, name, share):
    save(tmp_path / name, noise(0))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match=f"{name}: cannot read the photo"):
        one_view(tmp_path, name)


@pytest.mark.parametrize("fov", [{"x_fov": 2 * math.atan(16 / 30)}, {"y_fov": 2 * math.atan(12 / 30)}])
def test_instant_ngp_may_give_the_field_of_view_in_degrees(tmp_path, fov):
    save(tmp_path / "a.png", noise(0))
    view = one_view(tmp_path, fl_x=None, **{key: math.degrees(angle) for key, angle in fov.items()})
    np.testing.assert_allclose(view.camera.K, K)


@pytest.mark.parametrize(("key", "level"), [("white_transparent", 255), ("black_transparent", 0)])
def test_instant_ngp_may_make_one_colour_transparent(tmp_path, key, level):
    photo = noise(0)
    photo[:5], photo[5:9] = level, 255 - level
    save(tmp_path / "a.png", photo)
    alpha = np.where(np.indices((24, 32))[0] < 5, 0, 255)
    np.testing.assert_array_equal(one_view(tmp_path, **{key: True}).photo, np.dstack([photo, alpha]))
    np.testing.assert_array_equal(one_view(tmp_path, **{key: False}).photo, photo)


def test_instant_ngp_may_keep_alpha_in_a_file_of_its_own(tmp_path):
    save(tmp_path / "a.png", noise(0))
    save(tmp_path / "a.png.alpha.png", np.uint8(np.tile([0, 188, 255, 255], (24, 8))))  # 188 is half of sRGB's light
    np.testing.assert_array_equal(one_view(tmp_path).photo, np.dstack([noise(0), np.tile([0, 128, 255, 255], (24, 8))]))


def test_a_fisheye_is_masked_outside_its_crop_radius(tmp_path):
    save(tmp_path / "a.png", noise(0))
    write_transforms(tmp_path, [frame("a.png", viewmat(0))], fl_x=14, is_fisheye=True, fisheye_crop_radius=10)
    rows, columns = np.indices((24, 32)) + 0.5
    (view,) = load_dataset(tmp_path).views
    np.testing.assert_array_equal(view.mask, np.hypot(columns - 16, rows - 12) <= 10)


def test_mitsubas_cameras_look_along_z_with_x_to_the_left(tmp_path):
    save(tmp_path / "a.png", noise(0))
    frames = [{"file_path": "a.png", "transform_matrix": np.eye(4).tolist()}]
    write_transforms(tmp_path, frames, fl_x=30, normal_mts_args={})
    np.testing.assert_allclose(load_dataset(tmp_path).views[0].camera.viewmat @ [1, 2, 3, 1], [-1, -2, 3, 1])


@pytest.mark.filterwarnings("ignore:.*ignored the lens terms rolling_shutter")
@pytest.mark.parametrize(("shutter", "time"), [(None, 0), ([0, 0, 1], 0.5), ([0.25, 0, 0.5, 0.5], 0.75)])
def test_a_moving_camera_stands_where_it_saw_the_middle_of_its_photo(tmp_path, shutter, time):
    def pose(time):
        matrix = np.eye(4)
        matrix[:3] = np.c_[Rotation.from_euler("y", 0.2 + 0.4 * time).as_matrix(), [1, 2 * time, 3]]
        return matrix

    save(tmp_path / "a.png", noise(0))
    ends = {"transform_matrix_start": pose(0).tolist(), "transform_matrix_end": pose(1).tolist()}
    write_transforms(tmp_path, [{"file_path": "a.png", **ends}], fl_x=30, rolling_shutter=shutter)
    expected = np.linalg.inv(pose(time) * [1, -1, -1, 1])
    np.testing.assert_allclose(load_dataset(tmp_path).views[0].camera.viewmat, expected, atol=1e-12)

import json

import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs.io import FormatWarning, NamedCamera, load_camera_path, load_cameras, save_cameras
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.io.scenes.formats import FORMATS, WRITABLE
from jaxgs.scene import rays
from tests.io.scenes import random_scene
from tests.scene.rigs import CENTRE, camera

# At (1, 2, 3), looking along +x. The rotation's columns are the camera's right, down and forward.
ENTRY = {"id": 0, "img_name": "a", "width": 40, "height": 30, "position": [1, 2, 3], "fx": 50, "fy": 60}
ENTRY["rotation"] = [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]
FRAME = {"camera_to_world": [0, 0, -1, 1, 0, -1, 0, 2, -1, 0, 0, 3, 0, 0, 0, 1], "fov": 90, "aspect": 1.5}
POSE = np.reshape(FRAME["camera_to_world"], (4, 4))
PATH = {"camera_type": "perspective", "render_width": 40.0, "render_height": 30, "seconds": 0.5}


def written(tmp_path, content, encoding="utf-8"):
    (tmp_path / "c.json").write_text(json.dumps(content), encoding)
    return tmp_path / "c.json"


def pixel(camera, point):
    x, y, z = camera.K @ camera.viewmat[:3] @ [*point, 1]
    return x / z, y / z


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_original_codes_file(tmp_path, encoding):
    ((name, found, photo),) = load_cameras(written(tmp_path, [ENTRY], encoding))
    assert (name, photo, found.width, found.height) == ("a", None, 40, 30)
    np.testing.assert_allclose(pixel(found, [11, 3, 1]), [20 + 10, 15 + 6])


def test_saving_gives_that_format_and_keeps_every_value(tmp_path):
    (first,) = load_cameras(written(tmp_path, [ENTRY]))
    second = NamedCamera("<é>\udcff", camera(20).replace(K=np.array([[5, 0, 1], [0, 6, 2], [0, 0, 1]])), tmp_path / "b")
    save_cameras(tmp_path / "d.json", [first, second])
    assert json.loads((tmp_path / "d.json").read_bytes())[0] == ENTRY | {"cx": 20, "cy": 15}
    name, found, photo = load_cameras(tmp_path / "d.json")[1]
    assert (name, photo) == (second.name, second.photo) and (found.K == second.camera.K).all()
    np.testing.assert_allclose(found.viewmat, second.camera.viewmat, atol=1e-12)


@pytest.mark.parametrize("upper_left", [[[50, 7], [-3, 60]], [[0, 50], [-60, 0]], [[-50, 0], [0, 60]]])
@pytest.mark.parametrize("scale", [1, 0.01, 1.0005, 3])
def test_a_full_k_and_a_scaled_pose_take_the_same_picture_after_saving(tmp_path, upper_left, scale):
    K = np.r_[np.c_[upper_left, [20, 15]], [[0, 0, 1]]]
    saved = camera(20).replace(K=K, viewmat=np.diag([scale, scale, scale, 1.0]) @ camera(20).viewmat)
    save_cameras(tmp_path / "c.json", [NamedCamera("a", saved)])
    (loaded,) = load_cameras(tmp_path / "c.json")
    np.testing.assert_allclose(pixel(loaded.camera, CENTRE + 0.3), pixel(saved, CENTRE + 0.3), atol=1e-4)


@pytest.mark.parametrize("stretch", [(-1, 1, 1, 1), (1, 2, 1, 1), (np.nan, 1, 1, 1)])
def test_a_pose_that_the_file_cannot_hold_is_refused(tmp_path, stretch):
    odd = camera(20).replace(viewmat=np.diag(stretch) @ camera(20).viewmat)
    with pytest.raises(ValueError, match=r"c.json: camera 1: .* no pose that mirrors or stretches"):
        save_cameras(tmp_path / "c.json", [NamedCamera("a", camera(0)), NamedCamera("b", odd)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("top", "frame"),
    [
        ({}, {"transform_matrix_start": POSE.tolist()}),
        ({}, {"transform_matrix_start": POSE.tolist(), "transform_matrix": np.eye(4).tolist()}),
        ({"normal_mts_args": {}}, {"transform_matrix": (POSE * [-1, 1, -1, 1]).tolist()}),
    ],
    ids=["start alone", "start first", "mitsuba"],
)
def test_a_path_is_posed_as_its_data_set_is(tmp_path, top, frame):
    meta = top | {"w": 40, "h": 30, "fl_x": 50, "frames": [frame]}
    (found,) = load_camera_path(written(tmp_path, meta)).cameras
    np.testing.assert_allclose(found.viewmat[:3] @ [11, 3, 1, 1], [2, 1, 10])


def test_a_nerfstudio_path(tmp_path):
    cameras, rate = load_camera_path(written(tmp_path, PATH | {"camera_path": [FRAME] * 3}))
    assert rate == 6 and len(cameras) == 3
    np.testing.assert_allclose(pixel(cameras[0], [11, 3, 1]), [20 + 3, 15 + 1.5])
    with pytest.warns(FormatWarning, match="ignored its crop box"):
        load_camera_path(written(tmp_path, PATH | {"camera_path": [FRAME], "crop": {"crop_scale": [1, 1, 1]}}))


@pytest.mark.parametrize("scale", [(0.01, 0.01, 0.01, 1), (2, 3, 4, 1), (5, 5, 5, 5)])
def test_a_camera_that_was_scaled_sees_the_same(tmp_path, scale):
    scaled = FRAME | {"camera_to_world": (POSE * scale).tolist()}
    (found,) = load_camera_path(written(tmp_path, PATH | {"camera_path": [scaled]})).cameras
    np.testing.assert_allclose(found.viewmat[:3] @ [11, 3, 1, 1], [2, 1, 10])


@pytest.mark.parametrize(
    ("kind", "x"), [("perspective", 20 + 15), ("fisheye", 20 + 15 * np.pi / 4), ("equirectangular", 20 + 40 / 8)]
)
def test_the_lenses_of_a_nerfstudio_path(tmp_path, kind, x):
    (found,) = load_camera_path(written(tmp_path, PATH | {"camera_type": kind, "camera_path": [FRAME]})).cameras
    np.testing.assert_allclose(rays.locate(found, np.array([1.0, 0, 1]))[0], [x, 15])  # 45 degrees to the right


def test_a_transforms_json_is_a_path_with_its_lens_and_needs_no_photos(tmp_path):
    frames = [{"file_path": "gone.png", "transform_matrix": POSE[:3].tolist()}]
    meta = {"w": 40, "h": 30, "fl_x": 50, "fl_y": 60, "cx": 18, "k1": 0.2, "frames": frames}
    (found,) = load_camera_path(written(tmp_path, meta)).cameras
    radial = 1 + 0.2 * (0.2**2 + 0.1**2)
    seen_at = rays.locate(found, found.viewmat[:3] @ [11, 3, 1, 1])[0]
    np.testing.assert_allclose(seen_at, [18 + 10 * radial, 15 + 6 * radial])


def test_a_frame_without_a_size_takes_its_photos(tmp_path):
    Image.new("RGB", (40, 30)).save(tmp_path / "r_0.png")
    meta = {"camera_angle_x": np.pi / 2, "frames": [{"file_path": "./r_0", "transform_matrix": POSE.tolist()}]}
    (found,) = load_camera_path(written(tmp_path, meta)).cameras
    np.testing.assert_allclose(pixel(found, [11, 3, 1]), [20 + 4, 15 + 2])


@pytest.mark.parametrize(
    ("load", "content", "message"),
    [
        (load_camera_path, PATH | {"camera_path": [FRAME], "seconds": 1e-12}, "seconds gives 1e.12 frames"),
        (load_cameras, {}, "it must be a list"),
        (load_cameras, [ENTRY, 3], "entry 1: it must be an object"),
        (load_cameras, [ENTRY, ENTRY | {"fx": -1}], "entry 1: fx must be a finite number above 0"),
        (load_cameras, [ENTRY | {"width": 4.5}], "entry 0: width must be a whole number"),
        (load_cameras, [ENTRY | {"position": [0, float("nan"), 0]}], "entry 0: position must hold 3 finite"),
        (load_cameras, [ENTRY | {"rotation": [[1, 0], [0, 1]]}], "entry 0: rotation must hold 9"),
        (load_cameras, [ENTRY | {"rotation": (-np.eye(3)).tolist()}], "entry 0: its rotation is sheared or mirrored"),
        (load_camera_path, {"cameras": []}, "it is no nerfstudio camera path"),
        (load_camera_path, {"fl_x": 500, "frames": [{"transform_matrix": POSE.T.tolist()}]}, "frame 0: .* transposed"),
        (load_cameras, [ENTRY | {"rotation": [[1, 1, 0], [0, 1, 0], [0, 0, 1]]}], "entry 0: its rotation is sheared"),
        (load_camera_path, PATH, "it has no frames"),
        (load_camera_path, PATH | {"camera_type": "vr180"}, "camera_type must be"),
        (load_camera_path, PATH | {"camera_path": [FRAME, FRAME | {"fov": 180}]}, "entry 1 of camera_path: fov"),
    ],
)
def test_damage_names_the_file_and_the_entry(tmp_path, load, content, message):
    with pytest.raises(ValueError, match=f"c.json: {message}"):
        load(written(tmp_path, content))


@pytest.mark.parametrize(
    ("text", "up"),
    [("y", [0, -1, 0]), ("Z", [0, 0, -1]), ("x", [1, 0, 0]), ("0 3 4", [0, 0.6, 0.8]), ("[0, 0, 2]", [0, 0, 1])],
)
def test_up_as_brush_writes_it(tmp_path, text, up):
    jaxgs.save(file := tmp_path / "a.ply", random_scene())
    assert load_with_settings(file).up is None
    file.write_bytes(file.read_bytes().replace(b"element", f"comment Vertical axis: {text}\nelement".encode(), 1))
    np.testing.assert_allclose(load_with_settings(file).up, up)


def test_saving_up(tmp_path):
    for name in ("a.ply", "a.compressed.ply"):
        jaxgs.save(tmp_path / name, random_scene(), up=(0, 3, -4))
        assert b"\ncomment Vertical axis: 0.000000 0.600000 -0.800000\n" in (tmp_path / name).read_bytes()


@pytest.mark.parametrize("extension", [each for each in WRITABLE if FORMATS[each].has_comments and ".ply" not in each])
def test_other_formats_record_up_for_jaxgs_alone(tmp_path, extension):
    jaxgs.save(file := tmp_path / f"a{extension}", random_scene())
    assert load_with_settings(file).up is None
    with pytest.warns(FormatWarning, match="cannot record which way is up for other programs"):
        jaxgs.save(file, random_scene(), up=(2, 3, -6))
    np.testing.assert_allclose(load_with_settings(file).up, np.array([2, 3, -6]) / 7, atol=1e-6)


def test_up_turns_with_an_spz_file_that_is_read_in_other_axes(tmp_path):
    jaxgs.save(tmp_path / "a.spz", random_scene(), up="-y", spz_axes="RDF")
    assert load_with_settings(tmp_path / "a.spz", spz_axes="RDF").up.tolist() == [0, -1, 0]
    assert load_with_settings(tmp_path / "a.spz").up.tolist() == [0, 1, 0]

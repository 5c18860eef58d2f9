"""Fisheye photos and panoramas that stay whole."""

import json

import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs import cli
from jaxgs.io import NamedCamera, load_cameras, save_cameras
from jaxgs.io.captures import colmap_library
from jaxgs.scene import synthetic
from jaxgs.train.data.frames import locate
from tests.io.captures import frame, load_with_notes, noise, save, viewmat, write_colmap, write_transforms

FISHEYE = (20, 20, 32, 16, 0.01, -0.002, 0, 0)  # the corners lie over 90 degrees from the axis


def project(folder, camera):
    write_colmap(folder / "sparse/0", [camera], ["a.png"])
    save(folder / "images/a.png", noise(0, 64, 32))
    return folder


def transforms(folder, **fields):
    save(folder / "a.png", noise(0, 64, 32))
    write_transforms(folder, [frame("a.png", viewmat(0))], **fields)
    return folder


def assert_sees_as(camera, model, params):
    local = np.random.default_rng(0).normal(size=(200, 3))
    pixels, _, seen = locate(camera, (local - viewmat(0)[:3, 3]) @ viewmat(0)[:3, :3])
    wanted = colmap_library.camera(model, 64, 32, params).img_from_cam(local[seen]) * camera.width / 64
    assert seen.sum() > 40 and abs(pixels[seen] - wanted).max() < 1e-6


@pytest.mark.parametrize("source", ["colmap", "json"])
def test_a_wide_fisheye_stays_whole_unless_it_is_to_be_undistorted(tmp_path, source):
    if source == "colmap":
        project(tmp_path, "OPENCV_FISHEYE 64 32 " + " ".join(map(str, FISHEYE)))
    else:
        transforms(tmp_path, camera_model="OPENCV_FISHEYE", fl_x=20, k1=0.01, k2=-0.002)
    dataset, notes = load_with_notes(tmp_path)
    (view,) = dataset.views
    assert np.array_equal(view.photo, noise(0, 64, 32)) and view.mask[16, 1:-1].all() and not view.mask[0, 0]
    assert len(notes) == 1 and "over 90 degrees" in notes[0]
    assert_sees_as(view.camera, "OPENCV_FISHEYE", FISHEYE)
    assert load_with_notes(tmp_path, undistort=True)[0].views[0].camera.model == "pinhole"


def test_eval_scores_a_fisheye_whole_or_undistorted(tmp_path):
    folder, sizes = project(tmp_path / "data", "OPENCV_FISHEYE 64 32 " + " ".join(map(str, FISHEYE))), []
    jaxgs.save(tmp_path / "a.ply", synthetic.knot(50))
    for name, more in (("whole", []), ("cut", ["--undistort"])):
        assert cli.main(["eval", str(tmp_path / "a.ply"), str(folder), "--renders", str(tmp_path / name), *more]) == 0
        sizes.append(Image.open(next((tmp_path / name).glob("a.*"))).size)
    assert sizes[0] == (2 * 64, 32) != sizes[1]


def test_a_mild_fisheye_is_still_undistorted(tmp_path):
    dataset, notes = load_with_notes(project(tmp_path, "OPENCV_FISHEYE 64 32 200 200 32 16 0.3 0 0 0"))
    assert dataset.views[0].camera.model == "pinhole" and dataset.views[0].camera.distortion is None and not notes


@pytest.mark.parametrize(
    "fields",
    [
        None,
        {"camera_model": "EQUIRECTANGULAR"},
        {"camera_model": "EQUIRECTANGULAR", "fl_x": 32, "fl_y": 32},
        {"latlong": True},
    ],
)
def test_a_panorama_stays_whole(tmp_path, fields):
    folder = project(tmp_path, "EQUIRECTANGULAR 64 32 64 32") if fields is None else transforms(tmp_path, **fields)
    dataset, notes = load_with_notes(folder, downscale=2)
    (view,) = dataset.views
    assert view.photo.shape == (16, 32, 3) and view.mask is None and not notes
    assert_sees_as(view.camera, "EQUIRECTANGULAR", (64, 32))


def test_a_panorama_of_over_a_turn_is_refused(tmp_path):
    with pytest.raises(ValueError, match="fl_x must be at least w / 2"):
        load_with_notes(transforms(tmp_path, camera_model="EQUIRECTANGULAR", fl_x=10))


def test_cameras_json_keeps_the_lens(tmp_path):
    folder = project(tmp_path, "OPENCV_FISHEYE 64 32 " + " ".join(map(str, FISHEYE)))
    camera, file = load_with_notes(folder)[0].views[0].camera, tmp_path / "cameras.json"
    save_cameras(file, [NamedCamera("a", camera)])
    assert_sees_as(load_cameras(file)[0].camera, "OPENCV_FISHEYE", FISHEYE)
    for change, message in (({"model": "ortho"}, "model must be"), ({"distortion": [0] * 5}, "may have 4 terms")):
        (tmp_path / "bad.json").write_text(json.dumps([json.loads(file.read_text())[0] | change]))
        with pytest.raises(ValueError, match=f"bad.json: entry 0: .*{message}"):
            load_cameras(tmp_path / "bad.json")

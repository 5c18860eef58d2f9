"""From a photo's file and lens to a pinhole's pixels."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from jaxgs.io import load_dataset
from jaxgs.io.captures import colmap_library, decoding, lenses, undistortion
from jaxgs.io.captures.capture import Lens
from tests.io.captures import (
    HEIC,
    frame,
    load_with_notes,
    noise,
    save,
    viewmat,
    write_colmap,
    write_project,
    write_transforms,
)


def save_turned(path, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(path, noise(0), exif=exif, **options)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", {}), ("a.tif", {"compression": "tiff_lzw"}), ("a.webp", {"lossless": True})]
)
def test_pixels_are_as_stored_whatever_the_orientation(tmp_path, name, options, orientation):
    write_project(tmp_path, [name])
    save_turned(tmp_path / "images" / name, orientation, **options)
    np.testing.assert_array_equal(load_dataset(tmp_path).views[0].photo, noise(0))


@pytest.mark.parametrize(("orientation", "turns"), [(6, -1), (8, 1)])
def test_a_tiff_that_was_posed_upright_is_turned_once(tmp_path, orientation, turns):
    write_project(tmp_path, ["a.tif"], ["PINHOLE 24 32 30 30 12 16"])
    save_turned(tmp_path / "images/a.tif", orientation)
    np.testing.assert_array_equal(load_dataset(tmp_path).views[0].photo, np.rot90(noise(0), turns))


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_a_heic_photo_is_read_upright_under_any_name(tmp_path, name):
    (tmp_path / name).write_bytes(HEIC)
    write_colmap(tmp_path / "sparse", ["PINHOLE 64 96 80 80 32 48"], [name])
    quarters = load_dataset(tmp_path).views[0].photo[24::48, 16::32]
    np.testing.assert_allclose(quarters, [[[40, 40, 200], [200, 40, 40]], [[128] * 3, [40, 200, 40]]], atol=8)


def test_the_limit_on_pixels_is_ours_and_not_pillows(tmp_path, monkeypatch):
    write_project(tmp_path)
    assert decoding.MAX_PIXELS > 16320 * 12240
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert len(load_dataset(tmp_path).views) == 3
    save(tmp_path / "a.jpg", noise(0))
    assert decoding.pixels(tmp_path / "a.jpg").size == (32, 24)
    assert decoding.pixels(Path(__file__).parent / "heic/alpha.heic").size == (95, 63)
    save(tmp_path / "a.tif", noise(0))
    with pytest.raises(ValueError, match=r"a\.tif: the photo is too large for its format: save it as JPEG or PNG"):
        decoding.pixels(tmp_path / "a.tif")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 700)
    with pytest.raises(ValueError, match=r"a.png: .* 32 by 24, over the limit of 700 pixels"):
        load_dataset(tmp_path)


def seen_pixels(folder, size):
    """Loads a photo whose colours are its own coordinates. Returns the rays, the pixels that they show, and notes."""
    u, v = np.meshgrid(*(np.arange(side, dtype=np.uint8) for side in size))
    save(folder / "a.png", np.stack([u, v, np.full_like(u, 255)], axis=2))
    dataset, notes = load_with_notes(folder, undistort=True)
    ((_, camera, photo, _),) = dataset.views
    assert photo[..., 2].min() == 255, "no blank pixels"
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=2) + 0.5
    return (pixels - camera.K[:2, 2]) / np.diag(camera.K)[:2], photo[..., :2] + 0.5, notes


@pytest.mark.parametrize("k", [-0.13, -0.2, -0.5])
def test_undistorting_stops_short_of_a_fold(tmp_path, k):
    write_colmap(tmp_path / "sparse", [f"SIMPLE_RADIAL 240 136 110 120 68 {k}"], ["a.png"])
    rays, seen, (note,) = seen_pixels(tmp_path, (240, 136))
    squared = np.sum(rays**2, axis=2, keepdims=True)
    assert 0.7 < (-3 * k * squared).max() < 1, "r (1 + k r²) turns back where -3 k r² is 1"
    np.testing.assert_allclose(seen, 110 * rays * (1 + k * squared) + (120, 68), atol=1.1)
    share = len(np.unique(seen.reshape(-1, 2) @ (1, 256))) / (240 * 136)
    assert float(note.partition("only ")[2].partition("%")[0]) == pytest.approx(100 * share, abs=2)


def test_a_wider_fisheye_keeps_a_wider_view():
    views = [
        undistortion.pinhole(Lens("OPENCV_FISHEYE", 400, 300, (f, f, 200, 150, 0, 0, 0, 0))) for f in (183, 153, 120)
    ]
    halves = [view.lens.width / 2 / view.lens.params[0] for view in views]
    assert halves == sorted(halves) and min(view.coverage for view in views) > 0.5


@pytest.mark.parametrize(
    ("fields", "radial"),
    [
        ({"camera_model": "OPENCV", "k1": 0.02, "k4": 0.3}, lambda r2: 1 + 0.02 * r2 + 0.3 * r2**4),
        ({"distortion_params": [0.02, 0, 0.1, 0.3, 0, 0]}, lambda r2: 1 + 0.02 * r2 + 0.1 * r2**3 + 0.3 * r2**4),
        ({"camera_model": "FULL_OPENCV", "k1": 0.02, "k4": 0.1}, lambda r2: (1 + 0.02 * r2) / (1 + 0.1 * r2)),
        ({"is_fisheye": True, "k4": 0.1}, lambda r2: (np.arctan(r2**0.5) + 0.1 * np.arctan(r2**0.5) ** 9) / r2**0.5),
    ],
)
def test_k4_means_what_the_camera_model_says(tmp_path, fields, radial):
    write_transforms(tmp_path, [frame("a.png", viewmat(0))], fl_x=130, **fields)
    rays, seen, _ = seen_pixels(tmp_path, (240, 136))
    expected = 130 * rays * radial(np.sum(rays**2, axis=2, keepdims=True) + 1e-30) + (120, 68)
    np.testing.assert_allclose(seen, expected, atol=1.1)
    assert np.ptp(seen[..., 0]) > 200


def test_without_its_k4_nerfstudios_lens_is_opencvs():
    rays, params = np.random.default_rng(0).uniform(-1, 1, (20, 2)), (30, 31, 16, 12, 0.1, 0.02, 0.03, -0.04, 0.05, 0)
    expected = lenses.distort(Lens("FULL_OPENCV", 32, 24, (*params, 0, 0)), rays)
    np.testing.assert_allclose(lenses.distort(Lens(lenses.POLYNOMIAL, 32, 24, params), rays), expected, atol=1e-12)


def test_every_lens_of_colmap_is_undone_as_pycolmap_projects(tmp_path):
    for name, model in colmap_library.camera_models().items():
        if model.is_perspective:
            camera = colmap_library.library().Camera.create_from_model_name(1, name, 60, 64, 48)
            camera.params = [value or 0.02 for value in camera.params]
            write_colmap(tmp_path / "sparse", [f"{name} 64 48 {' '.join(map(str, camera.params))}"], ["a.png"])
            rays, seen, _ = seen_pixels(tmp_path, (64, 48))
            expected = camera.img_from_cam(np.c_[rays.reshape(-1, 2), np.ones(rays.size // 2)])
            np.testing.assert_allclose(seen.reshape(-1, 2), expected, atol=1.1, err_msg=name)


@pytest.mark.parametrize(
    ("fields", "doubt"),
    [
        ({"w": 32, "h": 24, "cx": 64, "cy": 48}, "principal point (64, 48) is far from the middle"),
        ({"cx": 0.5, "cy": 0.5}, "principal point (0.5, 0.5) is far from the middle"),
        ({"cx": 21, "cy": 16}, "was the photo resized"),
        ({"fl_y": 50}, "differ widely"),
        ({"fl_x": 4.2}, "is it in pixels?"),
    ],
)
def test_intrinsics_that_look_wrong_get_a_note(tmp_path, fields, doubt):
    save(tmp_path / "a.png", noise(0))
    write_transforms(tmp_path, [frame("a.png", viewmat(0), **fields)], fl_x=30)
    (note,) = load_with_notes(tmp_path)[1]
    assert "a.png" in note and doubt in note

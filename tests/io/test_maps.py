"""Masks and depth maps, the cap on a photo's size, and photos that do not fit in memory."""

import resource

import numpy as np
import pytest
from PIL import Image

from jaxgs import train
from jaxgs.io import load_dataset, spill
from tests.io.captures import frame, load_with_notes, noise, save, viewmat, write_project, write_transforms

MASK = np.indices((24, 32))[1] >= 16


@pytest.mark.parametrize(
    ("photos", "name", "pixels"),
    [
        ("images", "masks/left/a.jpg.png", np.uint8(255 * MASK)),
        ("images", "masks/left/a.png", np.uint8(MASK)),
        ("images", "masks/left/a.png", MASK),
        ("images", "masks/left/a.png", np.uint16(300 * MASK)),
        ("images", "Masks/left/a.jpg", np.uint8(255 * MASK)),
        ("images", "masks/left/a.png", np.uint8(MASK[..., None] * [0, 0, 128])),
        ("images", "masks/left/a.png", np.uint8(MASK[..., None] * [0, 0, 0, 255])),
        ("images", "masks/left/a.png", np.uint8(MASK[..., None] * [255, 255, 255, 1] + [0, 0, 0, 254])),
        ("images", "masks/left/a.png", np.uint8(np.stack([*[255 * MASK] * 3, 255 * (np.indices((24, 32))[1] > 0)], 2))),
        ("images_2", "masks_2/left/a.png", np.uint8(255 * MASK)),
        (".", "masks/left/a.png", np.uint8(255 * MASK)),
    ],
)
def test_a_mask_is_found_and_read_however_it_was_saved(tmp_path, photos, name, pixels):
    write_project(tmp_path, ["left/a.jpg", "left/b.jpg"], photos=photos)
    save(tmp_path / name, pixels)
    dataset, notes = load_with_notes(tmp_path)
    np.testing.assert_array_equal(dataset.views[0].mask, MASK)
    assert dataset.views[1].mask is None and notes == ["1 of 2 photos have no mask file, such as left/b.jpg"]
    dataset, notes = load_with_notes(tmp_path, masks=False)
    assert not dataset.views[0].targets and notes[0].startswith("ignored 1 masks")


@pytest.mark.parametrize("named", [{}, {"mask_path": "masks/a.png"}, {"depth_file_path": "depths/a.png"}])
def test_a_mask_comes_before_a_depth_map_however_each_is_found(tmp_path, named):
    """Stored runs have a checksum of the two in that order, and would be refused with another."""
    save(tmp_path / "images/a.png", noise(0))
    save(tmp_path / "masks/a.png", MASK)
    save(tmp_path / "depths/a.png", np.uint16(1000 + MASK))
    write_transforms(tmp_path, [frame("images/a.png", viewmat(0), **named)], fl_x=30)
    assert list(load_dataset(tmp_path, depth=True).views[0].targets) == ["mask", "depth"]


@pytest.mark.parametrize("scale", [1, 2])
def test_maps_are_undistorted_and_resized_with_their_photo(tmp_path, scale):
    write_project(tmp_path, ["a.png"], ["SIMPLE_RADIAL 160 120 100 80 60 0.2"])
    y, x = np.indices((120, 160))
    occluded = (abs(x - 129.5) < 16) & (abs(y - 29.5) < 12)
    save(tmp_path / "images/a.png", np.uint8(np.stack([x, y, 255 * occluded], axis=2)))
    save(tmp_path / "masks/a.png", np.uint8(255 * ~occluded)[::scale, ::scale])
    save(tmp_path / "depths/a.png", np.uint16(1000 + 10 * x)[::scale, ::scale] * ~occluded[::scale, ::scale])
    (view,) = load_with_notes(tmp_path, depth=True, max_size=70)[0].views
    assert view.camera.width == 70 and view.photo[view.mask, 2].max() < 8
    assert (view.photo[..., 2] > 127).sum() > 0.6 * (~view.mask).sum() > 0
    np.testing.assert_allclose(view.targets["depth"][view.mask], 1 + view.photo[view.mask, 0] / 100, atol=0.021)
    assert np.isnan(view.targets["depth"][view.photo[..., 2] > 250]).all()


def test_a_frame_names_its_maps_and_depths_enter_the_frame(tmp_path):
    save(tmp_path / "a.png", noise(0))
    save(tmp_path / "keep/1.png", MASK)
    np.save(tmp_path / "z.npy", np.full((24, 32, 1), 6.0))
    write_transforms(
        tmp_path, [frame("a.png", viewmat(0), mask_path=r".\keep\1.png", depth_file_path="z.npy")], fl_x=30
    )
    dataset, notes = load_with_notes(tmp_path, depth=True)
    views = train.Frame(unit=4).enter(dataset).views
    targets = train.Batches(views, train.Config(train.Classic(1, 1)))[0].targets
    assert not notes and (targets["depth"] == 1.5).all() and (targets["mask"] == MASK).all()
    save(tmp_path / "z.png", np.full((24, 32), 20000, np.uint16))
    write_transforms(tmp_path, [frame("a.png", viewmat(0), depth_path="z.png")], fl_x=30, integer_depth_scale=1e-4)
    dataset = load_with_notes(tmp_path, depth=True)[0]
    np.testing.assert_allclose(dataset.views[0].targets["depth"], 2)


@pytest.mark.parametrize(
    ("name", "pixels", "cause"),
    [
        ("masks/a.png", MASK.T, "the mask file is 24 by 32, which is not the shape of its camera, 32 by 24"),
        ("depths/a.png", np.ones((9, 32), np.uint16), "the depth file is 32 by 9"),
        ("depths/a.png", noise(0), "one number for each pixel"),
        ("depths/a.npy", None, "cannot read the depth map"),
        ("masks/a.png", None, "cannot read the mask"),
    ],
)
def test_a_map_that_cannot_be_its_photos_is_refused(tmp_path, name, pixels, cause):
    write_project(tmp_path)
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("?") if pixels is None else Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
        load_dataset(tmp_path, depth=True)


def test_a_photo_with_nothing_unmasked_is_skipped(tmp_path):
    write_project(tmp_path)
    for name in "abc":
        save(tmp_path / f"masks/{name}.png", MASK & (name != "b"))
    dataset, notes = load_with_notes(tmp_path)
    assert [file.name for file in dataset.files] == [view.name for view in dataset.views] == ["a.png", "c.png"]
    assert notes == ["skipped 1 photos whose mask is all black, such as b.png"]


def test_photos_beyond_the_limit_are_mapped_from_a_file_and_are_the_same(tmp_path, monkeypatch):
    write_project(tmp_path)
    for name in "abc":
        save(tmp_path / f"masks/{name}.png", MASK)
    usual = load_dataset(tmp_path)
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 3 * 4 * MASK.size - 1)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for kept, mapped in zip(usual.views, load_dataset(tmp_path).views, strict=True):
        assert spill.in_memory(kept.photo) is kept.photo and spill.in_memory(mapped.photo[2:]).flags.owndata
        np.testing.assert_array_equal(mapped.photo, kept.photo)
        np.testing.assert_array_equal(mapped.mask, MASK)


def test_a_disk_that_fills_up_under_the_decoded_photos_is_named(tmp_path, monkeypatch):
    write_project(tmp_path)
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 0)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            load_dataset(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == f"{tmp_path} (a temporary file of decoded photos)"

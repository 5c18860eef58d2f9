"""Masks as other tools name, turn and save them, and masks that are inverted or that mean empty space."""

import io

import numpy as np
import pytest
from PIL import Image, ImageFilter

from jaxgs.io import View, load_dataset
from jaxgs.io.captures import map_names, maps
from tests.io.captures import frame, load_with_notes, noise, save, viewmat, write_project, write_transforms

ROWS, COLUMNS = np.indices((24, 32))
OBJECT = np.hypot(COLUMNS - 11, ROWS - 9) < 7.5  # off the middle, so that every turn moves it
WHITE = np.uint8(255) * OBJECT
# What a viewer shows for each EXIF orientation, by the standard's table.
SHOWN = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    "name",
    [
        *(f"masks/{name}" for name in ("a.mask.png", "a_mask.png", "A-Mask.PNG", "a.jpg.mask.png", "mask_a.png")),
        *("masks/a.jpg.tif", "masks/a_seg.png", "masks/a.gif", "masks_2/a.png", "object_masks/a.png"),
        "images/masks/a.png",
        "images/a.jpg.mask.png",
        "images/a_mask.png",
    ],
)
def test_a_mask_is_found_under_another_tools_name(tmp_path, name):
    write_project(tmp_path, ["a.jpg", "a1.jpg"])
    save(tmp_path / name, WHITE)
    dataset, notes = load_with_notes(tmp_path)
    np.testing.assert_array_equal(dataset.views[0].mask, OBJECT)
    assert notes == ["1 of 2 photos have no mask file, such as a1.jpg"]
    assert [path.name for path in map_names.without_maps(sorted(tmp_path.glob("images/**/*.*")))] == ["a.jpg", "a1.jpg"]


@pytest.mark.parametrize(("name", "first"), [("{:03}.png", 0), ("mask_{}.npy", 0), ("{:03}.png", 1)])
def test_masks_are_paired_by_number_only_if_all_numbers_agree(tmp_path, name, first):
    write_project(tmp_path, [f"frame_{number:05}.jpg" for number in range(3)])
    (tmp_path / "masks").mkdir()
    for number in range(3):
        (np.save if name.endswith("npy") else save)(tmp_path / "masks" / name.format(first + number), number < COLUMNS)
    found = [view.mask for view in load_with_notes(tmp_path)[0].views]
    np.testing.assert_equal(found, [None] * 3 if first else [number < COLUMNS for number in range(3)])


def test_a_photo_with_mask_in_its_name_keeps_its_own_files(tmp_path):
    write_project(tmp_path, ["a.png", "a_mask.png"])
    save(tmp_path / "masks/a_mask.png", WHITE)
    assert [view.mask is not None for view in load_with_notes(tmp_path)[0].views] == [False, True]


def test_instant_ngps_dynamic_mask_hides_its_white_pixels_unless_a_frame_names_it(tmp_path):
    write_project(tmp_path, ["a.jpg"])
    save(tmp_path / "images/dynamic_mask_a.png", WHITE)
    np.testing.assert_array_equal(load_dataset(tmp_path).views[0].mask, ~OBJECT)
    assert (next(maps.stored_masks([tmp_path / "images/a.jpg"], tmp_path)) == ~OBJECT).all()
    write_transforms(tmp_path, [frame("images/a.jpg", viewmat(0), mask_path="images/dynamic_mask_a.png")], fl_x=30)
    np.testing.assert_array_equal(load_dataset(tmp_path / "transforms.json").views[0].mask, OBJECT)


@pytest.mark.parametrize("maps_are_upright", [False, True])
@pytest.mark.parametrize(
    ("orientations", "width", "posed_upright"),
    [(range(1, 9), 32, False), (range(1, 9), 32, True), ([3, 3], 32, False), ([6, 8], 24, False)],
    ids=["every turn", "posed upright", "half turns alone", "square"],
)
def test_maps_line_up_with_photos_that_exif_turns(tmp_path, orientations, width, posed_upright, maps_are_upright):
    kept, depths = OBJECT[:, :width], np.where(OBJECT, 2000, 5000 + COLUMNS)[:, :width]
    photo = noise(0, width) // 4 + np.uint8(150) * kept[..., None]
    posed = [SHOWN[each if posed_upright else 1] for each in orientations]
    names = [f"{index}.png" for index in range(len(posed))]
    write_project(tmp_path, names, ["PINHOLE {1} {0} 30 30 12 12".format(*turn(kept).shape) for turn in posed])
    for name, orientation in zip(names, orientations, strict=True):
        turn = SHOWN[orientation if maps_are_upright else 1]
        save(tmp_path / "images" / name, photo, exif=tagged(orientation))
        save(tmp_path / "masks" / name, turn(kept))
        save(tmp_path / "depths" / name, np.uint16(turn(depths)))
    for view, turn in zip(load_with_notes(tmp_path, depth=True)[0].views, posed, strict=True):
        np.testing.assert_array_equal(view.photo, turn(photo))
        np.testing.assert_array_equal(view.mask, turn(kept))
        np.testing.assert_allclose(view.targets["depth"], turn(depths) / 1000, rtol=1e-6)
    for mask in maps.stored_masks([tmp_path / "images" / name for name in names], tmp_path, invert=True):
        np.testing.assert_array_equal(mask, ~kept)


def test_a_mask_is_turned_by_a_tag_that_its_photo_has_lost(tmp_path):
    write_project(tmp_path, ["a.png"])
    save(tmp_path / "masks/a.png", np.rot90(WHITE), exif=tagged(6))
    np.testing.assert_array_equal(load_dataset(tmp_path).views[0].mask, OBJECT)


def through_jpeg(pixels, quality=60, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=quality, **options)
    return np.asarray(Image.open(stream))


FEATHERED = np.asarray(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1)))


@pytest.mark.parametrize(
    ("name", "pixels", "options"),
    [
        ("a.webp", WHITE, {"quality": 60}),
        ("a.avif", WHITE, {"quality": 60}),
        ("a.tif", WHITE, {"compression": "jpeg"}),
        ("a.jpg", np.uint8(100) * OBJECT, {}),
        ("a.png", through_jpeg(WHITE), {}),
        ("a.png", through_jpeg(np.stack([WHITE] * 3, axis=2)), {}),
        ("a.png", FEATHERED, {}),
        ("a.png", np.uint16(257) * FEATHERED, {}),
        ("a.tif", FEATHERED / np.float32(255), {}),
        ("a.png", np.uint8(16 + 219 * OBJECT), {}),
        ("a.png", np.uint8(OBJECT * np.select([COLUMNS < 9, COLUMNS < 14], [1, 2], 200)), {}),
        ("a.png", OBJECT[..., None] * (noise(0) | 1), {}),
        ("a.avif", WHITE, {"quality": 20}),
        ("a.png", through_jpeg(np.uint8(OBJECT[..., None] * [255, 0, 0]), quality=80, subsampling=0), {}),
        ("a.tif", np.float32(0.01 + 0.98 * OBJECT), {}),
    ],
    ids=[
        *("WebP", "AVIF", "JPEG in TIFF", "dim JPEG", "once a JPEG", "once a colour JPEG"),
        *("feathered", "16 bits", "floats", "video levels", "labels", "a photo on black"),
        *("coarse AVIF", "once a red JPEG", "probabilities"),
    ],
)
def test_a_masks_outline_survives_how_it_was_saved(tmp_path, name, pixels, options):
    write_project(tmp_path, ["a.png"])
    save(tmp_path / "masks" / name, pixels, **options)
    np.testing.assert_array_equal(load_dataset(tmp_path).views[0].mask, OBJECT)


@pytest.mark.parametrize("invert", [False, True])
def test_removing_the_background_gives_what_transparent_photos_give(tmp_path, invert):
    for folder in ("masked", "transparent"):
        write_project(tmp_path / folder, ["a.png"], ["SIMPLE_RADIAL 32 24 30 16 12 0.02"])
    save(tmp_path / "masked/masks/a.png", invert != OBJECT)
    save(tmp_path / "transparent/images/a.png", np.dstack([noise(0), WHITE]))
    (found,) = load_dataset(tmp_path / "masked", downscale=1.5, remove_background=True, invert_masks=invert).views
    (expected,) = load_dataset(tmp_path / "transparent", downscale=1.5, remove_background=True).views
    np.testing.assert_array_equal(found.photo, expected.photo, strict=True)
    assert found.mask is None and found.photo[..., 3].min() == 0


def test_a_photo_whose_background_cannot_be_removed_is_skipped(tmp_path):
    write_project(tmp_path)
    save(tmp_path / "masks/a.png", WHITE)
    save(tmp_path / "masks/b.png", 0 * WHITE)
    dataset, notes = load_with_notes(tmp_path, remove_background=True)
    assert [view.name for view in dataset.views] == ["a.png"]
    assert notes[1:] == [
        "skipped 1 photos whose mask is all black, such as b.png",
        "skipped 1 photos that have no mask to remove their background by, such as c.png",
    ]


@pytest.mark.parametrize("option", ["remove_background", "invert_masks"])
def test_an_option_for_masks_is_refused_without_any(tmp_path, option):
    write_project(tmp_path)
    with pytest.raises(ValueError, match=f"`{option}` needs .*in a folder named masks"):
        load_dataset(tmp_path, **{option: True})
    with pytest.raises(ValueError, match="need the masks"):
        load_dataset(tmp_path, masks=False, **{option: True})


@pytest.mark.parametrize("is_circle", [True, False])
def test_the_black_around_a_fisheyes_image_circle_is_masked_but_not_that_around_an_object(tmp_path, is_circle):
    write_project(tmp_path, ["a.jpg", "b.jpg"], ["OPENCV_FISHEYE 320 240 130 130 166 118 0 0 0 0"])
    rows, columns = np.indices((240, 320)) + 0.5
    distances = np.hypot(columns - 166, rows - 118)
    lit = distances < 140 if is_circle else (abs(columns - 166) < 110) & (abs(rows - 118) < 70)
    for index, name in enumerate("ab"):
        save(tmp_path / f"images/{name}.jpg", noise(index, 320, 240) * lit[..., None])
    dataset, notes = load_with_notes(tmp_path)
    kept = dataset.views[1].mask
    assert kept[distances < 130].all()
    assert kept[(distances > 140) & (distances < 190)].any() != is_circle
    assert any("masked the black around the image circle of 2 photos" in note for note in notes) == is_circle


def test_a_view_keeps_its_mask_through_unpacking_and_shares_no_targets():
    view = View("a", None, noise(0), {"mask": OBJECT})
    assert View(*view).mask is OBJECT and view._replace(name="b").mask is OBJECT
    View("b", None, noise(0)).targets["mask"] = OBJECT
    assert View("c", None, noise(0)).mask is None

"""Photos in other colour spaces become sRGB, and HEIC photos are put together from their parts."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from jaxgs.io import FormatWarning, load_dataset
from jaxgs.io.captures import decoding
from tests.io.captures import HEIC, noise, save, write_project

COLORS = np.array([[[200, 60, 50], [70, 180, 80], [60, 70, 200]], [[220, 200, 70], [120, 120, 120], [40, 40, 40]]])
LIGHT = ((COLORS / 255 + 0.055) / 1.055) ** 2.4
# Adobe RGB (1998), from its specification: linear sRGB in it, and its colorants under ICC's white.
TO_ADOBE = np.array([[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]])
ADOBE_XYZ = [[0.60974, 0.31111, 0.01947], [0.20528, 0.62567, 0.06087], [0.14919, 0.06322, 0.74457]]
IN_ADOBE = np.rint(255 * (LIGHT @ TO_ADOBE.T) ** (256 / 563)).astype(np.uint8)


def fixed(values):
    return struct.pack(">3i", *(round(65536 * value) for value in values))


def icc_profile(space, gamma):
    """A monitor's profile with a plain power for its curve. One for RGB has Adobe RGB's primaries."""
    curve, white = struct.pack(">4s4xIH2x", b"curv", 1, round(256 * gamma)), fixed([0.9642, 1, 0.8249])
    tags = [(b"wtpt", b"XYZ " + bytes(4) + white), (b"kTRC", curve)]
    for channel, xyz in zip((b"r", b"g", b"b"), ADOBE_XYZ, strict=True):
        tags += [(channel + b"XYZ", b"XYZ " + bytes(4) + fixed(xyz)), (channel + b"TRC", curve)] * (space == b"RGB ")
    starts = np.cumsum([132 + 12 * len(tags), *(len(data) for _, data in tags)])
    header = struct.pack(
        ">I4xB3x4s4s4s12x4s28x12s48xI", starts[-1], 2, b"mntr", space, b"XYZ ", b"acsp", white, len(tags)
    )
    index = [struct.pack(">4sII", name, start, len(data)) for (name, data), start in zip(tags, starts, strict=False)]
    return b"".join([header, *index, *(data for _, data in tags)])


ADOBE = icc_profile(b"RGB ", 563 / 256)


def patches(colors):
    return np.kron(colors, np.ones((32, 32, 1))).astype(np.uint8)


def middles(path, **options):
    return np.asarray(decoding.pixels(path, **options))[16::32, 16::32]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp", "a.avif"])
def test_a_photos_profile_is_applied(tmp_path, name):
    options = {} if name == "a.tif" else {"quality": 100}
    save(tmp_path / name, patches(IN_ADOBE), icc_profile=ADOBE, **options)
    np.testing.assert_allclose(middles(tmp_path / name), COLORS, atol=4)
    np.testing.assert_allclose(middles(tmp_path / name, color_profiles=False), IN_ADOBE, atol=2)


def test_a_profile_applies_to_a_palette_and_spares_alpha(tmp_path):
    alpha = np.arange(6, dtype=np.uint8).reshape(2, 3, 1) * 50
    save(tmp_path / "a.png", patches(np.dstack([IN_ADOBE, alpha])), icc_profile=ADOBE)
    np.testing.assert_allclose(middles(tmp_path / "a.png")[..., :3], COLORS, atol=2)
    np.testing.assert_array_equal(middles(tmp_path / "a.png")[..., 3:], alpha)
    Image.fromarray(patches(IN_ADOBE)).quantize(6).save(tmp_path / "b.png", icc_profile=ADOBE)
    np.testing.assert_allclose(middles(tmp_path / "b.png"), COLORS, atol=2)


@pytest.mark.parametrize("space", [b"GRAY", b"RGB "])
@pytest.mark.parametrize("stored", [np.uint8(55), np.uint16(55 * 257)])
def test_a_grey_photo_in_linear_light(tmp_path, space, stored):
    save(tmp_path / "a.png", np.full((32, 32), stored), icc_profile=icc_profile(space, 1))
    np.testing.assert_allclose(middles(tmp_path / "a.png"), np.full((1, 1, 3), 128), atol=1)


@pytest.mark.parametrize(
    "profile", [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), icc_profile(b"GRAY", 1)], ids=len
)
def test_srgb_and_a_profile_for_other_channels_change_nothing(tmp_path, profile):
    save(tmp_path / "a.png", noise(0), icc_profile=profile)
    np.testing.assert_array_equal(decoding.pixels(tmp_path / "a.png"), noise(0))


def test_a_damaged_profile_gets_a_note(tmp_path):
    save(tmp_path / "a.png", noise(0), icc_profile=ADOBE[:100])
    with pytest.warns(FormatWarning, match="colour profile is damaged"):
        np.testing.assert_array_equal(decoding.pixels(tmp_path / "a.png"), noise(0))


@pytest.mark.parametrize(("space", "index", "expected"), [(0xFFFF, "R03", COLORS), (1, "R98", IN_ADOBE)])
def test_a_camera_marks_adobe_rgb_in_its_exif(tmp_path, space, index, expected):
    exif = Image.Exif()
    exif[0x8769] = {0xA001: space, 0xA005: {1: index}}
    save(tmp_path / "a.png", patches(IN_ADOBE), exif=exif)
    np.testing.assert_allclose(middles(tmp_path / "a.png"), expected, atol=2)


def test_damaged_exif_tags_do_not_stop_a_photo(tmp_path):
    save(tmp_path / "a.png", noise(0), exif=b"no tags at all")
    np.testing.assert_array_equal(decoding.pixels(tmp_path / "a.png"), noise(0))


def test_masks_and_depth_maps_keep_their_numbers_under_a_profile(tmp_path):
    write_project(tmp_path, ["a.png"])
    dark = icc_profile(b"GRAY", 4)  # it would take 1 to 0
    kept = np.indices((24, 32))[1] < 16
    save(tmp_path / "masks/a.png", kept.astype(np.uint8), icc_profile=dark)
    save(tmp_path / "depths/a.png", np.full((24, 32), 2000, np.uint16), icc_profile=dark)
    (view,) = load_dataset(tmp_path, depth=True).views
    np.testing.assert_array_equal(view.mask[:, ::5], kept[:, ::5])
    np.testing.assert_allclose(view.targets["depth"], 2)


# libheif wrote these from `patches`, with the EXIF orientation that each test undoes.
HEIC_FILES = Path(__file__).parent / "heic"


def test_a_heic_grid_is_joined_turned_and_converted_and_keeps_its_focal_length():
    """It has tiles of 64 pixels, Adobe RGB's profile and the orientation 7."""
    path = HEIC_FILES / "grid.heic"
    assert decoding.header(path).size == decoding.pixels(path).size == (64, 96)
    for upright in (False, True):
        np.testing.assert_allclose(middles(path, upright=upright), COLORS[::-1, ::-1].swapaxes(0, 1), atol=5)
    assert decoding.lens_tags(path) == {0x010F: "Maker", 0x8769: {0xA405: 26}}


def test_a_heic_photo_keeps_its_alpha_and_its_odd_size():
    """Its left third is transparent, its last row and column are cut off, and it has the orientation 2."""
    path = HEIC_FILES / "alpha.heic"
    assert decoding.header(path).size == decoding.pixels(path).size == (95, 63)
    expected = np.dstack([COLORS, [[0, 255, 255]] * 2])[:, ::-1]
    np.testing.assert_allclose(middles(path), expected, atol=4)


def test_a_heic_photo_in_pq_is_tone_mapped():
    """It has 10 bits, sRGB's primaries and the orientation 4. White is 203 nits, and yellow is above the knee."""
    shown = middles(HEIC_FILES / "pq.heic")[::-1]
    np.testing.assert_allclose(shown.reshape(6, 3)[[0, 1, 2, 4, 5]], COLORS.reshape(6, 3)[[0, 1, 2, 4, 5]], atol=5)


@pytest.mark.parametrize("size", [30, 200, len(HEIC) - 100])
def test_a_heic_photo_that_is_cut_short_is_named(tmp_path, size):
    (tmp_path / "a.heic").write_bytes(HEIC[:size])
    with pytest.raises(ValueError, match=r"a\.heic: cannot read the photo: it is damaged or cut short"):
        decoding.pixels(tmp_path / "a.heic")

import os

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import procrustes
from scipy.spatial.transform import Rotation

from jaxgs.io import reconstruct
from jaxgs.io.captures import colmap_inputs, colmap_library, decoding, reconstruction, wide
from jaxgs.train.data.frames import position
from tests.io.captures import load_with_notes, noise, save


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize("place", [".", "images", "input"])
def test_each_photo_is_listed_once(tmp_path, place):
    touch(tmp_path / place, "a.HEIC", "a.JPG", "b.heic", "c.webp", "._c.webp", ".thumbnails/c.png")
    touch(tmp_path, "masks/a.png", f"{place}/c_mask.png", f"{place}/a.JPG.mask.png")
    assert reconstruction._list_photos(tmp_path) == (tmp_path / place, ["a.JPG", "b.heic", "c.webp"])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["left/a.png", "right/a.png"], "2 of its folders hold photos"),
        (["a.png", "b.png", os.fsdecode(b"\xe9.png")], r"names in UTF-8: rename b'\\xe9.png'"),
    ],
)
def test_photos_that_cannot_be_listed_are_named(tmp_path, names, message):
    touch(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        reconstruct(tmp_path)


def test_a_copy_for_colmap_keeps_the_focal_length_and_is_not_turned(tmp_path):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker", 0x8769: {0xA405: 26}})
    save(tmp_path / "a.webp", noise(0), exif=exif)
    colmap_inputs.copy_as_jpeg(tmp_path / "a.webp", tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as copy:
        kept = copy.getexif()
        assert (copy.size, kept.get(0x0112), kept[0x010F], kept.get_ifd(0x8769)) == (
            (32, 24),
            None,
            "Maker",
            {0xA405: 26},
        )


TEXTURE = gaussian_filter(np.random.default_rng(0).normal(size=(120, 120, 120)), 1.2, mode="wrap")
PINHOLE = np.stack([*np.meshgrid(np.arange(320) - 159.7, np.arange(240) - 119.7), np.full((240, 320), 250)], axis=2)


def stone(places):
    """The greys of a solid texture."""
    grey = map_coordinates(TEXTURE, np.moveaxis(places, -1, 0), order=1, mode="grid-wrap") / TEXTURE.std()
    return np.clip(128 + 55 * grey, 0, 255).astype(np.uint8)


def room(eye, rays, grain=35):
    """What the rays see inside a box that is carved out of the texture."""
    return stone(grain * (eye + rays * ((np.sign(rays) * (1, 0.8, 2.2) - eye) / rays).min(axis=2, keepdims=True)))


def panorama(eye, heading):
    down, around = (np.indices((256, 512)) + 0.5) * np.pi / 256 - [[[np.pi / 2]], [[np.pi - heading]]]
    return room(eye, np.stack([np.cos(down) * np.sin(around), np.sin(down), np.cos(down) * np.cos(around)], axis=2), 14)


def turntable(angle, grain=30, distance=2.8):
    """A ball turns before a fixed camera and wall. Returns the photo, the mask, and the eye in the ball's frame."""
    rays, eye = PINHOLE * [1, 1, distance / 2.8], np.array([0, 0, -distance])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    squared = (rays @ eye) ** 2 - eye @ eye + 1
    hits = eye + rays * (-rays @ eye - np.sqrt(abs(squared)))[..., None]
    turn = Rotation.from_rotvec(angle * np.array([0, 0.9, 0.4])).as_matrix()
    return np.where(squared > 0, stone(grain * hits @ turn), stone(PINHOLE / 3)), squared > 0, eye @ turn


def posed_views(folder, eyes):
    """The views, whose cameras must be at `eyes` up to a similarity."""
    views = load_with_notes(folder, masks=False)[0].views
    assert procrustes(eyes, [position(view.camera) for view in views])[2] ** 0.5 < 0.05
    return views


EYES = np.array([[-0.4, 0.1, 0], [-0.1, -0.1, 0], [0.1, 0.1, 0.1], [0.4, -0.1, 0]])


@pytest.mark.slow
def test_photos_that_colmap_cannot_decode_are_posed_under_their_own_names(tmp_path):
    names = ["a.webp", "b b.webp", "c.tif", "d.png"]
    for name, eye in zip(names, EYES, strict=True):
        save(tmp_path / "photos" / name, room(eye, PINHOLE), lossless=True)
    reconstruct(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["photos", "sparse"]
    views = load_with_notes(tmp_path)[0].views
    assert [view.name for view in views] == names
    found, true = (
        np.linalg.norm(at[1:] - at[0], axis=1) for at in (np.array([position(v.camera) for v in views]), EYES)
    )
    np.testing.assert_allclose(found / found[-1], true / true[-1], atol=0.05)


def test_a_panorama_with_a_bare_seam_is_known_by_its_tag(tmp_path):
    Image.new("RGB", (64, 32)).save(
        tmp_path / "a.jpg", xmp=b'<rdf:Description GPano:ProjectionType="equirectangular"/>'
    )
    assert wide.looks_like_panorama(decoding.pixels(tmp_path / "a.jpg", color_profiles=False))


def test_a_panorama_is_told_from_a_photo_of_its_shape():
    whole = panorama(EYES[0], 1)
    backdrop = np.uint8(200 - np.hypot(*np.indices((256, 512)) - [[[127.5]], [[255.5]]]) / 4)  # with darker corners
    pictures = [whole, whole[20:], room(EYES[0], PINHOLE)[:160], backdrop, backdrop + noise(0, 512, 256)[..., 0] // 32]
    assert [wide.looks_like_panorama(Image.fromarray(each)) for each in pictures] == [True] + [False] * 4


@pytest.mark.slow
def test_panoramas_are_posed_as_panoramas(tmp_path):
    for index, eye in enumerate(EYES):
        save(tmp_path / f"{index}.png", panorama(eye, 2 * index))
    reconstruct(tmp_path)
    assert {view.camera.model for view in posed_views(tmp_path, EYES)} == {"equirect"}


@pytest.mark.slow
def test_a_turntable_is_posed_by_what_its_masks_leave(tmp_path):
    photos, masks, eyes = zip(*map(turntable, 0.25 * np.arange(5)), strict=True)
    for index, (photo, mask) in enumerate(zip(photos, masks, strict=True)):
        if index:
            save(tmp_path / f"images/{index}.png", photo)
            save(tmp_path / f"masks/{index}.png", ~mask)
        else:
            save(tmp_path / "images/0.png", np.dstack([photo, np.uint8(255) * mask]))
    model = colmap_library.library().Reconstruction(reconstruct(tmp_path, invert_masks=True))
    posed_views(tmp_path, eyes)
    x, y = np.array([point.xy for image in model.images.values() for point in image.points2D], int).T
    assert len(x) > 500 and masks[0][y, x].all()


@pytest.mark.slow
def test_a_plain_object_that_leaves_few_features_is_posed_too(tmp_path):
    photos, masks, eyes = zip(*(turntable(0.3 * index, grain=17, distance=6) for index in range(6)), strict=True)
    for index, (photo, mask) in enumerate(zip(photos, masks, strict=True)):
        save(tmp_path / f"images/{index}.png", photo)
        save(tmp_path / f"masks/{index}.png", mask)
    reconstruct(tmp_path)
    posed_views(tmp_path, eyes)


def test_each_photo_gets_a_mask_and_a_hidden_one_is_left_out(tmp_path):
    names, half = ["a/0.png", "1.png", "2.png"], np.indices((24, 32))[1] < 16
    for name in names:
        save(tmp_path / name, noise(0))
    (work := tmp_path / "work").mkdir()
    inputs = colmap_inputs.prepare(tmp_path, names, [half, None, half & False], work, print)
    assert list(inputs.originals.values()) == names[:2]
    masks = [np.array(Image.open(inputs.masks / f"{name}.png")) for name in inputs.groups[0].names]
    np.testing.assert_array_equal(masks, [np.full((24, 32), 255), 255 * half])


def test_masks_that_hide_everything_are_named_as_the_cause(tmp_path):
    for index in range(3):
        save(tmp_path / f"images/{index}.png", noise(index))
        save(tmp_path / f"masks/{index}.png", np.zeros((24, 32), bool))
    with pytest.raises(ValueError, match="masks or transparency hide all of 3 of its 3"):
        reconstruct(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", "masks"]

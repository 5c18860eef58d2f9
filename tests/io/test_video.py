"""A video's frames are what a player shows."""

import colorsys
import itertools
import shutil
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from jaxgs.io import FormatWarning, reconstruct
from jaxgs.io.captures import packed
from tests.io.captures import noise

pytestmark = pytest.mark.filterwarnings("error::jaxgs.io.FormatWarning")

COLORS = np.array([[160, 60, 40], [50, 140, 70], [60, 60, 170], [30] * 3, [120] * 3, [255] * 3])
LIGHT = np.where(COLORS <= 10, COLORS / 255 / 12.92, ((COLORS / 255 + 0.055) / 1.055) ** 2.4)
# From linear sRGB, as ITU-R BT.2087 and SMPTE EG 432-1 give them.
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
BLOCKS = np.kron(noise(0, 4, 3), np.ones((16, 16, 1), np.uint8))


def film(path, frames, codec="libx264", prepare=lambda stream: None, seconds_of_sound=0, **options):
    frames = [each if isinstance(each, av.VideoFrame) else av.VideoFrame.from_ndarray(each.copy()) for each in frames]
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 30, {"g": "10"}, width=frames[0].width, height=frames[0].height)
        prepare(stream)
        sound = container.add_stream("aac", 8000, layout="mono") if seconds_of_sound else None
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds_of_sound), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
    return path


def frames_of(path):
    """By their numbers."""
    files = sorted(packed.unpacked(path).glob("images/*"))
    return {int(file.stem): np.array(Image.open(file), int) for file in files}


def colors_shown(tmp_path, signal, primaries, transfer):
    """Films patches of this R'G'B' signal in 10 bits, with BT.2020's matrix, and returns their colours in a frame."""
    luma = signal @ [0.2627, 0.6780, 0.0593]
    planes = [64 + 876 * luma, 512 + 896 * (signal[:, 2] - luma) / 1.8814, 512 + 896 * (signal[:, 0] - luma) / 1.4746]
    frame = av.VideoFrame(32 * len(signal), 16, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(np.tile(np.rint(values).astype("<u2").repeat(32), 16))

    def prepare(stream):
        codec = stream.codec_context
        codec.pix_fmt, codec.colorspace, codec.color_range = "yuv444p10le", 9, 1
        codec.color_primaries, codec.color_trc = primaries, transfer

    return frames_of(film(tmp_path / "a.mkv", [frame], "ffv1", prepare))[0][8, 16::32]


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    luminance = nits @ [0.2627, 0.6780, 0.0593] / 1000
    scene = nits / 1000 / luminance[:, None] ** (1 / 6)
    return np.where(scene < 1 / 12, (3 * scene) ** 0.5, 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize(("transfer", "encode"), [(16, pq), (18, hlg)])
def test_hdr_keeps_its_midtones_and_tells_its_highlights_apart(tmp_path, transfer, encode):
    light = np.r_[LIGHT, [[2] * 3, [4] * 3], 8 * LIGHT[:1]]
    shown = colors_shown(tmp_path, encode(203 * light @ TO_BT2020.T), 9, transfer)
    np.testing.assert_allclose(shown[:5], COLORS[:5], atol=3)
    white, brighter, brightest = shown[5:8, 0]
    assert 215 < white < brighter - 3 < brightest - 6
    assert colorsys.rgb_to_hsv(*shown[8])[:2] == pytest.approx(colorsys.rgb_to_hsv(*COLORS[0])[:2], abs=0.03)


@pytest.mark.parametrize(("primaries", "matrix"), [(1, np.eye(3)), (9, TO_BT2020), (12, TO_P3)])
def test_sdr_in_any_primaries_becomes_srgb(tmp_path, primaries, matrix):
    signal = 1.055 * (LIGHT @ matrix.T) ** (1 / 2.4) - 0.055
    np.testing.assert_allclose(colors_shown(tmp_path, signal, primaries, 13), COLORS, atol=3)


def assert_shows(path, picture):
    (frame,) = frames_of(path).values()
    assert frame.shape == picture.shape and np.median(abs(frame - picture)) < 4


@pytest.mark.parametrize(("degrees", "hflip", "vflip"), [*itertools.product((0, 90, 180, -90), *[(False, True)] * 2)])
def test_every_display_matrix_is_applied(tmp_path, degrees, hflip, vflip):
    film(tmp_path / "a.mp4", [BLOCKS], prepare=lambda stream: stream.set_display_rotation(degrees, hflip, vflip))
    assert_shows(tmp_path / "a.mp4", np.rot90(BLOCKS, degrees // 90)[:: -1 if vflip else 1, :: -1 if hflip else 1])


def test_an_odd_angle_adds_no_blank_corners(tmp_path):
    film(tmp_path / "a.mp4", [BLOCKS], prepare=lambda stream: stream.set_display_rotation(70))
    assert_shows(tmp_path / "a.mp4", np.rot90(BLOCKS))


@pytest.mark.parametrize(("aspect", "axis"), [(Fraction(2), 1), (Fraction(1, 2), 0)])
def test_pixels_are_made_square_before_the_frame_is_turned(tmp_path, aspect, axis):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = aspect
        stream.set_display_rotation(90)

    assert_shows(film(tmp_path / "a.mov", [BLOCKS], prepare=prepare), np.rot90(BLOCKS.repeat(2, axis)))


def test_an_interlaced_frame_shows_one_moment(tmp_path):
    def prepare(stream):
        stream.codec_context.options = {"x264-params": "tff=1:qp=1"}

    woven = np.zeros((48, 64, 3), np.uint8)
    woven[::2] = 200
    assert_shows(film(tmp_path / "a.mkv", [woven], prepare=prepare), np.full_like(woven, 200))


WALL = np.kron(noise(1, 48, 12), np.ones((4, 4, 1), np.uint8))
PAN = [WALL[:, 2 * number :][:, :64] for number in range(60)]
CONTAINERS = {"a.mp4": {"movflags": "faststart"}, "a.mkv": {}, "a.avi": {}}


def packets_of(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def assert_are_whole(frames):
    for number, frame in frames.items():
        nearby = PAN[max(number - 4, 0) : number + 5]  # lost frames shift the numbers
        assert min(abs(frame - picture).mean(axis=(1, 2)).max() for picture in nearby) < 45, number


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("into_frame", [0, 0.5])
def test_a_video_that_is_cut_short_gives_what_it_has_with_a_note(tmp_path, name, into_frame):
    path = film(tmp_path / name, PAN, **CONTAINERS[name])
    start, size = packets_of(path)[30]
    path.write_bytes(path.read_bytes()[: start + int(into_frame * size)])
    with pytest.warns(FormatWarning, match=rf"{name}: it is cut short, and ends after 1\.\d of its 2\.\d seconds"):
        frames = frames_of(path)
    with pytest.warns(FormatWarning, match="it is cut short"):  # also when its frames are already there
        packed.unpacked(path)
    assert len(frames) >= 6 and max(frames) < 30
    assert_are_whole(frames)


@pytest.mark.parametrize("name", [*CONTAINERS, "a.mts", "a.3gp"])
@pytest.mark.parametrize("seconds_of_sound", [0, 3])
def test_a_whole_video_gets_no_note_even_if_its_sound_is_longer(tmp_path, name, seconds_of_sound):
    assert len(frames_of(film(tmp_path / name, PAN, seconds_of_sound=seconds_of_sound))) == 15


def test_a_cut_video_that_has_lost_its_index_is_refused(tmp_path):
    path = film(tmp_path / "a.mp4", PAN)
    path.write_bytes(path.read_bytes()[: packets_of(path)[30][0]])
    with pytest.raises(ValueError, match=r"a\.mp4: cannot read the video: it is cut short"):
        frames_of(path)


def test_frames_that_damage_has_spoiled_are_not_chosen(tmp_path):
    path = film(tmp_path / "a.mp4", PAN)
    (start, size), data = packets_of(path)[20], bytearray(path.read_bytes())
    data[start + size // 2 : start + size] = bytes(size - size // 2)
    path.write_bytes(data)
    with pytest.warns(FormatWarning, match="it is damaged"):
        frames = frames_of(path)
    assert max(frames) > 50 and not set(frames) & set(range(20, 30))
    assert_are_whole(frames)


def test_a_video_in_a_zip_is_used_and_one_in_a_folder_is_pointed_out(tmp_path):
    (folder := tmp_path / "walk").mkdir()
    film(folder / "a.mp4", [BLOCKS])
    (folder / "README.txt").touch()
    assert_shows(Path(shutil.make_archive(folder, "zip", folder)), BLOCKS)
    with pytest.raises(ValueError, match=r"give its own path: .*a\.mp4"):
        reconstruct(folder)
    (folder / "a.mp4").write_bytes(b"")
    with pytest.raises(ValueError, match=r"a\.mp4: cannot read the video: the file is empty"):
        frames_of(folder / "a.mp4")


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = film(tmp_path / "a.mp4", [BLOCKS])
    path.write_bytes(path.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert_shows(path, BLOCKS)


def test_frames_that_are_already_unpacked_stay_as_a_run_knows_them(tmp_path):
    path = film(tmp_path / "a.mp4", [BLOCKS])
    Image.new("RGB", (8, 8)).save(packed.unpacked(path) / "images/000000.jpg")
    assert frames_of(path)[0].shape == (8, 8, 3)

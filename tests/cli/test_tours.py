"""Commands on a scene that has cameras."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs import cli, train
from jaxgs.cli import scenes
from jaxgs.io import Dataset, NamedCamera, View, load_cameras, pictures, save_cameras
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.io.scenes.formats import WRITABLE
from tests.scene.rigs import CENTRE, UP, ball, camera, is_upright, places

SIZE = " --size 48 36"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    jaxgs.save("run/scene.ply", ball())
    save_cameras("run/cameras.json", [NamedCamera(str(each), camera(each)) for each in range(0, 121, 30)])


def run(line):
    assert cli.main(line.split()) == 0


def picture(line):
    run(f"render {line} -o out.png{SIZE}")
    return np.asarray(Image.open("out.png"), float)


def test_the_default_picture_is_the_central_view_wherever_the_cameras_lie():
    wanted = pictures.to_uint8(jaxgs.render(ball(), camera(60)).image)
    for number in (7000, 30000):
        Path(f"model/point_cloud/iteration_{number}").mkdir(parents=True)
        jaxgs.save(f"model/point_cloud/iteration_{number}/point_cloud.ply", ball()[: number // 100])
    shutil.copy("run/cameras.json", "model")
    shutil.copy("run/scene.ply", "alone.ply")
    run("convert run converted.ply")
    for line in ("run", "run/scene.ply", "model", "converted.ply", "alone.ply --cameras run/cameras.json"):
        np.testing.assert_allclose(picture(line), wanted, atol=1)


def test_up_from_the_option_comes_before_the_files():
    jaxgs.save("alone.ply", ball(), up=UP)
    assert is_upright(picture("alone.ply"))
    assert is_upright(picture("alone.ply --up=" + ",".join(map(str, -UP)))[::-1])
    assert not is_upright(picture("alone.ply --up -y"))


@pytest.mark.parametrize(("path", "name"), [("cameras", "a.mp4"), ("orbit", "a.webm")])
def test_a_video_with_depth(path, name):
    run(f"render run --path {path} --frames 6 --fps 12 -o {name} --depth depth/%02d.npy{SIZE}")
    with av.open(name) as video:
        assert video.streams.video[0].average_rate == 12
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert len(frames) == 6 and all(map(is_upright, frames))
    np.testing.assert_allclose(
        [np.load(f"depth/0{number}.npy")[15:21, 21:27].min() for number in range(6)], 3, atol=0.2
    )


def test_a_nerfstudio_path_to_numbered_frames():
    poses = [np.linalg.inv(camera(azimuth).viewmat) * (1, -1, -1, 1) for azimuth in (200, 250)]
    frames = [{"camera_to_world": pose.ravel().tolist(), "fov": np.degrees(2 * np.arctan(18 / 50))} for pose in poses]
    Path("path.json").write_text(json.dumps({"render_width": 48, "render_height": 36, "camera_path": frames}))
    run("render run --path path.json -o frames/%04d.png --depth depth.gif")
    wanted = pictures.to_uint8(jaxgs.render(ball(), camera(250)).image)
    np.testing.assert_allclose(np.asarray(Image.open("frames/0001.png"), float), wanted, atol=1)
    with Image.open("depth.gif") as animation:
        assert animation.n_frames == 2


def test_clean_says_what_each_step_removed_and_takes_the_cameras_along(capsys):
    before = picture("run")
    run("clean run -o run/small.ply --crop -9 -9 -9 9 9 9 --keep 0.5 --no-refit --sh-degree 0 --level")
    said = capsys.readouterr().out
    for line in (
        "Crop: removed 0 of 300",
        "Floaters: removed 0",
        "5 cameras of run/cameras.json: removed 150 of 300",
        "Colour",
        "Level",
    ):
        assert line in said
    levelled = load_with_settings("run/small.ply")
    assert levelled.up.tolist() == [0, -1, 0] and abs(np.median(levelled.gaussians.means[:, 1]) + CENTRE @ UP) < 0.3
    assert is_upright(picture("run/small.ply"))
    run("clean run -o run/small.ply --level --ignore-cameras")
    picture("run/small.ply")
    assert "by the cameras" not in capsys.readouterr().out.splitlines()[-1]
    run("clean run -o run/small.ply")  # the turned cameras no longer fit
    assert abs(picture("run/small.ply") - before).mean() < 1


def test_another_scenes_cameras_are_not_used(capsys):
    jaxgs.save("run/other.ply", ball().transform(translation=np.float32(100 * UP)), up=UP)
    assert is_upright(picture("run/other.ply"))
    assert "none of its cameras sees" in capsys.readouterr().err
    Path("run/cameras.json").write_text('{"cameras": []}')
    assert is_upright(picture("run/other.ply"))
    assert "not in the 3DGS code's format" in capsys.readouterr().err


@pytest.mark.parametrize("trained", ["scene.ply", "first.ply"])
def test_clean_keeps_another_scene_whole_though_the_folders_cameras_see_it(capsys, trained):
    Path("run/scene.ply").rename(f"run/{trained}")
    other = ball().transform(scale=0.5, translation=np.float32(CENTRE / 2))  # its far side is hidden from them
    jaxgs.save("run/other.ply", other)
    run("convert run/other.ply copy.ply")
    for name in ("run/other.ply", "copy.ply"):
        run(f"clean {name} -o cleaned.ply")
        assert jaxgs.load("cleaned.ply").count == other.count
    said = capsys.readouterr()
    assert f"those of run/{trained}" in said.err and "Pruning over" not in said.out


@pytest.mark.parametrize("trained", ["scene.ply", "first.ply"])
def test_an_edited_copy_keeps_the_folders_cameras(trained):
    Path("run/scene.ply").rename(f"run/{trained}")
    jaxgs.save("run/edited.spz", ball()[:100])
    Path("run/mesh.ply").write_text("no scene")
    for name in (trained, "edited.spz"):
        assert len(scenes.open_scene(Path("run", name), None).views) == 5


@pytest.mark.parametrize(("name", "hidden"), [("scene.ply", 600), ("wider.ply", 100)])
def test_clean_refuses_cameras_that_miss_much_of_a_scene_unless_they_are_named(capsys, name, hidden):
    Path("run/scene.ply").unlink()
    above = ball(hidden).transform(translation=np.float32(100 * UP))
    jaxgs.save(f"run/{name}", jaxgs.Gaussians.concatenate([ball(), above]))
    assert cli.main(f"clean run/{name} -o a.ply".split()) == 1
    assert f"cameras see only {300 / (300 + hidden):.0%}" in capsys.readouterr().err
    run(f"clean run/{name} -o a.ply --cameras run/cameras.json --crop -50 -50 -50 50 50 50")


@pytest.mark.parametrize("extension", WRITABLE)
def test_up_survives_levelling_and_converting(extension):
    jaxgs.save("alone.ply", ball(), up=UP)
    run(f"clean alone.ply -o level{extension} --level")
    run(f"convert alone.ply tilted{extension}")
    for name, up in [("level", [0, -1, 0]), ("tilted", UP)]:
        run(f"convert {name}{extension} {name}-again.ply")
        np.testing.assert_allclose(load_with_settings(f"{name}-again.ply").up, up, atol=1e-5)
    run(f"clean run -o level{extension} --ignore-cameras")  # a scene that records none takes its place
    assert load_with_settings(f"level{extension}").up is None


def write_data(origin):
    """The run's cameras and their photos, in coordinates that have `origin` added."""
    frames = []
    for azimuth in range(0, 121, 30):
        Image.fromarray(pictures.to_uint8(jaxgs.render(ball(), camera(azimuth)).image)).save(f"{azimuth}.png")
        pose = np.linalg.inv(camera(azimuth).viewmat) * (1, -1, -1, 1)
        pose[:3, 3] += origin
        frames.append({"file_path": str(azimuth), "transform_matrix": pose.tolist()})
    Path("transforms.json").write_text(json.dumps({"fl_x": 50, "frames": frames}))
    Path("run/scene.origin.json").write_text(json.dumps({"origin": origin}))


@pytest.mark.parametrize("path", ["transforms.json", "run/cameras.json"])
def test_the_datas_cameras_are_a_path_also_after_levelling(path):
    write_data([500_000, 5_400_000, 300])
    run("clean run -o level.ply --level")
    for scene in ("run", "level.ply"):
        run(f"render {scene} --path {path} -o frames/%d.png")
        np.testing.assert_allclose(np.asarray(Image.open("frames/3.png"), float), Image.open("90.png"), atol=2)


@pytest.mark.slow
def test_eval_turns_a_levelled_scene_back(capsys):
    write_data([500_000, 5_400_000, 300])
    run("clean run -o level.ply --level")
    run("eval level.ply transforms.json -o scores.json")
    assert json.loads(Path("scores.json").read_text())["psnr"] > 45


def test_a_sog_scenes_textures_are_inputs(capsys):
    jaxgs.save("a.sog", ball())
    shutil.unpack_archive("a.sog", "sog", "zip")
    for _ in range(2):
        run(f"render sog -o sog/preview.webp{SIZE}")
    for scene in ("sog", "sog/meta.json"):
        assert cli.main(f"render {scene} -o sog/means_l.webp --overwrite".split()) == 1
        assert "this is an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("render run --path cameras --ignore-cameras -o a.mp4", "needs the scene's cameras"),
        ("render run --path cameras --zoom 2 -o a.mp4", "--zoom has no effect with --path cameras"),
        ("render run --frames 5", "--frames has no effect without --path"),
        ("render run -o a.mp4", "a video needs --path"),
        ("render run --path orbit -o a.mp4 --size 47 36", "an even width and height"),
        ("render run --path orbit -o a.mp4 --depth a.npy", "a name such as %04d.npy"),
        ("render run -o a.png --depth a.png", "need different names"),
        ("render run --path gone.json -o a.mp4", "--path must be cameras, orbit or a file"),
        ("render run --cameras run/scene.ply", "run/scene.ply: it is truncated or no JSON"),
        ("render run --up 0,0,0", "--up must be an axis"),
        ("clean run -o a.ply --crop 0 0 0 1 1 1", "the crop box holds none"),
        ("clean run -o a.ply --keep 0.5 --ignore-cameras", "--keep needs the scene's cameras"),
        ("clean run -o run/scene.ply --overwrite", "this is an input of the command"),
    ],
)
def test_errors_take_one_line_and_leave_no_file(capsys, line, message):
    assert cli.main(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error and [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.slow
def test_a_run_keeps_its_cameras_and_the_up_of_photos_that_are_stored_sideways():
    exif, views = Image.Exif(), []
    exif[0x0112] = 6  # to be turned clockwise
    for azimuth in range(0, 360, 45):
        sideways = camera(azimuth, roll=-90)
        views.append(View(f"{azimuth}.png", sideways, pictures.to_uint8(jaxgs.render(ball(), sideways).image)))
        Image.fromarray(views[-1].photo).save(views[-1].name, exif=exif)
    Path("new").mkdir()
    Path("new/cameras.json").write_text("mine")
    dataset = Dataset(tuple(views), np.float64(ball().means), files=tuple(Path(view.name) for view in views))
    training = train.Run(dataset, "new", steps=1, sh_degree=0, test_every=0)
    training.train()
    training.finish()
    assert Path("new/cameras.json").read_text() == "mine"
    kept = load_cameras("new/scene.ply.cameras.json")
    assert kept[1].name == "45.png" and kept[1].photo.samefile("45.png")
    np.testing.assert_allclose(places([view.camera for view in kept])[2], 4)
    np.testing.assert_allclose(kept[1].camera.viewmat, views[1].camera.viewmat, atol=1e-9)
    np.testing.assert_allclose(load_with_settings("new/scene.ply").up, UP, atol=1e-3)

"""Training surfels and through wide lenses, and meshes of the result."""

import json

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import jaxgs
from benchmarks import shapes
from jaxgs import cli, editing, train
from jaxgs.io import Dataset, View, load_cameras, pictures
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.scene.viewpoints import subject_distances
from jaxgs.train.data import start
from tests.splatting.scenes import assert_close, odd_camera, random_gaussians
from tests.splatting.test_lenses import directions, panorama


def ball(count=2000):
    """Surfels on the unit sphere, red above and blue below, and 14 cameras around it."""
    height, turn = np.linspace(-1, 1, count + 2)[1:-1], 2.39996 * np.arange(count)
    means = np.c_[np.sqrt(1 - height**2) * np.cos(turn), height, np.sqrt(1 - height**2) * np.sin(turn)]
    quats = np.c_[1 + means[:, 2], -means[:, 1], means[:, 0], np.zeros(count)]
    fields = means, quats, np.full((count, 3), 0.05), np.full(count, 0.99), np.eye(3)[np.where(height < 0, 0, 2)]
    eyes = np.r_[3 * np.eye(3), -3 * np.eye(3), 3.4 * np.indices((2, 2, 2)).reshape(3, 8).T - 1.7] + 0.01
    cameras = [jaxgs.Camera.look_at(eye, [0, 0, 0], [0, -1, 0], width=96, height=96) for eye in eyes]
    return jaxgs.Gaussians.from_activated(*map(np.float32, fields)).replace(primitive="surfel"), cameras


def test_the_mesh_of_a_ball_is_closed_faces_outwards_and_has_its_colours():
    mesh = editing.extract_mesh(*ball(), resolution=40)
    assert abs(np.linalg.norm(mesh.vertices, axis=1) - 1).mean() < 0.01
    solid = trimesh.Trimesh(mesh.vertices, mesh.faces)
    assert solid.is_watertight and solid.volume == pytest.approx(4 / 3 * np.pi, rel=0.03)
    assert (mesh.colors[mesh.vertices[:, 1] < -0.2, 0] > 240).all() and (
        mesh.colors[mesh.vertices[:, 1] > 0.2, 2] > 240
    ).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": 5000}, "a resolution of 5000 gives a grid of .* the limit is"),
        ({"box": [[5, 5, 5], [6, 6, 6]], "resolution": 8}, "see no surface between"),
        ({"box": [[0, 0, 0], [1, 0, 1]]}, "box must be two finite corners"),
    ],
)
def test_a_mesh_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        editing.extract_mesh(*ball(), **options)


def test_a_panorama_sees_what_lies_beside_it():
    viewmat = np.r_[np.c_[np.eye(3), [5, 0, -1]], [[0, 0, 0, 1]]]
    assert 4 < subject_distances(ball()[0], [panorama(64, viewmat)])[0] < 6


def test_pruning_keeps_every_surfel_that_shows():
    scene, cameras = ball()
    cameras = [cameras[0].replace(width=40)]
    pruned = editing.prune(scene, cameras)
    first, second = (jaxgs.render(each, cameras[0], primitive="surfel").image for each in (scene, pruned))
    assert pruned.count < 0.7 * scene.count and abs(first - second).max() < 0.02


def test_discs_keep_a_gaussians_shape_and_round_ones_face_the_camera():
    scene, camera = random_gaussians(), odd_camera()
    scene.log_scales[:20] = -2
    discs = start.as_discs(scene, [View("a", camera, np.zeros((1, 1, 3), np.uint8))])
    assert_close(*(jaxgs.render(each, camera, primitive="gaussian").image for each in (discs, scene)))
    assert discs.primitive == "surfel" and (discs.log_scales.min(axis=1) == discs.log_scales[:, 2]).all()
    normals = Rotation.from_quat(np.roll(discs.quats[:20], -1, axis=1)).as_matrix()[:, :, 2]
    np.testing.assert_allclose(np.cross(normals, scene.means[:20] - np.asarray(camera.position)[None]), 0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.optimized
def test_surfels_learn_a_known_ring_and_every_command_knows_them(tmp_path, capsys):
    dataset, folder = shapes.dataset(32, 112), tmp_path / "run"
    run = train.Run(dataset, folder, steps=800, primitive="surfel", sh_degree=0, max_gaussians=5000)
    run.train(checkpoint_every=800)
    assert run.finish()["psnr"] > 25
    scene = load_with_settings(folder / "scene.ply").gaussians
    assert shapes.normal_error(scene, dataset.split()[1].views, "surfel") < 10

    for name in ("mesh.ply", "mesh.glb"):
        assert cli.main(["mesh", str(folder), "-o", str(tmp_path / name), "--resolution", "96"]) == 0
    mesh, turned = (trimesh.load_mesh(tmp_path / name) for name in ("mesh.ply", "mesh.glb"))
    assert abs(shapes.distance(mesh.vertices)).mean() < 0.01 * shapes.SIZE
    assert mesh.area == pytest.approx(4 * np.pi**2 * shapes.MAJOR * shapes.MINOR, rel=0.15)
    assert abs(mesh.visual.vertex_colors[:, :3] / 255 - shapes.color(mesh.vertices)).mean() < 0.08
    np.testing.assert_allclose(np.ptp(turned.vertices[:, 1]), 2 * shapes.MINOR, rtol=0.15)

    assert cli.main(["convert", str(folder), str(tmp_path / "copy.ply")]) == 0
    assert load_with_settings(tmp_path / "copy.ply").gaussians.primitive == "surfel"
    assert cli.main(["render", str(folder), "-o", str(tmp_path / "a.png"), "--antialias"]) == 0
    assert "drawn as plain Gaussians" in capsys.readouterr().err
    assert cli.main(["mesh", str(folder), "-o", str(folder / "scene.ply")]) == 1
    assert "an input of the command" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("model", ["fisheye", "equirect"])
def test_a_room_is_learnt_through_a_wide_lens(tmp_path, model):
    points = np.float32(3 * directions(1500))
    fields = points, np.ones((1500, 4)), np.full((1500, 3), 0.2), np.full(1500, 0.9), shapes.color(points / 5)
    room, random, views = jaxgs.Gaussians.from_activated(*map(np.float32, fields)), np.random.default_rng(0), []
    for index, turn in enumerate(Rotation.random(24, rng=random).as_matrix()):
        camera = panorama(64, np.r_[np.c_[turn, random.normal(0, 0.4, 3)], [[0, 0, 0, 1]]])
        if model == "fisheye":
            camera = camera.replace(
                K=np.float32([[24, 0, 32], [0, 24, 16], [0, 0, 1]]), model=model, distortion=np.float32([0.02])
            )
        views.append(View(f"{index:02}", camera, pictures.to_uint8(np.asarray(jaxgs.render(room, camera).image))))
    dataset = Dataset(tuple(views), np.float64(points[:600]))
    run = train.Run(dataset, tmp_path, steps=400, sh_degree=0, depth="points", refine_poses=model == "fisheye")
    run.train(checkpoint_every=400)
    assert run.finish()["psnr"] > 25
    assert {view.camera.model for view in load_cameras(tmp_path / "cameras.json")} == {model}
    assert cli.main(["render", str(tmp_path), "-o", str(tmp_path / "view.png")]) == 0
    assert json.loads((tmp_path / "run.json").read_text())["options"]["undistort"] is False
    with pytest.raises(ValueError, match="`primitive='surfel'` needs undistorted pinhole cameras"):
        train.Run(dataset, tmp_path / "other", primitive="surfel")

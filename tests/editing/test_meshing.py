"""Meshes through wide lenses, under masks, in slabs and far from the origin."""

import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree

import jaxgs
from jaxgs import cli, editing
from jaxgs.editing import fusion, meshing
from jaxgs.io import NamedCamera, save_cameras
from jaxgs.io.scenes.origins import read_origin, write_origin
from tests.train.test_surfaces import ball

SIDE = 96  # that of the cameras of `ball`
BOX = [[-1.2, -1.3, -1.1], [1.2, 1.3, 1.1]]


def discs():
    """The ball's surfels as flat Gaussians, and its cameras."""
    scene, cameras = ball()
    return scene.replace(log_scales=scene.log_scales.at[:, 2].set(-7)), cameras


def lens(focal):
    return np.float32([[focal, 0, SIDE / 2], [0, focal, SIDE / 2], [0, 0, 1]])


@pytest.mark.parametrize(
    ("fields", "primitive"),
    [
        ({"model": "fisheye", "K": lens(SIDE / np.pi)}, "gaussian"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ({"model": "fisheye", "K": lens(28), "distortion": np.float32([0.03])}, "gaussian"),
                ({"model": "equirect", "K": np.float32([[15.28, 0, 48], [0, 30.56, 48], [0, 0, 1]])}, "gaussian"),
                ({"K": lens(14)}, "gaussian"),
                ({"K": lens(14)}, "surfel"),
                ({"K": lens(14)}, "ray_gaussian"),
            ]
        ),
    ],
)
def test_a_round_room_is_meshed_through_a_wide_lens(fields, primitive):
    room, outside = discs()
    inside = [camera.retract(np.float32([0, 0, -2.7, 0, 0, 0])).replace(**fields) for camera in outside]
    mesh = editing.extract_mesh(room.replace(primitive=primitive), inside, resolution=40)
    assert abs(np.linalg.norm(mesh.vertices, axis=1) - 1).max() < 0.07
    assert KDTree(mesh.vertices).query(room.means)[0].max() < 0.07


def test_one_fisheye_meshes_the_ray_gaussians_behind_it_too():
    room, _ = discs()
    viewmat = np.eye(4, dtype=np.float32)
    viewmat[:3, 3] = [0.2, -0.1, 0.1]
    camera = jaxgs.Camera(viewmat, lens(SIDE / np.radians(300)), SIDE, SIDE, "fisheye")
    mesh = editing.extract_mesh(room.replace(primitive="ray_gaussian"), [camera], resolution=40)
    assert abs(np.linalg.norm(mesh.vertices, axis=1) - 1).max() < 0.07
    assert KDTree(mesh.vertices).query(room.means[room.means[:, 2] > -0.7])[0].max() < 0.07


def test_slabs_join_into_the_same_closed_mesh(monkeypatch):
    whole = editing.extract_mesh(*ball(), resolution=40, box=BOX)
    shapes, fuse = [], fusion.fuse
    monkeypatch.setattr(meshing, "_SLAB_VOXELS", 20_000)
    monkeypatch.setattr(fusion, "fuse", lambda *arguments: shapes.append(arguments[1]) or fuse(*arguments))
    joined = editing.extract_mesh(*ball(), resolution=40, box=BOX)
    assert len(shapes) == 3 and np.prod(shapes, axis=1).max() <= 20_000
    assert joined.faces.shape == whole.faces.shape and joined.vertices.shape == whole.vertices.shape
    assert KDTree(whole.vertices).query(joined.vertices)[0].max() < 1e-5
    solid = trimesh.Trimesh(joined.vertices, joined.faces, process=False)
    assert solid.is_watertight and solid.volume == pytest.approx(4 / 3 * np.pi, rel=0.03)


def test_a_lack_of_memory_names_the_resolution(monkeypatch):
    monkeypatch.setattr(fusion, "fuse", lambda *_: np.zeros(2**60, np.uint8))
    with pytest.raises(ValueError, match="too little memory for a mesh at a resolution of 40"):
        editing.extract_mesh(*ball(), resolution=40, box=BOX)


def test_a_scale_in_the_cameras_changes_no_mesh():
    scene, cameras = ball()
    scaled = [camera.replace(viewmat=np.diag(np.float32([20, 20, 20, 1])) @ camera.viewmat) for camera in cameras]
    got, wanted = (editing.extract_mesh(scene, each, resolution=40, box=BOX) for each in (scaled, cameras))
    assert KDTree(got.vertices).query(wanted.vertices)[0].mean() < 1e-4


@pytest.mark.parametrize(
    ("masks", "message"),
    [([None], "one entry for each of the 14 cameras"), ([np.ones((9, 9), bool)] * 14, r"masks\[0\] must have shape")],
)
def test_masks_that_do_not_fit_the_cameras_are_refused(masks, message):
    with pytest.raises(ValueError, match=message):
        editing.extract_mesh(*ball(), masks=masks)


@pytest.fixture
def masked(tmp_path):
    """A saved ball whose cameras' photos lie in a data set. Its masks, at twice the size, leave only where y < 0."""
    scene, cameras = ball()
    for folder in ("images", "masks"):
        (tmp_path / "data" / folder).mkdir(parents=True)
    frames, views = [], []
    for number, camera in enumerate(cameras):
        depth = jaxgs.render(scene, camera, geometry=True).median_depth
        mask = np.asarray(jaxgs.depth_to_points(depth, camera))[..., 1] < 0
        photo = tmp_path / f"data/images/{number}.png"
        Image.new("RGB", (2 * SIDE,) * 2).save(photo)
        Image.fromarray(mask).resize((2 * SIDE,) * 2).save(tmp_path / f"data/masks/{number}.png")
        frames.append({"file_path": f"images/{number}.png", "transform_matrix": np.eye(4).tolist()})
        views.append(NamedCamera(f"images/{number}.png", camera, photo))
    (tmp_path / "data/transforms.json").write_text(json.dumps({"camera_angle_x": 1, "frames": frames}))
    jaxgs.save(tmp_path / "scene.ply", scene)
    save_cameras(tmp_path / "cameras.json", views)
    return tmp_path


def run_mesh(folder, *options, name="mesh.ply"):
    arguments = ["mesh", folder / "scene.ply", "-o", folder / name, "--resolution", 40, "--crop", *np.ravel(BOX)]
    return cli.main([str(argument) for argument in (*arguments, *options)])


def heights(folder, *options):
    assert run_mesh(folder, *options) == 0
    vertices = trimesh.load_mesh(folder / "mesh.ply").vertices
    return vertices[:, 1].min(), vertices[:, 1].max()


def test_the_command_leaves_out_what_the_masks_of_the_photos_hide(masked, capsys):
    np.testing.assert_allclose(heights(masked), [-1, 0], atol=0.1)
    np.testing.assert_allclose(heights(masked, "--ignore-masks"), [-1, 1], atol=0.1)
    np.testing.assert_allclose(heights(masked, "--invert-masks"), [0, 1], atol=0.1)

    shutil.move(masked / "data", masked / "moved")
    np.testing.assert_allclose(heights(masked, "--data", masked / "moved"), [-1, 0], atol=0.1)
    assert not capsys.readouterr().err
    assert run_mesh(masked) == 0 and "any masks are not applied: --data names it" in capsys.readouterr().err
    assert run_mesh(masked, "--data", masked / "moved/masks") == 1
    assert "not this scene's data set" in capsys.readouterr().err


def test_a_mesh_keeps_the_origin_of_its_scene(masked):
    origin = np.array([500_000.0, 5_400_000.0, 300.0])
    write_origin(masked / "scene.ply", origin)
    for name in ("mesh.ply", "mesh.glb"):
        assert run_mesh(masked, "--ignore-masks", name=name) == 0
        np.testing.assert_array_equal(read_origin(masked / name), origin)
    placed = trimesh.load_mesh(masked / "mesh.ply").vertices + read_origin(masked / "mesh.ply")
    assert abs(np.linalg.norm(placed - origin, axis=1) - 1).max() < 0.05

    (masked / "mesh.glb").unlink()
    (masked / "scene.origin.json").unlink()
    assert run_mesh(masked, "--ignore-masks") == 0 and not read_origin(masked / "mesh.ply").any()

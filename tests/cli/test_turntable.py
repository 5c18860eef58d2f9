"""From photos of an object that turns before a still background, to a mesh of that object alone."""

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from scipy.spatial.transform import Rotation

import jaxgs
from jaxgs import cli
from jaxgs.io import load_cameras
from jaxgs.train.data.frames import position
from tests.io import captures

PHOTOS, WIDTH, HEIGHT, FOCAL = 20, 320, 240, 300
DISTANCE = 3.2  # from the camera to the middle of the ball, whose radius is 1


def write_turntable(folder):
    """Traces a marbled ball. The wall behind it has more features, and they all say that the camera stood still."""
    random = np.random.default_rng(0)
    marble = ndimage.gaussian_filter(random.normal(size=(3, 64, 64, 64)), (0, 1, 1, 1))
    wall = np.kron(random.integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3)), np.ones((8, 8, 1)))
    rows, columns = np.indices((HEIGHT, WIDTH)) + 0.5
    rays = np.dstack([columns - WIDTH / 2, rows - HEIGHT / 2, np.full(rows.shape, FOCAL)])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    nearest = DISTANCE * rays[..., 2]  # how far along its ray a pixel is nearest to the ball's middle
    half_chords_squared = 1 - DISTANCE**2 + nearest**2
    ball = half_chords_squared > 0
    surface = rays[ball] * (nearest[ball] - np.sqrt(half_chords_squared[ball]))[:, None] - [0, 0, DISTANCE]
    for index in range(PHOTOS):
        turned = Rotation.from_euler("xy", [-0.35, 2 * np.pi * index / PHOTOS]).apply(surface)
        photo = wall.copy()
        photo[ball] = np.stack(
            [128 + 450 * ndimage.map_coordinates(each, 31.5 * (turned.T + 1), order=1) for each in marble], 1
        )
        captures.save(folder / f"images/{index:02}.jpg", np.uint8(photo.clip(0, 255)), quality=95)
        captures.save(folder / f"masks/{index:02}_mask.png", ball)


@pytest.mark.slow
@pytest.mark.optimized
def test_a_turntable_with_masks_poses_trains_and_meshes_to_the_object_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_turntable(tmp_path / "data")
    options = "--remove-background --steps 700 --downscale 5 --sh-degree 0 --test-every 0 --max-gaussians 2500"
    assert cli.main(f"train data -o run {options}".split()) == 0
    assert cli.main(["mesh", "run", "-o", "mesh.ply", "--resolution", "48"]) == 0

    # Posing leaves the place and the scale open. The ball's middle is where the cameras' axes meet.
    cameras = [view.camera for view in load_cameras("run/cameras.json")]
    assert len(cameras) == PHOTOS
    eyes = np.array([position(camera) for camera in cameras])
    across = [np.eye(3) - np.outer(camera.viewmat[2, :3], camera.viewmat[2, :3]) for camera in cameras]
    middle = np.linalg.solve(np.sum(across, axis=0), np.einsum("vij,vj->i", across, eyes))
    radius = np.linalg.norm(eyes - middle, axis=1).mean() / DISTANCE
    mesh = trimesh.load("mesh.ply", process=False)
    radii = np.linalg.norm(mesh.vertices - middle, axis=1) / radius
    assert radii.max() < 1.1 and np.mean(abs(radii - 1) < 0.1) > 0.98
    assert mesh.area > 0.7 * 4 * np.pi * radius**2  # no camera sees the ball from below
    assert np.linalg.norm(np.asarray(jaxgs.load("run/scene.ply").means) - middle, axis=1).max() < 1.25 * radius

"""Photos of a furnished room through a 200° fisheye or a panorama, ray traced in NumPy with no code of jaxgs."""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

HALF_SIZE = np.array([3.0, 1.5, 2.5])  # of the room, whose middle is the origin
BALLS = np.array([[2.0, 0.9, 1.4, 0.6], [-2.1, 0.2, 1.2, 0.45], [-1.2, 1.0, -1.7, 0.5], [1.9, -0.5, -1.5, 0.4]])
HALF_FIELD = np.radians(100)
K1 = -0.02  # the fisheye's distortion
_SAMPLES = (0.25, 0.75)  # within a pixel, along each side


def ranges(origin, directions):
    """How far each unit ray goes from `origin` before it meets a wall or a ball."""
    with np.errstate(divide="ignore"):
        nearest = ((np.copysign(HALF_SIZE, directions) - origin) / directions).min(axis=-1)
    for *centre, radius in BALLS:
        along = directions @ (centre - origin)
        inside = along**2 - np.sum((centre - origin) ** 2) + radius**2
        entry = along - np.sqrt(np.maximum(inside, 0))
        nearest = np.where((inside > 0) & (entry > 0), np.minimum(nearest, entry), nearest)
    return nearest


def color(points):
    """Smooth waves of colour, over tiles with sharp edges."""
    waves = np.random.default_rng(0).normal(size=(3, 6)) * [1, 1, 1, 4, 4, 4]
    smooth = np.sin(np.float32(points @ waves)).reshape(*points.shape[:-1], 2, 3).sum(axis=-2)
    tiles = np.floor(points / 0.6 + 0.3).sum(axis=-1, keepdims=True) % 2
    return 0.4 + 0.15 * smooth + 0.2 * tiles


def fisheye_focal(side):
    """The focal length at which the image circle touches the sides of a square photo."""
    return side / 2 / (HALF_FIELD * (1 + K1 * HALF_FIELD**2))


def rays(model, side, across=0.5, down=0.5):
    """The unit rays through one place in each pixel, in the camera's frame, and which of them have light."""
    width = side if model == "fisheye" else 2 * side
    x, y = np.meshgrid(np.arange(width) + across - width / 2, np.arange(side) + down - side / 2)
    if model == "panorama":
        azimuth, elevation = np.pi * x / side, np.pi * y / side
        level = np.cos(elevation)
        return np.dstack([level * np.sin(azimuth), np.sin(elevation), level * np.cos(azimuth)]), np.ones(x.shape, bool)
    radius, table = np.hypot(x, y), np.linspace(0, np.pi, 10_000)
    angle = np.interp(radius / fisheye_focal(side), table * (1 + K1 * table**2), table)
    return np.dstack([np.sin(angle) * x / radius, np.sin(angle) * y / radius, np.cos(angle)]), angle < HALF_FIELD


def write(folder, views, side, model="fisheye", points=2000):
    """Writes a capture with a transforms.json: photos that look all ways, their ranges, and rough points."""
    (folder / "images").mkdir(parents=True)
    (folder / "depths").mkdir()
    random = np.random.default_rng(0)
    samples = [rays(model, side, across, down) for across in _SAMPLES for down in _SAMPLES]
    centres, _ = rays(model, side)
    frames, cloud = [], []
    for index, to_world in enumerate(Rotation.random(views, rng=random).as_matrix()):
        eye = random.uniform(-0.45, 0.45, 3) * HALF_SIZE
        photo = 0
        for local, is_lit in samples:
            directions = local @ to_world.T
            photo += color(eye + ranges(eye, directions)[..., None] * directions) * is_lit[..., None] / len(samples)
        Image.fromarray(np.uint8(np.rint(255 * photo))).save(folder / f"images/{index:03}.png")
        np.save(folder / f"depths/{index:03}.npy", np.float32(ranges(eye, centres @ to_world.T)))
        pose = np.r_[np.c_[to_world * [1, -1, -1], eye], [[0, 0, 0, 1]]]
        frames.append({"file_path": f"images/{index:03}.png", "transform_matrix": pose.tolist()})
        directions = Rotation.random(points // views, rng=random).apply([0, 0, 1])
        cloud.append(eye + ranges(eye, directions)[:, None] * directions)
    cloud = np.concatenate(cloud)
    np.save(folder / "points.npy", np.c_[cloud + random.normal(0, 0.02, cloud.shape), color(cloud)])
    fisheye = {"camera_model": "OPENCV_FISHEYE", "fl_x": fisheye_focal(side), "k1": K1}
    lens = fisheye if model == "fisheye" else {"camera_model": "EQUIRECTANGULAR"}
    content = {**lens, "is_euclidean_depth": True, "ply_file_path": "points.npy", "frames": frames}
    (folder / "transforms.json").write_text(json.dumps(content))
    return folder

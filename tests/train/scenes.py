"""One small capture that all tests of whole runs share, and with it one compiled step."""

import functools

import jax
import numpy as np

import jaxgs
from jaxgs.io import Dataset, View, pictures
from jaxgs.scene import framing
from tests.io import captures

SIZE, VIEWS = 32, 16
OPTIONS = {"steps": 120, "max_gaussians": 300, "sh_degree": 1}
FLAGS = [word for name, value in OPTIONS.items() for word in (f"--{name.replace('_', '-')}", str(value))]


@functools.cache
def blobs():
    rng = np.random.default_rng(0)
    fields = rng.uniform(-1, 1, (60, 3)), rng.normal(size=(60, 4)), rng.uniform(0.06, 0.2, (60, 3))
    return jaxgs.Gaussians.from_activated(*fields, np.full(60, 0.9), rng.random((60, 3)))


@functools.cache
def dataset(size=SIZE):
    """Views of `blobs`, with points near most of them."""
    cameras = [
        jax.device_get(camera).replace(near=0.01, far=1e10)
        for elevation in (-10, 35)
        for camera in framing.orbit(blobs(), VIEWS // 2, width=size, height=size, elevation_degrees=elevation)
    ]
    photos = [pictures.to_uint8(jaxgs.render(blobs(), camera).image) for camera in cameras]
    views = tuple(View(f"{index:02}.png", *pair) for index, pair in enumerate(zip(cameras, photos, strict=True)))
    return Dataset(views, np.float64(blobs().means[:50]) + np.random.default_rng(1).normal(0, 0.05, (50, 3)))


def write(folder, scale=1.0, shift=(0, 0, 0)):
    """Writes the data set in coordinates x · scale + shift."""
    frames = []
    for name, camera, photo in dataset().views:
        captures.save(folder / name, photo)
        frames.append(captures.frame(name, camera.viewmat))
        for row, offset in zip(frames[-1]["transform_matrix"], shift, strict=False):
            row[3] = row[3] * scale + offset
    captures.write_cloud(folder / "cloud.ply", dataset().points * scale + shift, np.full((50, 3), 128))
    captures.write_transforms(folder, frames, fl_x=float(camera.K[0, 0]), ply_file_path="cloud.ply")
    return folder

"""Small data sets on disk, written from the formats' descriptions and not through jaxgs."""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation


def viewmat(index):
    matrix = np.eye(4)
    matrix[:3] = np.c_[Rotation.from_rotvec([0.1, 0.3 * index, -0.2]).as_matrix(), [index, 0.5, 4]]
    return matrix


def noise(index, width=32, height=24, channels=3):
    return np.random.default_rng(index).integers(0, 256, (height, width, channels), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def frame(file_path, pose, **fields):
    """A frame of a transforms.json: camera to world, with y up and z backward."""
    matrix = np.linalg.inv(np.asarray(pose, np.float64)) * [1, -1, -1, 1]
    return {"file_path": file_path, "transform_matrix": matrix.tolist(), **fields}


def write_transforms(folder, frames, name="transforms.json", **fields):
    (folder / name).write_text(json.dumps({**fields, "frames": frames}, indent=1))


def write_cloud(path, points, colors):
    header = ["ply", "format ascii 1.0", f"element vertex {len(points)}"]
    header += [f"property double {name}" for name in "xyz"] + [f"property uchar {c}" for c in ("red", "green", "blue")]
    rows = [" ".join(map(str, [*point, *color])) for point, color in zip(points, colors, strict=True)]
    path.write_text("\n".join([*header, "end_header", *rows, ""]))


def write_colmap(model, cameras, names):
    """A text model with two points. Image i has the pose `viewmat(i)` and cycles through `cameras`."""
    model.mkdir(parents=True, exist_ok=True)
    (model / "cameras.txt").write_text("".join(f"{i + 1} {camera}\n" for i, camera in enumerate(cameras)))
    lines = []
    for i, name in enumerate(names):
        pose = [*np.roll(Rotation.from_matrix(viewmat(i)[:3, :3]).as_quat(), 1), *viewmat(i)[:3, 3]]
        lines.append(f"{i + 1} {' '.join(map(str, pose))} {i % len(cameras) + 1} {name}\n1 1 1 2 2 2\n")
    (model / "images.txt").write_text("".join(lines))
    tracks = [" ".join(f"{i + 1} {point}" for i in range(len(names))) for point in range(2)]
    (model / "points3D.txt").write_text(f"2 4 5 6.5 40 50 60 0.1 {tracks[1]}\n1 1 2 3 10 20 30 0.1 {tracks[0]}\n")

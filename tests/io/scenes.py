"""Scenes and files that the format tests share. The builders follow the specifications, not jaxgs."""

import io
import json
import struct
import subprocess
import zipfile

import jax
import numpy as np
import plyfile
import zstandard
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from jaxgs import Gaussians
from tests import programs

OPAQUE = np.float32(np.log(1019))  # the logit that an opacity of 1 loads as: a quarter of a byte below it


def random_scene(count=40, degree=3, seed=0):
    """Within the range of every format."""
    rng = np.random.default_rng(seed)
    fields = [
        rng.uniform(-2, 2, (count, 3)),
        rng.normal(size=(count, 4)),
        rng.uniform(-4, -1, (count, 3)),
        rng.normal(size=count) * 2,
        rng.uniform(-0.9, 0.9, (count, (degree + 1) ** 2, 3)),
    ]
    return Gaussians(*(field.astype(np.float32) for field in fields))


def on_host(scene):
    return jax.tree.map(np.array, scene)


def assert_same(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), on_host(actual), on_host(expected))


def assert_close(actual, expected, *, means, quats, log_scales, opacities, constant, rest):
    """Compares within absolute tolerances. A quaternion's length and sign do not count."""
    actual, expected = on_host(actual), on_host(expected)
    p, q = (scene.quats / np.linalg.norm(scene.quats, axis=1, keepdims=True) for scene in (actual, expected))
    pairs = {
        "means": (actual.means, expected.means, means),
        "quats": (p * np.sign(np.sum(p * q, axis=1, keepdims=True)), q, quats),
        "log_scales": (actual.log_scales, expected.log_scales, log_scales),
        "opacities": (*(1 / (1 + np.exp(-s.opacity_logits)) for s in (actual, expected)), opacities),
        "constant": (actual.sh[:, 0], expected.sh[:, 0], constant),
        "rest": (actual.sh[:, 1:], expected.sh[:, 1:], rest),
    }
    for name, (a, b, tolerance) in pairs.items():
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance, err_msg=name, equal_nan=False)


FLOAT_ERROR = dict.fromkeys(["means", "quats", "log_scales", "opacities", "constant", "rest"], 3e-6)


def in_order_of(scene, other):
    rows = KDTree(scene.means).query(other.means)[1]
    assert len(set(rows)) == scene.count
    return on_host(scene)[rows]


def covariances(scene):
    shapes = Rotation.from_quat(scene.quats, scalar_first=True).as_matrix() * np.exp(scene.log_scales)[:, None]
    return shapes @ shapes.transpose(0, 2, 1)


def half_turned(scene):
    """The same ellipsoids, each turned by half a turn about its own z axis. Those of splat-transform's glTF are."""
    w, x, y, z = np.transpose(scene.quats)
    return scene.replace(quats=np.stack([-z, y, -x, w], axis=1))


def splat_transform(folder, arguments):
    """Runs PlayCanvas's converter, version 3.13 or later."""
    command = [programs.find("splat-transform"), "--quiet", "--gpu", "cpu", "--max-workers", "0", *arguments.split()]
    subprocess.run(command, cwd=folder, check=True, timeout=300)


def to_columns(scene):
    """The inverse of `from_columns`."""
    rest = scene.sh[:, 1:].transpose(0, 2, 1).reshape(scene.count, -1)
    groups = {"f_dc": scene.sh[:, 0], "f_rest": rest, "scale": scene.log_scales, "rot": scene.quats}
    numbered = {f"{prefix}_{i}": column for prefix, group in groups.items() for i, column in enumerate(group.T)}
    return dict(zip("xyz", scene.means.T, strict=True)) | {"opacity": scene.opacity_logits} | numbered


def write_ply(path, columns, **options):
    table = np.rec.fromarrays(list(columns.values()), names=list(columns))
    plyfile.PlyData([plyfile.PlyElement.describe(table, "vertex")], **options).write(path)
    return path


def read_ply(path):
    table = plyfile.PlyData.read(path, mmap=False)["vertex"].data
    return from_columns(table, table.dtype.names)


def from_columns(table, names):
    """The scene in a mapping with the PLY's column names, with the documented stand-ins for infinities."""

    def stack(prefix):
        count = sum(name.startswith(prefix) for name in names)
        return np.array([table[f"{prefix}{i}"] for i in range(count)], np.float32).reshape(count, len(table["x"])).T

    rest = stack("f_rest_")
    rest = rest.reshape(len(rest), 3, rest.shape[1] // 3).transpose(0, 2, 1)
    means = np.stack([table[axis] for axis in "xyz"], axis=1)
    sh = np.concatenate([stack("f_dc_")[:, None], rest], axis=1)
    logits = np.nan_to_num(table["opacity"], nan=np.nan, posinf=OPAQUE, neginf=-OPAQUE)
    return Gaussians(means, stack("rot_"), np.nan_to_num(stack("scale_"), nan=np.nan, neginf=-20), logits, sh)


def spz_v4(version_3, extensions=b""):
    """Repacks the expanded bytes of a version 3 file."""
    _, _, count, degree, bits, flags, _ = struct.unpack_from("<4sIIBBBB", version_3)
    body = io.BytesIO(version_3[16:])
    streams = [body.read(count * width) for width in (9, 1, 3, 3, 4, 3 * (degree + 1) ** 2 - 3) if width]
    frames = [zstandard.compress(stream) for stream in streams]
    flags |= 2 * bool(extensions)
    header = struct.pack("<4sIIBBBBI12x", b"NGSP", 4, count, degree, bits, flags, len(frames), 32 + len(extensions))
    table = b"".join(struct.pack("<QQ", len(f), len(s)) for f, s in zip(frames, streams, strict=True))
    return header + extensions + table + b"".join(frames)


def webp(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(content, "WEBP", lossless=True, exact=True, method=0)
    return content.getvalue()


def sog_files(version):
    """Three Gaussians of SH degree 1, by file name. In all versions a byte b stands for b / 51 − 4."""
    pixels = {
        "means_l": [[0, 255, 0, 255], [255, 0, 255, 255], [0, 0, 0, 255]],
        "means_u": [[0, 255, 0, 255], [255, 0, 255, 255], [0, 0, 0, 255]],
        "quats": [[255, 128, 128, 252], [128, 128, 128, 253], [128, 0, 128, 255]],
        "scales": [[0, 51, 102, 255], [153, 204, 255, 255], [0, 0, 0, 255]],
        "sh0": [[204, 153, 255, 0], [0, 51, 102, 204], [0, 0, 0, 255]],
        "labels": [[65, 0, 0, 255], [0, 0, 0, 255], [0, 1, 0, 255]],
    }
    files = {f"{name}.webp": webp(np.array([*rows, [0] * 4]).reshape(2, 2, 4)) for name, rows in pixels.items()}
    centroids = np.full((5, 192, 3), 204)
    centroids[1, 3:6] = [[0, 51, 102], [153, 204, 255], [255, 0, 51]]
    centroids[4, :3] = 255
    files["centroids.webp"] = webp(centroids)

    def levels(size):
        if version > 1:
            return {"codebook": [b / 51 - 4 for b in range(256)]}
        return {"mins": [-4] * size, "maxs": [1] * size} if size else {"mins": -4, "maxs": 1}

    meta = {
        "means": {"mins": [-1, 0, 1], "maxs": [1, 2, 3], "files": ["means_l.webp", "means_u.webp"]},
        "quats": {"files": ["quats.webp"]},
        "scales": {**levels(3), "files": ["scales.webp"]},
        "sh0": {**levels(4), "files": ["sh0.webp"]},
        "shN": {**levels(0), "files": ["centroids.webp", "labels.webp"]},
    }
    if version > 1:
        meta |= {"version": version, "count": 3}
        meta["shN"] |= {"count": 257, "bands": 1}
    else:
        meta["means"]["shape"] = [3, 3]
    return files | {"meta.json": json.dumps(meta).encode()}


def write_folder(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def zipped(files, prefix="", method=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(zipfile.ZipInfo(prefix + name), member, method)
    return content.getvalue()

"""Time and peak memory of `jaxgs.load`: `python -m benchmarks.loading [SCENE ...] [--count N]`.

Without scenes it writes `--count` Gaussians in each format. Every load runs in a fresh process, and the
peak is that whole process's, Python and JAX included. PLY files are also read with plyfile.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import jax
import numpy as np

import jaxgs
from benchmarks.timing import print_table
from jaxgs.scene import synthetic


def with_plyfile(path):
    """The same arrays as `jaxgs.load`, the way that the original 3DGS code gets them."""
    import plyfile

    table = plyfile.PlyData.read(path)["vertex"].data
    groups = [("x", "y", "z"), "rot_", "scale_", "opacity", "f_dc_", "f_rest_"]
    names = [[name for name in table.dtype.names if name.startswith(group)] for group in groups]
    means, quats, scales, logits, dc = (np.stack([table[n] for n in group], axis=1) for group in names[:5])
    rest = np.array([table[name] for name in names[5]], np.float32).reshape(3, -1, len(table)).T
    return jax.device_put(jaxgs.Gaussians(means, quats, scales, logits[:, 0], np.hstack([dc[:, None], rest])))


def measure(reader, path):
    jax.block_until_ready(jax.device_put(0.0))  # starting the back end is no part of loading
    start = time.perf_counter()
    scene = jax.block_until_ready({"jaxgs": jaxgs.load, "plyfile": with_plyfile}[reader](path))
    seconds = time.perf_counter() - start
    # Linux's own counter: getrusage would start from the parent's peak.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    digest = [zlib.crc32(np.ascontiguousarray(field)) for field in jax.tree.leaves(scene)]
    print(json.dumps([scene.count, seconds, peak, digest]))


def in_fresh_process(reader, path):
    command = [sys.executable, "-m", "benchmarks.loading", "--reader", reader, str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def row(path):
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    count, seconds, peak, digest = in_fresh_process("jaxgs", path)
    speedup = ""
    if path.suffixes == [".ply"]:
        _, peer_seconds, _, peer_digest = in_fresh_process("plyfile", path)
        assert digest == peer_digest
        speedup = peer_seconds / seconds
    return [path.name, f"{count:,}", size / 1e6, seconds, speedup, peak / 1e6, peak / size]


def made_up(folder, count, degree, extensions):
    scene = synthetic.knot(count, sh_degree=degree)
    paths = [Path(folder) / f"knot{extension}" for extension in extensions]
    with warnings.catch_warnings(action="ignore", category=jaxgs.io.FormatWarning):
        for path in paths:
            jaxgs.save(path, scene)
    return paths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=500_000)
    parser.add_argument("--sh-degree", type=int, default=3)
    parser.add_argument("--formats", nargs="+", default=[".ply", ".compressed.ply", ".splat", ".spz"])
    parser.add_argument("--reader", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.reader:
        measure(args.reader, args.scenes[0])
        return
    with tempfile.TemporaryDirectory() as folder:
        paths = args.scenes or made_up(folder, args.count, args.sh_degree, args.formats)
        header = ["File", "Gaussians", "MB", "Seconds", "Speed over plyfile", "Peak MB", "Peak over size"]
        print_table(header, [row(path) for path in paths])


if __name__ == "__main__":
    main()

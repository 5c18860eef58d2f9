"""Each command as a whole process: first with an empty cache folder, and then again. `view` never ends by itself."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import jaxgs
from benchmarks import shapes, timing
from benchmarks.wide.settings import scene_of
from jaxgs.io import pictures

# They run in a new folder beside their inputs.
COMMANDS = {
    "--help": "--help",
    "render, a picture": "render ../scene.ply",
    "render, 20 frames": "render ../scene.ply --path orbit --frames 20 -o orbit.gif",
    "convert, to SPZ": "convert ../scene.ply -o scene.spz",
    "convert, to SOG": "convert ../scene.ply -o scene.sog",
    "clean": "clean ../scene.ply -o clean.ply",
    "mesh": "mesh ../scene.ply --cameras ../views.json --resolution 96 -o mesh.ply",
    "train, 50 steps": "train ../photos --steps 50 -o run",
    "eval": "eval ../scene.ply ../photos",
    "demo, 50 steps": "demo --steps 50",
    "check, one operator": "check ssim",
}


def write_inputs(folder, size):
    """A scene, and posed photos of another. What a command costs does not depend on their matching."""
    jaxgs.save(folder / "scene.ply", scene_of(size)[0])
    views = shapes.dataset(9, size.height // 2).views
    (folder / "photos").mkdir()
    frames = []
    for view in views:
        pictures.save_picture(folder / "photos" / view.name, view.photo)
        to_world = np.linalg.inv(view.camera.viewmat) * [1, -1, -1, 1]  # with OpenGL's axes
        frames.append({"file_path": view.name, "transform_matrix": to_world.tolist()})
    camera = views[0].camera
    fov = 2 * np.arctan(camera.width / 2 / camera.K[0, 0])
    text = json.dumps({"camera_angle_x": fov, "frames": frames})
    (folder / "photos/transforms.json").write_text(text, encoding="utf-8")
    jaxgs.io.save_cameras(folder / "views.json", [jaxgs.io.NamedCamera(view.name, view.camera) for view in views])


def run_python(folder, cache, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    with tempfile.TemporaryDirectory(dir=folder) as new_folder:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=new_folder,
            env=environment | {"XDG_CACHE_HOME": cache},
            capture_output=True,
            encoding="utf-8",
        )
    if done.returncode:
        sys.exit(f"python {' '.join(arguments)} failed:\n{done.stderr}")


def measure(settings, folder, line):
    with tempfile.TemporaryDirectory() as cache:
        command = functools.partial(run_python, folder, cache, "-m", "jaxgs", *line.split())
        first, again = settings.seconds(command), settings.seconds(command)
        importing = settings.seconds(functools.partial(run_python, folder, cache, "-c", "import jax"))
    return [first, again, again / importing]


def rows(settings):
    for size in settings.sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), size)
            for name, line in COMMANDS.items():
                if settings.wants(name) and ("../" in line or size == settings.sizes[0]):
                    yield [name, size.name if "../" in line else "", *measure(settings, folder, line)]


def run(settings):
    timing.print_table(["Command", "Size", "First, s", "Again, s", "× `import jax`"], rows(settings))

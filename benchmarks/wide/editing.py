"""The functions that tidy a scene. They run on the host, so they have only one interface."""

import functools

import jax

from benchmarks import timing
from benchmarks.wide import targets
from benchmarks.wide.settings import scene_of
from jaxgs import editing
from jaxgs.scene import framing

_VIEWS = 8

# Each takes a scene and its cameras.
FUNCTIONS = {
    "crop": lambda scene, cameras: editing.crop(scene, (-1, -1, -1), (0.5, 1, 1)),
    "level": lambda scene, cameras: editing.level(scene, (0.1, -1, 0.3)),
    "lower_degree": lambda scene, cameras: editing.lower_degree(scene, 1, cameras),
    "remove_floaters": editing.remove_floaters,
    "prune": functools.partial(editing.prune, keep=0.6),
    "extract_mesh": lambda scene, cameras: editing.extract_mesh(scene, cameras, resolution=cameras[0].width // 6 + 20),
}


def measure(settings, function, size):
    scene, camera = scene_of(size)
    call = functools.partial(function, scene, framing.orbit(scene, _VIEWS, width=size.width, height=size.height))
    first = settings.seconds(call)
    ms = settings.interleave({"call": call, "plain": functools.partial(jax.jit(targets.image), scene, camera)})
    return [ms["call"], ms["call"] / ms["plain"], first]


def run(settings):
    rows = (
        [name, size.name, *measure(settings, function, size)]
        for name, function in FUNCTIONS.items()
        if settings.wants(name)
        for size in settings.sizes
    )
    timing.print_table([f"Function, with {_VIEWS} cameras", "Size", "ms", "× a plain render", "First call, s"], rows)

"""The time of each native kernel in `render`, for each variant that this processor can run.

It takes the options of `benchmarks.render` that describe a job.
"""

import functools
import sys

import jax
import numpy as np
import tyro

from benchmarks import render, timing
from jaxgs.kernels.blend import Rule
from jaxgs.kernels.native import library, project, rasterize
from jaxgs.scene import harmonics

RULE = Rule(alpha_min=1 / 255, transmittance_min=1e-4)


def stages(gaussians, camera, target):
    """Each kernel by name, compiled and bound to what the kernels before it gave."""
    calls = {}

    def add(name, function, *args):
        calls[name] = functools.partial(timing.compile_timed(function, *args)[0], *args)
        return calls[name]()

    def draw(splats, depths, colors):
        return rasterize.forward(camera.width, camera.height, RULE, None, splats, depths, [colors, depths[:, None]])

    def undraw(splats, colors, saved, of_image):
        return rasterize.backward(RULE, None, False, splats, [colors], saved, [of_image], None)

    view = camera.model, camera.width, camera.height, camera.near, camera.far
    settings = project.Settings(*view, harmonics.degree_of(gaussians.sh.shape[1]), False, RULE.alpha_min)
    scene = jax.tree.leaves((gaussians, camera))
    splats, colors, depths, radii = add("project", lambda scene: project.forward(settings, scene, None), scene)
    (image, *_), saved = add("rasterize", draw, splats, depths, colors)
    of_splats, (of_colors,), _ = add("rasterize back", undraw, splats, colors, saved, np.sign(image - target) + target)
    add("project back", functools.partial(project.backward, settings), scene, radii, [of_splats, of_colors, 0 * depths])
    for name, function in {"`render`": render.forward, "with backward": render.with_backward}.items():
        add(name, functools.partial(function, "native"), gaussians, camera, target)
    return calls


def main(options):
    if isinstance(kernels := library.load(), str):
        sys.exit(f'implementation="native" {kernels}')
    job = jax.device_put(render.make_job(options))
    rows = []
    for variant in kernels.variants:
        kernels.use(variant)
        times = timing.interleave(stages(*job), options.rounds)
        rows.append([variant, *times.values()])
    print(f"{job[0].count} Gaussians, {job[1].width}×{job[1].height}, milliseconds")
    timing.print_table(["", *times], rows)


if __name__ == "__main__":
    main(tyro.cli(render.Options, description=__doc__))

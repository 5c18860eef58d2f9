"""The time of each native kernel in `render`, for each variant that this processor can run.

It takes the options of `benchmarks.render` that describe a job.
"""

import functools
import sys

import jax
import numpy as np
import tyro

from benchmarks import render, timing
from jaxgs._native import library
from jaxgs.scene import harmonics
from jaxgs.scene.gaussians import ARRAYS
from jaxgs.splatting.backends import native
from jaxgs.splatting.options import RenderOptions


def stages(gaussians, camera, target):
    """Each kernel by name, compiled and bound to what the kernels before it gave."""
    calls = {}

    def add(name, function, *args):
        calls[name] = functools.partial(timing.compile_timed(function, *args)[0], *args)
        return calls[name]()

    options = RenderOptions(camera.width, camera.height, harmonics.degree_of(gaussians.sh.shape[1]))
    projector, rasterizer = native.BACKEND.functions

    def project(gaussians, camera):
        return projector.forward(True, options, gaussians, camera, None)

    def draw(splats, depths, colors):
        return rasterizer.forward(True, options, splats, depths, [colors, depths[:, None]])

    def draw_backward(splats, colors, saved, d_image):
        return rasterizer.backward(True, options, False, saved, splats, [colors], [d_image], None)

    splats, colors, depths, radii = add("project", project, gaussians, camera)
    (image, *_), saved = add("rasterize", draw, splats, depths, colors)
    d_splats, (d_colors,), _ = add(
        "rasterize back", draw_backward, splats, colors, saved, np.sign(image - target) + target
    )
    project_backward = functools.partial(projector.backward, True, options, frozenset(ARRAYS))
    add("project back", project_backward, gaussians, camera, radii, [d_splats, d_colors, 0 * depths])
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

"""Each back end's first half against central differences in float64. "xla" stands for all that use plain JAX."""

import functools
import re

import jax
import numpy as np
import pytest

from jaxgs import Gaussians
from jaxgs.splatting import project_vjp
from jaxgs.splatting.backends import BACKENDS, plain_projector
from jaxgs.splatting.backends.projector import by_name
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from tests.splatting.scenes import HEIGHT, WIDTH, assert_close, augmented, odd_camera, random_gaussians

COUNT = 2101


@functools.partial(jax.jit, static_argnums=(0, 1))
def project_and_gradients(plan, options, gaussians, camera, cotangents):
    results, pullback = jax.vjp(lambda *scene: project_vjp.project(plan, options, *scene, None), gaussians, camera)
    return results, pullback([*cotangents, np.zeros((gaussians.count, 2), np.float32)])


def wide_scene(model, degree):
    """Some Gaussians are behind the camera, and some reach in from beyond the margin of its Jacobian."""
    gaussians = random_gaussians(COUNT, degree=degree)
    rng = np.random.default_rng(0)
    cotangents = [rng.normal(size=(gaussians.count, *shape)).astype(np.float32) for shape in ((6,), (3,), ())]
    return gaussians.replace(means=3.5 * gaussians.means), augmented(odd_camera(model)).replace(near=0.5), cotangents


@functools.cache
def projected_in_float64(model, degree, options):
    """The plain projection, and its central differences. Gaussians are independent, so all move at once."""
    *scene, cotangents = jax.tree.map(np.float64, wide_scene(model, degree))
    leaves, structure = jax.tree.flatten(tuple(scene))

    @jax.jit
    def project(leaves):
        p, colors = plain_projector.project(options, *structure.unflatten(leaves), None)
        return [gaussian.splat_columns(p.means2d, p.conics, p.opacities), colors, p.depths, p.radii]

    def losses(which, step):
        results = project([leaf + step if i == which else leaf for i, leaf in enumerate(leaves)])
        terms = (np.nan_to_num(a, neginf=0) * b for a, b in zip(results, cotangents, strict=False))
        return sum(term.reshape(len(term), -1).sum(axis=1) for term in terms)

    gradients = [np.zeros_like(leaf) for leaf in leaves]
    with jax.enable_x64():
        for which, gradient in enumerate(gradients):
            is_camera = which >= 5
            for at in np.ndindex(gradient.shape if is_camera else gradient.shape[1:]):
                at, step = at if is_camera else (..., *at), np.zeros_like(gradient)
                step[at] = 1e-7
                slopes = (losses(which, step) - losses(which, -step)) / 2e-7
                gradient[at] = slopes.sum() if is_camera else slopes
        return jax.device_get(project(leaves)), structure.unflatten(gradients)


@pytest.mark.parametrize(
    "implementation",
    [pytest.param("native", marks=pytest.mark.optimized), "cuda", pytest.param("xla", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    ("model", "stored", "used", "antialias"),
    [("pinhole", 4, 4, False), ("fisheye", 3, 2, True), ("ortho", 1, 1, True), ("pinhole", 2, 0, False)],
)
def test_projection_and_its_gradients(implementation, model, stored, used, antialias):
    options = RenderOptions(WIDTH, HEIGHT, used, antialias)
    results, gradients = project_and_gradients(
        BACKENDS.choose(implementation, np.float32), options, *wide_scene(model, stored)
    )
    wanted, wanted_gradients = projected_in_float64(model, stored, options)
    kept = wanted[3][:, 0] > 0
    assert 0.1 < kept.mean() < 0.9
    assert_close(
        [*np.asarray(results[0]).T, results[1][kept], *results[2:]], [*wanted[0].T, wanted[1][kept], *wanted[2:]], 1e-5
    )
    assert_close(gradients, wanted_gradients, 2e-5)


@pytest.mark.parametrize("implementation", ["native", "cuda"])
@pytest.mark.parametrize("wanted", [["sh"], ["camera"], ["means", "opacity_logits"]], ids="+".join)
def test_only_the_wanted_gradients_are_written(implementation, wanted):
    options = RenderOptions(WIDTH, HEIGHT, 1, True)
    plan = BACKENDS.choose(implementation, np.float32)
    gaussians, camera, cotangents = wide_scene("pinhole", 1)
    inputs = by_name(gaussians, camera)

    def gradients(moving):
        def project(moving):
            *fields, camera = (inputs | moving).values()
            return project_vjp.project(plan, options, Gaussians(*fields), camera, None)[:3]

        return jax.vjp(project, moving)[1](cotangents)[0]

    moving = {name: inputs[name] for name in wanted}
    everything = by_name(*project_and_gradients(plan, options, gaussians, camera, cotangents)[1])
    assert_close(jax.jit(gradients)(moving), {name: everything[name] for name in wanted}, 1e-6)
    program = jax.jit(gradients).lower(moving).as_text()
    results_of_kernels = "".join(re.findall(r"custom_call.* -> (.*)", program))
    assert (f"{gaussians.count}x4x3xf32" in results_of_kernels) == ("sh" in wanted)
    assert f"{gaussians.count}x4xf32" not in results_of_kernels  # the quaternions

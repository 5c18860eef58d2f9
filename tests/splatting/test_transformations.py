"""Rendering under JAX's transformations equals the plain loop."""

import functools
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxgs
from tests.splatting.scenes import END_TO_END, assert_close, odd_camera, random_gaussians, weighted_sum

SCENES = [random_gaussians(12, seed, degree=0) for seed in range(2)]
CAMERAS = [odd_camera(width=19, height=11, angle=angle) for angle in (0.0, 0.3, 2.0)]


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def loss(gaussians, camera, **options):
    return weighted_sum(jaxgs.render(gaussians, camera, capacity=16, **options).image)


@functools.cache
def plain_loop():
    """The loss and both gradients, with axes for the scene and the camera."""
    step = jax.jit(jax.value_and_grad(functools.partial(loss, implementation="reference"), (0, 1)))
    return stack([stack([step(gaussians, camera) for camera in CAMERAS]) for gaussians in SCENES])


def summed_over_cameras():
    """For the first scene: the sum of the losses, its gradient, and each camera's gradient."""
    value, (d_scene, d_cameras) = jax.tree.map(lambda leaf: leaf[0], plain_loop())
    return value.sum(), (jax.tree.map(lambda leaf: leaf.sum(axis=0), d_scene), d_cameras)


@pytest.mark.parametrize("implementation", END_TO_END)
@pytest.mark.slow
@pytest.mark.runs_once
def test_nested_vmap_of_grad(implementation):
    step = jax.value_and_grad(functools.partial(loss, implementation=implementation), (0, 1))
    nested = jax.vmap(jax.vmap(step, (None, 0)), (0, None))
    assert_close(jax.jit(nested)(stack(SCENES), stack(CAMERAS)), plain_loop())


@pytest.mark.parametrize("implementation", END_TO_END)
@pytest.mark.slow_for("xla")
def test_grad_of_vmap(implementation):
    def total(gaussians, cameras):
        return jax.vmap(lambda camera: loss(gaussians, camera, implementation=implementation))(cameras).sum()

    assert_close(jax.jit(jax.value_and_grad(total, (0, 1)))(SCENES[0], stack(CAMERAS)), summed_over_cameras())


@pytest.mark.parametrize("implementation", END_TO_END)
@pytest.mark.slow
@pytest.mark.runs_once
def test_grad_of_scan_of_checkpoint(implementation):
    def total(gaussians, cameras):
        step = jax.checkpoint(functools.partial(loss, implementation=implementation))
        return lax.scan(lambda so_far, camera: (so_far + step(gaussians, camera), None), 0.0, cameras)[0]

    assert_close(jax.jit(jax.value_and_grad(total, (0, 1)))(SCENES[0], stack(CAMERAS)), summed_over_cameras())


@pytest.mark.parametrize(
    "implementation", [None, *(pytest.param(name, marks=pytest.mark.slow) for name in ("xla", "cuda"))]
)
@pytest.mark.runs_once
def test_grad_of_shard_map(implementation):
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("views",))

    @functools.partial(jax.shard_map, mesh=mesh, in_specs=(jax.P(), jax.P("views")), out_specs=jax.P())
    def total(gaussians, cameras):
        camera = jax.tree.map(lambda leaf: leaf[0], cameras)
        return lax.psum(loss(gaussians, camera, implementation=implementation), "views")

    _, (d_scene, d_cameras) = jax.tree.map(lambda leaf: leaf[0, :2], plain_loop())
    wanted = jax.tree.map(lambda leaf: leaf.sum(axis=0), d_scene), d_cameras
    assert_close(jax.jit(jax.grad(total, (0, 1)))(SCENES[0], stack(CAMERAS[:2])), wanted)


@pytest.mark.slow
def test_jacfwd_on_a_pose():
    def of_twist(twist):
        return loss(SCENES[0], CAMERAS[1].retract(twist), autodiff="forward")

    d_viewmat = plain_loop()[1][1].viewmat[0, 1]
    wanted = jax.jit(jax.grad(lambda twist: (CAMERAS[1].retract(twist).viewmat * d_viewmat).sum()))(jnp.zeros(6))
    assert_close(jax.jit(jax.jacfwd(of_twist))(jnp.zeros(6)), wanted)


@pytest.mark.slow
def test_hessian():
    def hessian(implementation):
        def of_logits(logits):
            return loss(SCENES[0].replace(opacity_logits=logits), CAMERAS[1], implementation=implementation)

        return jax.jit(jax.hessian(of_logits))(SCENES[0].opacity_logits)

    assert_close(hessian("xla"), hessian("reference"))


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_the_gradient_is_the_same_however_it_is_called(self):
        found = self.variant(jax.value_and_grad(loss, (0, 1)))(SCENES[0], CAMERAS[0])
        assert_close(found, jax.tree.map(lambda leaf: leaf[0, 0], plain_loop()))


def test_a_new_scene_or_pose_compiles_nothing(caplog):
    scenes, cameras = jax.device_put((SCENES, CAMERAS))
    with jax.log_compiles(), jax.numpy_dtype_promotion("strict"):
        first = jaxgs.render(scenes[0], cameras[0])
        assert "Compiling" in caplog.text
        caplog.clear()
        second = jaxgs.render(scenes[1], cameras[1])
        assert not caplog.text
    assert not np.allclose(first.image, second.image)


def test_nothing_goes_back_to_the_host():
    step = jax.jit(jax.grad(functools.partial(loss, implementation="xla")))
    text = step.lower(SCENES[0], CAMERAS[0]).as_text()
    assert "stablehlo.while" in text
    assert not re.search(r"callback|stablehlo\.(send|recv|infeed|outfeed)", text)


def test_import_is_light():
    code = """if True:
        import sys, chex, jax, numpy
        before = set(sys.modules)
        import jaxgs
        added = {name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names
        print(*sorted(added - {"jax", "numpy"}), jax._src.xla_bridge.backends_are_initialized())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["jaxgs", "False"]

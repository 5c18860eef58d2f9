"""What keeps the inside easy to enter: one registry, and no dependence on JAX's internals."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import jaxgs
from jaxgs.selfcheck.problems import OPERATORS
from jaxgs.splatting.backends import BACKENDS
from tests.splatting.scenes import odd_camera, random_gaussians

ROOT = Path(__file__).parents[2]
PACKAGE = Path(jaxgs.__file__).parent


def compared_names(source):
    """The implementations whose names stand in a comparison. "cuda" is left out where it is a platform."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            names = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)} & set(BACKENDS.names)
            yield from names - ({"cuda"} if "platform" in ast.unparse(node) else set())


def test_no_implementation_is_compared_by_name():
    assert sorted(compared_names('a == "cuda" or b in ("xla", None) or platform == "cuda"')) == ["cuda", "xla"]
    found = {file: list(compared_names(file.read_text(encoding="utf-8"))) for file in PACKAGE.rglob("*.py")}
    assert {file: names for file, names in found.items() if names} == {}


def test_the_manuals_table_is_that_of_the_records():
    text = (ROOT / "docs/backends.md").read_text(encoding="utf-8")
    table = text.split("| Operator | Implementations, the preferred first |")[1].split("\n\n")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", table, re.MULTILINE)
    listed = {operator: tuple(re.findall(r'"(\w+)"', names)) for operator, names in rows}
    assert listed == {name: operator.backends.names for name, operator in OPERATORS.items()}


@pytest.mark.slow
def test_the_shared_suite_covers_a_back_end_that_one_file_adds():
    options = ["-p", "tests.splatting.toy_backend", "-k", "toy", "-n0", "-v", "tests/splatting/test_rendering.py"]
    done = subprocess.run([sys.executable, "-m", "pytest", "-rp", *options], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "test_matches_reference[toy]" in done.stdout


@pytest.mark.parametrize("views", [(), (2,)])
def test_a_jaxpr_shows_the_renderer_on_one_device(views):
    def loss(scene, camera):
        return jaxgs.render(scene, camera, implementation="xla").image.sum()

    camera = jax.tree.map(lambda array: np.broadcast_to(array, (*views, *array.shape)), odd_camera(width=43, height=3))
    gradient = jax.vmap(jax.grad(loss), (None, 0)) if views else jax.grad(loss)
    text = str(jax.make_jaxpr(gradient)(random_gaussians(5), camera))
    assert "jaxgs_" not in text
    assert text.count("while[") >= 4  # passes and tiles, each way


WITHOUT_HOOKS = """
import jax, numpy as np, pytest
jax.config.update("jax_num_cpu_devices", 2)
from jax.interpreters import batching, mlir
del batching.fancy_primitive_batchers, mlir.register_lowering

import jaxgs
from tests.splatting.scenes import assert_close, odd_camera, random_gaussians

def loss(scene, camera, **options):
    return (jaxgs.render(scene, camera, **options).image ** 2).sum()

def gradients(**options):
    return jax.jit(jax.vmap(jax.grad(lambda *both: loss(*both, **options)), (None, 0)))

scene, views = random_gaussians(6, degree=0), [odd_camera(width=9, height=5, angle=angle) for angle in (0, 0.3)]
cameras = jax.tree.map(lambda *leaves: np.stack(leaves), *views)
wanted = gradients(implementation="reference")(scene, cameras)
assert_close(gradients()(scene, cameras), wanted)
forward = jax.jacfwd(lambda logits: loss(scene.replace(opacity_logits=logits), views[0], autodiff="forward"))
assert_close(jax.jit(forward)(scene.opacity_logits), wanted.opacity_logits[0])

mesh = jaxgs.make_mesh(jax.devices("cpu"), views=2)
sharded = jax.jit(jax.grad(lambda scene: (jaxgs.render_sharded(scene, cameras, mesh).image ** 2).sum()))
assert_close(sharded(scene), jax.tree.map(lambda leaf: leaf.sum(axis=0), wanted))
with pytest.raises(NotImplementedError, match="cannot be split over a mesh, because JAX .* lacks .*shard_map"):
    gradients()(scene, jax.device_put(cameras, jax.NamedSharding(mesh, jax.P("views"))))
"""


@pytest.mark.slow
def test_a_missing_hook_of_jax_costs_only_sharded_batches():
    subprocess.run([sys.executable, "-c", WITHOUT_HOOKS], cwd=ROOT, check=True)


def test_shapes_are_checked_even_if_chexs_assertions_are_off():
    scene = random_gaussians(5)
    chex.disable_asserts()
    try:
        with pytest.raises(ValueError, match=r"^quats must have shape \[N, 4\] with N = 5 as in means, got \[4, 4\]$"):
            jaxgs.render(scene.replace(quats=scene.quats[1:]), odd_camera())
    finally:
        chex.enable_asserts()

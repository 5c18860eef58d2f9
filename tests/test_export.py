"""A render function survives `jax.export`, as bytes and in another process."""

import functools
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax import export

import jaxgs
from jaxgs import perception, tiles
from tests.splatting.scenes import assert_close, odd_camera, random_gaussians, weighted_sum

ARGUMENTS = random_gaussians(12, degree=0), odd_camera(width=19, height=11).replace(near=0.1, far=np.inf)
PLATFORMS = ("cpu", "cuda", "tpu")


def with_gradients(render):
    def loss(*arguments):
        rendering = render(*arguments)
        return weighted_sum(rendering.image), rendering

    return jax.jit(jax.grad(loss, (0, 1), has_aux=True))


@functools.cache
def stored():
    render = jax.jit(functools.partial(jaxgs.render, implementation="xla"))
    return export.export(render, platforms=PLATFORMS)(*ARGUMENTS).serialize(vjp_order=1)


@pytest.mark.slow
def test_a_rendering_and_its_gradient_round_trip():
    loaded = export.deserialize(stored())
    assert loaded.platforms == PLATFORMS
    for program in (loaded, loaded.vjp()):
        assert "stablehlo.while" in program.mlir_module()
        assert not re.search("custom_call", program.mlir_module())
    assert_close(with_gradients(loaded.call)(*ARGUMENTS), with_gradients(jaxgs.render)(*ARGUMENTS))


@pytest.mark.slow
def test_another_process_loads_it(tmp_path):
    code = """if True:
        import pathlib, sys, jax, numpy, jaxgs
        folder = pathlib.Path(sys.argv[1])
        loaded = jax.export.deserialize(bytearray((folder / "render").read_bytes()))
        arguments, _ = jax.tree.unflatten(loaded.in_tree, list(numpy.load(folder / "arguments.npz").values()))
        image, pull = jax.vjp(lambda scene: loaded.call(scene, arguments[1]).image, arguments[0])
        numpy.savez(folder / "results.npz", image, pull(image)[0].means)"""
    (tmp_path / "render").write_bytes(stored())
    np.savez(tmp_path / "arguments.npz", *jax.tree.leaves(ARGUMENTS))
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    image, pull = jax.vjp(lambda scene: jaxgs.render(scene, ARGUMENTS[1]).image, ARGUMENTS[0])
    assert_close(list(np.load(tmp_path / "results.npz").values()), [image, pull(image)[0].means])


def test_every_public_pytree_keeps_its_structure_and_its_stored_name():
    x = np.zeros(1, np.float32)
    trees = (
        jaxgs.Gaussians(*[x] * 5),
        jaxgs.Camera(x, x, 3, 2, "ortho", -1.0, 5.5),
        jaxgs.Projection(*[x] * 5),
        jaxgs.Rendering(x, x, x, None, x),
        tiles.TileLists(*[x] * 3),
        perception.Voxels(*[x] * 4),
        perception.ScatteredVoxels(*[x] * 4),
        perception.BevRanks(x, x, x, None, None),
    )
    data = export.export(jax.jit(lambda trees: trees))(trees).serialize()
    assert jax.tree.structure(export.deserialize(data).call(trees)) == jax.tree.structure(trees)
    assert all(f"jaxgs.{type(tree).__name__}".encode() in data for tree in trees)
    static = b'"static": {"width": 3, "height": 2, "model": "ortho", "near": -1.0, "far": 5.5, "blur": 0.3}'
    assert b'{"children": ["viewmat", "K", "distortion", "viewmat_end"], %s}' % static in data


def test_sampling_and_scatter_export_with_their_defaults():
    def run(maps, grid, feats, coors):
        d_maps = jax.grad(lambda maps: (perception.grid_sample(maps, grid) ** 2).sum())(maps)
        return d_maps, perception.dynamic_scatter(feats, coors)

    random = np.random.default_rng(0)
    floats = [random.uniform(-1, 1, shape).astype(np.float32) for shape in ((1, 2, 4, 5), (1, 3, 2, 2), (9, 2))]
    arguments = *floats, random.integers(2, size=(9, 3), dtype=np.int32)
    loaded = export.deserialize(export.export(jax.jit(run))(*arguments).serialize())
    assert_close(loaded.call(*arguments), jax.jit(run)(*arguments))


def with_symbolic_rows(tree):
    (count,) = export.symbolic_shape("n")
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((count, *leaf.shape[1:]), leaf.dtype), tree)


@pytest.mark.slow
def test_one_program_draws_any_number_of_gaussians_and_has_their_gradient():
    def draw(gaussians, camera):
        return jaxgs.render(gaussians, camera, capacity=64)  # one scene has fewer Gaussians than that, and one more

    program = export.export(with_gradients(draw))(with_symbolic_rows(ARGUMENTS[0]), ARGUMENTS[1])
    for arguments in (ARGUMENTS, (random_gaussians(90, degree=0), ARGUMENTS[1])):
        assert_close(program.call(*arguments), with_gradients(draw)(*arguments))


@pytest.mark.slow
def test_surfels_panoramas_and_contributions_take_a_symbolic_count_too():
    scene, camera = ARGUMENTS

    def draw(gaussians):
        surfels = jaxgs.render(gaussians, camera, primitive="surfel", geometry=True)
        return surfels, jaxgs.contributions(gaussians, camera.replace(model="equirect"))

    assert_close(export.export(jax.jit(draw))(with_symbolic_rows(scene)).call(scene), draw(scene))


GRID = (1, 1, 1), (0, 0, 0, 4, 4, 4)


@pytest.mark.parametrize(
    ("operator", "example", "message"),
    [
        (
            lambda scene: jaxgs.render(scene, ARGUMENTS[1], implementation="native"),
            ARGUMENTS[0],
            'a symbolic number of Gaussians needs implementation="xla"',
        ),
        (lambda points: jaxgs.voxelization(points, *GRID), np.zeros((9, 4), "f"), r"points has the shape \[n, 4\]"),
        (lambda counts: tiles.get_render_schedule(counts, 2), np.zeros(9, "i"), r"tile_counts has the shape \[n\]"),
        (lambda image: perception.grid_sample(image, image), np.zeros((9, 2, 2, 2), "f"), "grid_sample cannot take"),
    ],
)
def test_a_size_that_cannot_be_symbolic_is_named(operator, example, message):
    with pytest.raises(ValueError, match=message):
        export.export(jax.jit(operator))(with_symbolic_rows(example))

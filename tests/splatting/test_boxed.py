"""The GPU's Pallas kernels for lists with boxes, in the interpreter, against a plain loop."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs._dispatch import primitives
from jaxgs.splatting.backends.pallas import warp
from jaxgs.splatting.backends.record import Cotangents, DepthCotangents, Layers, Wanted
from jaxgs.splatting.binning.bins import Lists
from jaxgs.splatting.compositing import Thresholds
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.table import PRIMITIVES
from jaxgs.splatting.tiling import TileGrid
from tests.splatting.lists import boxed_there_and_back, make_boxed_work, pack_boxes

MODULES = ["triton", "mosaic_gpu"]
RENDER = Thresholds(alpha_min=1 / 255, transmittance_min=1e-4)
GRID = TileGrid(43, 21, 16)  # the last column of tiles ends inside a block, and the last row has empty blocks
COUNT = 240
# For each pixel of the image, its tile, and its place in the order (block row, block column, y, x) of the plain loop.
Y, X = np.indices((GRID.height, GRID.width))
TILE, PLACE = Y // 16 * GRID.columns + X // 16, 128 * (Y // 8 % 2) + 64 * (X // 8 % 2) + 8 * (Y % 8) + X % 8


def as_image(tiles):
    """From `[tiles, channels, pixels]` or `[tiles, pixels]` to `[H, W, channels]`."""
    return tiles.reshape(GRID.tiles, -1, 256)[TILE, :, PLACE]


def lowered_for_a_gpu(function, *arguments):
    gpu = jax.sharding.AbstractDevice("NVIDIA H100 80GB HBM3", None, "gpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((1,), ("chip",), abstract_device=gpu)):
        return function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@functools.cache
def compiled(implementation, thresholds, interpret=True):
    """A function to the image, T, `taken`, and the gradients side by side: of splats, values, and absolute."""
    module = importlib.import_module(f"jaxgs.splatting.backends.{implementation}")
    options = RenderOptions(GRID.width, GRID.height, alpha_min=thresholds[0], transmittance_min=thresholds[1])

    @jax.jit
    def run(lists, table, cotangent, behind):
        layers = Layers(table[:, :6], None, jnp.split(table[:, 6:], [2], axis=1))
        pictures, stops = module.forward_boxed(interpret, options, lists, layers)
        cotangents = Cotangents(jnp.split(as_image(cotangent), [2], axis=2), as_image(behind))
        wanted = Wanted(splats=True, absolute=True, values=(True, True))
        found = module.backward_boxed(
            interpret, options, wanted, lists, layers, pictures.transmittance, stops, cotangents
        )
        image = jnp.concatenate(pictures.images, axis=2)
        return image, pictures.transmittance, stops.taken, jnp.concatenate(jax.tree.leaves(found), axis=1)

    return run


@pytest.mark.parametrize(
    ("thresholds", "channels", "dense"),
    [(RENDER, 3, False), (RENDER, 3, True), pytest.param(Thresholds(), 11, False, marks=pytest.mark.slow)],
    ids=["faint", "dense", "no-thresholds-odd-channels"],
)
@pytest.mark.parametrize("implementation", MODULES)
@pytest.mark.slow
def test_blends_only_the_entries_whose_box_meets_the_tile(implementation, thresholds, channels, dense):
    work = make_boxed_work(GRID, COUNT, channels, dense)
    got_image, got_after, taken, gradients = compiled(implementation, thresholds)(*work)
    image, after, sums = boxed_there_and_back(thresholds, GRID, *work)
    sums[:, :6] = gaussian.splat_gradient(work[1][:, :6], np.float32(sums))
    np.testing.assert_allclose(got_after, as_image(after), rtol=1e-3)  # one capped alpha rounds 1 − alpha by 1.3e-5
    for a, b in ((got_image, as_image(image)), *zip(gradients.T, sums.T, strict=True)):
        np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * np.abs(b).max())
    assert (taken[:16, :16].max() < COUNT // 2) == dense


@pytest.mark.parametrize(("implementation", "blocks_back"), [("triton", 4), ("mosaic_gpu", 1)])
@pytest.mark.parametrize("block", [(2, 0), (3, 0), (2, 1), (3, 1)])
def test_a_warp_skips_what_misses_its_own_blocks(implementation, blocks_back, block):
    """Two Gaussians cover the image. The box of the front one holds a single block, and the back one's all."""
    lists, table, cotangent, behind = make_boxed_work(GRID, COUNT, 3)
    table[:2] = [[0, 0, 0, 0, 0, -1, 1, 0, 0], [0, 0, 0, 0, 0, -1, 0, 1, 0]]  # alpha is 1/2 everywhere
    boxes = np.resize(pack_boxes(np.array([block, (0, 0)]), np.array([block, (5, 3)])), (COUNT, 2))
    starts = np.zeros(GRID.tiles, np.int32)
    lists = Lists(np.arange(COUNT, dtype=np.int32), boxes.astype(np.int32), starts, starts + 2, lists.order)
    image, *_, sums = compiled(implementation, RENDER)(lists, table, np.ones_like(cotangent), behind)

    expected = np.zeros((GRID.tiles, 2, 2, 64))
    expected[1, block[1], block[0] - 2] = 0.5
    np.testing.assert_allclose(image[..., :1], as_image(expected), atol=1e-6)
    # A value's gradient is the sum of its weights. In a block that only the way back visits, T ends at 2, not 1.
    np.testing.assert_allclose(sums[0, 6], 64 * (0.5 + 1.0 * (blocks_back - 1)), rtol=1e-6)


@pytest.mark.parametrize("implementation", ["mosaic_gpu"])
def test_lowers_for_a_gpu(implementation):
    """The interpreter skips the code below Pallas, and the compile check cannot run on every JAX."""
    traced = compiled(implementation, RENDER, interpret=False).trace(*make_boxed_work(GRID, COUNT, 6))
    assert traced.lower(lowering_platforms=("cuda",)).as_text().count("custom_call @mosaic_gpu") == 2


@pytest.mark.slow
@pytest.mark.parametrize("primitive", PRIMITIVES)
@pytest.mark.parametrize("implementation", MODULES)
def test_each_primitive_and_its_derivative_lower_for_a_gpu(implementation, primitive):
    """The interpreter runs any operation of JAX, but Pallas lowers only some."""
    module = importlib.import_module(f"jaxgs.splatting.backends.{implementation}")
    options = RenderOptions(GRID.width, GRID.height, primitive=primitive, geometry=True)
    lists, table, *_ = make_boxed_work(GRID, COUNT, 13)
    planes = (np.zeros(TILE.shape, np.float32),) * (6 if primitive == "ray_gaussian" else 2)

    @jax.jit
    def run(layers):
        pictures, stops = module.forward_boxed(False, options, lists, layers)
        cotangents = Cotangents(pictures.images, None, DepthCotangents(*pictures.statistics, pictures.alpha))
        wanted = Wanted(splats=True, absolute=True, values=(True,), rays=True)
        return module.backward_boxed(False, options, wanted, lists, layers, pictures.transmittance, stops, cotangents)

    layers = Layers(table[:, : options.shape.COLUMNS], table[:, :1], [table[:, :1]], rays=planes)
    calls = [line for line in lowered_for_a_gpu(run, layers).splitlines() if "stablehlo.custom_call" in line]
    assert sum(implementation in line for line in calls) == 2


@pytest.mark.parametrize("implementation", ["triton"])
def test_tritons_sums_wait_for_nothing(implementation, capsys):
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton as pltriton

    def kernel(sums):
        lanes = jnp.arange(warp.LANES)
        primitives.load("relaxed_atomics").atomic_add(sums, (lanes,), jnp.ones(warp.LANES), mask=lanes < 3)

    sums = jax.ShapeDtypeStruct((warp.LANES,), np.float32)
    lowered_for_a_gpu(jax.jit(pl.pallas_call(kernel, sums, compiler_params=pltriton.CompilerParams(), debug=True)))
    assert "tt.atomic_rmw fadd, relaxed, gpu" in capsys.readouterr().out


@pytest.mark.parametrize("count", range(1, warp.LANES + 1))
def test_a_warp_leaves_each_sum_in_exactly_one_lane(count):
    lane, exchanges = np.arange(warp.LANES), []

    def exchange(x, bit):
        exchanges.append(bit)
        return x[lane ^ bit]

    operations = warp.Operations(exchange, lambda bit, a, b: np.where(lane & bit, b, a), np.add, int)
    values = np.random.default_rng(count).integers(0, 2**40, (count, warp.LANES))
    totals, indices = warp.scatter_sums(operations, list(values))
    held = indices != warp.NO_VALUE
    assert sorted(zip(indices[held], totals[held], strict=True)) == list(enumerate(values.sum(axis=1)))
    assert len(exchanges) <= count + 4

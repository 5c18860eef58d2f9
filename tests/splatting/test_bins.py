"""Binning in one pass, against a list made by brute force."""

import functools

import jax
import numpy as np
import pytest

from jaxgs._common import radix
from jaxgs.splatting.backends.cuda import bin_steps
from jaxgs.splatting.binning import bins
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.tiling import TileGrid
from tests.splatting.scenes import flat_projection

GRID, COUNT, ALPHA_MIN = TileGrid(150, 70, 16), 200, 1 / 255
both_steps = pytest.mark.parametrize("implementation", ["xla", "cuda"])


def scene(seed=0):
    rng = np.random.default_rng(seed)
    means, sigmas = rng.uniform(-30, [180, 100], (COUNT, 2)), rng.uniform(0.6, 9, (COUNT, 1))
    conics, depths = np.array([[1, 0.7, 1]]) / sigmas**2, rng.choice([-2.0, -0.0, 0.0, 1.0, 3.0], COUNT)
    p = flat_projection(means, conics, depths, rng.uniform(-0.1, 1, COUNT))
    return np.asarray(gaussian.splat_columns(p.means2d, p.conics, p.opacities)), p.depths


def by_brute_force(splats, depths, side):
    """The list of each tile for bins of this side, and the number of pairs."""
    left, top, columns, rows = np.asarray(gaussian.tile_boxes(splats, GRID._replace(tile_size=side), ALPHA_MIN)).T
    order, lists = np.argsort(depths, kind="stable"), []
    for tile in range(GRID.tiles):
        y, x = (index * GRID.tile_size // side for index in divmod(tile, GRID.columns))
        meets = (left <= x) & (x < left + columns) & (top <= y) & (y < top + rows)
        lists.append(order[meets[order]].tolist())
    return lists, int((columns * rows).sum())


@functools.cache
def lister(capacity, implementation="xla", grid=GRID, **options):
    steps = bin_steps.on(jax.default_backend() == "cpu") if implementation == "cuda" else None
    return jax.jit(lambda *both: bins.make_lists(*both, grid, ALPHA_MIN, capacity, steps=steps, **options))


def unpacked(lists):
    return [lists.ids[start:end].tolist() for start, end in zip(lists.starts, lists.ends, strict=True)]


@pytest.mark.parametrize(("side", "spare"), [(16, 0), (16, -1), (128, -1)])
@both_steps
def test_the_finest_bins_that_fit_are_taken(implementation, side, spare):
    capacity = by_brute_force(*scene(), side)[1] + spare
    lists = jax.device_get(lister(capacity, implementation)(*scene()))
    assert unpacked(lists) == by_brute_force(*scene(), 2 * side if spare else side)[0]
    assert (np.diff((lists.ends - lists.starts)[lists.order]) <= 0).all()
    assert sorted(lists.order) == list(range(GRID.tiles))


@pytest.mark.parametrize(("side", "words"), [(2048, 1), (2049, 2)])
def test_boxes_are_short_where_the_last_block_fits(side, words):
    """A Gaussian of a few pixels lies in the image's last corner."""
    splats = np.float32([[side - 1, side - 9, -1, 0, -1, 0]])
    lists = lister(4, grid=TileGrid(side, side, 16), short_boxes=True)(splats, np.ones(1, np.float32))
    assert lists.boxes.shape[1] == words
    assert bins.box_sides(np.asarray(lists.boxes[0])) == (255, 254, (side - 1) // 8, 255)


@pytest.mark.parametrize("short_boxes", [False, True])
def test_culling_ellipses_keeps_all_that_reach_a_pixel(short_boxes):
    splats, depths = scene()
    whole = jax.device_get(lister(4000, cull_ellipses=True, short_boxes=short_boxes)(splats, depths))
    left, _, right, _ = bins.box_sides(whole.boxes.T)
    lists = [[i for i in ids if i >= 0] for ids in unpacked(whole._replace(ids=np.where(left <= right, whole.ids, -1)))]
    boxed, _ = by_brute_force(splats, depths, 16)
    dx, dy = np.moveaxis(np.asarray(GRID.coords(np.float32))[..., None] + 0.5 - splats.T[None, :2, None], 1, 0)
    exponent = splats[:, 5] + splats[:, 2] * dx * dx + splats[:, 3] * dx * dy + splats[:, 4] * dy * dy
    for listed, in_box, reaches in zip(lists, boxed, exponent.max(axis=1) >= np.log2(ALPHA_MIN), strict=True):
        assert listed == [i for i in in_box if i in listed or reaches[i]]
    assert sum(map(len, lists)) < sum(map(len, boxed))


@both_steps
def test_a_count_that_wraps_to_zero_does_not_fit(implementation):
    """Each of 2¹⁶ Gaussians covers 2¹⁶ tiles."""
    count, grid = 2**16, TileGrid(4096, 4096, 16)
    splats, depths = np.zeros((count, 6), np.float32), np.arange(count, dtype=np.float32)
    lists = lister(count, implementation, grid)(splats, depths)
    np.testing.assert_array_equal(lists.ids, np.arange(count))
    assert not lists.starts.any() and (lists.ends == count).all()


@pytest.mark.parametrize("largest", [5, 2**16 - 1, 2**31, 2**32 - 1])
def test_a_batch_is_sorted_stably_as_one_row(largest):
    rng = np.random.default_rng(0)
    keys, values = rng.choice(np.uint32([0, 1, 3, largest]), (2, 3, 50)), rng.integers(-9, 99, (3, 50), np.int32)
    sort = jax.jit(jax.vmap(jax.vmap(lambda *both: radix.sort_by_key(*both, largest)), (0, None)))
    order = np.argsort(keys, kind="stable")
    for got, array in zip(sort(keys, values), (keys, np.stack([values] * 2)), strict=True):
        np.testing.assert_array_equal(got, np.take_along_axis(array, order, axis=2))
    assert "tensor<300xi32>" in sort.lower(keys, values).as_text()

import functools

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxgs.perception import dynamic_scatter
from jaxgs.perception.scatter import xla
from jaxgs.perception.scatter.backends import BACKENDS
from tests.perception.support import assert_close, assert_equal, on_two_devices, three_ways

RNG = np.random.default_rng(0)
FEATS = RNG.normal(-1, 1, (200, 3)).astype(np.float32)
COORS = RNG.choice([-1, 0, 1, 2**31 - 1], (200, 4), p=[0.1, 0.3, 0.3, 0.3])


def by_numpy(feats, coors, reduce):
    kept = (coors >= 0).all(axis=1)
    unique, inverse = np.unique(coors[kept], axis=0, return_inverse=True)
    voxel = np.full(len(coors), -1)
    voxel[kept] = inverse
    reduced = [getattr(np, reduce)(feats[voxel == v], axis=0) for v in range(len(unique))]
    padding = (0, len(coors) - len(unique)), (0, 0)
    return np.pad(reduced, padding), np.pad(unique, padding, constant_values=-1), len(unique), voxel


@pytest.mark.parametrize("reduce", ["max", "sum", "mean"])
def test_equals_numpy(reduce):
    expected = by_numpy(FEATS, COORS, reduce)
    function = functools.partial(dynamic_scatter, reduce=reduce)
    for result in three_ways(function, FEATS, COORS) if reduce == "max" else [function(FEATS, COORS)]:
        assert_close(result[:1], expected[:1])
        assert_equal(result[1:], expected[1:])


@pytest.mark.parametrize("implementation", ["native", "xla"])
@pytest.mark.parametrize("largest", [(1, 0, 5, 2), (255, 255, 255, 127), (255, 255, 255, 255), (0, 2**31 - 1, 0, 0)])
def test_coordinates_around_the_width_of_one_key(implementation, largest):
    coors = np.where(COORS > 1, np.array(largest), np.minimum(COORS, largest))
    assert_equal(dynamic_scatter(FEATS, coors, implementation=implementation), by_numpy(FEATS, coors, "max"))


@pytest.mark.parametrize("implementation", BACKENDS.names)
@pytest.mark.parametrize("size", [0, 700, 5000])
def test_a_large_cloud_is_numbered_as_by_numpy(implementation, size):
    """The native kernel deals so many points into several bins. The first cloud has one key, and the second two."""
    rng = np.random.default_rng(0)
    function = jax.jit(functools.partial(dynamic_scatter, reduce="mean", size=size, implementation=implementation))
    feats = rng.random((5000, 1), np.float32)
    for step in (1, 2**12):
        coors = step * rng.integers(-1, 12, (5000, 3), np.int32)
        means, unique, count, voxel = by_numpy(feats, coors, "mean")
        result = function(feats, coors)
        assert_close(result[:1], [means[:size]])
        assert_equal(result[1:], (unique[:size], count, np.where(voxel < size, voxel, -1)))


def test_a_gpus_sort_gives_the_same_voxels():
    batch = np.stack([COORS, COORS[::-1]]).astype(np.int32)
    columns = np.where((batch >= 0).all(axis=2, keepdims=True), batch, -1).swapaxes(1, 2)
    assert_equal(jax.jit(jax.vmap(xla._rank_by_radix))(columns), [by_numpy(FEATS, c, "max")[3] for c in batch])


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_gradients(x64, reduce):
    check_grads(lambda f: dynamic_scatter(f, COORS, reduce).feats, (FEATS.astype(float),), 1, ["fwd", "rev"], eps=1e-6)


def test_the_first_maximum_takes_the_gradient_and_special_values_survive():
    feats = np.float32([[np.nan, 9, 9], [1, -np.inf, 0], [2, -np.inf, np.nan], [2, -np.inf, 5]])
    coors = np.array([[-1], [3], [3], [3]])
    reduced, pullback = jax.vjp(lambda f: dynamic_scatter(f, coors, size=2).feats, feats)
    np.testing.assert_array_equal(reduced, [[2, -np.inf, np.nan], [0, 0, 0]])
    assert pullback(np.ones((2, 3), np.float32))[0].tolist() == [[0, 0, 0], [0, 1, 0], [1, 0, 1], [0, 0, 0]]


def test_half_precision_is_summed_in_float32():
    result = dynamic_scatter(np.full((4096, 1), 30, np.float16), np.zeros((4096, 1), np.uint8), "mean", size=1)
    assert (result.feats.dtype, result.feats.tolist()) == (np.float16, [[30]])


@pytest.mark.parametrize(("value", "total"), [(np.uint8(200), 600), (True, 3)])
def test_narrow_integers_are_summed_in_int32(value, total):
    result = dynamic_scatter(np.full((3, 1), value), np.zeros((3, 1), np.int32), "sum", size=1)
    assert (result.feats.dtype, result.feats.tolist()) == (np.int32, [[total]])


@pytest.mark.parametrize(("values", "maximum"), [(np.int8([-7, -3]), -3), (np.array([True, False]), True)])
def test_a_maximum_keeps_its_type_and_pads_with_zero(values, maximum):
    result = dynamic_scatter(values[:, None], np.zeros((2, 1), np.int32))
    assert (result.feats.dtype, result.feats.tolist()) == (values.dtype, [[maximum], [0]])


def test_too_small_a_size_is_never_silent():
    with pytest.raises(ValueError, match=r"^size must be at least the number of voxels"):
        dynamic_scatter(FEATS, COORS, size=5)
    feats, coors, count, voxel = by_numpy(FEATS, COORS, "max")
    result = jax.jit(functools.partial(dynamic_scatter, size=5))(FEATS, COORS)
    assert_equal(result, (feats[:5], coors[:5], count, np.where(voxel < 5, voxel, -1)))


@pytest.mark.parametrize(("count", "reduce"), [(0, "max"), (0, "mean"), (200, "max"), (200, "mean")])
def test_no_valid_point(count, reduce):
    feats, coors = FEATS[:count], np.full((count, 4), -1)
    assert_equal(dynamic_scatter(feats, coors, reduce), (0 * feats, coors, 0, coors[:, 0]))
    np.testing.assert_array_equal(jax.grad(lambda f: dynamic_scatter(f, coors, reduce).feats.sum())(feats), 0)


def test_shard_map():
    results = jax.jit(on_two_devices(dynamic_scatter))(FEATS, np.stack([COORS[::-1], COORS]))
    assert_equal([np.asarray(array)[1] for array in results], by_numpy(FEATS, COORS, "max"))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("feats", FEATS[:, 0]),
        ("coors", COORS[1:]),
        ("coors", COORS[:, :0]),
        ("coors", COORS + 1),
        ("coors", COORS * 1.0),
        ("reduce", "min"),
        ("size", -1),
        ("implementation", "cuda"),
    ],
)
def test_bad_input(name, value):
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        dynamic_scatter(**{"feats": FEATS, "coors": COORS, name: value})

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgs.tiles import gaussian_sort, get_render_schedule
from jaxgs.tiles.sort import api
from jaxgs.tiles.sort.backends import BACKENDS
from tests.tiles.sorting import arguments, expected, padded, random_rows

COLUMNS, SIZE = 150, 1200
every_implementation = pytest.mark.parametrize("implementation", BACKENDS.names)


@functools.cache
def traced_sort(implementation):
    """Its bound is under the width of the rows, and no power of two."""
    options = {"max_tile_gauss": 140, "size": SIZE, "implementation": implementation}
    return jax.jit(functools.partial(gaussian_sort, **options))


def small_rows(counts, seed=0):
    return random_rows(np.reshape(counts, (2, 2, 3)), COLUMNS, seed)


@every_implementation
@given(
    counts=st.lists(st.sampled_from([0, 1, 64, 65, 128, 140]) | st.integers(0, 140), min_size=12, max_size=12),
    seed=st.integers(0, 2**31),
)
@settings(max_examples=10)
def test_matches_a_stable_argsort(implementation, counts, seed):
    rows = small_rows(counts, seed)
    result = traced_sort(implementation)(*arguments(*rows))
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, padded(expected(*rows), SIZE))


@every_implementation
def test_traced_losses_are_visible(implementation):
    counts, depths, ids = small_rows([5, 141, 7, 0, 0, 0, 150, 3, 700, 140, 140, 9])
    schedule, _, _, _, offsets = arguments(counts, depths, ids)
    counts[0, 1, 1] = -4
    lists = [
        np.full(count, -1) if count > 140 else expected(np.array([max(count, 0)]), *row)
        for count, *row in zip(counts.ravel(), depths.reshape(12, 1, -1), ids.reshape(12, 1, -1), strict=True)
    ]
    result = traced_sort(implementation)(schedule, counts, depths, ids, offsets)
    np.testing.assert_array_equal(result, np.concatenate(lists)[:SIZE])

    counts[0, 0, 1:] = 2**31 - 1
    result = traced_sort(implementation)(schedule, counts, depths, ids, offsets)
    np.testing.assert_array_equal(result, padded(lists[0], SIZE))


@every_implementation
def test_a_scrambled_schedule_changes_nothing(implementation):
    rows = small_rows(np.arange(12) * 9)
    schedule, *rest = arguments(*rows)
    schedule = np.random.default_rng(0).integers(-3, 6, schedule.shape, np.int32)
    np.testing.assert_array_equal(traced_sort(implementation)(schedule, *rest), padded(expected(*rows), SIZE))


@every_implementation
@pytest.mark.runs_once
def test_under_shard_map_nested_vmap_grad_and_x64(implementation, x64):
    counts, depths, ids = random_rows(np.array([[[7, 0, 4]]]), 7)
    schedule, _, _, _, offsets = arguments(counts, depths, ids)
    batch = np.random.default_rng(0).normal(size=(4, 2, *depths.shape)).astype(np.float32)

    def loss(depths):
        order = gaussian_sort(schedule, counts, depths, ids, offsets, 7, implementation=implementation)
        return jnp.sum(depths) * order[0].astype(jnp.float32), order

    function = jax.vmap(jax.vmap(jax.grad(loss, has_aux=True)))
    mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
    function = jax.shard_map(function, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    gradients, orders = jax.jit(function)(batch)
    answers = np.array([[expected(counts, depths, ids) for depths in group] for group in batch])
    assert orders.dtype == np.int32
    np.testing.assert_array_equal(orders, answers)
    np.testing.assert_array_equal(np.asarray(gradients)[..., 0, 0, 0, 0], answers[..., 0].astype(np.float32))


@pytest.mark.parametrize(("tiles", "columns"), [(2, 8), (2, 123), (10, 1234), (112, 23456)])
def test_stated_sizes(tiles, columns):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, columns + 1, (2, 3, tiles))
    depths = rng.random((2, 3, tiles, columns), np.float32)
    ids = rng.integers(0, 2**24, depths.shape, np.int32).astype(np.float32)
    schedule, _, _, _, offsets = arguments(counts, depths, ids)
    result = gaussian_sort(schedule, counts[..., None], depths, ids, offsets, counts.max())
    np.testing.assert_array_equal(result, expected(counts, depths, ids))


def test_similar_calls_share_a_program(monkeypatch):
    """`jit` traces again for each new shape or static argument."""
    chex.clear_trace_counter()
    sort = api._gaussian_sort

    @chex.assert_max_traces(n=1)
    def counted(*arguments):
        return sort(*arguments)

    monkeypatch.setattr(api, "_gaussian_sort", jax.jit(counted, static_argnums=(5, 6, 7)))
    for count in (100, 101, 102):
        rows = small_rows([count] * 12)
        np.testing.assert_array_equal(gaussian_sort(*arguments(*rows), count), expected(*rows))


def test_float64_depths_keep_their_precision(x64):
    depths = 1 + np.array([[[[3.0, -1, 3, 0]]]]) * 1e-12
    inputs = arguments(np.array([[[4]]]), depths, np.arange(4).reshape(depths.shape))
    assert gaussian_sort(*inputs, 4).tolist() == [1, 3, 0, 2]
    with pytest.raises(ValueError, match=r'float32 only.*use implementation="xla"'):
        gaussian_sort(*inputs, 4, implementation="mosaic_tpu")


@pytest.mark.parametrize("shape", [(2, 1, 3, 4), (2, 1, 3, 0), (2, 1, 0, 4), (0, 1, 3, 4)])
def test_nothing_to_sort(shape):
    inputs = arguments(np.zeros(shape[:3], int), np.zeros(shape, np.float32), np.zeros(shape, int))
    assert gaussian_sort(*inputs, 0).shape == (0,)
    assert gaussian_sort(*inputs, 0, size=2).tolist() == [-1, -1]


def call_with(**changes):
    counts = np.array([[[2, 3]]])
    inputs = {
        "lb_sched": get_render_schedule(counts, 2),
        "tile_counts": counts,
        "tile_depths": np.zeros((1, 1, 2, 4), np.float32),
        "tile_gaussian_ids": np.arange(8).reshape(1, 1, 2, 4),
        "sorted_offset": np.array([5]),
        "max_tile_gauss": 3,
    }
    return gaussian_sort(**inputs | changes)


@pytest.mark.parametrize("garbage", [np.nan, 0.5, 2**40])
def test_ids_past_the_counts_may_hold_anything(garbage):
    ids = np.array([[[[0, 1, garbage, garbage], [4, 5, 6, garbage]]]])
    assert call_with(tile_gaussian_ids=ids).tolist() == [0, 1, 4, 5, 6]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("lb_sched", np.zeros((1, 1, 4), int), r"length num_bins \+ 2T"),
        ("lb_sched", np.zeros((2, 1, 6), int), "B = 1 as in tile_depths"),
        ("tile_counts", np.array([[[2, 3, 0]]]), "T = 2 as in tile_depths"),
        ("tile_counts", np.array([[[0, 5]]]), "at most G = 4"),
        ("tile_counts", np.array([[[-1, 3]]]), "not be negative"),
        ("tile_counts", np.array([[[2.0, 3.0]]]), "hold integers"),
        ("tile_depths", np.zeros((2, 4)), r"shape \[B, C, T, G\]"),
        ("tile_depths", np.zeros((1, 1, 2, 4), int), "hold floats"),
        ("tile_gaussian_ids", np.zeros((1, 1, 2, 5)), "G = 4 as in tile_depths"),
        ("tile_gaussian_ids", np.full((1, 1, 2, 4), 2**32), "fit int32"),
        ("tile_gaussian_ids", np.full((1, 1, 2, 4), 2**31, np.uint32), "fit int32"),
        ("tile_gaussian_ids", np.full((1, 1, 2, 4), 0.5), "whole numbers"),
        ("sorted_offset", np.array([0, 5]), r"shape \[1\]"),
        ("sorted_offset", np.array([0]), r"be \[5\], the inclusive"),
        ("max_tile_gauss", 2, "at least 3"),
        ("max_tile_gauss", 3.0, "static integer"),
        ("size", 4, "at least 5"),
        ("size", 2**31, "from 0 to"),
        ("implementation", "cuda", "one of"),
    ],
)
def test_bad_input(name, value, message):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must .*{message}"):
        call_with(**{name: value})


def test_checks_under_jit():
    with pytest.raises(ValueError, match="size must be given"):
        jax.jit(lambda c, o: call_with(tile_counts=c, sorted_offset=o))(np.array([[[2, 3]]]), np.array([5]))
    ids, schedule = jnp.full((1, 1, 2, 4), jnp.nan), np.array([[[1, 2, 1, 0, 2, 5]]])
    with pytest.raises(ValueError, match="whole numbers"):
        jax.jit(lambda: call_with(tile_gaussian_ids=ids, lb_sched=schedule))()

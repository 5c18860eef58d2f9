import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxgs.tiles import get_render_schedule, get_render_schedule_cpp
from jaxgs.tiles.schedule import assign_in_rounds, assign_in_turn, check_schedule, split_schedule

COUNTS = arrays(np.int32, 37, elements=st.integers(0, 4) | st.integers(0, 1000), fill=st.nothing())
rounds, turns = jax.jit(assign_in_rounds), jax.jit(assign_in_turn)
split = jax.jit(split_schedule, static_argnums=(1, 2))


def greedy(counts, num_bins):
    bins = [[] for _ in range(num_bins)]
    for tile in sorted(range(len(counts)), key=lambda tile: (counts[tile], tile), reverse=True):
        min(bins, key=lambda tiles: counts[tiles].sum()).append(tile)
    return np.concatenate([np.cumsum([len(tiles) for tiles in bins]), *bins, np.cumsum(counts)])


@pytest.mark.parametrize(
    ("counts", "num_bins", "expected"),
    [
        ([5, 1, 9, 3, 7], 2, [3, 5, 2, 3, 1, 4, 0, 5, 6, 15, 18, 25]),
        ([4, 2], 4, [1, 2, 2, 2, 0, 1, 4, 6]),
        ([0, 0, 3, 0], 3, [1, 4, 4, 2, 3, 1, 0, 0, 0, 3, 3]),
        ([], 2, [0, 0]),
    ],
)
def test_known_schedules(counts, num_bins, expected):
    schedule = get_render_schedule_cpp(np.array(counts, np.int64), num_bins)
    assert schedule.dtype == np.int32 and schedule.tolist() == expected


@given(COUNTS)
def test_matches_a_python_loop(counts):
    np.testing.assert_array_equal(get_render_schedule(counts, 5), greedy(counts, 5))


@given(COUNTS, st.sampled_from([1, 5, 37]))
def test_accelerators_assign_the_same_bins(counts, num_bins):
    weights, loads = np.sort(counts)[::-1], np.zeros(num_bins, np.int32)
    np.testing.assert_array_equal(rounds(weights, loads), turns(weights, loads))


def test_leading_axes_under_shard_map_vmap_and_x64(x64):
    counts = np.random.default_rng(0).integers(0, 9, (2, 2, 3, 7))
    schedule = jax.vmap(lambda counts: get_render_schedule(counts, 3))
    mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
    result = jax.jit(jax.shard_map(schedule, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x")))(counts)
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, np.apply_along_axis(greedy, -1, counts, 3))


def test_traced_counts_neither_go_negative_nor_wrap():
    counts = np.array([-5, 2**30, 2**30, 2**31 - 1, 7], np.int32)
    schedule = jax.jit(lambda counts: get_render_schedule(counts, 2))(counts).tolist()
    assert sorted(schedule[2:7]) == [0, 1, 2, 3, 4]
    assert schedule[7:] == [0, 2**30, *[2**31 - 1] * 3]


@pytest.mark.parametrize(
    ("counts", "num_bins", "error", "message"),
    [
        (np.array([1]), 0, ValueError, "num_bins must be from 1"),
        (np.array([1]), 2.0, TypeError, "num_bins must be a static integer"),
        (np.array(1), 2, ValueError, r"tile_counts must have shape \[T\]"),
        ([1, 2], 2, TypeError, "tile_counts must be an array"),
        (np.array([1.0]), 2, TypeError, "tile_counts must hold integers"),
        (np.array([-1]), 2, ValueError, "tile_counts must not be negative"),
        (np.array([2**32 + 1]), 2, ValueError, "tile_counts must hold values that fit int32"),
        (np.array([2**30, 2**30]), 2, ValueError, "tile_counts must have a sum that fits int32"),
    ],
)
def test_bad_input(counts, num_bins, error, message):
    with pytest.raises(error, match=message):
        get_render_schedule(counts, num_bins)


def test_work_starts_with_the_first_tile_of_every_bin():
    order, starts, ends = split(jnp.array([3, 5, 2, 3, 1, 4, 0, 5, 6, 15, 18, 25]), 5, 30)
    assert order.tolist() == [2, 4, 3, 0, 1]
    assert starts.tolist() == [0, 5, 6, 15, 18] and ends.tolist() == [5, 6, 15, 18, 25]


@given(arrays(np.int32, 12, elements=st.integers(-2, 6) | st.integers(-(2**31), 2**31 - 1)))
def test_any_schedule_gives_every_tile_once_and_lists_in_bounds(schedule):
    order, starts, ends = (x.tolist() for x in split(schedule, 5, 30))
    assert sorted(order) == [0, 1, 2, 3, 4]
    assert starts == [0, *ends[:-1]] and [0, *ends, 30] == sorted([0, *ends, 30])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ([0, 1, 4, 6], r"length num_bins \+ 2T"),
        ([2, 0, 1, 6, 4], "running total"),
        ([2, 0, 1, 4, 9], "delimits 9 list entries, but there are only 8"),
    ],
)
def test_bad_schedules(schedule, message):
    with pytest.raises(ValueError, match=f"lb_sched .*{message}"):
        check_schedule(np.array(schedule), 2, 8)

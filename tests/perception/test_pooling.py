import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxgs.perception import bev_pool_v2
from jaxgs.perception.pooling import xla
from jaxgs.perception.pooling.backends import BACKENDS
from tests.perception.support import assert_close, on_two_devices, three_ways, with_gradients

TUNED = [backend.name for backend in BACKENDS if not backend.is_reference]
IMPLEMENTATIONS = [*TUNED, "reference"]

# 2,500 points of 70 channels make two whole chunks and a part of one.
SHAPE, POINTS = (2, 2, 5, 7, 70), 2500
RNG = np.random.default_rng(0)
DEPTH = RNG.random((2, 3, 4, 3, 5), np.float32)
FEAT = RNG.standard_normal((2, 3, 3, 5, 70), np.float32)
COTANGENT = RNG.standard_normal((2, 70, 2, 5, 7), np.float32)


def random_ranks(seed):
    """Ranks in no order, which repeat, and some of which are out of range."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-3, size + 3, POINTS) for size in (DEPTH.size, 90, 140)]


def random_intervals(seed):
    """Intervals with gaps between them, and padding with wild starts among them."""
    rng = np.random.default_rng(seed)
    starts = np.append(0, np.sort(rng.choice(np.arange(1, POINTS), 299, replace=False)))
    room = np.diff(starts, append=POINTS)
    lengths = np.minimum(room, rng.integers(0, 12, 300))
    lengths[-1] = room[-1]
    return np.where(lengths == 0, rng.integers(-50, 2 * POINTS, 300), starts), lengths


def point_by_point(depth, feat, ranks, intervals=()):
    """The output, and both gradients for `COTANGENT`, in float64."""
    cells = ranks[2]
    if intervals:
        cells = np.full(POINTS, -1)
        for start, length in zip(*intervals, strict=True):
            if length:
                cells[start : start + length] = ranks[2][start]
    flat_depth, flat_feat = depth.ravel().astype(float), feat.reshape(90, 70).astype(float)
    incoming = np.moveaxis(COTANGENT, 1, -1).reshape(140, 70)
    grid, d_depth, d_feat = np.zeros((140, 70)), np.zeros(depth.size), np.zeros((90, 70))
    for d, f, cell in zip(*ranks[:2], cells, strict=True):
        if 0 <= d < depth.size and 0 <= f < 90 and 0 <= cell < 140:
            grid[cell] += flat_depth[d] * flat_feat[f]
            d_depth[d] += incoming[cell] @ flat_feat[f]
            d_feat[f] += flat_depth[d] * incoming[cell]
    return np.moveaxis(grid.reshape(SHAPE), -1, 1), d_depth.reshape(depth.shape), d_feat.reshape(feat.shape)


def pool_and_pull(depth, feat, ranks, intervals, implementation):
    def pool(depth, feat):
        return bev_pool_v2(depth, feat, *ranks, SHAPE, *intervals, implementation=implementation)

    grid, pullback = jax.vjp(pool, depth, feat)
    return grid, *pullback(COTANGENT)


pool_and_pull = jax.jit(pool_and_pull, static_argnums=4)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.quick_in_the_emulator
def test_known_answer(implementation):
    def total(depth, feat, *indices):
        return bev_pool_v2(depth, feat, *indices[:3], depth.shape, *indices[3:], implementation=implementation).sum()

    depth = np.float32([0.3, 0.4, 0.2, 0.1, 0.7, 0.6, 0.8, 0.9]).reshape(1, 1, 2, 2, 2)
    indices = map(np.array, ([0, 4, 1, 6], [0, 0, 1, 2], [0, 0, 1, 1], [0, 2], [2, 2]))
    for value, (d_depth, d_feat) in three_ways(jax.value_and_grad(total, (0, 1)), depth, depth * 0 + 1, *indices):
        expected = 4.4, [2, 2, 0, 0, 2, 0, 2, 0], [1, 1, 0.4, 0.4, 0.8, 0.8, 0, 0]
        assert_close((value, d_depth.ravel(), d_feat.ravel()), expected, 1e-6)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("with_intervals", [False, True])
def test_values_and_gradients_equal_a_loop(implementation, with_intervals):
    for seed in range(3):
        indices = random_ranks(seed), random_intervals(seed) if with_intervals else ()
        expected = point_by_point(DEPTH, FEAT, *indices)
        assert_close(pool_and_pull(DEPTH, FEAT, *indices, implementation), expected, 1e-4)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_dropped_points_read_nothing(implementation):
    depth, feat = DEPTH.copy(), FEAT.copy()
    depth.flat[[0, -1]] = feat.flat[[0, -1]] = np.nan
    ranks = random_ranks(0)
    ranks[2][np.isin(ranks[0], [0, DEPTH.size - 1]) | np.isin(ranks[1], [0, 89])] = -1
    assert_close(pool_and_pull(depth, feat, ranks, (), implementation), point_by_point(depth, feat, ranks), 1e-4)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_traced_intervals_stop_at_the_last_point(implementation):
    ranks, (starts, lengths) = random_ranks(0), random_intervals(0)
    ranks[2][starts[-1]] = 3
    expected = point_by_point(DEPTH, FEAT, ranks, (starts, lengths))
    lengths[-1] = 2**31 - 1
    assert_close(pool_and_pull(DEPTH, FEAT, ranks, (starts, lengths), implementation), expected, 1e-4)


def test_the_accelerator_schedule_agrees():
    ranks, intervals = random_ranks(0), random_intervals(0)

    @jax.jit
    def run(*args):
        shape = (len(COTANGENT), *COTANGENT.shape[2:], 70)
        return xla.forward(*args, shape, False), *xla.backward(*args, COTANGENT, False)

    grid, d_depth, d_feat = point_by_point(DEPTH, FEAT, ranks, intervals)
    expected = grid, d_depth.ravel(), d_feat.reshape(90, 70)
    assert_close(run(DEPTH.ravel(), FEAT.reshape(90, 70), xla.Ranks(*ranks, *intervals)), expected, 1e-4)


def test_finite_differences_in_float64(x64):
    def pool(depth, feat):
        return bev_pool_v2(depth, feat, *random_ranks(0), SHAPE, implementation="xla")

    args = DEPTH.astype(float), FEAT.astype(float)
    assert jax.eval_shape(pool, *args).dtype == np.float64
    check_grads(pool, args, order=1, modes=["rev"])


@pytest.mark.parametrize("implementation", ["xla", "cuda"])
@pytest.mark.runs_once
def test_forward_over_reverse(implementation):
    @jax.jit
    def mixed_derivative(*ranks):
        def loss(depth, feat):
            return jnp.vdot(bev_pool_v2(depth, feat, *ranks, SHAPE, implementation=implementation), COTANGENT)

        return jax.jvp(lambda depth: jax.grad(loss, 1)(depth, FEAT), (1 - DEPTH,), (DEPTH,))[1]

    # The gradient of the features is linear in the depth.
    assert_close([mixed_derivative(*random_ranks(0))], point_by_point(DEPTH, FEAT, random_ranks(0))[2:], 1e-4)


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_features_are_summed_in_float32(implementation, dtype):
    feat, ranks = FEAT.astype(dtype), random_ranks(0)
    grid, d_depth, d_feat = pool_and_pull(DEPTH, feat, ranks, (), implementation)
    expected = point_by_point(DEPTH, feat, ranks)
    assert (grid.dtype, d_feat.dtype) == (np.float32, dtype)
    assert_close((grid, d_depth), expected[:2], 1e-4)
    assert_close([np.float32(d_feat)], expected[2:], float(jnp.finfo(dtype).eps))  # rounded once


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_intervals_in_any_order(implementation):
    ranks, intervals = random_ranks(0), [array[::-1] for array in random_intervals(0)]
    grid = bev_pool_v2(DEPTH, FEAT, *ranks, SHAPE, *intervals, implementation=implementation)
    assert_close([grid], point_by_point(DEPTH, FEAT, ranks, intervals)[:1], 1e-4)


def test_ranks_may_be_floats():
    ranks, intervals = random_ranks(0), random_intervals(0)
    floats = [np.float32(array) for array in (*ranks, *intervals)]
    grid = bev_pool_v2(DEPTH, FEAT, *floats[:3], SHAPE, *floats[3:])
    assert_close([grid], point_by_point(DEPTH, FEAT, ranks, intervals)[:1], 1e-4)
    floats[2][:3], ranks[2][:3] = (np.nan, np.inf, -1e30), -1
    assert_close(pool_and_pull(DEPTH, FEAT, floats[:3], (), None), point_by_point(DEPTH, FEAT, ranks), 1e-4)


def test_other_types():
    ranks = [np.abs(rank).astype(kind) for rank, kind in zip(random_ranks(0), ("u8", "u1", "i2"), strict=True)]
    depth, feat = DEPTH.astype(np.float16), FEAT.astype(jnp.bfloat16)
    grid = bev_pool_v2(depth, feat, *ranks, list(SHAPE))
    assert grid.dtype == np.float32
    assert_close([grid], point_by_point(depth, feat, ranks)[:1], 1e-4)


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.runs_once
def test_residuals_are_only_the_inputs(implementation):
    indices = [a.astype(np.int32) for a in (*random_ranks(0), *random_intervals(0))]

    def residuals(depth, feat, indices):
        def pool(*args):
            return bev_pool_v2(*args, *indices[:3], SHAPE, *indices[3:], implementation=implementation)

        return jax.vjp(pool, depth, feat)[1]

    kept = jax.tree.leaves(jax.eval_shape(residuals, DEPTH, FEAT, indices))
    assert sorted(a.shape for a in kept) == sorted(a.shape for a in (DEPTH, FEAT, *indices))


@pytest.mark.parametrize("implementation", [pytest.param(x, marks=[pytest.mark.slow] * (x == "cuda")) for x in TUNED])
@pytest.mark.optimized
def test_a_thousand_channels_and_two_million_points(implementation):
    # The frustum would take 8.6 GB. Every sum here is a whole number that float32 holds exactly.
    point = np.arange(2**21, dtype=np.int32)
    feat = np.arange(1024, dtype=np.float32).reshape(1, 1, 1, 1, 1024) % 7
    ranks = 0 * point, 0 * point, point % 4
    grid = bev_pool_v2(np.ones((1,) * 5), feat, *ranks, (1, 1, 1, 4, 1024), implementation=implementation)
    np.testing.assert_array_equal(grid[0, :, 0, 0], np.tile(feat.reshape(1024, 1) * 2**19, 4))


@pytest.mark.parametrize("implementation", TUNED)
def test_ranks_above_2_to_the_24(implementation):
    one, zeros, cells = np.ones((1,) * 5, np.float32), np.zeros(2, int), np.array([2**24 + 1, 2**24 + 3])
    args = one, one, zeros, zeros, cells, (1, 1, 4097, 4096, 1), np.arange(2), zeros + 1
    np.testing.assert_array_equal(np.flatnonzero(bev_pool_v2(*args, implementation=implementation)), cells)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("points", [0, 5])
def test_no_points_or_no_intervals(implementation, points):
    results = pool_and_pull(DEPTH, FEAT, [np.zeros(points, int)] * 3, [np.zeros(0, int)] * 2, implementation)
    assert_close(results, (0 * COTANGENT, 0 * DEPTH, 0 * FEAT), 0)


@pytest.mark.parametrize("implementation", TUNED)
@pytest.mark.runs_once
def test_shard_map_sums_the_gradients_of_shared_inputs(implementation):
    def pool(shared, own):
        return bev_pool_v2(*shared, *own[0], SHAPE, *own[1], implementation=implementation)

    indices = [(random_ranks(seed), random_intervals(seed)) for seed in range(2)]
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *indices)
    results = with_gradients(lambda *a: on_two_devices(pool)(a, stacked), np.stack([COTANGENT] * 2), DEPTH, FEAT)
    grids, d_depths, d_feats = zip(*(point_by_point(DEPTH, FEAT, *own) for own in indices), strict=True)
    assert_close(results, (np.stack(grids), sum(d_depths), sum(d_feats)), 1e-4)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("depth", DEPTH[0]),
        ("feat", np.moveaxis(FEAT, -1, 2)),
        ("ranks_depth", np.full(4, 0.5)),
        ("ranks_depth", np.full(4, np.nan)),
        ("ranks_depth", np.zeros(4, bool)),
        ("ranks_feat", np.zeros(5, int)),
        ("ranks_bev", np.full(4, 2**32)),
        ("ranks_bev", np.full(4, 2**31, np.uint32)),
        ("bev_feat_shape", SHAPE[1:]),
        ("bev_feat_shape", (1, *SHAPE[1:])),
        ("bev_feat_shape", (2, 2, 5, 7, 64)),
        ("bev_feat_shape", (2, 2, -5, 7, 70)),
        ("bev_feat_shape", (2, 2, 5.5, 7, 70)),
        ("bev_feat_shape", (2, 1, 2**15, 2**15, 70)),
        ("interval_starts", None),
        ("interval_starts", np.array([0, 1])),
        ("interval_starts", np.array([-1, 2])),
        ("interval_starts", np.array([0, 3])),
        ("interval_lengths", np.array([2, -1])),
        ("interval_lengths", np.array([2])),
        ("implementation", "triton"),
    ],
)
def test_bad_input(name, value):
    good = dict.fromkeys(["ranks_depth", "ranks_feat", "ranks_bev"], np.arange(4))
    good |= {
        "interval_starts": np.array([0, 2]),
        "interval_lengths": np.array([2, 2]),
        "bev_feat_shape": SHAPE,
    }
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        bev_pool_v2(**good | {"depth": DEPTH, "feat": FEAT, name: value})

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy.ndimage import map_coordinates

from jaxgs.perception import grid_sample, multi_scale_deformable_attention
from jaxgs.perception.sampling import xla
from jaxgs.perception.sampling.backends import BACKENDS
from tests.perception.support import assert_close, on_two_devices, three_ways, with_gradients

RNG = np.random.default_rng(0)
# 1,860 samples of 40 channels make one whole chunk and a part of one.
IMAGE = RNG.standard_normal((2, 40, 5, 7), np.float32)
GRID = RNG.uniform(-1.6, 1.6, (2, 30, 31, 2)).astype(np.float32)

LEVELS = ((4, 6), (3, 2), (1, 1))
VALUE = RNG.standard_normal((2, 31, 3, 5), np.float32)
LOCATIONS = RNG.uniform(-0.3, 1.3, (2, 7, 3, 3, 2, 2)).astype(np.float32)
WEIGHTS = RNG.random((2, 7, 3, 3, 2), np.float32)


def by_scipy(image, grid, padding_mode="zeros", align_corners=False):
    size, unit = np.array(image.shape[:1:-1]), (grid.astype(float) + 1) / 2
    pixels = np.moveaxis(unit * (size - 1) if align_corners else unit * size - 0.5, -1, 1)[:, ::-1]
    mode = {"zeros": "grid-constant", "border": "nearest"}[padding_mode]
    return np.array(
        [[map_coordinates(c, at, order=1, mode=mode) for c in one] for one, at in zip(image, pixels, strict=True)]
    )


@pytest.mark.parametrize("padding_mode", ["zeros", "border"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_values_equal_scipy_and_gradients_finite_differences(x64, padding_mode, align_corners):
    options = {"padding_mode": padding_mode, "align_corners": align_corners}
    args = IMAGE.astype(float), GRID.astype(float)
    assert_close([grid_sample(*args, **options)], [by_scipy(*args, **options)], 1e-12)
    if align_corners == (padding_mode == "border"):
        check_grads(functools.partial(grid_sample, **options), args, order=1, modes=["rev"], eps=1e-7)


def test_forward_mode(x64):
    function = functools.partial(grid_sample, autodiff="forward")
    check_grads(function, (IMAGE.astype(float), GRID.astype(float)), order=1, modes=["fwd"], eps=1e-7)


@pytest.mark.parametrize("implementation", BACKENDS.names)
def test_jit_and_vmap(implementation):
    for samples in three_ways(functools.partial(grid_sample, implementation=implementation), IMAGE, GRID):
        assert_close([samples], [by_scipy(IMAGE, GRID)])


@pytest.mark.parametrize("implementation", ["cuda", "native", "xla"])
@pytest.mark.parametrize(("dtype", "channels"), [(jnp.float32, 40), (jnp.bfloat16, 6), (jnp.float16, 4)])
def test_gradients_equal_the_dense_formulas_and_half_precision_is_summed_in_float32(implementation, dtype, channels):
    image, cotangent = IMAGE[:, :channels].astype(dtype), np.cos(by_scipy(IMAGE[:, :channels], GRID))
    got, wanted = (
        with_gradients(functools.partial(grid_sample, implementation=name), cotangent, values, GRID)
        for name, values in ((implementation, image), ("reference", np.float32(image)))
    )
    assert [array.dtype for array in got] == [np.float32, dtype, np.float32]
    assert_close(got[::2], wanted[::2], 1e-4)
    assert_close([np.float32(got[1])], [wanted[1]], max(1e-4, float(jnp.finfo(dtype).eps)))  # rounded once


@pytest.mark.parametrize("implementation", ["cuda"])
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_every_half_precision_number_is_read_exactly(implementation, dtype):
    numbers = np.arange(2**16, dtype=np.uint16).view(dtype).reshape(1, -1, 1, 1)
    samples = grid_sample(numbers, np.zeros((1, 1, 1, 2), np.float32), implementation=implementation)
    np.testing.assert_allclose(samples, np.float32(numbers), rtol=0, atol=np.finfo(np.float32).tiny)


@pytest.mark.parametrize(
    ("padding_mode", "values", "slopes"),
    [("zeros", [1, 3, 9, 0, 0, 0], [2, 6, -9, 0, 0, 0]), ("border", [1, 3, 9, 9, 1, 9], [0, 6, 0, 0, 0, 0])],
)
@pytest.mark.parametrize("implementation", BACKENDS.names)
def test_pixel_centres_and_far_positions(implementation, padding_mode, values, slopes):
    # At a pixel's centre the slope is the one to its right, and at a clamped border it is 0, as in PyTorch.
    grid = np.float32([[x, 0] for x in (-1, 0, 1, 1e30, -np.inf, np.inf)]).reshape(1, 1, 6, 2)
    function = functools.partial(
        grid_sample, padding_mode=padding_mode, align_corners=True, implementation=implementation
    )
    samples, _, d_grid = with_gradients(function, np.ones((1, 1, 1, 6)), np.float32([[[[1, 3, 9]]]]), grid)
    assert_close((samples.ravel(), d_grid[0, 0].T), (values, [slopes, [0] * 6]), 0)


@pytest.mark.parametrize("implementation", BACKENDS.names)
def test_bad_values_reach_only_their_own_samples(implementation):
    image, grid = IMAGE.copy(), GRID.copy()
    image[0] = np.inf
    grid[0], grid[1, 0, 0, 0] = 5, np.nan
    expected = by_scipy(IMAGE, GRID)
    expected[0], expected[1, :, 0, 0] = 0, np.nan
    np.testing.assert_allclose(grid_sample(image, grid, implementation=implementation), expected, atol=1e-5)


@pytest.mark.parametrize(("autodiff", "implementation"), [("forward", None), *(("reverse", x) for x in BACKENDS.names)])
def test_a_nan_position_spoils_no_gradient_of_the_image(autodiff, implementation):
    grid = np.float32([[[[np.nan, -1], [-1, np.nan], [1, 1]]]])
    function = functools.partial(grid_sample, align_corners=True, autodiff=autodiff, implementation=implementation)
    samples, d_image, _ = with_gradients(function, [[[[0, 0, 1]]]], np.ones((1, 1, 2, 2), np.float32), grid)
    np.testing.assert_array_equal(samples.ravel(), [np.nan, np.nan, 1])
    assert d_image.ravel().tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("channels", [1, 3, 17])
def test_the_native_kernels_on_maps_and_grids_of_several_blocks(channels):
    rng = np.random.default_rng(0)
    image = rng.standard_normal((2, channels, 23, 29), np.float32)
    grid = rng.uniform(-1.2, 1.2, (2, 47, 49, 2)).astype(np.float32)
    expected = by_scipy(image, grid)
    got, wanted = (
        with_gradients(functools.partial(grid_sample, implementation=name), np.cos(expected), image, grid)
        for name in ("native", "reference")
    )
    assert_close(got, (expected, *wanted[1:]), 1e-4)


@pytest.mark.parametrize(("queries", "points"), [(90, 3), (1, 100)])
def test_the_native_kernels_on_many_queries_and_on_more_samples_than_a_block(queries, points):
    rng = np.random.default_rng(0)
    locations = rng.uniform(-0.3, 1.3, (2, queries, 3, 3, points, 2)).astype(np.float32)
    arrays = rng.random((2, queries, 15)), VALUE, locations, rng.random(locations.shape[:-1], np.float32) / points
    assert_close(
        *(with_gradients(functools.partial(attend, implementation=x), *arrays) for x in ("native", "reference"))
    )


@pytest.mark.parametrize("implementation", ["native", "xla"])
def test_an_infinite_cotangent_gives_no_gradient_to_a_position_outside(implementation):
    function = functools.partial(grid_sample, implementation=implementation)
    _, d_image, d_grid = with_gradients(function, np.full((2, 40, 1, 1), np.inf), IMAGE, np.full((2, 1, 1, 2), 1.5))
    assert not d_image.any() and not d_grid.any()


def test_no_samples():
    results = with_gradients(grid_sample, np.zeros((2, 40, 0, 31)), IMAGE, GRID[:, :0])
    assert_close(results, (np.zeros((2, 40, 0, 31)), 0 * IMAGE, GRID[:, :0]), 0)


def attention_by_scipy(value, locations, weights):
    result = np.zeros((2, 7, 3, 5))
    maps = np.split(value, np.cumsum(np.prod(LEVELS, axis=1))[:-1], axis=1)
    for level, head in np.ndindex(3, 3):
        image = np.moveaxis(maps[level][:, :, head].reshape(2, *LEVELS[level], 5), -1, 1)
        samples = by_scipy(image, 2 * locations[:, :, head, level] - 1)
        result[:, :, head] += np.einsum("bcqp,bqp->bqc", samples, weights[:, :, head, level])
    return result.reshape(2, 7, 15)


def attend(value, locations, weights, implementation=None):
    return multi_scale_deformable_attention(value, LEVELS, locations, weights, implementation=implementation)


@pytest.mark.parametrize("implementation", BACKENDS.names)
def test_attention_equals_scipy(implementation):
    for result in three_ways(functools.partial(attend, implementation=implementation), VALUE, LOCATIONS, WEIGHTS):
        assert_close([result], [attention_by_scipy(VALUE, LOCATIONS, WEIGHTS)])


def test_attention_gradients(x64):
    check_grads(attend, [a.astype(float) for a in (VALUE, LOCATIONS, WEIGHTS)], order=1, modes=["rev"], eps=1e-7)


@pytest.mark.parametrize("implementation", ["cuda", "native", "xla"])
def test_attention_gradients_equal_the_dense_formulas(implementation):
    arrays = np.cos(attention_by_scipy(VALUE, LOCATIONS, WEIGHTS)), VALUE, LOCATIONS, WEIGHTS
    assert_close(
        *(with_gradients(functools.partial(attend, implementation=x), *arrays) for x in (implementation, "reference"))
    )


@pytest.mark.parametrize("implementation", BACKENDS.names)
@pytest.mark.runs_once
def test_traced_level_shapes(implementation):
    function = jax.jit(functools.partial(multi_scale_deformable_attention, implementation=implementation))
    assert_close([function(VALUE, LEVELS, LOCATIONS, WEIGHTS)], [attention_by_scipy(VALUE, LOCATIONS, WEIGHTS)])
    gradient = jax.jit(jax.grad(lambda *arguments: function(*arguments).sum()))
    for last in ((1, 2), (40_000, 50_000), (-9, 9)):  # their rows lie outside the table
        assert np.isnan(function(VALUE, (*LEVELS[:2], last), LOCATIONS, WEIGHTS)).all()
        assert np.isnan(gradient(VALUE, (*LEVELS[:2], last), LOCATIONS, WEIGHTS)).any()


@pytest.mark.parametrize("implementation", BACKENDS.names)
@pytest.mark.runs_once
def test_shard_map_sums_the_gradient_of_a_shared_value(implementation):
    function = on_two_devices(lambda value, locations: attend(value, locations, WEIGHTS, implementation))
    result, d_value, _ = with_gradients(function, np.ones((2, 2, 7, 15)), VALUE, np.stack([LOCATIONS, 1 - LOCATIONS]))
    expected = np.stack([attention_by_scipy(VALUE, at, WEIGHTS) for at in (LOCATIONS, 1 - LOCATIONS)])
    # The result is linear in the value, so the gradient of its sum gives that sum back.
    assert_close((result, np.vdot(d_value, VALUE)), (expected, expected.sum()), 1e-4)


def test_the_accelerator_schedule_agrees():
    rng = np.random.default_rng(0)
    table, index, weights = rng.random((9, 5)), rng.integers(0, 9, (6, 3, 4)), rng.random((6, 3, 4))
    sums = jax.jit(xla.forward, static_argnums=3)(table, index, weights, False)
    assert_close([sums], [np.einsum("qskc,qsk->qc", table[index], weights)])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("input", IMAGE[0]),
        ("input", IMAGE[:, :, :0]),
        ("grid", GRID[:1]),
        ("grid", GRID[..., :1]),
        ("mode", "nearest"),
        ("padding_mode", "reflection"),
        ("align_corners", "no"),
        ("autodiff", "both"),
        ("implementation", "triton"),
    ],
)
def test_bad_grid_sample(name, value):
    with pytest.raises((ValueError, TypeError), match=f"^{name}"):
        grid_sample(**{"input": IMAGE, "grid": GRID, name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("value", VALUE[0]),
        ("value_spatial_shapes", [4, 6]),
        ("value_spatial_shapes", [(4, 6), (3, 2), (1, 2)]),
        ("value_spatial_shapes", [(4, 6), (3, 2), (-1, -1)]),
        ("sampling_locations", LOCATIONS[:, :, :, :2]),
        ("attention_weights", WEIGHTS[:, 1:]),
    ],
)
def test_bad_attention(name, value):
    good = {"value": VALUE, "value_spatial_shapes": LEVELS, "sampling_locations": LOCATIONS}
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        multi_scale_deformable_attention(**good | {"attention_weights": WEIGHTS, name: value})


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["cuda", "native", "xla"])
@pytest.mark.runs_once
def test_the_hessian_is_that_of_plain_autodiff(implementation):
    rng = np.random.default_rng(0)
    image, grid = rng.random((1, 2, 4, 5), np.float32), rng.uniform(-1, 1, (1, 3, 3, 2)).astype(np.float32)

    def loss(scales, autodiff):
        options = {"autodiff": autodiff, "implementation": implementation if autodiff == "reverse" else None}
        return jnp.sin(grid_sample(image * scales[0], grid * scales[1], **options)).sum()

    hessians = [
        jax.jit(jax.hessian(loss), static_argnums=1)(np.float32([0.7, 0.9]), way) for way in ("reverse", "forward")
    ]
    np.testing.assert_allclose(*hessians, rtol=1e-4)

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgs import tiles
from tests.known import KNOWN

WIDTH, HEIGHT, SIDE, SIZE = 37, 25, 8, 200
lists_of = functools.partial(tiles.tile_lists, width=WIDTH, height=HEIGHT, tile_size=SIDE)
traced_lists = jax.jit(functools.partial(lists_of, size=SIZE))


def scene(seed, reach, count=40):
    """Whole numbers, so that boxes end on tile edges and depths tie, with some values that are not finite."""
    rng = np.random.default_rng(seed)
    means, radii = rng.integers(-8, 44, (2, count)), rng.integers(-1, reach, count)
    arrays = [x.astype(np.float32) for x in (means, radii, rng.integers(-3, 4, count))]
    for array in arrays:
        array.flat[rng.choice(array.size, 4)] = np.nan, np.inf, -np.inf, -0.0
    return arrays


def masked_lists(means, radii, depths, width=WIDTH, height=HEIGHT):
    with np.errstate(invalid="ignore"):
        low, high = (np.clip(means.T + s * radii[:, None], 0, [width - 1, height - 1]) for s in (-1, 1))
    order = np.argsort(depths, kind="stable")
    corners = (np.array([x, y]) for y in range(0, height, SIDE) for x in range(0, width, SIDE))
    return [order[(np.minimum(high, c + SIDE) > np.maximum(low, c)).all(1)[order]] for c in corners]


@pytest.mark.parametrize("name", ["sparse", "dense", "indefinite"])
def test_known_radii_lists_and_conics(name):
    known = np.load(KNOWN / f"calc_render_{name}.npz")
    np.testing.assert_array_equal(tiles.radius(known["cov"]), known["radii"])
    ids, counts, overflow = tiles.tile_lists(known["means"], known["radii"], known["depths"], 96, 128)
    np.testing.assert_array_equal(ids, known["sorted_gs_ids"])
    np.testing.assert_array_equal(np.cumsum(np.asarray(counts)), known["tile_offsets"])
    assert not overflow
    conics = np.stack([known[f"conic{row}"] for row in range(3)])
    assert np.isclose(tiles.conic(known["cov"]), conics, rtol=1e-4, atol=1e-4).mean() >= 0.9999


@given(st.integers(0, 2**31), st.integers(1, 30))
def test_lists_match_a_mask_and_a_short_size_shows(seed, reach):
    inputs = scene(seed, reach)
    expected = masked_lists(*inputs)
    ends = np.cumsum([len(ids) for ids in expected])
    kept = np.concatenate(expected)[: ends[ends <= SIZE].max()]
    ids, counts, overflow = traced_lists(*inputs)
    assert counts.tolist() == [len(ids) for ids in expected]
    assert ids.tolist() == [*kept, *[-1] * (SIZE - len(kept))]
    assert bool(overflow) == (ends[-1] > SIZE)


def test_lists_too_many_to_pack_in_one_key():
    means, radii, depths = (np.pad(x, [(0, 0)] * (x.ndim - 1) + [(2**16, 0)]) for x in scene(0, 9))
    radii[np.isinf(radii)] = 0
    ids = tiles.tile_lists(means, radii, depths, 2048, 2048, SIDE).sorted_gs_ids
    expected = masked_lists(*(x[..., 2**16 :] for x in (means, radii, depths)), 64, 64)
    np.testing.assert_array_equal(ids, np.concatenate(expected) + 2**16)


def test_lists_under_shard_map_vmap_and_x64(x64):
    scenes = [scene(seed, 6) for seed in range(4)]
    batch = [np.stack(x).astype(np.float64) for x in zip(*scenes, strict=True)]
    mesh = jax.sharding.Mesh(jax.devices()[:2], "x")
    lists = jax.shard_map(jax.vmap(traced_lists), mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    for ids, inputs in zip(np.asarray(jax.jit(lists)(*batch).sorted_gs_ids), scenes, strict=True):
        np.testing.assert_array_equal(ids[ids >= 0], np.concatenate(masked_lists(*inputs)))


def test_no_gaussians():
    ids, counts, overflow = lists_of(np.zeros((2, 0)), np.zeros(0), np.zeros(0), size=3)
    assert ids.tolist() == [-1] * 3 and counts.tolist() == [0] * 20 and not overflow


def test_conic_inverts_and_stays_finite_when_singular():
    covariances = np.array([[2, 1, 3], [1, 2, 1], [4, 2, 1], [1, 0, 0], [0, 0, 0]], np.float32).T
    conics, pullback = jax.vjp(tiles.conic, covariances)
    np.testing.assert_allclose(conics[:, :2].T, [[0.6, -0.2, 0.4], [-1 / 3, 2 / 3, -1 / 3]], rtol=1e-6)
    assert np.isfinite(conics).all() and np.isfinite(pullback(np.ones_like(covariances))[0]).all()


@pytest.mark.parametrize("side", [8, 64])
def test_coordinates_come_back_as_an_image(side):
    coords = np.asarray(tiles.tile_coords(70, 9, side))
    assert coords[1, :, side + 2].tolist() == [side + 2, 1]
    image = tiles.to_image(coords.transpose(1, 0, 2), 70, 9)
    np.testing.assert_array_equal(image, np.stack(np.meshgrid(range(70), range(9)), axis=-1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tiles.conic(np.ones((5, 3))), r"covariances must have shape \[3, N\]"),
        (lambda: tiles.radius(np.ones((5, 2, 2))), r"covariances must have shape \[3, N\]"),
        (lambda: tiles.tile_coords(64, 64, 12), "tile_size must be one of 8, 16, 32, 64"),
        (lambda: tiles.tile_coords(0, 64), "width must be from 1"),
        (lambda: tiles.to_image(np.ones((3, 2, 64)), 64, 64), "values .* T = 64"),
        (lambda: tiles.to_image(np.ones((3, 2, 100)), 20, 10), "last axis of values"),
        (lambda: lists_of(np.ones((2, 4)), np.ones(3), np.ones(4)), "radii .* N = 4 as in means"),
        (lambda: lists_of(*scene(0, 9), size=5), "size must be at least"),
        (lambda: jax.jit(lists_of)(*scene(0, 9)), "size must be given"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()

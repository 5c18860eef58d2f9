import dataclasses
import functools
import math

import chex
import jax
import numpy as np
import optax
import pytest
from scipy.spatial.transform import Rotation

import jaxgs
from jaxgs import train
from jaxgs.train.strategies import classic, mcmc, slots

SLOTS = 2048
# The paper's rules, with an update every 100 steps up to 1800, and resets at 600 and 1200.
CLASSIC = train.Classic(
    steps=3000,
    budget=SLOTS,
    stop=0.6,
    reset_every=None,
    long_axis=False,
    coverage=0,
    opacity_decay=0,
    min_opacity=0.005,
)
MCMC = train.MCMC(steps=3000, budget=SLOTS)
QUAT = [0.5, 0.2, -0.7, 0.4]


def model_of(scales, opacities):
    """Row i has colour i, to trace it by. Every moment is 1."""
    count = len(opacities)
    fields = [np.zeros((SLOTS, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (1, 3))]
    fields[1][:count], fields[2][:count] = QUAT, np.log(scales).reshape(count, -1 if count else 1)
    fields[3][:count], fields[4][:count] = np.log(opacities) - np.log1p(-np.array(opacities)), np.c_[:count][:, None]
    gaussians = jaxgs.Gaussians(*fields)
    moments = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), jax.eval_shape(optax.adam(1.0).init, gaussians))
    return train.Model(gaussians, np.arange(SLOTS) < count, moments)


@functools.partial(jax.jit, static_argnums=0)
def _update(strategy, state, model, step):
    return strategy.update(state, model, step, jax.random.key(0)), strategy.wanted(state, model, step)


def update(strategy, model, step=200, gradients=()):
    total = np.pad(np.float32(gradients), (0, SLOTS - len(gradients)))
    state = (
        classic.ScreenGradients(2 * total, np.full(SLOTS, 2, np.float32), np.arange(SLOTS, dtype=np.uint32))
        if strategy.probes
        else ()
    )
    (state, model, events), wanted = jax.device_get(_update(strategy, state, model, step))
    assert not np.any(state[:2])
    assert model.alive.sum() == min(wanted, SLOTS)
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(model))
    return model, {name: int(count) for name, count in events._asdict().items() if count}


def origins(model):
    return model.living().sh[:, 0, 0].astype(int)


def remembers(model):
    """For each living Gaussian, whether its moments were kept. A row is kept or cleared whole."""
    fields = jax.tree.leaves((model.optimizer[0].mu, model.optimizer[0].nu))
    rows = np.concatenate([field.reshape(SLOTS, -1) for field in fields], axis=1)[model.alive]
    assert (rows == rows[:, :1]).all()
    return rows[:, 0] == 1


def test_a_small_gaussian_with_a_large_gradient_is_cloned():
    before = model_of([0.001, 0.001], [0.5, 0.5])
    after, events = update(CLASSIC, before, gradients=[5e-4, 7e-4])
    assert events == {"cloned": 1}
    chex.assert_trees_all_equal(after.living(), before.gaussians[[0, 1, 1]])
    assert remembers(after).tolist() == [True, True, False]


def test_a_large_one_is_split_into_two_samples_of_itself():
    scales = np.array([0.1, 0.03, 0.01])
    after, events = update(CLASSIC, model_of([scales] * 1000, [0.5] * 1000), step=1800, gradients=[1] * 1000)
    assert events == {"split": 1000}
    assert np.bincount(origins(after)).tolist() == [2] * 1000
    np.testing.assert_allclose(after.living().scales, np.tile(scales / 1.6, (2000, 1)), rtol=1e-5)
    local = Rotation.from_quat(np.roll(QUAT, -1)).inv().apply(after.living().means) / scales
    np.testing.assert_allclose(np.cov(local.T), np.eye(3), atol=0.1)
    assert not remembers(after).any()


def test_a_cut_puts_two_halves_on_the_long_axis():
    strategy, scales = dataclasses.replace(CLASSIC, long_axis=True), np.array([0.001, 0.002, 0.0005])
    after, events = update(strategy, model_of([scales] * 2, [0.8] * 2), gradients=[0, 1])
    assert events == {"split": 1} and remembers(after).tolist() == [True, False, False]
    local = Rotation.from_quat(np.roll(QUAT, -1)).inv().apply(after.living().means) / scales
    np.testing.assert_allclose(local, [[0, 0, 0], [0, -0.8, 0], [0, 0.8, 0]], atol=1e-5)
    np.testing.assert_allclose(
        np.asarray(after.living().scales) / scales, [[1, 1, 1], *[[0.85, 0.5, 0.85]] * 2], rtol=1e-5
    )
    np.testing.assert_allclose(after.living().opacities, [0.8, 0.52, 0.52], rtol=1e-5)


@pytest.mark.parametrize(("coverage", "chosen"), [(0, 0), (0.5, 1)])
def test_coverage_favours_what_many_views_saw(coverage, chosen):
    strategy, model = dataclasses.replace(CLASSIC, budget=3, coverage=coverage), model_of([0.001] * 2, [0.5] * 2)
    total, views = (np.pad(np.float32(rows), (0, SLOTS - 2)) for rows in ([2, 9], [1, 9]))
    (_, after, _), _ = _update(strategy, CLASSIC.init(SLOTS)._replace(total=total, views=views), model, 1800)
    assert origins(after).tolist() == [0, 1, chosen]


def test_a_gaussian_splits_alike_in_any_slot_and_its_halves_differ_from_then_on():
    model, gradients = model_of([0.1] * 20, [0.5] * 20), np.float32(np.arange(SLOTS) < 20)
    state = CLASSIC.init(SLOTS)._replace(total=gradients, views=gradients)

    def halves(shift):
        moved = jax.tree.map(lambda rows: np.roll(rows, shift, 0) if rows.ndim else rows, (state, model))
        (after, grown, _), _ = jax.device_get(_update(CLASSIC, *moved, 1800))
        return np.sort(grown.living().means, axis=0), np.unique(after.seeds[grown.alive])

    chex.assert_trees_all_equal(halves(0), halves(7))
    assert len(halves(0)[1]) == len(np.unique(halves(0)[0][:, 0])) == 40


def test_faint_huge_and_broken_ones_are_pruned_and_their_slots_reused():
    before = model_of([0.001, 0.9, 0.001, 0.001, 0.9], [0.004, 0.5, 0.5, 0.5, 0.5])
    before.gaussians.means[2], before.gaussians.means[4] = np.nan, 30  # far away, a large one is the sky
    after, events = update(CLASSIC, before, gradients=[1, 1, 1, 1, 0])
    assert events == {"pruned": 3, "cloned": 1}
    assert (np.flatnonzero(after.alive).tolist(), origins(after).tolist()) == ([0, 3, 4], [3, 3, 4])
    assert remembers(after).tolist() == [False, True, True]


@pytest.mark.parametrize(("step", "resets"), [(500, False), (600, True), (700, False), (1200, True), (1800, False)])
def test_opacity_is_reset_on_schedule(step, resets):
    after, events = update(CLASSIC, model_of([0.01, 0.01], [0.9, 0.007]), step)
    assert events == ({"reset": 1} if resets else {})
    np.testing.assert_allclose(after.living().opacities, [0.01 if resets else 0.9, 0.007], rtol=1e-5)
    assert after.optimizer[0].mu.opacity_logits[:2].tolist() == [not resets, 1]
    assert after.optimizer[0].mu.means[:2].all()


@pytest.mark.parametrize(("budget", "count", "born"), [(1503, 1500, 3), (10 * SLOTS, SLOTS - 2, 2), (1503, 1600, 0)])
def test_the_strongest_gradients_get_what_room_there_is(budget, count, born):
    strategy = dataclasses.replace(CLASSIC, budget=budget)
    after, _ = update(strategy, model_of([0.001] * count, [0.5] * count), 1800, gradients=np.arange(count))
    assert sorted(origins(after)[count:]) == list(range(count - born, count))


@pytest.mark.parametrize("absolute", [False, True])
def test_gradients_are_averaged_over_the_views_that_saw_them(absolute):
    strategy = dataclasses.replace(CLASSIC, absolute=absolute)
    camera = jaxgs.Camera(np.eye(4), np.eye(3), 6, 4)
    screen_gradients, radii = np.float32([[1, -2, 2, 4], [0, 0, 0, 0]]), np.float32([[3, 3], [0, 0]])
    state, _ = jax.jit(strategy.observe)(strategy.init(2), None, screen_gradients, radii, camera, 1, None)
    assert (state.total.tolist(), state.views.tolist()) == ([10 if absolute else 5, 0], [1, 0])


def test_mcmc_relocates_the_faint_onto_the_opaque_and_grows():
    opacities = [0.001] * 600 + [0.9] * 100 + [0.1] * 100
    after, events = update(MCMC, model_of([0.01] * 800, opacities), step=2200)
    assert events == {"relocated": 600, "added": 800}
    copies = np.bincount(origins(after), minlength=800)
    assert not copies[:600].any()
    assert (copies[600:700] - 1).sum() / 1400 == pytest.approx(0.9, abs=0.03)
    together = 1 - (1 - np.asarray(after.living().opacities)) ** copies[origins(after)]
    np.testing.assert_allclose(together, np.array(opacities)[origins(after)], rtol=1e-4)
    np.testing.assert_array_equal(remembers(after), copies[origins(after)] == 1)


def test_mcmc_reaches_its_budget_and_stays_there():
    model, counts = model_of([0.01] * 50, [0.99] * 50), []
    for step in filter(MCMC.due, range(3001)):
        model, _ = update(MCMC, model, step)
        counts.append(model.alive.sum())
    assert counts[0] < 100 and counts[-4:] == [SLOTS] * 4


def test_shared_scales_follow_the_papers_series():
    cases = [(0.3, 1), (0.3, 2), (0.9, 3), (0.999, 20), (0.6, 40)]
    gaussians = model_of([0.01] * len(cases), [opacity for opacity, _ in cases]).living()
    found = jax.jit(mcmc.as_copies)(gaussians, np.array([copies for _, copies in cases]))
    for (opacity, copies), scales in zip(cases, found.scales, strict=True):
        each = 1 - (1 - opacity) ** (1 / copies)
        terms = [
            math.comb(i, k) * (-1) ** k * each ** (k + 1) / (k + 1) ** 0.5 for i in range(copies) for k in range(i + 1)
        ]
        np.testing.assert_allclose(scales, 0.01 * opacity / sum(terms), rtol=1e-4)


def test_mcmc_shakes_faint_gaussians_by_their_covariance_and_no_others():
    scales = np.array([0.1, 0.05, 0.02])
    before = model_of([scales] * 2000, [0.9] + [0.005] * 1999)
    _, after = jax.jit(MCMC.observe)((), before, None, None, None, 0, jax.random.key(0))
    means = np.array(after.gaussians.means)
    assert abs(means[0]).max() < 1e-20 and not means[2000:].any()
    local = Rotation.from_quat(np.roll(QUAT, -1)).inv().apply(means[1:2000]) / (80 / 2 * scales**2)
    np.testing.assert_allclose(np.cov(local.T), np.eye(3), atol=0.1)
    np.testing.assert_allclose(jax.jit(MCMC.penalty)(before), 0.01 * (0.005 + 0.895 / 2000 + scales.mean()), rtol=1e-4)


@pytest.mark.parametrize("strategy", [CLASSIC, MCMC])
@pytest.mark.parametrize("count", [0, 10])
def test_every_gaussian_dead(strategy, count):
    before = model_of([0.01] * count, [0.001] * count)
    (_, after, events), _ = _update(strategy, jax.device_get(strategy.init(SLOTS)), before, 200)
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(after))
    assert sum(events) == events.pruned == count - after.alive.sum() == (count if strategy is CLASSIC else 0)


def test_slots_grow_in_a_handful_of_jumps():
    sizes = [slots.slots_for(6000, 3_000_000)]
    while sizes[-1] < 3_000_000:
        sizes.append(slots.slots_for(sizes[-1] + 1, 3_000_000))
    assert sizes[0] == 2**16 and sizes[-1] == 3_000_000 and len(sizes) <= 5


def test_growing_keeps_the_living_and_their_moments():
    before = model_of([0.01] * 3, [0.5] * 3)
    after = jax.jit(train.Model.grown, static_argnums=1)(before, SLOTS + 5)
    chex.assert_trees_all_equal(after.living(), before.living())
    assert after.optimizer[0].nu.sh.sum(axis=(1, 2)).tolist() == [3] * SLOTS + [0] * 5


@pytest.mark.parametrize(("count", "expected"), [(0, [0, 2, 3]), (2, [0, 3, 2, 3, 0]), (9, [0, 3, 2, 3, 0, 2])])
def test_cloning_copies_the_best_of_the_living_with_their_extras_and_no_moments(count, expected):
    before = model_of([0.01] * 4, [0.5] * 4)
    before.alive[1] = False
    numbers = np.arange(SLOTS, dtype=np.float32)
    before = before._replace(extras={"tag": slots.Learned(numbers, numbers + 1, numbers + 1)})
    scores = np.pad(np.float32([-1, 9, -2, 5]), (0, SLOTS - 4))
    after, born, parents = jax.device_get(jax.jit(train.Model.cloned)(before, scores, count))
    assert sorted(after.gaussians.means[parents].tolist()) == sorted(after.gaussians.means[born].tolist())
    assert not (parents & born).any()
    assert origins(after).tolist() == after.extras["tag"].value[after.alive].tolist() == expected
    np.testing.assert_array_equal(born, after.alive & ~before.alive)
    assert remembers(after).tolist() == (after.extras["tag"].mu > 0)[after.alive].tolist() == list(~born[after.alive])


def test_each_field_has_its_rate_and_the_sh_degree_rises():
    rates, optimizer = train.Rates(), train.make_optimizer(30_000)
    ones = jaxgs.Gaussians(*(np.ones((1, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (16, 3))))

    @jax.jit
    def updates_at(step):
        adam, schedule = optimizer.init(ones)
        return optimizer.update(ones, (adam, schedule._replace(count=step)))[0]

    first = updates_at(0)
    found = [-field.ravel()[0] for field in jax.tree.leaves(first)]
    np.testing.assert_allclose(found, np.multiply(dataclasses.astuple(rates)[:5], [1, 1, 3, 1, 1]), rtol=1e-4)
    assert [np.count_nonzero(updates_at(step).sh) // 3 for step in (999, 1000, 2000, 9000)] == [1, 4, 9, 16]
    np.testing.assert_allclose(updates_at(1000).sh[0, 1], -3 * 6e-4, rtol=0.01)
    assert updates_at(15_000).means[0, 0] / first.means[0, 0] == pytest.approx(0.1**0.5, rel=1e-3)
    few = train.make_optimizer(30_000, views=6)
    adam, schedule = few.init(ones)
    slower = few.update(ones, (adam, schedule._replace(count=np.int32(1000))))[0]
    np.testing.assert_allclose(slower.sh[0, :2], updates_at(1000).sh[0, :2] * np.float32([[1], [0.2]]), rtol=1e-5)


@pytest.mark.parametrize(("step", "fall"), [(1, 0.01), (320, 0.01), (321, 0)])
def test_opacities_decay_only_where_gaussians_reach_pixels_and_not_at_the_end(step, fall):
    strategy, model = train.Classic(400, SLOTS, stop=0.6, opacity_decay=0.01), model_of([0.01, 0.01], [0.5, 0.5])
    radii = np.zeros((1, SLOTS, 2), np.float32)
    radii[0, :2] = 3  # both are in view, but the first is hidden
    camera, gradients = jaxgs.Camera(np.eye(4), np.eye(3), 8, 8), np.zeros((1, SLOTS, 4), np.float32)
    gradients[0, 1] = 1
    _, model = jax.jit(strategy.observe)(strategy.init(SLOTS), model, gradients, radii, camera, step, None)
    np.testing.assert_allclose(model.gaussians.opacity_logits[:2], [0, -fall], atol=1e-7)

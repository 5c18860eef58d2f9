"""The trainer forms a single view's gradient of the harmonics by itself, and keeps small moments of it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgs
from jaxgs import train
from jaxgs.scene import harmonics
from jaxgs.train import harmonic_gradients
from tests.train import scenes

PINHOLE = jaxgs.Camera.look_at([1, -2, -3], [0, 0, 0], [0, -1, 0], width=16, height=16)
CAMERAS = {
    "pinhole": PINHOLE,
    "ortho": PINHOLE.replace(model="ortho", K=np.float32([[6, 0, 8], [0, 6, 8], [0, 0, 1]])),
    "rolling": PINHOLE.replace(viewmat_end=np.asarray(PINHOLE.viewmat) + np.float32(0.1) * np.eye(4, k=3, dtype="f")),
}
BATCH = train.Batch(0, PINHOLE, np.full((16, 16, 3), 200, np.uint8), np.zeros(3, np.float32))


def colorful(degree):
    """Some of its colours are clamped."""
    sh = np.random.default_rng(1).normal(0, 1 / (degree + 1), (60, (degree + 1) ** 2, 3))
    return jax.device_get(scenes.blobs()).replace(sh=np.float32(2 * sh))


@pytest.mark.parametrize(("degree", "camera"), [(4, "pinhole"), (1, "ortho"), (2, "rolling")])
def test_the_color_probe_times_the_harmonics_is_their_gradient(degree, camera):
    scene, camera = colorful(degree), CAMERAS[camera]
    means = np.array(scene.means)
    means[0] = np.nan
    scene = scene.replace(means=means)

    @jax.jit
    def both(scene):
        def loss(sh, probe):
            return jnp.sum(jaxgs.render(scene.replace(sh=sh), camera, color_probe=probe).image ** 2)

        d_sh, d_colors = jax.grad(loss, (0, 1))(scene.sh, jnp.zeros((60, 3)))
        return d_sh, harmonics.Y00 * harmonic_gradients.relative_harmonics(scene, camera) * d_colors[:, None]

    expected, found = jax.device_get(both(scene))
    assert (expected[:, 0].any(axis=1) & ~expected[:, 0].all(axis=1)).any()  # seen, and clamped in a channel
    scenes.assert_close(found, expected)


@dataclasses.dataclass(frozen=True)
class KeepsGradients(train.Classic):
    statistics = ("gradients",)

    def init(self, slots):
        return jnp.zeros((slots, 4, 3))

    def observe(self, state, model, screen_gradients, radii, camera, step, key, *, gradients):
        return gradients.sh, model


class Matte(train.Term):
    def penalty(self, parameters, gaussians, alive):
        return 1e-3 * jnp.sum(gaussians.sh[:, 1:] ** 2)


@pytest.mark.parametrize("terms", [(), (Matte(),)], ids=["plain", "penalty"])
def test_steps_are_those_of_the_optimizer_on_the_whole_gradient(terms):
    config = train.Config(KeepsGradients(20, 60), terms=terms)
    optimizer = train.make_optimizer(20)

    @jax.jit
    def by_hand(scene, moments):
        def loss(scene):
            penalty = sum(term.penalty(None, scene, None) for term in terms)
            return train.photometric_loss(jaxgs.render(scene, PINHOLE).image, BATCH.photo / np.float32(255)) + penalty

        gradients = jax.grad(loss)(scene)
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(scene, updates), moments, gradients.sh

    start = scene = colorful(1)
    state, moments = train.init(config, scene, 30), optimizer.init(scene)
    for _ in range(3):
        state, _ = train.train_step(config, state, BATCH)
        scene, moments, gradient = by_hand(scene, moments)
    scenes.assert_close(state.strategy, gradient)
    assert abs(scene.sh - start.sh)[:, 1:].max() > 1e-3
    np.testing.assert_allclose(state.model.living().sh, scene.sh, rtol=0, atol=1e-5)


def test_the_higher_harmonics_share_a_second_moment_and_have_no_first():
    optimizer = train.make_optimizer(
        30_000, train.Rates(color=1, sh=1, beta2=0.99, least_factor=0, sh_degree_interval=1)
    )
    first, second = colorful(1), jax.tree.map(lambda array: array[::-1], colorful(1))
    state = jax.jit(optimizer.update)(first, optimizer.init(first))[1]
    found = jax.jit(optimizer.update)(second, state)[0].sh
    old, new = (np.maximum(sh[:, :1] ** 2, np.mean(sh**2, axis=1, keepdims=True)) for sh in (first.sh, second.sh))
    squares = (0.99 * old + new) / 1.99
    constant = (0.9 * first.sh + second.sh)[:, :1] / 1.9
    np.testing.assert_allclose(-found, np.hstack([constant, second.sh[:, 1:]]) / np.sqrt(squares), atol=1e-4)


def test_a_mean_moves_along_its_gradient_and_rests_at_the_end():
    optimizer = train.make_optimizer(10, train.Rates(means=1, final_means=1, cooldown=0.4))
    gradients, moves = colorful(1), []
    state = optimizer.init(gradients)
    for _ in range(11):
        updates, state = jax.jit(optimizer.update)(gradients, state)
        moves.append(updates.means)
    along = -gradients.means / np.sqrt(np.mean(gradients.means**2, axis=1, keepdims=True))
    shares = np.array([1] * 7 + [0.75, 0.5, 0.25, 0])
    np.testing.assert_allclose(moves, 5 * shares[:, None, None] * along, atol=1e-4)


def test_the_colour_keeps_its_rate_where_only_low_degrees_are_drawn():
    optimizer = train.make_optimizer(30_000, train.Rates(color=1))
    gradients = colorful(1).replace(sh=colorful(1).sh * np.eye(4, 1, dtype=np.float32))
    updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(gradients))
    np.testing.assert_allclose(updates.sh[:, 0], -np.sign(gradients.sh[:, 0]), atol=1e-4)


def test_a_decay_that_would_let_unseen_gaussians_fly_off_is_refused():
    with pytest.raises(ValueError, match=r"beta2 must be above 0\.81"):
        train.Rates(beta2=0.5)


def test_a_black_scene_learns_its_color():
    config = train.Config(KeepsGradients(20, 60))
    black = np.zeros((60, 4, 3), np.float32)
    black[:, 0] = -0.5 / harmonics.Y00 - 1e-6
    state, _ = train.train_step(config, train.init(config, colorful(1).replace(sh=black), 30), BATCH)
    assert (state.model.living().sh[:, 0] > black[:, 0] + 0.005).mean() > 0.5

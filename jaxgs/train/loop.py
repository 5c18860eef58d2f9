"""The training loop, without files."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence

import jax
from jax import Array

from jaxgs.io.datasets import View
from jaxgs.train import slots
from jaxgs.train.batches import Batches
from jaxgs.train.steps import Config, State, densify, train_step
from jaxgs.train.strategy import MIN_OPACITY

_MAX_BROKEN = 0.01  # a strategy replaces the odd Gaussian that overflows; more of them mean divergence


class Diverged(FloatingPointError, ValueError):
    """The loss or the scene is no longer finite."""


def fit(config: Config, state: State, views: Sequence[View]) -> Iterator[tuple[State, float]]:
    """Trains from `state` to the end of the run, on views in a normalized frame. Yields each state and its loss.

    The next step uses a state up, so copy what must last. A loss that is not finite raises `Diverged`.
    """
    batches, first = Batches(views, config), int(state.step)
    batch, emptied = batches[first], False
    for step in range(first + 1, config.steps + 1):
        state, result = train_step(config, state, batch)
        batch = batches[step]  # while the device works
        loss = float(result)
        if not math.isfinite(loss):
            raise Diverged(f"the loss became {loss} at step {step}")
        if config.strategy.due(step):
            check_finite(state)
            state = densify(config, state)
            emptied = emptied or _warn_if_dead(state.model, step)
        yield state, loss


@jax.jit
def census(model: slots.Model) -> tuple[Array, Array]:
    """How many Gaussians are alive, and how many of those are opaque enough to count."""
    return model.alive.sum(), (model.alive & (model.gaussians.opacities > MIN_OPACITY)).sum()


def _warn_if_dead(model: slots.Model, step: int) -> bool:
    """MCMC prunes nothing: its dead Gaussians keep their slots, too faint to be drawn."""
    alive, visible = jax.device_get(census(model))
    if visible:
        return False
    fate = "had faded" if alive else "was pruned"
    warnings.warn(f"every Gaussian {fate} by step {step}: do the poses fit the photos?", stacklevel=3)
    return True


def check_finite(state: State) -> None:
    """Raises `Diverged` if the state is past saving. `render` culls what is NaN, so the loss may not show it."""
    broken, alive, posed = jax.device_get(_health(state))
    if broken > _MAX_BROKEN * alive:
        raise Diverged(f"{broken} of {alive} Gaussians were NaN or infinite at step {int(state.step)}")
    if not posed:
        raise Diverged(f"a camera pose was NaN or infinite at step {int(state.step)}")


@jax.jit
def _health(state: State) -> tuple[Array, Array, Array | bool]:
    alive = state.model.alive
    posed = state.poses is None or jax.numpy.isfinite(state.poses.corrections).all()
    return (alive & ~slots.is_sound(state.model.gaussians)).sum(), alive.sum(), posed

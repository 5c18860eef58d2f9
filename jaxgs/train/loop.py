"""The training loop, without files."""

from __future__ import annotations

import collections
import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs.io.datasets import View
from jaxgs.train import precompiler, term_optimizer
from jaxgs.train.config import Config
from jaxgs.train.sampler import Batches
from jaxgs.train.state import State
from jaxgs.train.step import densify, train_step
from jaxgs.train.strategies import slots
from jaxgs.train.strategies.interface import MIN_OPACITY

LAG = 4  # steps that the commands keep queued on the device
_MAX_BROKEN = 0.01  # a strategy replaces the odd Gaussian that overflows; more of them mean divergence


class Diverged(FloatingPointError, ValueError):
    """The loss or the scene is no longer finite."""


class Losses:
    """Fills in `history`, from step `done` on. Each loss is read `lag` steps late, so the device has work meanwhile."""

    def __init__(self, history: np.ndarray, done: int, lag: int) -> None:
        self._history, self._done, self._lag = history, done, checks.static_int("lag", lag, 0)
        self._unread: collections.deque[Array] = collections.deque()
        self.latest = math.nan

    def add(self, loss: Array) -> None:
        """Takes the next step's loss. The first is read at once, so that there is always one to show."""
        self._unread.append(loss)
        self.read(leave=0 if math.isnan(self.latest) else self._lag)

    def read(self, leave: int = 0) -> None:
        """Waits for all but the last `leave`. Raises `Diverged` at one that is not finite."""
        while len(self._unread) > leave:
            self.latest, self._done = float(self._unread.popleft()), self._done + 1
            if not math.isfinite(self.latest):
                raise Diverged(f"the loss became {self.latest} at step {self._done}")
            self._history[self._done - 1] = self.latest


def fit(config: Config, state: State, views: Sequence[View], lag: int = 0) -> Iterator[tuple[State, float]]:
    """Trains from `state` to the end of the run, on views in a normalized frame. Yields each state and its loss.

    The next step uses a state up, so copy what must last. A loss that is not finite raises `Diverged`.
    With a `lag`, such as 4, an accelerator does not idle between steps: the loss that comes with
    a state is then that of up to `lag` steps before, except at the last step.
    """
    losses = Losses(np.zeros(config.steps), int(state.step), lag)
    for new_state in advance(config, state, Batches(views, config), losses):
        yield new_state, losses.latest


def advance(config: Config, state: State, batches: Batches, losses: Losses) -> Iterator[State]:
    """Yields the state after each step. Apart from what `losses` reads, only densification waits for the device."""
    first, ahead = int(state.step), precompiler.is_worthwhile()
    batch, emptied = batches[first], False
    with contextlib.closing(precompiler.Precompiler(config, batches)) as compiler:
        for step in range(first + 1, config.steps + 1):
            state, loss = train_step(config, state, batch)
            batch = batches[step]  # while the device works
            losses.add(loss)
            if config.strategy.due(step):
                losses.read()
                check_finite(state)
                state = densify(config, state)
                emptied = emptied or _warn_if_dead(state.model, step)
            if step == config.steps:
                losses.read()
            elif ahead:
                compiler.prepare(state, step)
            yield state


@jax.jit
def count_living(model: slots.Model) -> tuple[Array, Array]:
    """How many Gaussians are alive, and how many of those are opaque enough to count."""
    return model.alive.sum(), (model.alive & (model.gaussians.opacities > MIN_OPACITY)).sum()


def _warn_if_dead(model: slots.Model, step: int) -> bool:
    """MCMC prunes nothing: its dead Gaussians keep their slots, too faint to be drawn."""
    alive, visible = jax.device_get(count_living(model))
    if visible:
        return False
    fate = "had faded" if alive else "was pruned"
    warnings.warn(f"every Gaussian {fate} by step {step}: do the poses fit the photos?", stacklevel=3)
    return True


def check_finite(state: State) -> None:
    """Raises `Diverged` if the state is past saving. `render` culls what is NaN, so the loss may not show it."""
    broken, alive, posed, terms = jax.device_get(_health(state))
    if broken > _MAX_BROKEN * alive:
        raise Diverged(f"{broken} of {alive} Gaussians were NaN or infinite at step {int(state.step)}")
    if not posed:
        raise Diverged(f"a camera pose was NaN or infinite at step {int(state.step)}")
    for name in (name for name, is_finite in terms.items() if not is_finite):
        raise Diverged(f"a parameter of the term {name} was NaN or infinite at step {int(state.step)}")


@jax.jit
def _health(state: State) -> tuple[Array, Array, Array | bool, dict[str, Array]]:
    alive = state.model.alive
    posed = state.poses is None or jax.numpy.isfinite(state.poses.corrections).all()
    terms = {
        name: jax.numpy.array([jax.numpy.isfinite(array).all() for array in jax.tree.leaves(parameters)], bool).all()
        for name, parameters in term_optimizer.values(state.terms, state.model.extras).items()
    }
    return (alive & ~slots.is_sound(state.model.gaussians)).sum(), alive.sum(), posed, terms

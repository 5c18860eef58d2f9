"""The training loop, without files."""

from __future__ import annotations

import collections
import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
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
        self._history = history
        self._done = done
        self._lag = checks.static_int("lag", lag, 0)
        self._unread: collections.deque[Array] = collections.deque()
        self.latest = math.nan

    def add(self, loss: Array) -> None:
        """Takes the next step's loss. The first is read at once, so that there is always one to show."""
        self._unread.append(loss)
        self.read(leave=0 if math.isnan(self.latest) else self._lag)

    def read(self, leave: int = 0) -> None:
        """Waits for all but the last `leave`. Raises `Diverged` at one that is not finite."""
        while len(self._unread) > leave:
            self.latest = float(self._unread.popleft())
            self._done += 1
            if not math.isfinite(self.latest):
                raise Diverged(f"the loss became {self.latest} at step {self._done}")
            self._history[self._done - 1] = self.latest


def fit(config: Config, state: State, views: Sequence[View], lag: int = 0) -> Iterator[tuple[State, float]]:
    """Trains from `state` to the end of the run, with densification, and writes no files.

    Args:
        config: The run's settings.
        state: From `init`, or one that this function yielded.
        views: The training views, in the normalized frame.
        lag: By how many steps the loss may be late, except at the last step. With a lag such as 4,
            an accelerator does not idle between steps.

    Yields:
        The state after each step, and its loss. The next step donates that state's arrays, so copy what must last.

    Raises:
        Diverged: The loss or the scene is no longer finite.
    """
    losses = Losses(np.zeros(config.steps), int(state.step), lag)
    for new_state in advance(config, state, Batches(views, config), losses):
        yield new_state, losses.latest


def advance(config: Config, state: State, batches: Batches, losses: Losses) -> Iterator[State]:
    """Yields the state after each step. Apart from what `losses` reads, only densification waits for the device."""
    first = int(state.step)
    compiles_ahead = precompiler.is_worthwhile()
    batch = batches[first]
    warned = False
    with contextlib.closing(precompiler.Precompiler(config, batches)) as compiler:
        for step in range(first + 1, config.steps + 1):
            state, loss = train_step(config, state, batch)
            batch = batches[step]  # while the device works
            losses.add(loss)
            if config.strategy.due(step):
                losses.read()
                check_finite(state)
                state = densify(config, state)
                warned = warned or _warn_if_dead(state.model, step)
            if step == config.steps:
                losses.read()
            elif compiles_ahead:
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
    broken, alive, poses_finite, terms = jax.device_get(_health(state))
    if broken > _MAX_BROKEN * alive:
        raise Diverged(f"{broken} of {alive} Gaussians were NaN or infinite at step {int(state.step)}")
    if not poses_finite:
        raise Diverged(f"a camera pose was NaN or infinite at step {int(state.step)}")
    for name in (name for name, is_finite in terms.items() if not is_finite):
        raise Diverged(f"a parameter of the term {name} was NaN or infinite at step {int(state.step)}")


@jax.jit
def _health(state: State) -> tuple[Array, Array, Array | bool, dict[str, Array]]:
    alive = state.model.alive
    poses_finite = state.poses is None or jnp.isfinite(state.poses.corrections).all()
    terms = {
        name: jnp.array([jnp.isfinite(array).all() for array in jax.tree.leaves(parameters)], bool).all()
        for name, parameters in term_optimizer.values(state.terms, state.model.extras).items()
    }
    return (alive & ~slots.is_sound(state.model.gaussians)).sum(), alive.sum(), poses_finite, terms

"""Compiles the programs that a run will need next, while it trains."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import jax

from jaxgs.train.config import Config
from jaxgs.train.sampler import Batches
from jaxgs.train.state import State
from jaxgs.train.step import lower_growth, next_size, train_step


def is_worthwhile() -> bool:
    """On a CPU, compiling would take cores from training. Several processes must compile in the same order."""
    return jax.default_backend() != "cpu" and jax.process_count() == 1


class Precompiler:
    """Lowers programs in the caller's thread, whose JAX settings they depend on, and compiles them in another.

    The results stay in JAX's own cache, where the jitted functions find them. If one fails to compile,
    the call that needs it tries again, and raises the error.
    """

    def __init__(self, config: Config, batches: Batches) -> None:
        self._config = config
        self._batches = batches
        self._thread = ThreadPoolExecutor(1, "jaxgs-compile")
        self._prepared: set[tuple[int, bool]] = set()

    def prepare(self, state: State, step: int) -> None:
        """Starts on what follows `step`: more slots if they can still grow, and whole photos."""
        config = self._config
        coarse = self._batches.is_coarse(step)
        if len(state.model.alive) < config.strategy.budget and step < config.strategy.stop * config.steps:
            self._prepare(state, grown=True, coarse=coarse)
        if coarse and config.coarse < 1:
            self._prepare(state, grown=False, coarse=False)

    def _prepare(self, state: State, grown: bool, coarse: bool) -> None:
        config = self._config
        size = len(state.model.alive)
        if (target := (next_size(config, size) if grown else size, coarse)) in self._prepared:
            return
        self._prepared.add(target)
        state, programs = lower_growth(config, state) if grown else (state, [])
        programs += [train_step.lower(config, state, batch) for batch in self._batches.examples(coarse)]
        for program in programs:
            self._thread.submit(program.compile)

    def close(self) -> None:
        """Drops what has not started."""
        self._thread.shutdown(wait=False, cancel_futures=True)

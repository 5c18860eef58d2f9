"""What a densification strategy is, and the schedule that both of them share."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs.scene import Camera
from jaxgs.train.strategies.slots import Events, Model

MAX_GAUSSIANS = 2**27
MIN_OPACITY = 0.005  # a fainter Gaussian counts as dead
# What a strategy may ask for. The first two are summed over the step's views, and cost two more channels to render.
STATISTICS = (
    "weights",  # [N]: each Gaussian's alpha · transmittance, summed over the pixels that are not masked
    "errors",  # [N]: the same, with each pixel's weight times its mean absolute error
    "gradients",  # the loss's, as a `Gaussians`
    "batch",  # the step's `Batch`, with a leading axis of views
)


@dataclasses.dataclass(frozen=True)
class Strategy(abc.ABC):
    """Decides where Gaussians are added and removed, over a run of `steps`, with never more than `budget` alive.

    It holds settings only. Its methods are pure, keep every shape, and are meant for `jax.jit`.
    Lengths are in the units of a normalized frame, and `step` counts the steps that are done.
    """

    steps: int
    budget: int
    every: int | None = None  # steps between updates: by default 100, or a 30th of a shorter run
    stop: float = 0.7  # the share of the run after which nothing is added or removed

    probes: ClassVar[bool] = False  # whether `observe` reads the gradient of `render`'s probe
    statistics: ClassVar[tuple[str, ...]] = ()  # those of `STATISTICS` that `observe` gets as further keywords

    def __post_init__(self) -> None:
        checks.static_int("steps", self.steps, 1)
        checks.static_int("budget", self.budget, 1, MAX_GAUSSIANS)
        checks.static_int("every", self.interval, 1)
        checks.static_fraction("stop", self.stop)
        for name in self.statistics:
            checks.one_of("statistics", name, STATISTICS)

    @property
    def interval(self) -> int:
        return min(100, max(10, self.steps // 30)) if self.every is None else self.every

    def due(self, step: int) -> bool:
        """Whether to call `update` now."""
        return step % self.interval == 0 and self.interval < step <= self.stop * self.steps

    def rounds_left(self, step: Array | int) -> Array:
        """The updates still to come, with the one at `step`."""
        return jnp.maximum((int(self.stop * self.steps) - step) // self.interval + 1, 1)

    def init(self, slots: int) -> Any:
        """The state at the start: arrays with a row for each slot, where a row of zeros suits a new slot."""
        return ()

    def penalty(self, model: Model) -> Array | float:
        """A term to add to the loss."""
        return 0.0

    @abc.abstractmethod
    def observe(
        self, state: Any, model: Model, pull: Array, radii: Array, camera: Camera, step: Array, key: Array
    ) -> tuple[Any, Model]:
        """Follows each optimizer step. `pull` is the gradient of the probe, and `radii` are the rendering's.

        Those two and `camera` are of one view, or have a leading axis of views.
        """

    @abc.abstractmethod
    def wanted(self, state: Any, model: Model, step: Array | int) -> Array:
        """How many slots `update` would fill if it had them."""

    @abc.abstractmethod
    def update(self, state: Any, model: Model, step: Array | int, key: Array) -> tuple[Any, Model, Events]:
        """Adds and removes Gaussians within the slots that there are, and clears the moments of those it changes."""

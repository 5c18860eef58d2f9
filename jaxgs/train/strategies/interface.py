"""What a densification strategy is, and the schedule that both of them share."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.settings import Settings
from jaxgs.scene import Camera
from jaxgs.train.strategies.slots import Events, Model

MAX_GAUSSIANS = 2**27
MIN_OPACITY = 0.005  # a fainter Gaussian counts as dead
STATISTICS = ("weights", "errors", "gradients", "batch")


@dataclasses.dataclass(frozen=True)
class Strategy(Settings, abc.ABC):
    """Decides where Gaussians are added and removed. For one of your own, subclass it and write `update`.

    It holds settings only. Its methods are pure, keep every shape, and run under `jax.jit`.
    Lengths are in the units of the normalized frame, and `step` counts the steps that are done.

    Attributes:
        steps: The length of the run.
        budget: The most Gaussians that may be alive.
        every: The steps between updates. By default it is a 30th of the run, from 10 to 100.
        stop: The share of the run after which nothing is added or removed.
        probes: Set it in the class if `observe` reads `screen_gradients`.
        statistics: Set it in the class to the names of further keywords that `observe` takes. `"weights"` is each
            Gaussian's alpha · transmittance, summed over the step's unmasked pixels, and `"errors"` is the same with
            each pixel's weight times its mean absolute error. They cost two more channels to render. `"gradients"`
            is the loss's gradient, as a `Gaussians`. `"batch"` is the step's `Batch`, with a leading axis of views.
    """

    steps: int
    budget: int
    every: int | None = None
    stop: float = 0.7

    probes: ClassVar[bool] = False
    statistics: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        checks.static_int("steps", self.steps, 1)
        checks.static_int("budget", self.budget, 1, MAX_GAUSSIANS)
        checks.static_int("every", self.interval, 1)
        checks.static_fraction("stop", self.stop)
        for name in self.statistics:
            checks.one_of("statistics", name, STATISTICS)

    @property
    def interval(self) -> int:
        """The steps between updates."""
        return min(100, max(10, self.steps // 30)) if self.every is None else self.every

    def due(self, step: int) -> bool:
        """Whether to call `update` once `step` steps are done."""
        return step % self.interval == 0 and self.interval < step <= self.stop * self.steps

    def rounds_left(self, step: Array | int) -> Array:
        """The number of updates still to come, with the one at `step`."""
        return jnp.maximum((int(self.stop * self.steps) - step) // self.interval + 1, 1)

    def init(self, slots: int) -> Any:
        """The state at the start: a pytree of arrays with a row for each of `slots`. Later slots start with zeros."""
        return ()

    def penalty(self, model: Model) -> Array | float:
        """A scalar to add to the loss, which is differentiated in `model.gaussians`."""
        return 0.0

    def observe(
        self, state: Any, model: Model, screen_gradients: Array, radii: Array, camera: Camera, step: Array, key: Array
    ) -> tuple[Any, Model]:
        """Follows each step of the optimizer. By default it changes nothing.

        Args:
            state: The strategy's own.
            model: The model after the step.
            screen_gradients: `[B,N,4]` for B views, or None unless `probes` is set. It is the gradient of `render`'s
                probe: that in each Gaussian's pixel position, and then the same with each pixel's share made positive.
            radii: `[B,N,2]`, the rendering's. They are 0 where a view does not see a Gaussian.
            camera: The B cameras, stacked.
            step: The steps that are done.
            key: A random key for this step.

        Returns:
            The new state and the new model.
        """
        return state, model

    def wanted(self, state: Any, model: Model, step: Array | int) -> Array | int:
        """How many slots `update` would fill if it had them. By default it is the budget, which is safe but slow."""
        return self.budget

    @abc.abstractmethod
    def update(self, state: Any, model: Model, step: Array | int, key: Array) -> tuple[Any, Model, Events]:
        """Adds and removes Gaussians, within the slots that there are and within the budget.

        Args:
            state: The strategy's own.
            model: It has at least the slots that `wanted` asked for, up to the budget.
            step: The steps that are done.
            key: A random key for this update.

        Returns:
            The new state, the new model, and what happened. A new Gaussian needs its parent's `extras` and no
            moments, which `Model.cloned` sees to.
        """

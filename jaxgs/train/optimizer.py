"""Adam with a rate for each field, and the rising SH degree."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks, extras
from jaxgs.scene import Gaussians, harmonics

if TYPE_CHECKING:
    from optax import GradientTransformation

FULL_RUN = 30_000  # the steps that the published rates and schedules are meant for
_MAX_RATE_SCALE = 5.0  # above this, a step moves a Gaussian by more than its size
_FINAL_MEANS = 0.02  # the share of the means' rate that is left at the end
_SH_RATE = 3.75e-4
_ENOUGH_VIEWS = 30  # for the harmonics to learn at their full rate

DECAY_1, _DECAY_2, _EPSILON = 0.9, 0.99, 1e-15  # Adam's β₁, β₂ and ε


@dataclasses.dataclass(frozen=True)
class Rates:
    """Adam's learning rates at the start of a run of 30,000 steps. A run of S steps has √(30,000 / S) times these.

    Attributes:
        means: In viewing distances. It falls exponentially to 2%.
        quats: Of the rotations.
        log_scales: Of the sizes.
        opacity_logits: Of the opacities.
        color: Of the constant harmonic.
        sh: Of the other harmonics. By default it is 3.75e-4, and less in proportion with fewer than 30 training
            views, between which the harmonics would invent colours.
        final: The share of each rate but that of `means` that is left at the end. They fall along a cosine.
        sh_degree_interval: The steps after which one more SH degree learns. By default it is a 20th of the run,
            and at most 1,000.
    """

    means: float = 1.6e-4
    quats: float = 4e-3
    log_scales: float = 1.5e-2
    opacity_logits: float = 2.5e-2
    color: float = 1.75e-3
    sh: float | None = None
    final: float = 0.2
    sh_degree_interval: int | None = None

    def __post_init__(self) -> None:
        for name in ("means", "quats", "log_scales", "opacity_logits", "color", "sh", "final"):
            if (rate := getattr(self, name)) is not None and not 0 <= rate < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, got {rate}")
        if self.sh_degree_interval is not None:
            checks.static_int("sh_degree_interval", self.sh_degree_interval, 1)


def rate_scale(steps: int) -> float:
    """What the rates are multiplied by: √(30,000 / steps), so that a short run can travel as far as a long one."""
    return min(math.sqrt(FULL_RUN / steps), _MAX_RATE_SCALE)


def make_optimizer(steps: int, rates: Rates | None = None, views: int = _ENOUGH_VIEWS) -> GradientTransformation:
    """The trainer's Adam, for a loop of your own.

    The rate of the means falls exponentially, and the others along a cosine. The higher harmonics get no updates
    at first. They start at zero, so the SH degree rises with no recompiling.

    Args:
        steps: The length of the run.
        rates: By default those of `jaxgs train`.
        views: The number of training views, which sets the default of `Rates.sh`.

    Returns:
        An `optax.GradientTransformation` for a `Gaussians` in a normalized frame.
    """
    optax = extras.require("optax")
    steps = checks.static_int("steps", steps, 1)
    rates = rates or Rates()
    sh_rate = _SH_RATE * min(1, views / _ENOUGH_VIEWS) if rates.sh is None else rates.sh
    degree_interval = rates.sh_degree_interval or max(1, min(1000, steps // 20))

    def update(updates: Gaussians, state: Any, params: Any = None) -> tuple[Gaussians, Any]:
        progress = jnp.minimum(state.count / steps, 1).astype(updates.means.dtype)
        fall = -rate_scale(steps) * cosine_fall(progress, rates.final)
        degrees = np.arange(harmonics.degree_of(updates.sh.shape[1]) + 1)
        degrees = np.repeat(degrees, 2 * degrees + 1)
        learns = degrees.astype(np.int32) <= state.count // degree_interval
        sh_rates = jnp.where(learns, jnp.where(degrees == 0, rates.color, sh_rate), 0)
        factors = updates.replace(
            means=-rate_scale(steps) * rates.means * _FINAL_MEANS**progress,
            quats=fall * rates.quats,
            log_scales=fall * rates.log_scales,
            opacity_logits=fall * rates.opacity_logits,
            sh=(fall * sh_rates)[None, :, None],
        )
        return jax.tree.map(jnp.multiply, updates, factors), optax.ScaleByScheduleState(state.count + 1)

    by_field = optax.GradientTransformation(lambda _: optax.ScaleByScheduleState(jnp.zeros((), jnp.int32)), update)
    return optax.chain(optax.GradientTransformation(optax.scale_by_adam().init, _scale_by_adam), by_field)


def cosine_fall(progress: Array, final: float) -> Array:
    """The share of a rate that is left when that share of the run is done."""
    return final + (1 - final) * jnp.cos(jnp.minimum(progress, 1) * math.pi / 2) ** 2


def adam(gradients: Any, mu: Any, nu: Any, count: Array, decay_1: float = DECAY_1) -> tuple[Any, Any, Any]:
    """Adam's direction and its new moments, for step number `count`."""
    mu = jax.tree.map(lambda old, new: decay_1 * old + (1 - decay_1) * new, mu, gradients)
    nu = jax.tree.map(lambda old, new: _DECAY_2 * old + (1 - _DECAY_2) * new**2, nu, gradients)

    def direction(mu: Array, nu: Array) -> Array:
        bias_1, bias_2 = (1 - decay ** count.astype(mu.dtype) for decay in (decay_1, _DECAY_2))
        return (mu / bias_1) / (jnp.sqrt(nu / bias_2) + _EPSILON)

    return jax.tree.map(direction, mu, nu), mu, nu


def _scale_by_adam(gradients: Gaussians, state: Any, params: Any = None) -> tuple[Gaussians, Any]:
    """The update of `optax.scale_by_adam`, which itself fails under strict dtype promotion."""
    direction, mu, nu = adam(gradients, state.mu, state.nu, state.count + 1)
    return direction, state._replace(count=state.count + 1, mu=mu, nu=nu)

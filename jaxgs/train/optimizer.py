"""Adam with a rate for each field, and the rising SH degree."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks, extras
from jaxgs.scene import Gaussians, harmonics

if TYPE_CHECKING:
    from jaxtyping import Float
    from optax import GradientTransformation

FULL_RUN = 30_000  # the steps that the published rates and schedules are meant for
_MAX_RATE_SCALE = 5.0  # above this, a step moves a Gaussian by more than its size
_SH_RATE = 6e-4
_ENOUGH_VIEWS = 30  # for the harmonics to learn at their full rate

DECAY_1, _DECAY_2, _EPSILON = 0.9, 0.99, 1e-15  # Adam's β₁, the terms' β₂, and ε


@dataclasses.dataclass(frozen=True)
class Rates:
    """Adam's learning rates at the start of a run of 30,000 steps. A run of S steps has √(30,000 / S) times these.

    Attributes:
        means: In viewing distances. It falls exponentially.
        quats: Of the rotations.
        log_scales: Of the sizes.
        opacity_logits: Of the opacities.
        color: Of the constant harmonic.
        sh: Of the other harmonics. By default it is 6e-4, and less in proportion with fewer than 30 training
            views, between which the harmonics would invent colours.
        final: The share of each rate but that of `means` that is left at the end, apart from the cooldown.
            They fall along a cosine.
        sh_degree_interval: The steps after which one more SH degree learns. By default it is a 20th of the run,
            and at most 1,000.
        final_means: The same as `final`, for the rate of `means`.
        cooldown: In this last share of the run all rates also fall linearly to zero, which averages out the noise
            of single views.
        beta2: Adam's decay of the second moment. It is low, since a Gaussian's gradient changes as the scene forms.
        least_factor: For `log_scales` and `sh`, the factor √(30,000 / S) is at least this. At lower rates, a long run
            fits each photo with Gaussians of its own, and gets worse on new views.
    """

    means: float = 1.5e-4
    quats: float = 4e-3
    log_scales: float = 2e-2
    opacity_logits: float = 1.5e-2
    color: float = 1.2e-3
    sh: float | None = None
    final: float = 1.0
    sh_degree_interval: int | None = None
    final_means: float = 0.1
    cooldown: float = 0.2
    beta2: float = 0.97
    least_factor: float = 3.0

    def __post_init__(self) -> None:
        for name in (
            "means",
            "quats",
            "log_scales",
            "opacity_logits",
            "color",
            "sh",
            "final",
            "final_means",
            "least_factor",
        ):
            if (rate := getattr(self, name)) is not None and not 0 <= rate < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, got {rate}")
        if self.sh_degree_interval is not None:
            checks.static_int("sh_degree_interval", self.sh_degree_interval, 1)
        checks.static_share("cooldown", self.cooldown)
        if not DECAY_1**2 < self.beta2 < 1:  # any lower, and a Gaussian's steps would grow while it is out of view
            raise ValueError(f"beta2 must be above {DECAY_1**2:.2f} and under 1, got {self.beta2}")


def rate_scale(steps: int) -> float:
    """What the rates are multiplied by: √(30,000 / steps), so that a short run can travel as far as a long one."""
    return min(math.sqrt(FULL_RUN / steps), _MAX_RATE_SCALE)


def make_optimizer(steps: int, rates: Rates | None = None, views: int = _ENOUGH_VIEWS) -> GradientTransformation:
    """The trainer's Adam, for a loop of your own.

    The rates follow the schedules of `Rates`, and reach zero after `steps`. The higher harmonics get no updates
    at first. They start at zero, so the SH degree rises with no recompiling.

    The harmonics are most of a scene, so their moments are kept small. All coefficients of a colour channel share one
    second moment, and only the constant one has a first moment. In the state, `sh` has the shape `[N,1,3]`.
    The three coordinates of a mean share a second moment too. So a Gaussian moves along its gradient, and does not
    drift in a direction that the photos hardly pin down.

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
    raised = max(1, rates.least_factor / rate_scale(steps))
    sh_rate = raised * (_SH_RATE * min(1, views / _ENOUGH_VIEWS) if rates.sh is None else rates.sh)
    degree_interval = rates.sh_degree_interval or max(1, min(1000, steps // 20))

    def update(updates: Gaussians, state: Any, params: Any = None) -> tuple[Gaussians, Any]:
        progress = jnp.minimum(state.count / steps, 1).astype(updates.means.dtype)
        scale = -rate_scale(steps) * (jnp.minimum((1 - progress) / rates.cooldown, 1) if rates.cooldown else 1)
        fall = scale * cosine_fall(progress, rates.final)
        degrees = np.arange(harmonics.degree_of(updates.sh.shape[1]) + 1)
        degrees = np.repeat(degrees, 2 * degrees + 1)
        learns = degrees.astype(np.int32) <= state.count // degree_interval
        sh_rates = jnp.where(learns, jnp.where(degrees == 0, rates.color, sh_rate), 0)
        factors = updates.replace(
            means=scale * rates.means * rates.final_means**progress,
            quats=fall * rates.quats,
            log_scales=fall * raised * rates.log_scales,
            opacity_logits=fall * rates.opacity_logits,
            sh=(fall * sh_rates)[None, :, None],
        )
        return jax.tree.map(jnp.multiply, updates, factors), optax.ScaleByScheduleState(state.count + 1)

    by_field = optax.GradientTransformation(lambda _: optax.ScaleByScheduleState(jnp.zeros((), jnp.int32)), update)
    by_adam = optax.GradientTransformationExtraArgs(_init_adam, functools.partial(_scale_by_adam, rates.beta2))
    return optax.chain(by_adam, by_field)


def cosine_fall(progress: Array, final: float) -> Array:
    """The share of a rate that is left when that share of the run is done."""
    return final + (1 - final) * jnp.cos(jnp.minimum(progress, 1) * math.pi / 2) ** 2


def adam(
    gradients: Any,
    mu: Any,
    nu: Any,
    count: Array,
    decay_1: float = DECAY_1,
    decay_2: float = _DECAY_2,
    squares: Any = None,
) -> tuple[Any, Any, Any]:
    """Adam's direction and its new moments, for step number `count`. `squares` are by default the gradients'."""
    squares = jax.tree.map(jnp.square, gradients) if squares is None else squares
    mu = jax.tree.map(lambda old, new: decay_1 * old + (1 - decay_1) * new, mu, gradients)
    nu = jax.tree.map(lambda old, new: decay_2 * old + (1 - decay_2) * new, nu, squares)

    def direction(mu: Array, nu: Array) -> Array:
        return mu / (1 - decay_1 ** count.astype(mu.dtype)) / _typical(nu, count, decay_2)

    return jax.tree.map(direction, mu, nu), mu, nu


def _typical(nu: Array, count: Array, decay_2: float) -> Array:
    """The size of the recent gradients, which Adam divides by."""
    return jnp.sqrt(nu / (1 - decay_2 ** count.astype(nu.dtype))) + _EPSILON


def shares_moments(gaussians: Gaussians, adam_state: Any) -> bool:
    """Whether several harmonics share their moments. A run of format version 1 or 2 goes on with moments for each."""
    return adam_state.nu.sh.shape[1] < gaussians.sh.shape[1]


def _init_adam(gaussians: Gaussians) -> Any:
    state = extras.require("optax").scale_by_adam().init(gaussians.replace(sh=gaussians.sh[:, :1]))
    return state._replace(nu=state.nu.replace(means=state.nu.means[:, :1]))


def _scale_by_adam(
    beta2: float,
    gradients: Gaussians,
    state: Any,
    params: Any = None,
    *,
    relative: Float[Array, "n k 1"] | None = None,
    **_: Any,
) -> tuple[Gaussians, Any]:
    """The update of `optax.scale_by_adam`, but for the shared moments.

    The trainer gives one view's gradient in two factors: `gradients.sh` is then that of the constant harmonic alone,
    and the others are `relative` times it. Its square is their mean square too, by the harmonics' addition theorem.
    """
    count = state.count + 1
    sh = gradients.sh
    harmonics_share = shares_moments(gradients, state)
    kept = gradients.replace(sh=sh[:, :1]) if harmonics_share else gradients
    squares = jax.tree.map(jnp.square, kept)
    if state.nu.means.shape[1] == 1:
        squares = squares.replace(means=sum(jnp.split(squares.means, 3, axis=1)) / 3)
    if harmonics_share:  # as a sum of slices, since a CPU is slow at reducing a middle axis
        mean_square = sum(map(jnp.square, jnp.split(sh, sh.shape[1], axis=1))) / sh.shape[1]
        # The mean is too small where only the lower degrees were drawn.
        squares = squares.replace(sh=jnp.maximum(squares.sh, mean_square))
    direction, mu, nu = adam(kept, state.mu, state.nu, count, decay_2=beta2, squares=squares)

    if harmonics_share or relative is not None:
        typical = _typical(nu.sh, count, beta2)
        higher = sh * (1 / typical) if relative is None else relative * (sh / typical)
        is_constant = np.eye(higher.shape[1], 1, dtype=sh.dtype)[None]
        direction = direction.replace(sh=is_constant * direction.sh + (1 - is_constant) * higher)
    return direction, state._replace(count=count, mu=mu, nu=nu)

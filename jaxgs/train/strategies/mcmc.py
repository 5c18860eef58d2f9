"""Densification as Markov chain Monte Carlo (Kheradmand et al. 2024)."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common.columns import split, stage
from jaxgs.scene import Camera, Gaussians
from jaxgs.train import sharding
from jaxgs.train.strategies import slots
from jaxgs.train.strategies.interface import MIN_OPACITY, Strategy
from jaxgs.train.strategies.slots import Events, Model

_MAX_OPACITY = 1 - 1e-6
_FINAL_NOISE = 0.01  # the share of the noise that is left at the end
_SIGMAS = tuple((node + 0.5) / 6 for node in range(36))  # the midpoint rule, out to six standard deviations


@dataclasses.dataclass(frozen=True)
class MCMC(Strategy):
    """Moves faint Gaussians onto opaque ones, grows to the budget at an even rate, and shakes what is nearly dead.

    Attributes:
        noise: The strength of the shaking. It is the paper's 5·10⁵ times its rate for the means.
        opacity_weight: Of the penalty on the mean opacity.
        scale_weight: Of the penalty on the mean scale.
    """

    stop: float = 0.75
    noise: float = 80.0
    opacity_weight: float = 0.01
    scale_weight: float = 0.01

    def penalty(self, model: Model) -> Array:
        alive, gaussians = model.alive, model.gaussians
        cost = self.opacity_weight * gaussians.opacities + self.scale_weight / 3 * sum(split(gaussians.scales))
        return jnp.sum(jnp.where(alive, cost, 0)) / jnp.maximum(alive.sum(), 1).astype(cost.dtype)

    def observe(
        self, state: Any, model: Model, screen_gradients: Array, radii: Array, camera: Camera, step: Array, key: Array
    ) -> tuple[tuple[()], Model]:
        """Adds noise to the means. It is Σ ε = R S S ε′, where ε′ = Rᵀ ε is as normal as ε."""
        gaussians = model.gaussians
        gate = jax.nn.sigmoid(100 * (MIN_OPACITY - gaussians.opacities))
        decay = jnp.asarray(_FINAL_NOISE ** (step / self.steps), gate.dtype)
        strength = stage(jnp.where(model.alive, gate * self.noise * decay, 0))
        # A key for each axis, so that a slot's numbers do not depend on how many slots the devices made it.
        normal = [jax.random.normal(each, gate.shape, gate.dtype) for each in jax.random.split(key, 3)]
        local = [strength * row * scale for row, scale in zip(normal, split(gaussians.scales), strict=True)]
        means = gaussians.means + slots.to_world(gaussians, stage(local))
        return state, model._replace(gaussians=gaussians.replace(means=means))

    def wanted(self, state: tuple[()], model: Model, step: Array | int) -> Array:
        # The budget is reached with a quarter of the updates left, which then only relocate.
        spare = int(self.stop * self.steps) // self.interval // 4
        rounds = jnp.maximum(self.rounds_left(step) - spare, 1)
        count = model.alive.sum()
        ratio = (self.budget / jnp.maximum(count, 1).astype(float)) ** (1 / rounds.astype(float))
        grown = jnp.ceil(count.astype(float) * ratio).astype(count.dtype)
        return jnp.maximum(count, jnp.minimum(jnp.minimum(grown, 2 * count), self.budget))

    def update(self, state: tuple[()], model: Model, step: Array | int, key: Array) -> tuple[tuple[()], Model, Events]:
        size = len(model.alive)
        healthy = model.alive & slots.is_sound(model.gaussians) & (model.gaussians.opacities > MIN_OPACITY)
        added = ~model.alive & (jnp.cumsum(~model.alive) <= self.wanted(state, model, step) - model.alive.sum())
        moved = ((model.alive & ~healthy) | added) & healthy.any()

        drawn = _sample_by_weight(key, jnp.where(healthy, model.gaussians.opacities, 0))
        source = jnp.where(moved, drawn, jnp.arange(size, dtype=drawn.dtype))
        copies = jnp.zeros(size, jnp.int32).at[source].add(1)[source]
        gaussians = as_copies(sharding.take(model.gaussians, source), copies)
        optimizer = slots.map_moments(lambda moments: slots.cleared(moments, copies > 1), model.optimizer)
        events = Events(relocated=jnp.sum(moved & model.alive), added=jnp.sum(moved & added))
        return state, Model(gaussians, model.alive | moved, optimizer, model.inherited(source, copies > 1)), events


def _sample_by_weight(key: Array, weights: Array) -> Array:
    """An index for each slot, drawn by weight. The sums are integers, as float sums could pick a weight of 0."""
    levels = min(2**16, (2**31 - 1) // len(weights))
    totals = jnp.cumsum(jnp.ceil(weights * levels).astype(jnp.int32), dtype=jnp.int32)
    return jnp.searchsorted(totals, jax.random.randint(key, weights.shape, 0, totals[-1], jnp.int32), side="right")


def as_copies(gaussians: Gaussians, copies: Array) -> Gaussians:
    """Fades and shrinks each Gaussian so that `copies` of it look like the original.

    They keep its opacity at the centre, and its integral along a line through the centre. The paper
    expands that integral in an alternating series, which cancels in float32, so it is summed directly.
    """
    opacity = jnp.minimum(gaussians.opacities, _MAX_OPACITY)
    copies = copies.astype(opacity.dtype)
    each = jnp.maximum(-jnp.expm1(jnp.log1p(-opacity) / copies), MIN_OPACITY)
    bell = jnp.asarray([[math.exp(-(sigma**2) / 2)] for sigma in _SIGMAS], opacity.dtype)
    together = -jnp.expm1(copies[None] * jnp.log1p(-each[None] * bell)).sum(axis=0)
    many = copies > 1
    return gaussians.replace(
        opacity_logits=jnp.where(many, jnp.log(each) - jnp.log1p(-each), gaussians.opacity_logits),
        log_scales=gaussians.log_scales + jnp.where(many, jnp.log(opacity * bell.sum() / together), 0)[:, None],
    )

"""The training step and the densification step: pure, jitted, and with their state donated."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs import checks, extras
from jaxgs.kernels.choice import Implementation
from jaxgs.scene import Camera, Gaussians
from jaxgs.splatting import render
from jaxgs.train import losses, slots
from jaxgs.train.optimizer import Rates, make_optimizer
from jaxgs.train.poses import PoseRefinement, Poses, corrected
from jaxgs.train.slots import Events, Model
from jaxgs.train.strategy import Strategy


@dataclasses.dataclass(frozen=True)
class Config:
    """The static settings of a run. The strategy holds its length and its budget."""

    strategy: Strategy
    rates: Rates = dataclasses.field(default_factory=Rates)
    ssim_weight: float = 0.2
    refine_poses: bool = False
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    coarse: float = 0.5  # the share of the run that sees large photos at half size
    seed: int = 0
    implementation: Implementation | None = None

    def __post_init__(self) -> None:
        checks.static_fraction("ssim_weight", self.ssim_weight)
        checks.static_fraction("coarse", self.coarse)
        checks.static_int("seed", self.seed, 0, 2**31 - 1)

    @property
    def steps(self) -> int:
        return self.strategy.steps


class State(NamedTuple):
    """All that changes in a run. Random numbers follow from the seed and the step."""

    step: Array  # how many are done
    model: Model
    strategy: Any
    poses: Poses | None
    events: Events  # in all, so far


class Batch(NamedTuple):
    """One view to learn from."""

    view: Array | int  # its number, which picks its pose
    camera: Camera
    photo: Array  # uint8 RGB or RGBA
    background: Array


@functools.partial(jax.jit, static_argnames=("config", "views", "size"))
def init(config: Config, gaussians: Gaussians, views: int, size: int | None = None) -> State:
    """The state before the first step, with `size` slots; by default some room to grow."""
    if gaussians.count > config.strategy.budget:
        raise ValueError(f"there are {gaussians.count} Gaussians, but the budget is {config.strategy.budget}")
    size = slots.slots_for(gaussians.count, config.strategy.budget) if size is None else size
    zero = jnp.zeros((), jnp.int32)
    return State(
        zero,
        Model.create(gaussians, make_optimizer(config.steps, config.rates), size),
        config.strategy.init(size),
        PoseRefinement(config.steps).init(views) if config.refine_poses else None,
        Events(*[zero] * len(Events._fields)),
    )


@functools.partial(jax.jit, static_argnames="config", donate_argnames="state")
def train_step(config: Config, state: State, batch: Batch) -> tuple[State, Array]:
    """One step of gradient descent. Returns the new state and the photometric loss; the old state is used up."""
    model, strategy, poses = state.model, config.strategy, state.poses
    target = losses.over(batch.photo, batch.background)

    def objective(gaussians: Gaussians, probe: Array | None, correction: Array | None) -> tuple[Array, Any]:
        rendering = render(
            gaussians,
            batch.camera if correction is None else corrected(batch.camera, correction),
            background=batch.background,
            active=model.alive,
            probe=probe,
            implementation=config.implementation,
        )
        loss = losses.photometric_loss(rendering.image, target, config.ssim_weight)
        return loss + strategy.penalty(model._replace(gaussians=gaussians)), (loss, rendering.radii)

    probe = jnp.zeros_like(model.gaussians.quats) if strategy.probes else None
    correction = None if poses is None else poses.corrections[batch.view]
    differentiate = jax.grad(objective, argnums=(0, 1, 2), has_aux=True)
    (of_gaussians, pull, of_correction), (loss, radii) = differentiate(model.gaussians, probe, correction)

    updates, moments = make_optimizer(config.steps, config.rates).update(of_gaussians, model.optimizer)
    model = Model(extras.require("optax").apply_updates(model.gaussians, updates), model.alive, moments)
    if poses is not None:
        poses = PoseRefinement(config.steps).update(poses, batch.view, of_correction, state.step)
    step = state.step + 1
    seen, model = strategy.observe(state.strategy, model, pull, radii, batch.camera, step, _key(config, step, 0))
    return State(step, model, seen, poses, state.events), loss


def densify(config: Config, state: State) -> State:
    """Runs the strategy's update, after growing the slots if it wants more. The old state is used up."""
    wanted = int(_wanted(config, state))
    if wanted > len(state.model.alive):
        state = _grown(state, slots.slots_for(wanted, config.strategy.budget))
    return _update(config, state)


@functools.partial(jax.jit, static_argnums=0)
def _wanted(config: Config, state: State) -> Array:
    return config.strategy.wanted(state.strategy, state.model, state.step)


@functools.partial(jax.jit, static_argnums=1)
def _grown(state: State, size: int) -> State:
    return state._replace(model=state.model.grown(size), strategy=slots.padded(state.strategy, size))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _update(config: Config, state: State) -> State:
    seen, model, events = config.strategy.update(state.strategy, state.model, state.step, _key(config, state.step, 1))
    events = jax.tree.map(lambda total, new: (total + new).astype(total.dtype), state.events, events)
    return state._replace(model=model, strategy=seen, events=events)


def _key(config: Config, step: Array, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.key(config.seed), 2 * step + purpose)

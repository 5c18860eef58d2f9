"""The training step and the densification step: pure, jitted, and with their state donated."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding

from jaxgs._common import checks, extras
from jaxgs.scene import Camera, Gaussians, harmonics
from jaxgs.scene.gaussians import check_gaussians, drawn_as
from jaxgs.splatting.sharded import ROWS
from jaxgs.train import harmonic_gradients, objective, sharding, term_optimizer
from jaxgs.train.config import Config
from jaxgs.train.data.batches import Batch, with_primitive
from jaxgs.train.optimizer import make_optimizer, shares_moments
from jaxgs.train.poses import Alignment, PoseRefinement, Poses
from jaxgs.train.state import State, ViewCount
from jaxgs.train.strategies import slots
from jaxgs.train.strategies.slots import Events, Model

_FLAT = -14.0  # a surfel's third log scale. Nothing draws it, and densification must never take it for the longest


def init(config: Config, gaussians: Gaussians, views: int, size: int | None = None) -> State:
    """The state before the first step.

    Args:
        config: The run's settings.
        gaussians: The scene to start from, in the normalized frame. Training follows its `primitive` and `antialias`.
        views: The number of training views.
        size: The number of slots for Gaussians. By default there is some room, and `densify` adds more when needed.

    Returns:
        The state at step 0.
    """
    check_gaussians(gaussians)
    views = checks.static_int("views", views, 1)
    if gaussians.count > config.strategy.budget:
        raise ValueError(f"there are {gaussians.count} Gaussians, but the budget is {config.strategy.budget}")
    size = slots.slots_for(gaussians.count, config.strategy.budget) if size is None else size
    size = sharding.rounded(checks.static_int("size", size, max(1, gaussians.count)), config.mesh)
    scene = (gaussians, None) if config.mesh is None else sharding.spread(gaussians, config.mesh, size)
    return _init(config, views, size, *scene)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _init(config: Config, views: int, size: int, gaussians: Gaussians, alive: Array | None) -> State:
    if gaussians.primitive == "surfel":
        gaussians = gaussians.replace(log_scales=gaussians.log_scales.at[:, 2].set(_FLAT))
    if gaussians.sh.shape[1] > 1:
        gaussians = harmonic_gradients.off_black(gaussians)
    model = Model.create(gaussians, make_optimizer(config.steps, config.rates, views), size)
    terms, per_gaussian = term_optimizer.init(config.terms, gaussians, views)
    model = model._replace(extras=sharding.padded(per_gaussian, size))
    observed = config.strategy.init(size)
    for shape in map(jnp.shape, jax.tree.leaves(observed)):
        if shape[:1] != (size,):
            name = type(config.strategy).__name__
            raise ValueError(f"{name}.init must give arrays with a row for each of {size} slots, got {list(shape)}")
    zero = jnp.zeros((), jnp.int32)
    state = State(
        step=zero,
        model=model if alive is None else model._replace(alive=alive),
        strategy=observed,
        poses=PoseRefinement(config.steps).init(views) if config.refine_poses else None,
        events=Events(*[zero] * len(Events._fields)),
        terms=terms,
        views=ViewCount(views),
    )
    return _with_shardings(config, state)


def state_shardings(state: State, mesh: Mesh) -> State:
    """Where each array of a state belongs: split if it has a row for each slot, and otherwise on every device.

    Args:
        state: A state, or only its shapes.
        mesh: A result of `make_mesh`.

    Returns:
        A `State` of shardings, for `jax.device_put` or `Checkpoints.restore`.
    """

    def split(tree: Any) -> Any:
        return jax.tree.map(lambda _: NamedSharding(mesh, jax.P(ROWS)), tree)

    whole = jax.tree.map(lambda _: NamedSharding(mesh, jax.P()), state)
    model = Model(
        split(state.model.gaussians),
        split(state.model.alive),
        slots.map_moments(split, whole.model.optimizer),
        split(state.model.extras),
    )
    return whole._replace(model=model, strategy=split(state.strategy))


def _with_shardings(config: Config, state: State) -> State:
    return state if config.mesh is None else lax.with_sharding_constraint(state, state_shardings(state, config.mesh))


@functools.partial(jax.jit, static_argnames="config", donate_argnames="state")
def train_step(config: Config, state: State, batch: Batch) -> tuple[State, Array]:
    """One step of gradient descent. It is jitted.

    Args:
        config: The run's settings.
        state: The state before the step. Its arrays are donated, so they cannot be read afterwards.
        batch: What to learn from, such as `Batches(views, config)[step]`.

    Returns:
        The new state, and the mean loss of the views.
    """
    if set(state.terms) != {term.name for term in config.terms}:
        raise ValueError(
            f"the state has the terms {sorted(state.terms)}, which are not the config's: make it with `init`"
        )
    if batch.photo.ndim == 3:
        batch = jax.tree.map(lambda array: jnp.asarray(array)[None], batch)
    model = state.model
    batch = with_primitive(batch, model.gaussians.primitive)
    strategy = config.strategy
    step = state.step + 1
    views = jnp.asarray(batch.view)

    def total(variables: objective.Variables, corrections: Array | None) -> tuple[Array, Any]:
        cameras = batch.camera if corrections is None else jax.vmap(Camera.retract)(batch.camera, corrections)
        each, radii, alignments = objective.view_losses(
            config, variables, model.alive, batch._replace(camera=cameras), step.astype(jnp.float32)
        )
        return each.mean() + objective.penalty(config, variables, model), (each.mean(), radii, alignments, cameras)

    quats = model.gaussians.quats
    variables = objective.Variables(
        model.gaussians,
        term_optimizer.values(state.terms, model.extras, views),
        jnp.zeros((len(views), *quats.shape), quats.dtype) if strategy.probes else None,
        jnp.zeros_like(quats[:, :2]) if {"weights", "errors"} & set(strategy.statistics) else None,
        None,
    )
    is_single_view = len(views) == 1 and config.mesh is None
    if (
        is_single_view
        and shares_moments(model.gaussians, model.optimizer[0])
        and objective.only_render_reads_sh(config, variables, model)
    ):
        variables = variables._replace(color_probe=jnp.zeros_like(model.gaussians.means))
    corrections = None if state.poses is None else state.poses.corrections[views]
    differentiate = jax.grad(total, (0, 1), has_aux=True)
    (gradients, d_corrections), (loss, radii, alignments, cameras) = differentiate(variables, corrections)
    # These are of the mean loss, and thresholds are for each view's own.
    screen_gradients, sums, d_corrections = jax.tree.map(
        lambda gradient: len(views) * gradient, (gradients.probe, gradients.statistics_probe, d_corrections)
    )

    d_gaussians = gradients.gaussians
    relative = None
    if gradients.color_probe is not None:
        relative = harmonic_gradients.relative_harmonics(model.gaussians, jax.tree.map(lambda rows: rows[0], cameras))
        d_constant = harmonics.Y00 * gradients.color_probe[:, None]
        gradients = gradients._replace(gaussians=d_gaussians.replace(sh=d_constant))
        d_gaussians = d_gaussians.replace(sh=relative * d_constant)  # computed only if the strategy reads it

    model, terms = _descend(config, state, gradients, relative, views)
    poses = state.poses and _refine_poses(config, state.poses, views, d_corrections, alignments, state.step)

    offered = {"gradients": d_gaussians, "batch": batch}
    offered |= {} if sums is None else {"weights": sums[:, 0], "errors": sums[:, 1]}
    asked = {name: offered[name] for name in strategy.statistics}
    observed, model = strategy.observe(
        state.strategy, model, screen_gradients, radii, batch.camera, step, _key(config, step, 0), **asked
    )
    model = model._replace(gaussians=drawn_as(state.model.gaussians, model.gaussians))
    state = state._replace(step=step, model=model, strategy=observed, poses=poses, terms=terms)
    return _with_shardings(config, state), loss


def _descend(
    config: Config, state: State, gradients: objective.Variables, relative: Array | None, views: Array
) -> tuple[Model, term_optimizer.States]:
    """Adam's step for the Gaussians and for each term's parameters."""
    model = state.model
    optimizer = make_optimizer(config.steps, config.rates, state.views)
    updates, moments = optimizer.update(gradients.gaussians, model.optimizer, relative=relative)
    gaussians = extras.require("optax").apply_updates(model.gaussians, updates)
    terms, per_gaussian = {}, {}
    for term in config.terms:
        before = state.terms[term.name], model.extras.get(term.name)
        terms[term.name], extra = term_optimizer.update(
            term, *before, gradients.parameters[term.name], views, state.step + 1, config.steps
        )
        if extra:
            per_gaussian[term.name] = slots.cleared(extra, ~model.alive)
    return Model(gaussians, model.alive, moments, per_gaussian), terms


def _refine_poses(
    config: Config, poses: Poses, views: Array, gradients: Array, alignments: Alignment, step: Array
) -> Poses:
    """Moves each view's camera. One that a step repeats moves once: the same move again would overshoot."""

    def new_row(view: Array, gradient: Array, alignment: Alignment) -> Poses:
        moved = PoseRefinement(config.steps).update(poses, view, gradient, alignment, step)
        return jax.tree.map(lambda rows: rows[view], moved)

    targets = term_optimizer.first_of_each(views, len(poses.residuals))
    new_rows = jax.vmap(new_row)(views, gradients, alignments)
    return jax.tree.map(lambda rows, new: rows.at[targets].set(new, mode="drop"), poses, new_rows)


def densify(config: Config, state: State) -> State:
    """Runs the strategy's update, after growing the slots if it wants more. Call it when `strategy.due(step)`.

    Args:
        config: The run's settings.
        state: The state after a step. Its arrays are donated, so they cannot be read afterwards.

    Returns:
        The new state. If it has more slots, `train_step` compiles again.
    """
    wanted = min(int(_wanted(config, state)), config.strategy.budget)
    size = len(state.model.alive)
    while size < wanted:
        size = next_size(config, size)
    return _update(config, state if size == len(state.model.alive) else _grown(config, size, state))


def next_size(config: Config, size: int) -> int:
    """The number of slots that follows `size`. It does not depend on the scene, so it can be compiled for early."""
    return sharding.rounded(slots.slots_for(size, config.strategy.budget), config.mesh)


def lower_growth(config: Config, state: State) -> tuple[State, list[jax.stages.Lowered]]:
    """The shapes that `state` has at the next size, and the programs that `densify` needs for it."""

    def placed_as(new: jax.ShapeDtypeStruct, old: Array) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(new.shape, new.dtype, sharding=old.sharding if old.committed else None)

    growing = _grown.lower(config, next_size(config, len(state.model.alive)), state)
    grown = jax.tree.map(placed_as, growing.out_info, state)
    return grown, [growing, _update.lower(config, grown), _wanted.lower(config, grown)]


@functools.partial(jax.jit, static_argnums=0)
def _wanted(config: Config, state: State) -> Array | int:
    return config.strategy.wanted(state.strategy, state.model, state.step)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _grown(config: Config, size: int, state: State) -> State:
    with sharding.using(config.mesh):
        state = state._replace(model=state.model.grown(size), strategy=sharding.padded(state.strategy, size))
    return _with_shardings(config, state)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _update(config: Config, state: State) -> State:
    key = _key(config, state.step, 1)
    with sharding.using(config.mesh):
        result = config.strategy.update(state.strategy, state.model, state.step, key)
    if not (isinstance(result, tuple) and len(result) == 3 and isinstance(result[2], Events)):
        raise TypeError(f"{type(config.strategy).__name__}.update must return its state, the model and train.Events")
    observed, model, events = result
    model = model._replace(gaussians=drawn_as(state.model.gaussians, model.gaussians))
    if lost := state.model.extras.keys() - model.extras.keys():
        raise ValueError(
            f"{type(config.strategy).__name__}.update dropped the parameters that the term {min(lost)} has for each "
            "Gaussian: make its new model with `model.cloned`, or give that `model.inherited(...)` as extras"
        )
    events = jax.tree.map(lambda total, new: total + jnp.asarray(new, total.dtype), state.events, events)
    return _with_shardings(config, state._replace(model=model, strategy=observed, events=events))


def _key(config: Config, step: Array, purpose: int) -> Array:
    return jax.random.fold_in(jax.random.key(config.seed), 2 * step + purpose)

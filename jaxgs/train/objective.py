"""Each view's loss: the scene is rendered, and compared with the photo and with the terms' targets."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs import losses
from jaxgs.losses.photometric import masked
from jaxgs.scene import Gaussians
from jaxgs.splatting import Rendering, render_sharded
from jaxgs.splatting.sharded import VIEWS, each_view
from jaxgs.train.config import Config
from jaxgs.train.data.batches import Batch
from jaxgs.train.poses import Alignment
from jaxgs.train.strategies.slots import Model
from jaxgs.train.terms import pictures
from jaxgs.train.terms.interface import Parameters

_STATISTICS = ""  # stands among the terms' names for the channels of `Variables.statistics_probe`


class Variables(NamedTuple):
    """What the loss is differentiated in, apart from the poses."""

    gaussians: Gaussians
    parameters: Mapping[str, Parameters]  # with a row of `per_view` for each view of the batch
    probe: Array | None  # [B,N,4] zeros, whose gradient is the screen gradients
    statistics_probe: Array | None  # [N,2] zeros, whose gradient is the statistics "weights" and "errors"
    color_probe: Array | None  # [N,3] zeros, whose gradient stands in for that of `gaussians.sh` in a single view


def view_losses(
    config: Config, variables: Variables, alive: Array, batch: Batch, step: Array
) -> tuple[Array, Array, Alignment | None]:
    """Each view's loss and radii, and its alignment if poses are refined."""
    gaussians, parameters, probes, statistics_probe, color_probe = variables
    common = {name: each._replace(per_view=None) for name, each in parameters.items()}
    shared = {name: each.shared for name, each in parameters.items()}
    per_view = {name: each.per_view for name, each in parameters.items()}
    own_features = {term.name: term.features(common[term.name]) for term in config.terms}
    features, columns = _joined({**own_features, _STATISTICS: statistics_probe})
    options: dict[str, Any] = {
        "active": alive,
        "features": features,
        "geometry": any(term.geometry for term in config.terms),
        "implementation": config.implementation,
    }
    if color_probe is not None:
        gaussians = gaussians.replace(sh=lax.stop_gradient(gaussians.sh))
        options["color_probe"] = color_probe

    def compare(shared: Any, rows: Any, rendering: Rendering, view: Batch) -> tuple[Array, Alignment | None]:
        own = {name: Parameters(shared[name], rows[name]) for name in shared}
        return _view_loss(config, own, columns, rendering, view, step)

    def draw(inputs: tuple[Batch, Any, Array | None]) -> tuple[Rendering, Array]:
        view, rows, probe = inputs
        own = {name: each._replace(per_view=rows[name]) for name, each in common.items()}
        return _split_radii(pictures.render_view(config.terms, own, gaussians, view, config.mesh, probe, **options))

    def draw_and_compare(inputs: tuple[Batch, Any, Array | None]) -> tuple[tuple[Array, Alignment | None], Array]:
        view, rows, _ = inputs
        rendering, radii = draw(inputs)
        return compare(shared, rows, rendering, view), radii

    if config.mesh is None:
        (each, alignments), radii = each_view(draw_and_compare, (batch, per_view, probes))
        return each, radii, alignments
    if any(term.moves_scene for term in config.terms):
        renderings, radii = each_view(draw, (batch, per_view, probes))
    else:
        renderings, radii = _split_radii(
            render_sharded(gaussians, batch.camera, config.mesh, background=batch.background, probe=probes, **options)
        )
    by_view = jax.P(VIEWS)
    specs = jax.P(), by_view, by_view, by_view
    on_devices = jax.shard_map(jax.vmap(compare, (None, 0, 0, 0)), mesh=config.mesh, in_specs=specs, out_specs=by_view)
    each, alignments = on_devices(shared, per_view, renderings, batch)
    return each, radii, alignments


def penalty(config: Config, variables: Variables, model: Model) -> Array | float:
    """What the strategy and the terms add to the views' mean loss."""
    total = config.strategy.penalty(model._replace(gaussians=variables.gaussians))
    for term in config.terms:
        parameters = variables.parameters[term.name]._replace(per_view=None)
        total += term.penalty(parameters, variables.gaussians, model.alive)
    return total


def only_render_reads_sh(config: Config, variables: Variables, model: Model) -> bool:
    """Whether the harmonics reach the loss through `render` alone, and as they are."""

    def penalty_of(sh: Array) -> Array | float:
        return penalty(config, variables._replace(gaussians=variables.gaussians.replace(sh=sh)), model)

    program = jax.make_jaxpr(penalty_of)(variables.gaussians.sh).jaxpr
    is_penalized = any(operand is program.invars[0] for equation in program.eqns for operand in equation.invars)
    return not is_penalized and not any(term.moves_scene for term in config.terms)


def _split_radii(rendering: Rendering) -> tuple[Rendering, Array]:
    """The images, which lie with their view, and the radii, which lie with the Gaussians."""
    return dataclasses.replace(rendering, radii=None), rendering.radii  # type: ignore[arg-type]


def _joined(features: Mapping[str, Array | None]) -> tuple[Array | None, dict[str, slice]]:
    """All features side by side, and where each one's are."""
    present = {name: part for name, part in features.items() if part is not None}
    columns = {}
    end = 0
    for name, part in present.items():
        if part.ndim != 2:
            raise ValueError(f"the features of the term {name} must have shape [N, F], got {list(part.shape)}")
        columns[name] = slice(end, end + part.shape[1])
        end += part.shape[1]
    return (jnp.concatenate(list(present.values()), axis=1) if present else None), columns


def _view_loss(
    config: Config,
    parameters: Mapping[str, Parameters],
    columns: Mapping[str, slice],
    rendering: Rendering,
    view: Batch,
    step: Array,
) -> tuple[Array, Alignment | None]:
    def channels(name: str) -> Any:
        features = rendering.features
        return features[..., columns[name]] if features is not None and name in columns else None

    image = pictures.final_image(config.terms, parameters, rendering, view)
    photo = losses.over(view.photo, view.background)
    mask = view.targets.get("mask")
    if mask is not None:
        image, photo = masked(image, photo, mask)
    is_as_stored = mask is None and view.photo.shape[2] == 3  # the loss's kernel then reads the bytes themselves
    loss = losses.photometric_loss(image, view.photo if is_as_stored else photo, config.ssim_weight)
    for term in config.terms:
        added = term.loss(parameters[term.name], dataclasses.replace(rendering, features=channels(term.name)), view)
        if jnp.shape(added):
            raise ValueError(f"{type(term).__name__}.loss must return a scalar, got shape {list(jnp.shape(added))}")
        loss += jnp.where(step > term.start * config.steps, added, 0) if term.start else added
    if _STATISTICS in columns:  # the channels are zeros, so this changes neither the loss nor another gradient
        errors = lax.stop_gradient(abs(image - photo).mean(axis=2))
        counted = jnp.ones_like(errors) if mask is None else mask.astype(errors.dtype)
        loss += jnp.sum(channels(_STATISTICS) * jnp.stack([counted, errors], axis=2))
    if not config.refine_poses:
        return loss, None
    depth = rendering.depth if mask is None else jnp.where(mask, rendering.depth, 0)  # as if nothing were drawn there
    rendering = dataclasses.replace(rendering, image=image, depth=depth)
    return loss, Alignment.of(view.camera, rendering, photo, view.stride, view.primitive)

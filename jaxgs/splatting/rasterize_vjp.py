"""The rasterizer's derivatives: a `custom_vjp` around the choice of platform, or a `custom_jvp` inside it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jaxgs._dispatch.derivatives import for_reverse_mode
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.tangents import with_tangent_kernel
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting import pixel_lists, reference
from jaxgs.splatting.backends import xla
from jaxgs.splatting.backends.record import (
    Cotangents,
    DepthCotangents,
    Gradients,
    Layers,
    Pictures,
    Rasterizer,
    Renderer,
    Wanted,
    at_positions,
)
from jaxgs.splatting.options import RenderOptions


def composite(plan: Plan[Renderer], options: RenderOptions, layers: Layers, probe: Array | None) -> Pictures:
    """Draws the layers, among which the culled ones have a log opacity of −∞."""
    depths = layers.depths if options.has_surfaces else lax.stop_gradient(layers.depths)
    layers, probe = vary_like((layers._replace(depths=depths, bounds=lax.stop_gradient(layers.bounds)), probe))
    if plan.is_reference or layers.depths.shape[0] == 0:
        return reference.draw(options, layers.with_culled_zeroed(), probe)
    if options.autodiff == "forward":
        return _draw_in_forward_mode(plan, options, pixel_lists.with_made_up_bounds(options, layers))
    return _draw_reversible(plan, options, *for_reverse_mode((layers, probe)))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _draw_in_forward_mode(plan: Plan[Renderer], options: RenderOptions, layers: Layers) -> Pictures:
    def run(choice: Choice[Renderer], layers: Layers) -> Pictures:
        rasterizer = choice.functions.rasterizer
        layers = _readable(choice, options, layers)

        def draw(rasterizer: Rasterizer, layers: Layers) -> Pictures:
            return vary_like(rasterizer.forward(choice.on_cpu, options, layers)[0], layers)

        def twin(arguments: tuple[Layers], tangents: tuple[Layers]) -> tuple[Pictures, Pictures]:
            assert rasterizer.tangents is not None
            count = len(jax.tree.leaves(tangents)[0])
            (filled,) = jax.tree.map(
                lambda value, d: jnp.zeros((count, *value.shape), value.dtype) if d is None else d, arguments, tangents
            )
            filled = filled if jax.tree.leaves(tangents[0].rays) else filled._replace(rays=())
            return rasterizer.tangents(choice.on_cpu, options, *arguments, filled)

        if rasterizer.tangents is None:
            return draw(rasterizer, layers)
        kernel, plain = (functools.partial(draw, each) for each in (rasterizer, xla.RASTERIZER))
        return with_tangent_kernel(kernel, twin, plain)(layers)

    return plan.dispatch(run, in_turn=True)(layers)


def _draw(plan: Plan[Renderer], options: RenderOptions, layers: Layers, probe: Array | None) -> Pictures:
    return _forward(plan, options, layers)[0]


def _forward_rule(plan: Plan[Renderer], options: RenderOptions, *primals: Any) -> tuple[Pictures, Any]:
    layers, _ = custom_vjp_primal_tree_values(primals)
    pictures, saved = _forward(plan, options, layers)
    of_layers, of_probe = primals
    probed = of_probe is not None and of_probe.perturbed
    turned = any(plane.perturbed for plane in of_layers.rays)
    moved = probed or turned or of_layers.splats.perturbed or of_layers.depths.perturbed
    wanted = Wanted(moved, probed, tuple(part.perturbed for part in of_layers.values), turned)
    for_depth = None if pictures.statistics is None else (pictures.statistics.mean, pictures.alpha)
    return pictures, (layers, _Static(wanted), for_depth, saved)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    """Residuals are arrays, so their structure must say which gradients are wanted."""

    wanted: Wanted


def _backward_rule(plan: Plan[Renderer], options: RenderOptions, residuals: Any, d_pictures: Any) -> tuple[Any, ...]:
    layers, static, for_depth, saved = residuals
    wanted = static.wanted
    d_images, d_alpha, d_transmittance, of_depth = jax.tree.map(
        lambda part: None if isinstance(part, SymbolicZero) else part, d_pictures
    )
    if d_alpha is not None:  # alpha is 1 − T, so one channel serves both
        d_transmittance = -d_alpha if d_transmittance is None else d_transmittance - d_alpha
    d_statistics = None
    if wanted.splats and jax.tree.leaves(of_depth):
        mean, alpha = for_depth
        d_mean, d_spread, d_median = (jnp.zeros_like(alpha) if part is None else part for part in of_depth)
        d_statistics = DepthCotangents(mean, jnp.where(alpha > 0, d_mean / alpha, 0.0), d_spread, d_median)
    # The values come as several arrays so that those which lead to no wanted gradient can be left out here.
    used = [i for i, d_image in enumerate(d_images) if d_image is not None and (wanted.splats or wanted.values[i])]
    if not (used or wanted.splats):
        return None, None
    cotangents = Cotangents([d_images[i] for i in used], d_transmittance if wanted.splats else None, d_statistics)
    arguments = vary_like((layers._replace(values=[layers.values[i] for i in used]), cotangents))
    wanted = wanted._replace(values=tuple(wanted.values[i] for i in used))

    d_splats, parts, absolute, d_depths, d_rays = _backward(plan, options, wanted, saved, *arguments)
    d_values = at_positions(used, parts, len(layers.values))
    for i, value in enumerate(layers.values):
        # JAX 0.10.2 cannot take a symbolic zero back through a scan inside `shard_map`.
        if d_values[i] is None and static.wanted.values[i]:
            d_values[i] = jnp.zeros_like(value)
    d_probe = jnp.concatenate([d_splats[:, : options.shape.POSITION], absolute], axis=1) if wanted.absolute else None
    return Layers(d_splats, d_depths, d_values, rays=d_rays), d_probe


_draw_reversible = jax.custom_vjp(_draw, nondiff_argnums=(0, 1))
_draw_reversible.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(plan: Plan[Renderer], options: RenderOptions, layers: Layers) -> tuple[Pictures, list[Any]]:
    """The pictures, and residuals for each choice of the plan.

    Back ends keep different residuals, but the branches of a program must agree in their shapes. So each branch
    fills its own slot, and the compiler removes the zeros in the others.
    """

    def bound(choice: Choice[Renderer]) -> Callable[..., tuple[Pictures, Any]]:
        # Every branch needs the shapes of all. Under `jit` each function is still traced only once.
        return functools.partial(
            jax.jit(choice.functions.rasterizer.forward, static_argnums=(0, 1)), choice.on_cpu, options
        )

    def run(choice: Choice[Renderer], layers: Layers) -> tuple[Pictures, list[Any]]:
        slots = []
        for each in plan.choices:
            shapes = jax.eval_shape(bound(each), _readable(each, options, layers))[1]
            slots.append(jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes))
        pictures, slots[plan.choices.index(choice)] = bound(choice)(_readable(choice, options, layers))
        return vary_like((pictures, slots), layers)

    return plan.dispatch(run, in_turn=True)(layers)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _backward(plan: Plan[Renderer], options: RenderOptions, wanted: Wanted, slots: list[Any], *arguments: Any) -> Any:
    """The `Gradients` that are wanted, with None for the others."""

    def run(choice: Choice[Renderer], slots: list[Any], layers: Layers, cotangents: Cotangents) -> Gradients:
        saved = slots[plan.choices.index(choice)]
        arguments = _readable(choice, options, layers), cotangents
        found = choice.functions.rasterizer.backward(choice.on_cpu, options, wanted, saved, *arguments)
        kept = Gradients(
            found.d_splats if wanted.splats else None,
            [part if is_wanted else None for part, is_wanted in zip(found.d_values, wanted.values, strict=True)],
            found.absolute if wanted.absolute else None,
            found.d_depths if wanted.splats else None,
            tuple(found.d_rays or ()) if wanted.rays else (None,) * len(layers.rays),  # type: ignore[arg-type]
        )
        return vary_like(kept, arguments)

    return plan.dispatch(run, in_turn=True)(slots, *arguments)


def _readable(choice: Choice[Renderer], options: RenderOptions, layers: Layers) -> Layers:
    """Both steps make arrays with a row for each primitive, which is slow. So they are taken only if needed."""
    rasterizer = choice.functions.rasterizer
    layers = layers if rasterizer.reads_lookup else pixel_lists.with_made_up_bounds(options, layers)
    return layers if rasterizer.skips_culled else layers.with_culled_zeroed()

"""The `custom_vjp` of the compositors for surfaces, around the choice of platform."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting import rasterize_vjp
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.surfaces import reference
from jaxgs.splatting.surfaces.record import Cotangents, DepthPull, Layers, Pictures, Renderer


def composite(plan: Plan[Renderer], options: RenderOptions, layers: Layers, probe: Array | None) -> Pictures:
    layers, probe = vary_like((layers._replace(bounds=jax.lax.stop_gradient(layers.bounds)), probe))
    if plan.is_reference or layers.depths.shape[0] == 0:
        return reference.draw(options, layers, probe)
    return (_draw_reversible if options.autodiff == "reverse" else _draw)(plan, options, layers, probe)


def _draw(plan: Plan[Renderer], options: RenderOptions, layers: Layers, probe: Array | None) -> Pictures:
    return rasterize_vjp.forward(plan, options, layers)[0]


def _forward_rule(plan: Plan[Renderer], options: RenderOptions, *primals: Any) -> tuple[Pictures, Any]:
    layers, probe = custom_vjp_primal_tree_values(primals)
    pictures, saved = rasterize_vjp.forward(plan, options, layers)
    probed = probe is not None and primals[-1].perturbed
    return pictures, (layers, probe if probed else None, pictures.mean, pictures.alpha, saved)


def _backward_rule(plan: Plan[Renderer], options: RenderOptions, residuals: Any, d: Pictures) -> tuple[Any, ...]:
    layers, probe, mean, alpha, saved = residuals
    of_depth = d.mean, d.spread, d.median
    d_mean, d_spread, d_median, d_alpha, d_transmittance = (
        jnp.zeros_like(alpha) if isinstance(part, SymbolicZero) else part
        for part in (*of_depth, d.alpha, d.transmittance)
    )
    pull = None
    if not all(isinstance(part, SymbolicZero) for part in of_depth):
        pull = DepthPull(mean, jnp.where(alpha > 0, d_mean / alpha, 0.0), d_spread, d_median)
    used = [i for i, d_image in enumerate(d.images) if not isinstance(d_image, SymbolicZero)]
    cotangents = Cotangents([d.images[i] for i in used], d_transmittance - d_alpha, pull)  # alpha is 1 − T
    arguments = vary_like((layers._replace(values=[layers.values[i] for i in used]), cotangents))

    d_splats, d_depths, parts, absolute = rasterize_vjp.backward(plan, options, probe is not None, saved, *arguments)
    d_values = [parts[used.index(i)] if i in used else jnp.zeros_like(part) for i, part in enumerate(layers.values)]
    d_probe = None if probe is None else jnp.concatenate([d_splats[:, :2], absolute], axis=1)
    return Layers(jnp.zeros_like(layers.bounds), d_splats, d_depths, d_values), d_probe


_draw_reversible = jax.custom_vjp(_draw, nondiff_argnums=(0, 1))
_draw_reversible.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)

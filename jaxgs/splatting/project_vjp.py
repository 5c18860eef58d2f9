"""The projector's derivatives: a `custom_vjp` around the choice of platform, or a `custom_jvp` inside it."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.tangents import with_tangent_kernel
from jaxgs._dispatch.varying import vary_like
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.backends import plain_projector
from jaxgs.splatting.backends.projector import by_name, count_of, projected_shapes
from jaxgs.splatting.backends.record import Renderer
from jaxgs.splatting.options import RenderOptions


def project(
    plan: Plan[Renderer], options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    """The arrays of `projected_shapes`, from the projector of each platform's own back end."""
    run = _project_in_forward_mode if options.autodiff == "forward" else _project
    return run(plan, options, *vary_like((gaussians, camera, active)))


def _project_in_forward_mode(plan: Plan[Renderer], options: RenderOptions, *arguments: Any) -> list[Array]:
    def run(choice: Choice[Renderer], *arguments: Any) -> list[Array]:
        kernel = functools.partial(choice.functions.projector.forward, choice.on_cpu, options)
        twin = functools.partial(_with_tangents, choice, options)
        return with_tangent_kernel(kernel, twin, functools.partial(plain_projector.project_arrays, options))(*arguments)

    return plan.dispatch(run, in_turn=True)(*arguments)


def _with_tangents(
    choice: Choice[Renderer], options: RenderOptions, arguments: Any, d_arguments: Any
) -> tuple[list[Array], list[Array]]:
    """The results, which are computed once, and their tangents. Those that are zero go through no kernel."""
    projector = choice.functions.projector
    gaussians, camera, _ = arguments
    results = projector.forward(choice.on_cpu, options, *arguments)
    tangents = {name: each for name, each in by_name(*d_arguments[:2]).items() if jax.tree.leaves(each)}
    count = count_of(tangents)

    def or_zeros(value: Array, tangent: Array | None) -> Array:
        return jnp.zeros_like(value, shape=(count, *value.shape)) if tangent is None else tangent

    if "camera" in tangents:
        tangents["camera"] = jax.tree.map(or_zeros, camera, tangents["camera"])
    found = projector.tangents(choice.on_cpu, options, gaussians, camera, results[-1], tangents)
    names = projected_shapes(options, gaussians.count)
    return results, [or_zeros(result, found.get(f"d_{name}")) for name, result in zip(names, results, strict=True)]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _project(
    plan: Plan[Renderer], options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    def run(choice: Choice[Renderer], *arguments: Any) -> list[Array]:
        return choice.functions.projector.forward(choice.on_cpu, options, *arguments)

    return plan.dispatch(run, in_turn=True)(gaussians, camera, active)


def _forward_rule(plan: Plan[Renderer], options: RenderOptions, *primals: Any) -> tuple[list[Array], Any]:
    gaussians, camera, active = custom_vjp_primal_tree_values(primals)
    results = _project(plan, options, gaussians, camera, active)
    inputs = by_name(*primals[:2])
    wanted = [name for name, each in inputs.items() if any(leaf.perturbed for leaf in jax.tree.leaves(each))]
    # Residuals are arrays, so their structure must say which gradients are wanted.
    return results, (gaussians, camera, results[-1], dict.fromkeys(wanted))


def _backward_rule(
    plan: Plan[Renderer], options: RenderOptions, residuals: Any, cotangents: list[Any]
) -> tuple[Any, ...]:
    gaussians, camera, radii, names = residuals
    wanted = frozenset(names)

    def run(choice: Choice[Renderer], *arguments: Any) -> dict[str, Any]:
        return choice.functions.projector.backward(choice.on_cpu, options, wanted, *arguments)

    cotangents = [jnp.zeros(x.shape, x.dtype) if isinstance(x, SymbolicZero) else x for x in cotangents[:3]]
    gradients = plan.dispatch(run, in_turn=True)(gaussians, camera, radii, cotangents)
    return gaussians.replace(**{name: gradients.get(name) for name in ARRAYS}), gradients.get("camera"), None


_project.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)

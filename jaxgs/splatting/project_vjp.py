"""The `custom_vjp` of the first half of `render`, around the choice of platform."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.varying import vary_like
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.backends import plain_projector
from jaxgs.splatting.backends.projector import by_name
from jaxgs.splatting.backends.record import Renderer
from jaxgs.splatting.options import RenderOptions


def project(
    plan: Plan[Renderer], options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    """The arrays of `projected_shapes`, from the projector of each platform's own back end."""
    return _project(plan, options, *vary_like((gaussians, camera, active)))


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
    if "camera" in wanted and not (camera.is_simple and options.primitive == "gaussian"):
        # The kernels lack this camera's gradient.
        gradients = plain_projector.gradients(options, wanted, gaussians, camera, radii, cotangents)
    else:
        gradients = plan.dispatch(run, in_turn=True)(gaussians, camera, radii, cotangents)
    return gaussians.replace(**{name: gradients.get(name) for name in ARRAYS}), gradients.get("camera"), None


_project.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)

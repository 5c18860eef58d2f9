"""The rasterizer's `custom_vjp`, around the choice of platform."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jaxgs.kernels import blend, choice
from jaxgs.kernels.blend import SPLAT
from jaxgs.kernels.choice import Backend, Plan
from jaxgs.kernels.native import rasterize as native
from jaxgs.kernels.transforms import vary_like
from jaxgs.splatting import passes
from jaxgs.splatting.passes import Job

Images = list[Array]  # one for each array of values, then alpha and T; all with a channel axis
Gradients = tuple[Array, list[Array], Array]  # of the splats and the values, then the sums of absolute pulls


def draw(plan: Plan, job: Job, splats: Array, depths: Array, values: Sequence[Array], probe: Array | None) -> Images:
    """Rasterizes with no `custom_vjp`, which leaves forward-mode autodiff possible."""
    return _forward(plan, job, splats, depths, values)[0]


# The values come as several arrays so that the backward pass can skip those that the loss ignores.
draw_reversible = jax.custom_vjp(draw, nondiff_argnums=(0, 1))


def _forward_rule(plan: Plan, job: Job, *primals: Any) -> tuple[Images, Any]:
    splats, depths, values, probe = custom_vjp_primal_tree_values(primals)
    images, saved = _forward(plan, job, splats, depths, values)
    probed = probe is not None and primals[-1].perturbed
    return images, (splats, values, probe if probed else None, saved)


def _backward_rule(plan: Plan, job: Job, residuals: Any, cotangents: Images) -> tuple[Any, ...]:
    splats, values, probe, saved = residuals
    *of_images, of_alpha, of_transmittance = (None if isinstance(part, SymbolicZero) else part for part in cotangents)
    if of_alpha is not None:  # alpha is 1 − T, so one channel serves both
        of_transmittance = -of_alpha if of_transmittance is None else of_transmittance - of_alpha
    used = [i for i, of_image in enumerate(of_images) if of_image is not None]
    arguments = vary_like((splats, [values[i] for i in used], [of_images[i] for i in used], of_transmittance))

    of_splats, parts, absolute = _backward(plan, job, probe is not None, saved, *arguments)
    of_values = [parts[used.index(i)] if i in used else jnp.zeros_like(part) for i, part in enumerate(values)]
    of_probe = None if probe is None else jnp.concatenate([of_splats[:, :2], absolute], axis=1)
    return of_splats, None, of_values, of_probe


draw_reversible.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)


def _ends(values: Sequence[Array]) -> list[int]:
    return np.cumsum([part.shape[1] for part in values], dtype=int).tolist()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(plan: Plan, job: Job, *arguments: Any) -> tuple[Images, list[Any]]:
    """The images, and residuals for each back end of the plan.

    Platforms differ in their tiles, but branches must agree in shapes. So each branch fills its own
    slot, and the compiler removes the zeros in the others.
    """

    def run(backend: Backend, *arguments: Any) -> tuple[Images, list[Any]]:
        shapes = [jax.eval_shape(functools.partial(_forward_on, each, job), *arguments)[1] for each in plan]
        slots = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
        images, slots[plan.index(backend)] = _forward_on(backend, job, *arguments)
        return vary_like((images, slots))

    return choice.dispatch(plan, run, *arguments, in_turn=True)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward_on(backend: Backend, job: Job, splats: Array, depths: Array, values: list[Array]) -> tuple[Images, Any]:
    if backend.implementation == "native":
        return native.forward(job.width, job.height, job.rule, job.capacity, splats, depths, values)
    image, saved = passes.forward(backend, job, jnp.concatenate([splats, *values], axis=1), depths)
    return jnp.split(image, [*_ends(values), image.shape[2] - 1], axis=2), saved


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _backward(plan: Plan, job: Job, absolute: bool, saved: list[Any], *arguments: Any) -> Gradients:
    def run(backend: Backend, saved: list[Any], *arguments: Any) -> Gradients:
        return _backward_on(backend, job, absolute, saved[plan.index(backend)], *arguments)

    return choice.dispatch(plan, run, saved, *arguments, in_turn=True)


def _backward_on(
    backend: Backend,
    job: Job,
    absolute: bool,
    saved: Any,
    splats: Array,
    values: list[Array],
    of_images: list[Array],
    of_transmittance: Array | None,
) -> Gradients:
    if backend.implementation == "native":
        return native.backward(job.rule, job.capacity, absolute, splats, values, saved, of_images, of_transmittance)
    if of_transmittance is None:
        of_transmittance = jnp.zeros_like(splats, shape=(job.height, job.width, 1))
    table = jnp.concatenate([splats, *values], axis=1)
    sums = passes.backward(
        backend, job, absolute, table, saved, jnp.concatenate([*of_images, of_transmittance], axis=2)
    )
    *of_values, pulls = jnp.split(sums[:, SPLAT:], _ends(values), axis=1)
    return blend.splat_gradient(splats, sums), of_values, pulls

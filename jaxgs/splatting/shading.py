"""The first half of `render`: from a scene and a camera to coloured Gaussians on the screen."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.columns import split, stage
from jaxgs.kernels import blend, choice
from jaxgs.kernels.choice import Backend, Plan
from jaxgs.kernels.culling import finite_rows, keep_rows
from jaxgs.kernels.deferred import deferred
from jaxgs.kernels.native import project as native
from jaxgs.kernels.transforms import vary_like
from jaxgs.scene import harmonics
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians
from jaxgs.splatting.projection import Columns, Projection, Vector, project_kept, screen_radii


class Options(NamedTuple):
    """The static arguments."""

    sh_degree: int
    antialias: bool
    alpha_min: float


def shade(options: Options, gaussians: Gaussians, camera: Camera, active: Array | None) -> tuple[Projection, Array]:
    """The projection and the colours, in plain JAX."""
    fields = split(gaussians.means), split(gaussians.quats), split(gaussians.log_scales), gaussians.opacity_logits
    radii = screen_radii(_activated(*fields), camera, options.antialias, options.alpha_min)
    kept = (radii[0] > 0) & finite_rows(gaussians.sh)
    kept = stage(kept if active is None else kept & active)
    fields, sh, radii = keep_rows(kept, (fields, gaussians.sh, radii))
    projection = project_kept(radii, _activated(*fields), camera, options.antialias)
    return projection, _colors(sh, fields[0], camera, options.sh_degree)


def _activated(means: Vector, quats: Vector, log_scales: Vector, opacity_logits: Array) -> Columns:
    return Columns(means, quats, [jnp.exp(column) for column in log_scales], jax.nn.sigmoid(opacity_logits))


def _colors(sh: Array, means: Vector, camera: Camera, degree: int) -> Array:
    if camera.model == "ortho":
        directions = [jnp.full_like(means[0], component) for component in camera.viewmat[2, :3]]
    else:
        directions = [column - origin for column, origin in zip(means, camera.position, strict=True)]
    return stage(jnp.maximum(0.5 + harmonics.evaluate(sh, directions, degree), 0.0))


def shade_fused(
    plan: Plan, options: Options, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    """Splats, colours, depths and radii: from one kernel where the plan is `"native"`, and elsewhere from `shade`."""
    return _fused(plan, options, *vary_like((gaussians, camera, active)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _fused(plan: Plan, options: Options, gaussians: Gaussians, camera: Camera, active: Array | None) -> list[Array]:
    def run(backend: Backend, gaussians: Gaussians, camera: Camera, active: Array | None) -> list[Array]:
        if backend.implementation == "native":
            return native.forward(_settings(options, camera), jax.tree.leaves((gaussians, camera)), active)
        like = [jnp.zeros(shape, jnp.float32) for shape in native.shapes(gaussians.count)]
        return deferred(functools.partial(_splats, options), like, gaussians, camera, active)

    return choice.dispatch(plan, run, gaussians, camera, active, in_turn=True)


def _forward_rule(plan: Plan, options: Options, *arguments: Any) -> tuple[list[Array], Any]:
    results = _fused(plan, options, *arguments)
    return results, (arguments[:2], results[-1])


def _backward_rule(plan: Plan, options: Options, residuals: Any, cotangents: Sequence[Array]) -> tuple[Any, ...]:
    def plain(scene: tuple[Gaussians, Camera], radii: Array, cotangents: Sequence[Array]) -> Any:
        splats = functools.partial(_splats, options, active=radii[:, 0] > 0)
        return jax.vjp(lambda *both: splats(*both)[:3], *scene)[1](cotangents)

    def run(backend: Backend, scene: tuple[Gaussians, Camera], *others: Any) -> Any:
        if backend.implementation == "native":
            gradients = native.backward(_settings(options, scene[1]), jax.tree.leaves(scene), *others)
            return jax.tree.unflatten(jax.tree.structure(scene), gradients)
        return deferred(plain, scene, scene, *others)

    return *choice.dispatch(plan, run, *residuals, cotangents[:3], in_turn=True), None


_fused.defvjp(_forward_rule, _backward_rule)


def _splats(options: Options, gaussians: Gaussians, camera: Camera, active: Array | None) -> list[Array]:
    projection, colors = shade(options, gaussians, camera, active)
    splats = blend.splat_columns(projection.means2d, projection.conics, projection.opacities)
    return [splats, colors, projection.depths, projection.radii]


def _settings(options: Options, camera: Camera) -> native.Settings:
    return native.Settings(camera.model, camera.width, camera.height, camera.near, camera.far, *options)

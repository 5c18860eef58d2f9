"""The first half of `render` in plain JAX, for the back ends that have no kernel for it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, split, stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.vectors import Vector, dot
from jaxgs._dispatch.deferred import deferred
from jaxgs.scene import harmonics, rotations, shutter
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians, sigmoid
from jaxgs.splatting.backends.projector import Projector, by_name, projected_shapes, tangent_shapes
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.projection import Columns, Projection, camera_space, project_kept, screen_radii, trial_projection

Fields = tuple[Vector, Vector, Vector, Array]  # means, quaternions, log scales and opacity logits, in columns

# Rounding to bfloat16 leaves black nearly this far under the clamp at 0. It keeps its gradient, so that it can learn.
_BLACK = -3e-4


def project(
    options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> tuple[Projection, Array]:
    """The projection and the colours, for any mode of autodiff."""
    fields = _fields(gaussians)
    radii = screen_radii(_activated(fields), camera, options.antialias, options.alpha_min)
    kept = (radii[0] > 0) & finite_rows(gaussians.sh)
    kept, colors = _shaded(options, kept if active is None else kept & active, gaussians, camera)
    return _project_kept(options, keep_rows(kept, radii), fields, camera), colors


def _project_kept(options: RenderOptions, radii: Vector, fields: Fields, camera: Camera) -> Projection:
    return project_kept(radii, _activated(keep_rows(radii[0] > 0, fields)), camera, options.antialias)


def _shaded(options: RenderOptions, kept: Array, gaussians: Gaussians, camera: Camera) -> tuple[Array, Array]:
    """Those of the `kept` Gaussians whose colours do not overflow, and the colours, which are 0 for all others."""
    kept = stage(kept)
    means, sh = keep_rows(kept, (split(gaussians.means), gaussians.sh))
    unclamped = stage(_harmonics(sh, means, camera, options.sh_degree))
    kept = stage(kept & finite_rows(unclamped))
    return kept, keep_rows(kept, _clamped(unclamped))


def project_bounded(options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None) -> list[Array]:
    """What a `Projector` returns for a primitive with bounds, for any mode of autodiff."""
    kept, bounds, radii = options.shape.trial_projection(_activated(_fields(gaussians)), camera, options.alpha_min)
    kept &= finite_rows(gaussians.sh)
    kept, colors = _shaded(options, kept if active is None else kept & active, gaussians, camera)
    splats, depths = _kept_bounded(options, kept, gaussians, camera)
    bounds = [*keep_rows(kept, bounds[:-1]), jnp.where(kept, bounds[-1], -jnp.inf)]
    return [splats, colors, depths, join(bounds), join(keep_rows(kept, radii))]


def _kept_bounded(options: RenderOptions, kept: Array, gaussians: Gaussians, camera: Camera) -> tuple[Array, Array]:
    means, quats, log_scales, logits = _fields(gaussians)
    fields = keep_rows(kept, (means, quats, log_scales[: options.shape.SCALES], logits))
    return options.shape.project_kept(kept, _activated(fields), camera)


def normals(options: RenderOptions, gaussians: Gaussians, camera: Camera, kept: Array) -> Array:
    """Unit normals in the frame of `camera.viewmat`, turned towards the camera. Those not `kept` are 0."""
    means, quats, log_scales, _ = _fields(gaussians)
    axis = options.shape.normal_axis(log_scales)
    rows = rotations.rotation_rows(*keep_rows(kept, quats, 1.0))
    in_world = stage(
        [jnp.where(axis == 2, third, jnp.where(axis == 1, second, first)) for first, second, third in rows]
    )
    # The inverse transpose keeps a normal at right angles to its surface, however the view matrix scales the world.
    to_camera = rotations.inverse(camera.viewmat[:3, :3]).T
    normal = rotations.unit(*stage([dot(list(row), in_world) for row in to_camera]))
    away = normal[2] if camera.model == "ortho" else dot(normal, camera_space(means, camera))
    sign = stage(jnp.where(kept, jnp.where(away > 0, -1.0, 1.0), 0.0).astype(away.dtype))
    return join([sign * each for each in normal])


def _fields(gaussians: Gaussians) -> Fields:
    return split(gaussians.means), split(gaussians.quats), split(gaussians.log_scales), gaussians.opacity_logits


def _activated(fields: Fields) -> Columns:
    means, quats, log_scales, opacity_logits = fields
    return Columns(means, quats, [jnp.exp(column) for column in log_scales], sigmoid(opacity_logits))


def _harmonics(sh: Array, means: Vector, camera: Camera, degree: int) -> Array:
    if camera.model == "ortho":
        axis = rotations.inverse(camera.viewmat[:3, :3])[:, 2]
        directions = [jnp.full_like(means[0], component) for component in axis]
    else:
        directions = [column - origin for column, origin in zip(means, shutter.middle_position(camera), strict=True)]
    return harmonics.evaluate(sh, directions, degree)


def _clamped(harmonics: Array) -> Array:
    colors = 0.5 + harmonics
    return stage(jnp.where(colors >= _BLACK, colors - lax.stop_gradient(jnp.minimum(colors, 0.0)), 0.0))


def _splats(projection: Projection) -> Array:
    return gaussian.splat_columns(projection.means2d, projection.conics, projection.opacities)


def project_arrays(options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None) -> list[Array]:
    """What a `Projector` returns, for any mode of autodiff."""
    if options.shape.HAS_BOUNDS:
        return project_bounded(options, gaussians, camera, active)
    projection, colors = project(options, gaussians, camera, active)
    return [_splats(projection), colors, projection.depths, projection.radii]


def project_values(options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None) -> list[Array]:
    """What a `Projector` returns. No gradient passes through here, so one projection is enough.

    A harmonic that is not finite shows in the colour, which spares reading all of them a second time.
    """
    if options.shape.HAS_BOUNDS:
        return project_bounded(options, gaussians, camera, active)
    fields = _fields(gaussians)
    kept, trial = trial_projection(_activated(fields), camera, options.antialias, options.alpha_min)
    unclamped = stage(_harmonics(gaussians.sh, fields[0], camera, options.sh_degree))
    kept &= finite_rows(unclamped, gaussians.sh[:, (options.sh_degree + 1) ** 2 :])
    kept = stage(kept if active is None else kept & active)
    (centre, conic, depths, opacities, radii), colors = keep_rows(kept, (trial, _clamped(unclamped)))
    return [gaussian.splat_columns(join(centre), join(conic), opacities), colors, depths, join(radii)]


def _project_again(options: RenderOptions, radii: Array, gaussians: Gaussians, camera: Camera) -> list[Array]:
    """The splats, colours and depths. Finding them again moves less memory than keeping what autodiff would save."""
    _, colors = _shaded(options, radii[:, 0] > 0, gaussians, camera)
    if options.shape.HAS_BOUNDS:
        splats, depths = _kept_bounded(options, radii[:, 0] > 0, gaussians, camera)
        return [splats, colors, depths]
    projection = _project_kept(options, split(radii), _fields(gaussians), camera)
    return [_splats(projection), colors, projection.depths]


def _gradients(
    options: RenderOptions,
    wanted: frozenset[str],
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: Sequence[Array],
) -> dict[str, Any]:
    """What `Projector.backward` returns."""
    _, pullback = jax.vjp(functools.partial(_project_again, options, radii), gaussians, camera)
    found = by_name(*pullback(list(cotangents)))
    return {name: found[name] for name in wanted}


def _project_tangents(
    options: RenderOptions, gaussians: Gaussians, camera: Camera, radii: Array, tangents: dict[str, Any]
) -> dict[str, Array]:
    """What `Projector.tangents` returns."""
    inputs = by_name(gaussians, camera)

    def results(moved: dict[str, Any]) -> dict[str, Array]:
        *fields, camera = (inputs | moved).values()
        splats, colors, depths = _project_again(options, radii, Gaussians(*fields), camera)
        return {"d_splats": splats, "d_colors": colors, "d_depths": depths}

    moving = {name: inputs[name] for name in tangents}
    found = jax.vmap(lambda tangent: jax.jvp(results, [moving], [tangent])[1])(tangents)
    return {name: found[name] for name in tangent_shapes(options, gaussians.count, tangents)}


# These are deferred, so that a first call does not trace them for platforms that it will not run on.
def _forward(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, active: Array | None
) -> list[Array]:
    like = [jnp.zeros(shape, jnp.float32) for shape in projected_shapes(options, gaussians.count).values()]
    return deferred(functools.partial(project_values, options), like, gaussians, camera, active)


def _backward(
    on_cpu: bool,
    options: RenderOptions,
    wanted: frozenset[str],
    gaussians: Gaussians,
    camera: Camera,
    radii: Array,
    cotangents: list[Array],
) -> dict[str, Any]:
    like = {name: by_name(gaussians, camera)[name] for name in wanted}
    return deferred(functools.partial(_gradients, options, wanted), like, gaussians, camera, radii, cotangents)


def _tangents(
    on_cpu: bool, options: RenderOptions, gaussians: Gaussians, camera: Camera, radii: Array, tangents: dict[str, Any]
) -> dict[str, Array]:
    shapes = tangent_shapes(options, gaussians.count, tangents)
    like = {name: jnp.zeros(shape, jnp.float32) for name, shape in shapes.items()}
    return deferred(functools.partial(_project_tangents, options), like, gaussians, camera, radii, tangents)


PROJECTOR = Projector(_forward, _backward, _tangents)

"""The public stages of `render` that treat each Gaussian by itself."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.columns import split
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Implementation
from jaxgs.scene import harmonics
from jaxgs.scene.camera import Camera, check_camera
from jaxgs.splatting.backends import BACKENDS as RENDERERS
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.projection import CovarianceColumns, Projection, project_kept, screen_radii
from jaxgs.splatting.stages.backends import Launch, choose
from jaxgs.splatting.stages.definitions import Inputs, Projecting, Shading, Stage
from jaxgs.splatting.stages.derivatives import with_kernels

if TYPE_CHECKING:
    from jaxtyping import Float


def project(
    means: Float[Array, "n 3"],
    quats: Float[Array, "n 4"],
    scales: Float[Array, "n 3"],
    opacities: Float[Array, "n"],
    camera: Camera,
    *,
    antialias: bool = False,
    alpha_min: float = 1 / 255,
    implementation: Implementation | None = None,
) -> Projection:
    """Projects Gaussians, given with activated scales and opacities.

    A Gaussian is culled if it is outside the depth range, cannot reach `alpha_min` in the image,
    has a value that is not finite, or has a zero quaternion. It then gets a zero gradient.
    One on a panorama's seam is given once, on the side of its centre; `render` draws it on both.

    Args:
        means: Positions in the world.
        quats: Rotations as wxyz, of any nonzero length.
        scales: Standard deviations along each Gaussian's own axes, not their logarithms.
        opacities: From 0 to 1, not their logits.
        camera: One camera.
        antialias: Multiplies opacity by sqrt(det before the blur / det after it).
        alpha_min: The alpha at which `radii` are measured.
        implementation: The kernels to use, as in `render`. Every kind of derivative works with each of them.

    Returns:
        A `Projection` of `means2d`, `conics`, `depths`, `opacities` and `radii`, all 0 for a culled Gaussian.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> means = np.array([[0.0, 0.0, 0.0], [0.0, 0.0, -5.0]])  # the second is behind the camera
        >>> quats = np.array([[1.0, 0.0, 0.0, 0.0]] * 2)
        >>> projection = jaxgs.project(means, quats, np.full((2, 3), 0.1), np.ones(2), camera)
        >>> np.round(projection.means2d.tolist(), 2).tolist()
        [[4.5, 4.5], [0.0, 0.0]]
    """
    shapes = checks.Shapes()
    shapes.check("means", means, "N 3")
    shapes.check("quats", quats, "N 4")
    shapes.check("scales", scales, "N 3")
    shapes.check("opacities", opacities, "N")
    options = _options(camera, antialias, alpha_min)
    inputs = {"means": means, "quats": quats, "scales": scales, "opacities": opacities, "camera": camera}
    plan = choose(implementation, checks.float_dtype(*jax.tree.leaves(inputs)), shapes["N"])
    return _run(plan, Projecting(options), inputs)


def project_covariances(
    means: Float[Array, "n 3"],
    covariances: Float[Array, "n 3 3"],
    opacities: Float[Array, "n"],
    camera: Camera,
    *,
    antialias: bool = False,
    alpha_min: float = 1 / 255,
    implementation: Implementation | None = None,
) -> Projection:
    """Projects Gaussians that are given by their covariances, for models that predict or deform those.

    It culls as `project` does. It also culls a Gaussian whose covariance is not finite, or is not positive
    definite on the screen after the blur. A culled Gaussian gets a zero gradient.

    Args:
        means: Positions in the world.
        covariances: In the world's frame. They may be singular. Each counts as the mean of itself and its
            transpose, so its gradient is symmetric.
        opacities, camera, antialias, alpha_min: As in `project`.
        implementation: Any that `project` takes. This function is plain JAX in all of them.

    Returns:
        A `Projection`, as from `project`.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> covariances = np.stack([0.01 * np.eye(3), -np.eye(3)])  # the second is no covariance
        >>> projection = jaxgs.project_covariances(np.zeros((2, 3)), covariances, np.ones(2), camera)
        >>> np.round(projection.means2d.tolist(), 2).tolist()
        [[4.5, 4.5], [0.0, 0.0]]
    """
    shapes = checks.Shapes()
    shapes.check("means", means, "N 3")
    shapes.check("covariances", covariances, "N 3 3")
    shapes.check("opacities", opacities, "N")
    checks.one_of("implementation", implementation, (None, *RENDERERS.names))
    return _project_covariances(_options(camera, antialias, alpha_min), (means, covariances, opacities, camera))


def spherical_harmonics(
    sh: Float[Array, "n k c"],
    directions: Float[Array, "n 3"],
    *,
    degree: int | None = None,
    implementation: Implementation | None = None,
) -> Float[Array, "n c"]:
    """Evaluates real spherical harmonics along directions.

    Args:
        sh: The coefficients of degree 0 to 4: K is 1, 4, 9, 16 or 25.
        directions: Of any length.
        degree: The highest degree to use; all by default.
        implementation: The kernels to use, as in `render`. Every kind of derivative works with each of them.
            Any number of channels but 3 is evaluated in plain JAX.

    Returns:
        Each channel's value. `render` adds 0.5 to it and clamps it at 0; this function does neither.

    Example:
        >>> import jaxgs, numpy as np
        >>> value = jaxgs.spherical_harmonics(np.ones((1, 1, 1)), np.array([[0.0, 0.0, 2.0]]))
        >>> round(value.item(), 3)  # 1 / sqrt(4π)
        0.282
    """
    shapes = checks.Shapes()
    shapes.check("sh", sh, "N K C")
    shapes.check("directions", directions, "N 3")
    stored = harmonics.degree_of(shapes["K"])
    degree = stored if degree is None else checks.static_int("degree", degree, 0, stored)
    plan = choose(implementation, checks.float_dtype(sh, directions), shapes["N"], fits=shapes["C"] == 3)
    return _run(plan, Shading(degree), {"sh": sh, "directions": directions})


def _options(camera: Camera, antialias: bool, alpha_min: float) -> RenderOptions:
    check_camera(camera)
    alpha_min = checks.static_fraction("alpha_min", alpha_min)
    return RenderOptions(
        camera.width, camera.height, antialias=checks.flag("antialias", antialias), alpha_min=alpha_min
    )


def _in_one_type(inputs: Any) -> Any:
    dtype = checks.float_dtype(*jax.tree.leaves(inputs))
    return jax.tree.map(lambda array: array.astype(dtype), inputs)


@functools.partial(jax.jit, static_argnums=(0, 1))
@on_any_mesh
def _run(plan: Plan[Launch], stage: Stage, inputs: Inputs) -> Any:
    inputs = _in_one_type(inputs)
    return stage.plain(inputs) if plan.is_plain_jax else with_kernels(plan, stage, inputs)


@functools.partial(jax.jit, static_argnums=0)
@on_any_mesh
def _project_covariances(options: RenderOptions, inputs: Any) -> Projection:
    means, covariances, opacities, camera = _in_one_type(inputs)
    entries = split(jnp.reshape(covariances, (covariances.shape[0], 9)))
    rows = [[0.5 * entries[3 * i + j] + 0.5 * entries[3 * j + i] for j in range(3)] for i in range(3)]
    columns = CovarianceColumns(split(means), rows, opacities)
    radii = screen_radii(columns, camera, options.antialias, options.alpha_min)
    return project_kept(radii, columns, camera, options.antialias)

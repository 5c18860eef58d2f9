"""From Gaussians on the screen to an image."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.columns import stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Autodiff, Implementation, implementation_for
from jaxgs.splatting import rasterize_vjp
from jaxgs.splatting.backends import choose
from jaxgs.splatting.backends.record import Layers, Renderer
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.projection import Projection

if TYPE_CHECKING:
    from jaxtyping import Float


@naming_symbolic_sizes
def rasterize(
    projection: Projection,
    features: Float[Array, "n f"],
    width: int,
    height: int,
    *,
    probe: Float[Array, "n 4"] | None = None,
    alpha_min: float = 1 / 255,
    transmittance_min: float = 1e-4,
    capacity: int | None = None,
    implementation: Implementation | None = None,
    autodiff: Autodiff = "reverse",
) -> tuple[Float[Array, "h w f"], Float[Array, "h w"]]:
    """Composites `features` front to back: the last stage of `render`.

    A Gaussian with a radius of 0 or a value that is not finite is culled. Otherwise the radii are not
    read: its reach follows from its conic and opacity, so an edited projection is drawn in full.

    Args:
        projection: Gaussians on the screen, in any order, as from `project`.
        features: Each Gaussian's colour, or any other channels.
        width, height: The image's size in pixels.
        probe, alpha_min, transmittance_min, capacity, implementation, autodiff: As in `render`.

    Returns:
        The weighted sum of `features`, `[H,W,F]`, with no background, and the sum of the weights, `[H,W]`.

    Example:
        >>> import jaxgs, numpy as np
        >>> projection = jaxgs.Projection(
        ...     means2d=np.array([[2.5, 1.5]]),
        ...     conics=np.array([[1.0, 0.0, 1.0]]),
        ...     depths=np.ones(1),
        ...     opacities=np.array([0.5]),
        ...     radii=np.ones((1, 2)),
        ... )
        >>> image, alpha = jaxgs.rasterize(projection, np.array([[10.0]]), 4, 4)
        >>> round(image[1, 2, 0].item(), 2), round(alpha[1, 2].item(), 2)
        (5.0, 0.5)
    """
    if not isinstance(projection, Projection):
        raise TypeError(f"projection must be a jaxgs.Projection, got {type(projection).__name__}")
    shapes = checks.Shapes()
    for name, pattern in {
        "means2d": "N 2",
        "conics": "N 3",
        "depths": "N",
        "opacities": "N",
        "radii": "N 2",
    }.items():
        shapes.check(f"projection.{name}", getattr(projection, name), pattern)
    shapes.check("features", features, "N F")
    if probe is not None:
        shapes.check("probe", probe, "N 4")
    options = RenderOptions(
        width, height, alpha_min=alpha_min, transmittance_min=transmittance_min, capacity=capacity, autodiff=autodiff
    ).checked(probe)
    implementation = implementation_for(implementation, shapes["N"])
    plan = choose(implementation, checks.float_dtype(*jax.tree.leaves(projection), features), options)
    return _rasterize(plan, options, projection, features, probe)


@functools.partial(jax.jit, static_argnums=(0, 1))
@on_any_mesh
def _rasterize(
    plan: Plan[Renderer], options: RenderOptions, projection: Projection, features: Array, probe: Array | None
) -> tuple[Array, Array]:
    dtype = checks.float_dtype(*jax.tree.leaves(projection), features)
    projection, features, probe = jax.tree.map(lambda array: array.astype(dtype), (projection, features, probe))
    kept = (projection.radii > 0).all(axis=1) & (projection.opacities > 0)
    kept &= finite_rows(projection.means2d, projection.conics, projection.depths, projection.opacities, features)
    kept = stage(kept)
    depths, opacities = keep_rows(kept, (projection.depths, projection.opacities))
    splats = splats_of(plan, projection.replace(opacities=opacities))
    if isinstance(splats, Projection):
        splats = keep_rows(kept, splats)
    else:  # clearing the table in place spares a copy of each field
        splats = jnp.where(kept[:, None], splats, jnp.array([[0.0] * (gaussian.SPLAT - 1) + [-jnp.inf]], dtype))
    layers = Layers(splats, depths, [features])
    pictures = rasterize_vjp.composite(plan, options, layers, probe)
    return pictures.images[0], pictures.alpha[..., 0]


def splats_of(plan: Plan[Renderer], projection: Projection) -> Any:
    """Splats for a kernel, or the projection itself for the reference, which also draws empty scenes."""
    if plan.is_reference or projection.depths.shape[0] == 0:
        return projection
    return gaussian.splat_columns(projection.means2d, projection.conics, projection.opacities)

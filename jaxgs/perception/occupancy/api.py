"""Sums 3D Gaussians into a voxel grid, as occupancy networks such as GaussianFormer (Huang et al., 2024) do."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.support import Implementation
from jaxgs._dispatch.varying import vary_like
from jaxgs.perception import arguments
from jaxgs.perception.grid import make_grid
from jaxgs.perception.occupancy import reference
from jaxgs.perception.occupancy.backends import BACKENDS, Occupancy
from jaxgs.perception.occupancy.ellipsoids import MAX_ASPECT, Extent, Fields

if TYPE_CHECKING:
    from jaxtyping import Float

MAX_VOXELS = MAX_GAUSSIANS = 2**30
_WIDEST_CUTOFF = 40.0  # beyond it, exp(−m²/2) is 0 even in float64


@naming_symbolic_sizes
def gaussians_to_voxels(
    means: Float[Array, "n 3"],
    quats: Float[Array, "n 4"],
    scales: Float[Array, "n 3"],
    opacities: Float[Array, "n"],
    features: Float[Array, "n f"],
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    *,
    cutoff: float = 3.0,
    implementation: Implementation | None = None,
) -> Float[Array, "f z y x"]:
    """Sums opacity · exp(−m²/2) · features at each voxel's centre, where m is its Mahalanobis distance from a Gaussian.

    A voxel takes any number of Gaussians, and a Gaussian may cover the whole grid. Gradients reach all five arrays,
    and treat the cutoff as a constant. A Gaussian with a zero quaternion, or a value that is not finite, adds nothing
    and gets no gradient, which is the way to pad.

    Args:
        means: x, y and z, in the units of the grid.
        quats: Rotations as wxyz, of any length.
        scales: Standard deviations along each Gaussian's own axes. Their signs do not count.
        opacities: Each Gaussian's weight at its mean, used as given.
        features: What is summed, such as class logits.
        voxel_size: A voxel's static (x, y, z).
        coors_range: The grid's static (x0, y0, z0, x1, y1, z1). `grid_shape` gives its shape.
        cutoff: A Gaussian reaches the voxels where m is at most this static number.
        implementation: The kernels to use; by default the platform's own. Only `"reference"` has a `jvp`.

    Returns:
        The sums, with features first: float64 for float64 inputs, and otherwise float32.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> gaussian = np.full((1, 3), 0.5), np.eye(1, 4), np.ones((1, 3)), np.array([0.5]), np.array([[2.0]])
        >>> grid = perception.gaussians_to_voxels(*gaussian, (1, 1, 1), (0, 0, 0, 4, 1, 1), cutoff=2.5)
        >>> np.round(grid[0, 0, 0].tolist(), 2).tolist()
        [1.0, 0.61, 0.14, 0.0]
    """
    shapes = checks.Shapes()
    shapes.check("means", means, "N 3")
    shapes.check("quats", quats, "N 4")
    shapes.check("scales", scales, "N 3")
    shapes.check("opacities", opacities, "N")
    shapes.check("features", features, "N F")
    arguments.check_count("means", shapes["N"], "Gaussians", MAX_GAUSSIANS)
    grid = make_grid(voxel_size, coors_range)
    if max(grid.size) > MAX_ASPECT * min(grid.size):
        raise ValueError(
            f"voxel_size's longest side may be at most {MAX_ASPECT:g} times its shortest, got {voxel_size}"
        )
    arguments.check_count("coors_range and voxel_size", math.prod(grid.shape), "voxels", MAX_VOXELS)
    if not (cutoff := checks.static_float("cutoff", cutoff)) > 0:
        raise ValueError(f"cutoff must be positive, got {cutoff}")
    fields = Fields(means, quats, scales, opacities, features)
    plan = BACKENDS.choose(implementation, checks.float_dtype(*fields))
    return _gaussians_to_voxels(plan, Extent(grid, min(cutoff, _WIDEST_CUTOFF)), fields)


@functools.partial(jax.jit, static_argnums=(0, 1))
@on_any_mesh
def _gaussians_to_voxels(plan: Plan[Occupancy], extent: Extent, fields: Fields) -> Array:
    dtype = checks.float_dtype(*fields)
    fields = vary_like(Fields(*(field.astype(dtype) for field in fields)))
    if not fields.features.size:
        return jnp.zeros_like(fields.features, shape=(fields.features.shape[1], *extent.shape[::-1]))
    return reference.sums(extent, fields) if plan.is_reference else _sums(plan, extent, fields)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _sums(plan: Plan[Occupancy], extent: Extent, fields: Fields) -> Array:
    return _forward_rule(plan, extent, fields)[0]


def _forward_rule(plan: Plan[Occupancy], extent: Extent, fields: Fields) -> tuple[Array, Fields]:
    def run(choice: Choice[Occupancy], fields: Fields) -> Array:
        return choice.functions.forward(extent, fields, choice.on_cpu)

    return plan.dispatch(run, in_turn=True)(fields), fields


def _backward_rule(plan: Plan[Occupancy], extent: Extent, fields: Fields, d_grid: Array) -> tuple[Fields]:
    def run(choice: Choice[Occupancy], fields: Fields, d_grid: Array) -> Fields:
        return choice.functions.backward(extent, fields, d_grid, choice.on_cpu)

    return (plan.dispatch(run, in_turn=True)(fields, d_grid),)


_sums.defvjp(_forward_rule, _backward_rule)

"""`gaussians_to_voxels` as a dense formula under plain autodiff. Each voxel looks at every Gaussian."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common.culling import keep_rows
from jaxgs.perception.occupancy.ellipsoids import Extent, Fields
from jaxgs.scene.rotations import matmul, rotation_rows

_THINNEST = 1e-12  # stands for a scale of 0


def sums(extent: Extent, fields: Fields) -> Array:
    (grid, cutoff) = extent
    kept = fields.usable()
    means, quats, _, opacities, features = keep_rows(kept, fields)
    scales = keep_rows(kept, fields.scales, 1.0)
    values = opacities[:, None] * features
    shape = grid.shape[::-1]
    cells = np.indices(shape).reshape(3, -1)[::-1].T
    centres = jnp.asarray(grid.low + (cells + 0.5) * grid.size, means.dtype)
    rotations = jnp.array(rotation_rows(*quats.T)).transpose(2, 0, 1)
    offsets = centres[None] - means[:, None]
    deviations = jnp.maximum(abs(scales), _THINNEST)[:, None]

    def distances_squared(offsets: Array) -> Array:
        return jnp.sum((matmul(offsets, rotations) / deviations) ** 2, axis=2)

    near = distances_squared(offsets) <= cutoff**2
    # A distance that overflows would put a NaN in the gradient, so far voxels are left out before it is taken.
    squared = distances_squared(jnp.where(near[..., None], offsets, 0))
    return matmul(values.T, jnp.where(near, jnp.exp(-0.5 * squared), 0)).reshape(-1, *shape)

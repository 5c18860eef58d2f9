"""Hard voxelization, from the points to the filled voxels."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxgs.kernels.native import library


def voxelize(
    points: Array, grid: Sequence[Sequence[float]], max_points: int, max_voxels: int, reverse_coors: bool
) -> list[Array]:
    """The number of voxels, their points, coordinates and sizes, and each point's slot or -1.

    `grid` holds the lower corner, the size of a cell and the number of cells, each as x, y and z.
    """
    outputs = [
        ((), np.int32),
        ((max_voxels, max_points, points.shape[1]), points.dtype),
        ((max_voxels, 3), np.int32),
        ((max_voxels,), np.int32),
        ((len(points),), np.int32),
    ]
    settings = {
        f"{axis}_{name}": value
        for name, values in zip(("low", "size", "count"), grid, strict=True)
        for axis, value in zip("xyz", values, strict=True)
    }
    return library.call("voxelize", outputs, points.astype(np.float32), points, reversed=reverse_coors, **settings)

"""Reduction of point features by voxel, the second half of dynamic voxelization."""

from jaxgs.perception.scatter.api import ScatteredVoxels, dynamic_scatter

__all__ = ["ScatteredVoxels", "dynamic_scatter"]

"""Differentiable Gaussian splatting and bird's-eye-view perception operators for JAX."""

from jaxgs import editing, io, losses, perception, tiles, train
from jaxgs.io import load, save
from jaxgs.perception import Voxelization, bev_pool_v2, bilinear_interpolation, dynamic_scatter, voxelization
from jaxgs.scene import Camera, Gaussians, depth_to_normals, depth_to_points
from jaxgs.splatting import (
    Contributions,
    Projection,
    Rendering,
    contributions,
    make_mesh,
    project,
    project_covariances,
    rasterize,
    render,
    render_sharded,
    spherical_harmonics,
)
from jaxgs.tiles import calc_render, gaussian_sort, get_render_schedule, get_render_schedule_cpp

__all__ = [
    "Camera",
    "Contributions",
    "Gaussians",
    "Projection",
    "Rendering",
    "Voxelization",
    "bev_pool_v2",
    "bilinear_interpolation",
    "calc_render",
    "contributions",
    "depth_to_normals",
    "depth_to_points",
    "dynamic_scatter",
    "editing",
    "gaussian_sort",
    "get_render_schedule",
    "get_render_schedule_cpp",
    "io",
    "load",
    "losses",
    "make_mesh",
    "perception",
    "project",
    "project_covariances",
    "rasterize",
    "render",
    "render_sharded",
    "save",
    "spherical_harmonics",
    "tiles",
    "train",
    "voxelization",
]

"""Differentiable Gaussian splatting: `render`, its stages, and its form for several devices."""

from jaxgs.splatting.projection import Projection
from jaxgs.splatting.rasterization import rasterize
from jaxgs.splatting.rendering import render
from jaxgs.splatting.screen import Rendering
from jaxgs.splatting.sharded import make_mesh, render_sharded
from jaxgs.splatting.stages import project, project_covariances, spherical_harmonics
from jaxgs.splatting.weights import Contributions, contributions

__all__ = [
    "Contributions",
    "Projection",
    "Rendering",
    "contributions",
    "make_mesh",
    "project",
    "project_covariances",
    "rasterize",
    "render",
    "render_sharded",
    "spherical_harmonics",
]

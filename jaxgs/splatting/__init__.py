"""Differentiable Gaussian splatting: `render` and its stages."""

from jaxgs.splatting.projection import Projection, project
from jaxgs.splatting.rasterization import rasterize
from jaxgs.splatting.rendering import Rendering, render

__all__ = ["Projection", "Rendering", "project", "rasterize", "render"]

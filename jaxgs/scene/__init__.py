"""Gaussians, cameras, rotations and spherical harmonics."""

from jaxgs.scene.camera import Camera
from jaxgs.scene.depth_images import depth_to_normals, depth_to_points
from jaxgs.scene.gaussians import Gaussians

__all__ = ["Camera", "Gaussians", "depth_to_normals", "depth_to_points"]

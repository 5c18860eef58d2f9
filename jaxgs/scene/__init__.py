"""Gaussians, cameras, rotations and spherical harmonics."""

from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians
from jaxgs.scene.harmonics import spherical_harmonics

__all__ = ["Camera", "Gaussians", "spherical_harmonics"]

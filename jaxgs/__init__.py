"""Differentiable Gaussian splatting and bird's-eye-view perception operators for JAX."""

from jaxgs.scene import Camera, Gaussians, spherical_harmonics

__all__ = ["Camera", "Gaussians", "spherical_harmonics"]

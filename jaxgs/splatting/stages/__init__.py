"""`project`, `project_covariances` and `spherical_harmonics`."""

from jaxgs.splatting.stages.api import project, project_covariances, spherical_harmonics

__all__ = ["project", "project_covariances", "spherical_harmonics"]

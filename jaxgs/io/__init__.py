"""Scene formats."""

from jaxgs.io.scenes import load, save

__all__ = ["load", "save"]

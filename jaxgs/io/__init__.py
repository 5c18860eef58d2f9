"""Scene formats."""

from jaxgs.io.scenes import FormatWarning, load, save

__all__ = ["FormatWarning", "load", "save"]

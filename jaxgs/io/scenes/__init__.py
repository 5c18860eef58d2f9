"""Scene files, with one module for each format. `formats.py` lists them."""

from jaxgs.io.scenes.api import load, save

__all__ = ["load", "save"]

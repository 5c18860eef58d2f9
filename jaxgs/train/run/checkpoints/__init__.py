"""Checkpoints: `folder.py` keeps the numbered ones, and a module for each format version reads one of them."""

from jaxgs.train.run.checkpoints.folder import Checkpoints

__all__ = ["Checkpoints"]

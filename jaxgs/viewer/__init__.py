"""A scene in the browser, as jaxgs renders it. Needs the extra `viewer`."""

from jaxgs.viewer.server import Viewer

__all__ = ["Viewer"]

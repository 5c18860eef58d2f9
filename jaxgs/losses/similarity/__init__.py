"""`ssim`, the structural similarity of two images."""

from jaxgs.losses.similarity.api import ssim

__all__ = ["ssim"]

"""Differences between images. They are operators like any other, and need no trainer."""

from jaxgs.losses.photometric import l1, over, photometric_loss, psnr
from jaxgs.losses.similarity import ssim

__all__ = ["l1", "over", "photometric_loss", "psnr", "ssim"]

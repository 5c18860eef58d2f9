"""LPIPS (Zhang et al. 2018), from TorchMetrics, so that the values can stand beside those in papers."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks, extras

_SMALLEST_SIDES = {"vgg": 16, "alex": 31}  # pixels; a smaller image is gone before the network's last layer


def lpips(image: ArrayLike, photo: ArrayLike, network: Literal["vgg", "alex"] = "vgg") -> float:
    """The perceptual distance between two pictures. It needs the extra `lpips`.

    It runs in PyTorch on the CPU, so it is a metric for `Run` and `evaluate`, and has no gradient in JAX.
    At its first use, torchvision downloads the network's weights to `TORCH_HOME`.

    Args:
        image: `[H,W,3]`, from 0 to 1.
        photo: The same shape and range.
        network: The network whose features are compared. Their values differ, so say which one you report.

    Returns:
        0 for equal pictures, and more the more they differ.
    """
    checks.one_of("network", network, tuple(_SMALLEST_SIDES))
    pictures = [np.asarray(picture, np.float32) for picture in (image, photo)]
    shape, other_shape = (list(picture.shape) for picture in pictures)
    if shape != other_shape or shape[2:] != [3]:
        raise ValueError(f"image and photo must both have shape [H, W, 3], got {shape} and {other_shape}")
    check_size(shape[1], shape[0], network)
    if not all(((picture >= 0) & (picture <= 1)).all() for picture in pictures):
        raise ValueError("image and photo must hold values from 0 to 1: clip a render, and divide bytes by 255")
    metric = load(network)
    torch = extras.require("torch", "lpips")
    with torch.no_grad():
        distance = metric(*(torch.tensor(picture).permute(2, 0, 1)[None] for picture in pictures))
    metric.reset()  # or it would keep every value
    return float(distance)


def check_size(width: int, height: int, network: str = "vgg") -> None:
    """Raises if pictures of that size are too small for the network."""
    if min(width, height) < (smallest := _SMALLEST_SIDES[network]):
        raise ValueError(f"LPIPS with {network} needs {smallest} pixels each way, but got {width} by {height}")


@functools.cache
def load(network: str) -> Any:
    """The metric of TorchMetrics. A command calls this first, so that what is missing shows before it trains."""
    extras.require("torchvision", "lpips")
    metrics = extras.require("torchmetrics.image", "lpips")
    try:
        # `normalize` maps [0, 1] to the [-1, 1] that the metric is defined on.
        return metrics.LearnedPerceptualImagePatchSimilarity(net_type=network, normalize=True)
    except OSError as error:
        raise OSError(
            f"cannot get the weights of {network} for LPIPS ({error}): "
            "on a machine with no network, copy torchvision's file into hub/checkpoints under TORCH_HOME"
        ) from error

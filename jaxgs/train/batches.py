"""Which photo a step sees. It follows from the step's number alone, so a resumed run sees the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxgs import extras
from jaxgs.io.datasets import View
from jaxgs.kernels.xla.ssim import WINDOW
from jaxgs.train.steps import Batch, Config

Size = tuple[int, int]

MAX_SIZES = 4  # each compiles the step anew
_MIN_COARSE_SIDE = 256  # for smaller photos, compiling a second step costs more than halving them saves


class Batches:
    """`batches[step]`. Each epoch shows every view once, in a new order."""

    def __init__(self, views: Sequence[View], config: Config) -> None:
        if not views:
            raise ValueError("there are no views to train on")
        check_sizes(views)
        self._views, self._config = views, config
        self._windows = windows({(view.camera.width, view.camera.height) for view in views})

    def __getitem__(self, step: int) -> Batch:
        config = self._config
        epoch, turn = divmod(step, len(self._views))
        index = np.random.default_rng([config.seed, 0, epoch]).permutation(len(self._views))[turn]
        _, camera, photo = self._views[index]
        random = np.random.default_rng([config.seed, 1, step])

        width, height = self._windows[camera.width, camera.height]
        left, top = random.integers([camera.width - width + 1, camera.height - height + 1])
        photo = photo[top : top + height, left : left + width]
        K = np.asarray(camera.K) - [[0, 0, left], [0, 0, top], [0, 0, 0]]
        if step < config.coarse * config.steps and min(width, height) >= _MIN_COARSE_SIDE:
            width, height, K = width // 2, height // 2, K * [[0.5], [0.5], [1]]
            photo = np.asarray(extras.require("PIL.Image").fromarray(photo[: 2 * height, : 2 * width]).reduce(2))

        # Over a colour that keeps changing, the only way to match a transparent pixel is to be transparent.
        background = random.random(3) if photo.shape[2] == 4 else config.background
        arrays: list[Any] = [np.asarray(array, np.float32) for array in (camera.viewmat, K, background)]
        camera = camera.replace(viewmat=arrays[0], K=arrays[1], width=width, height=height)
        return Batch(int(index), camera, photo, arrays[2])


def check_sizes(views: Sequence[View]) -> None:
    """Raises unless each photo has its camera's size, and is large enough for SSIM."""
    for name, camera, photo in views:
        size = f"{name}: the photo is {photo.shape[1]} by {photo.shape[0]} pixels"
        if photo.shape[:2] != (camera.height, camera.width):
            raise ValueError(f"{size}, but its camera is {camera.width} by {camera.height}")
        if min(photo.shape[:2]) < WINDOW:
            raise ValueError(f"{size}, but SSIM needs {WINDOW} each way: downscale it less")


def windows(sizes: set[Size]) -> dict[Size, Size]:
    """For each size, that of the window through which it is seen. There are at most `MAX_SIZES` of those.

    Undistorting gives each camera its own size, a few pixels from the next. Such photos share the
    largest window that fits them all, and each visit puts it in another place.
    """
    for doublings in itertools.count():
        ratio = 1 + 0.1 * 2**doublings
        groups: list[list[Size]] = []
        for size in sorted(sizes):
            for group in groups:
                if (np.max([*group, size], axis=0) <= ratio * np.min([*group, size], axis=0)).all():
                    group.append(size)
                    break
            else:
                groups.append([size])
        if len(groups) <= MAX_SIZES:
            break
    return {size: (min(w for w, _ in group), min(h for _, h in group)) for group in groups for size in group}

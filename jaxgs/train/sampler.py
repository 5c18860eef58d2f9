"""Which photos a step sees. It follows from the step's number alone, so a resumed run sees the same."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs.io import spill
from jaxgs.io.datasets import View
from jaxgs.scene import Camera
from jaxgs.splatting.sharded import VIEWS
from jaxgs.train import sharding
from jaxgs.train.config import Config
from jaxgs.train.data import resident
from jaxgs.train.data.batches import Batch, Size, check_sizes, windows
from jaxgs.train.data.targets import Targets

_COARSE_PIXELS = 2**16  # in a step with fewer, most of the time goes to the Gaussians, so a stride saves too little
_COARSE_SIDE = 64  # the fewest rows and columns that a stride leaves


class Batches:
    """The batches of a run: `batches[step]` is what follows that many steps. Each epoch shows every view once.

    The views of one step have one shape. The last step of each shape fills up with views that the epoch has shown.
    On one accelerator, the photos stay in its memory if they fit.

    Args:
        views: The training views, in the normalized frame.
        config: The run's settings, whose seed sets the order of the views.

    Attributes:
        streams: Whether the photos are too large for the accelerator's memory, so that each step sends its own.
    """

    def __init__(self, views: Sequence[View], config: Config) -> None:
        if not views:
            raise ValueError("there are no views to train on")
        if config.batch > len(views):
            raise ValueError(f"batch must be at most the {len(views)} views to train on, got {config.batch}")
        check_sizes(views)
        for view in (view for view in views if view.camera.viewmat_end is not None):
            raise ValueError(f"{view.name}: the trainer takes no camera with a viewmat_end")
        self._views = views
        self._config = config
        self._targets = Targets(views, {term.name: term.targets for term in config.terms})
        self._windows = windows({(view.camera.width, view.camera.height) for view in views})
        self._epoch = functools.lru_cache(1)(self._plan)
        self._length = len(self._epoch(0))
        self._largest: dict[Size, Size] = {}  # for each window, the size that holds any of its photos
        for (width, height), window in self._windows.items():
            before = self._largest.get(window, window)
            self._largest[window] = max(before[0], width), max(before[1], height)
        room = resident.room(config.strategy.budget) if config.mesh is None else None
        needed = sum(math.prod(self._largest[self._window(view)]) * view.photo.shape[2] for view in views)
        self.streams = room is not None and needed > room
        self._resident = None if room is None or self.streams else resident.Resident()

    def __getitem__(self, step: int) -> Batch:
        epoch, turn = divmod(step, self._length)
        random = np.random.default_rng([self._config.seed, 1, step])
        coarse = self.is_coarse(step)
        indices = self._epoch(epoch)[turn]
        return self._stacked([self._batch_of(index, coarse, random, self._resident) for index in indices])

    def is_coarse(self, step: int) -> bool:
        """Whether that step sees only some rows and columns of large photos."""
        return min(step, self._config.steps - 1) < self._config.coarse * self._config.steps

    def examples(self, coarse: bool) -> list[Batch]:
        """A batch of each shape that the steps of that phase have."""
        one_of_each = {self._signature(view): index for index, view in enumerate(self._views)}.values()
        views = [self._batch_of(index, coarse, np.random.default_rng(0), None) for index in one_of_each]
        return [self._stacked([view] * self._config.batch) for view in views]

    def _stacked(self, views: list[Batch]) -> Batch:
        mesh = self._config.mesh
        if len(views) == 1 and mesh is None:
            return views[0]
        batch = jax.tree.map(lambda *arrays: (jnp if isinstance(arrays[0], jax.Array) else np).stack(arrays), *views)
        if mesh is None:
            return batch
        photo, targets = sharding.place((batch.photo, batch.targets), mesh, jax.P(VIEWS))
        return sharding.place(batch._replace(photo=None, targets={}), mesh, jax.P())._replace(
            photo=photo, targets=targets
        )

    def _window(self, view: View) -> Size:
        return self._windows[view.camera.width, view.camera.height]

    def _signature(self, view: View) -> tuple[Any, ...]:
        """What the step is compiled for."""
        camera = view.camera
        distortion = getattr(camera.distortion, "shape", None)
        return self._window(view), view.photo.shape[2], camera.model, camera.near, camera.far, camera.blur, distortion

    def _plan(self, epoch: int) -> list[list[int]]:
        """The views of each step of an epoch."""
        order = np.random.default_rng([self._config.seed, 0, epoch]).permutation(len(self._views))
        size = self._config.batch
        groups = collections.defaultdict(list)
        for turn, index in enumerate(order.tolist()):
            groups[self._signature(self._views[index])].append(turn)
        steps = [row for turns in groups.values() for row in np.resize(turns, (-(-len(turns) // size), size)).tolist()]
        return order[sorted(steps)].tolist()

    def _stride(self, width: int, height: int) -> int:
        """The distance between the pixels that a coarse step sees. Beyond 2, it leaves a pixel for each Gaussian."""
        pixels = width * height
        stride = min(math.isqrt(pixels // _COARSE_PIXELS), max(2, math.isqrt(pixels // self._config.strategy.budget)))
        return max(1, min(stride, min(width, height) // _COARSE_SIDE))

    def _batch_of(
        self, index: int, coarse: bool, random: np.random.Generator, device: resident.Resident | None
    ) -> Batch:
        view = self._views[index]
        camera = view.camera
        window = self._window(view)
        stride = self._stride(*window) if coarse else 1
        width, height = (side // stride for side in window)
        left = int(random.integers(camera.width - stride * (width - 1)))
        top = int(random.integers(camera.height - stride * (height - 1)))
        rows = slice(top, top + stride * (height - 1) + 1, stride)
        columns = slice(left, left + stride * (width - 1) + 1, stride)
        photo: Any
        if device is None:
            photo = np.ascontiguousarray(spill.in_memory(view.photo[rows, columns]))
        else:
            whole = device.get(index, lambda: spill.in_memory(view.photo), self._largest[window])
            photo = resident.crop(whole, left, top, width, height, stride)
        targets: dict[str, Any] = self._targets.cut(view, rows, columns)

        # Over a colour that keeps changing, the only way to match a transparent pixel is to be transparent.
        background = random.random(3) if photo.shape[2] == 4 else self._config.background
        camera = _sampling(camera, left, top, stride).replace(width=width, height=height)
        as_float32: Any = functools.partial(np.asarray, dtype=np.float32)
        return Batch(index, camera, photo, as_float32(background), targets, as_float32(stride))


def _sampling(camera: Camera, left: int, top: int, stride: int) -> Camera:
    """The camera, in float32, whose pixel (x, y) is exactly this one's (left + stride · x, top + stride · y).

    Its blur shrinks with the pixels' distances. So a coarse step fits the very scene that a whole photo is scored on.
    """
    shift = [[0, 0, left - (stride - 1) / 2], [0, 0, top - (stride - 1) / 2], [0, 0, 0]]
    camera = camera.replace(K=(np.asarray(camera.K) - shift) / [[stride], [stride], [1]], blur=camera.blur / stride**2)
    return jax.tree.map(lambda array: np.asarray(array, np.float32), camera)

"""Which photos a step sees. It follows from the step's number alone, so a resumed run sees the same."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs._common import extras
from jaxgs.io import spill
from jaxgs.io.datasets import View
from jaxgs.splatting.sharded import VIEWS
from jaxgs.train import sharding
from jaxgs.train.config import Config
from jaxgs.train.data import resident
from jaxgs.train.data.batches import Batch, Size, check_sizes, windows
from jaxgs.train.data.targets import Targets

_MIN_COARSE_SIDE = 256  # for smaller photos, compiling a second step costs more than halving them saves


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
        # One phase's photos are freed when the next one starts.
        self._resident = None if room is None or self.streams else functools.lru_cache(1)(lambda _: resident.Resident())

    def __getitem__(self, step: int) -> Batch:
        epoch, turn = divmod(step, self._length)
        random = np.random.default_rng([self._config.seed, 1, step])
        coarse = self.is_coarse(step)
        cut = self._cut_on_host if self._resident is None else functools.partial(self._cut_on, self._resident(coarse))
        return self._stacked([self._batch_of(index, coarse, random, cut) for index in self._epoch(epoch)[turn]])

    def is_coarse(self, step: int) -> bool:
        """Whether that step sees large photos at half size."""
        return step < self._config.coarse * self._config.steps

    def examples(self, coarse: bool) -> list[Batch]:
        """A batch of each shape that the steps of that phase have."""
        one_of_each = {self._signature(view): index for index, view in enumerate(self._views)}.values()
        views = [self._batch_of(index, coarse, np.random.default_rng(0), self._cut_on_host) for index in one_of_each]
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
        return self._window(view), view.photo.shape[2], camera.model, camera.near, camera.far, distortion

    def _plan(self, epoch: int) -> list[list[int]]:
        """The views of each step of an epoch."""
        order = np.random.default_rng([self._config.seed, 0, epoch]).permutation(len(self._views))
        size = self._config.batch
        groups = collections.defaultdict(list)
        for turn, index in enumerate(order.tolist()):
            groups[self._signature(self._views[index])].append(turn)
        steps = [row for turns in groups.values() for row in np.resize(turns, (-(-len(turns) // size), size)).tolist()]
        return order[sorted(steps)].tolist()

    def _batch_of(self, index: int, coarse: bool, random: np.random.Generator, cut: Callable[..., Any]) -> Batch:
        view = self._views[index]
        camera = view.camera
        width, height = self._window(view)
        left, top = random.integers([camera.width - width + 1, camera.height - height + 1]).tolist()
        factor = 2 if coarse and min(width, height) >= _MIN_COARSE_SIDE else 1
        width, height = width // factor, height // factor
        photo = cut(index, factor, left, top, width, height)
        window = slice(top, top + factor * height), slice(left, left + factor * width)
        targets: dict[str, Any] = self._targets.cut(view, factor, *window)
        K = (np.asarray(camera.K) - [[0, 0, left], [0, 0, top], [0, 0, 0]]) / [[factor], [factor], [1]]

        # Over a colour that keeps changing, the only way to match a transparent pixel is to be transparent.
        background = random.random(3) if photo.shape[2] == 4 else self._config.background
        as_float32: Any = functools.partial(np.asarray, dtype=np.float32)
        distortion = None if camera.distortion is None else as_float32(camera.distortion)
        camera = camera.replace(viewmat=as_float32(camera.viewmat), K=as_float32(K), distortion=distortion)
        return Batch(index, camera.replace(width=width, height=height), photo, as_float32(background), targets)

    def _cut_on_host(self, index: int, factor: int, left: int, top: int, width: int, height: int) -> np.ndarray:
        """A window of `width` by `height` pixels, each the mean of `factor`² of the photo's."""
        return _reduced(self._views[index].photo[top : top + factor * height, left : left + factor * width], factor)

    def _cut_on(
        self, device: resident.Resident, index: int, factor: int, left: int, top: int, width: int, height: int
    ) -> jax.Array:
        """The same pixels. A window that starts at an odd row or column needs a halved photo that does too."""
        view = self._views[index]
        x, y = left % factor, top % factor
        full_width, full_height = self._largest[self._window(view)]
        size = full_width // factor, full_height // factor
        picture = device.get((index, x, y), lambda: _reduced(view.photo[y:, x:], factor), size)
        return resident.crop(picture, left // factor, top // factor, width, height)


def _reduced(photo: np.ndarray, factor: int) -> np.ndarray:
    photo = spill.in_memory(photo)
    if factor == 1:
        return photo
    whole_blocks = photo[: photo.shape[0] // factor * factor, : photo.shape[1] // factor * factor]
    return np.asarray(extras.require("PIL.Image").fromarray(whole_blocks).reduce(factor))

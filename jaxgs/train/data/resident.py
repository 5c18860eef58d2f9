"""Photos that stay on an accelerator, so that a step sends it only a camera."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

import jax
import numpy as np
from jax import Array, lax

_BYTES_PER_SLOT = 2048  # at degree 3, a Gaussian with its moments and gradient takes 944, and growing copies it
_SHARE = 0.25  # of the memory that the slots leave; rendering needs the rest


def room(budget: int) -> int | None:
    """The bytes of photos that the default device can keep beside `budget` Gaussians. A CPU has them already."""
    if jax.default_backend() == "cpu":
        return None
    (device,) = jax.device_put(0).devices()
    memory = device.memory_stats() or {}
    return max(0, int(_SHARE * (memory.get("bytes_limit", 0) - _BYTES_PER_SLOT * budget)))


class Resident:
    """Pictures on the default device. Each is sent when it is first asked for."""

    def __init__(self) -> None:
        self._pictures: dict[Hashable, Array] = {}

    def get(self, key: Hashable, make: Callable[[], np.ndarray], size: tuple[int, int]) -> Array:
        """The picture `make()`, padded to a width and height, so that those of many sizes share one `crop`."""
        if key not in self._pictures:
            picture = make()
            padding = (0, size[1] - picture.shape[0]), (0, size[0] - picture.shape[1]), (0, 0)
            self._pictures[key] = jax.device_put(np.pad(picture, padding))
        return self._pictures[key]


def crop(picture: Array, left: int, top: int, width: int, height: int, stride: int) -> Array:
    """`width` by `height` pixels of a picture, `stride` apart, cut on its device."""
    return picture if picture.shape[:2] == (height, width) else _crop(picture, left, top, width, height, stride)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _crop(picture: Array, left: Array, top: Array, width: int, height: int, stride: int) -> Array:
    rows = lax.dynamic_slice_in_dim(picture, top, stride * (height - 1) + 1)
    return lax.dynamic_slice_in_dim(rows, left, stride * (width - 1) + 1, axis=1)[::stride, ::stride]

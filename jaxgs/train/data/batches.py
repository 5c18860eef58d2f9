"""What a step learns from: a batch of views, and the sizes that their photos may have."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from jaxgs.io.datasets import View
from jaxgs.losses.similarity.window import WINDOW
from jaxgs.scene import Camera
from jaxgs.scene.gaussians import Primitive
from jaxgs.train.data.targets import check_maps

Size = tuple[int, int]

MAX_SIZES = 4  # each compiles the step anew


@jax.tree_util.register_static
class _StaticText(str):
    """Text that is part of a pytree's structure, so that it can pass through `jit`."""


class Batch(NamedTuple):
    """One view to learn from, or several, with a leading axis on every array.

    Attributes:
        view: Its number among the training views, which picks its pose. A held-out view that is scored has −1.
        camera: Its camera, in the normalized frame.
        photo: uint8 RGB or RGBA.
        background: The colour behind the scene, and behind a transparent photo.
        targets: The view's own arrays and the terms', by name. Where `"mask"` is false, the photo is ignored.
        stride: How far apart its pixels lie in the whole photo. None stands for 1.
        primitive: That of the scene, which the trainer fills in for `Term.loss`. Through a fisheye it tells whether
            the rendering's depth is z or the range.
    """

    view: Array | int
    camera: Camera
    photo: Array
    background: Array
    targets: Mapping[str, Array] = {}
    stride: Array | None = None
    primitive: Primitive = cast(Primitive, _StaticText("gaussian"))


def with_primitive(batch: Batch, primitive: Primitive) -> Batch:
    """The batch as it is shown to a scene of that primitive."""
    return batch._replace(primitive=cast(Primitive, _StaticText(primitive)))


def check_sizes(views: Sequence[View]) -> None:
    """Raises unless each photo has its camera's size, and is large enough for SSIM, and its maps fit it."""
    for view in views:
        check_maps(view)
        camera, photo = view.camera, view.photo
        size = f"{view.name}: the photo is {photo.shape[1]} by {photo.shape[0]} pixels"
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

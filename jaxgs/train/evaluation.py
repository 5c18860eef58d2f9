"""Scoring a scene on posed photos."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs.io.datasets import View
from jaxgs.scene import Camera, Gaussians
from jaxgs.splatting import render
from jaxgs.train import losses
from jaxgs.train.batches import check_sizes

MAX_PSNR = 100.0  # what equal images score, since JSON has no infinity


class Score(NamedTuple):
    name: str
    psnr: float
    ssim: float
    image: np.ndarray  # clipped to [0, 1]
    photo: np.ndarray  # over the background


def evaluate(
    gaussians: Gaussians, views: Sequence[View], *, background: Any = (0.0, 0.0, 0.0), antialias: bool = False
) -> Iterator[Score]:
    """Renders each view in turn, and compares it with its photo."""
    check_sizes(views)
    gaussians, background = jax.device_put(gaussians), jnp.asarray(background, jnp.float32)
    for name, camera, photo in views:
        psnr, ssim, image, target = jax.device_get(_score(gaussians, camera, photo, background, antialias))
        yield Score(name, min(float(psnr), MAX_PSNR), float(ssim), image, target)


@functools.partial(jax.jit, static_argnums=4)
def _score(gaussians: Gaussians, camera: Camera, photo: Array, background: Array, antialias: bool) -> tuple[Array, ...]:
    image = jnp.clip(render(gaussians, camera, background=background, antialias=antialias).image, 0, 1)
    target = losses.over(photo, background)
    return losses.psnr(image, target), losses.ssim(image, target), image, target


def summarize(scores: Iterable[Score]) -> dict[str, Any]:
    """The mean `psnr` and `ssim`, which are None without views, and each view's own under `views`."""
    views = [{"name": score.name, "psnr": score.psnr, "ssim": score.ssim} for score in scores]
    means = {key: float(np.mean([view[key] for view in views])) if views else None for key in ("psnr", "ssim")}
    return {**means, "views": views}


def origin_file(scene: str | os.PathLike[str]) -> Path:
    """Where a scene's origin is recorded. `scene.ply` and `scene.compressed.ply` share `scene.origin.json`."""
    scene = Path(scene).absolute()
    return scene.with_name(f"{scene.stem.removesuffix('.compressed')}.origin.json")


def read_origin(scene: str | os.PathLike[str]) -> np.ndarray:
    """What to add to a scene file's positions to get the data's coordinates: zeros unless one is recorded."""
    file = origin_file(scene)
    if not file.exists():
        return np.zeros(3)
    try:
        return np.asarray_chkfinite(json.loads(file.read_bytes())["origin"], np.float64).reshape(3)
    except (ValueError, KeyError, TypeError):
        raise ValueError(f'{file}: it must hold {{"origin": [x, y, z]}}') from None

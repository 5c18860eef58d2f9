"""Scoring a scene on posed photos."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from jaxgs import losses
from jaxgs.io import spill
from jaxgs.io.datasets import View
from jaxgs.losses.similarity.window import WINDOW
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting import make_mesh, render, render_sharded
from jaxgs.splatting.sharded import VIEWS
from jaxgs.train import sharding
from jaxgs.train.data.batches import check_sizes
from jaxgs.train.terms import exposure

MAX_PSNR = 100.0  # what equal images score, since JSON has no infinity


class Score(NamedTuple):
    """How well a view is rendered, where it is not masked."""

    name: str
    psnr: float
    ssim: float
    image: np.ndarray  # clipped to [0, 1]
    photo: np.ndarray  # over the background
    corrected: tuple[float, float] | None = None  # PSNR and SSIM after fitting the image's colours to the photo's


def evaluate(
    gaussians: Gaussians,
    views: Sequence[View],
    *,
    background: ArrayLike = (0.0, 0.0, 0.0),
    antialias: bool = False,
    devices: Sequence[jax.Device] | None = None,
    correct_colors: bool = False,
    primitive: Primitive = "gaussian",
) -> Iterator[Score]:
    """Renders each view in turn, and compares it with its photo. With `devices`, the scene is split over those.

    `correct_colors` also scores each image under the affine map of colours that fits its photo best.
    """
    mesh = None if devices is None else make_mesh(devices)
    scene, active = (jax.device_put(gaussians), None) if mesh is None else sharding.spread(gaussians, mesh)
    yield from scores(scene, active, mesh, views, background, antialias, primitive, correct_colors)


def scores(
    gaussians: Gaussians,
    active: Array | None,
    mesh: Mesh | None,
    views: Sequence[View],
    background: ArrayLike,
    antialias: bool,
    primitive: Primitive,
    correct_colors: bool = False,
) -> Iterator[Score]:
    """As `evaluate`, for a scene that is on its devices already."""
    check_sizes(views)
    background = np.asarray(background, np.float32)
    for view in views:
        shot = view.camera, spill.in_memory(view.photo), background
        pictures = _pictures(mesh, antialias, primitive, gaussians, active, *shot)
        image, photo = jax.device_get(pictures)
        mask = None if view.mask is None else spill.in_memory(view.mask)
        if mask is not None and not mask.any():
            raise ValueError(f"{view.name}: its mask leaves nothing to score")
        corrected = _compare(exposure.color_corrected(image, photo, mask), photo, mask) if correct_colors else None
        yield Score(view.name, *_compare(image, photo, mask), image, photo, corrected)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pictures(
    mesh: Mesh | None,
    antialias: bool,
    primitive: Primitive,
    gaussians: Gaussians,
    active: Array | None,
    camera: Camera,
    photo: Array,
    background: Array,
) -> tuple[Array, Array]:
    options: dict[str, Any] = {"background": background, "antialias": antialias, "active": active}
    options["primitive"] = primitive
    if mesh is None:
        image = render(gaussians, camera, **options).image
    else:
        cameras = jax.tree.map(lambda matrix: jnp.stack([matrix] * mesh.shape[VIEWS]), camera)
        image = render_sharded(gaussians, cameras, mesh, **options).image[0]
    results = jnp.clip(image, 0, 1), losses.over(photo, background)
    return results if mesh is None else jax.lax.with_sharding_constraint(results, jax.NamedSharding(mesh, jax.P()))


def _compare(image: Any, photo: Any, mask: np.ndarray | None) -> tuple[float, float]:
    """PSNR and SSIM. Under a mask, SSIM is that of the windows that hold no masked pixel."""
    if mask is None or mask.all():
        return min(float(losses.psnr(image, photo)), MAX_PSNR), float(losses.ssim(image, photo))
    error = np.mean((image[mask] - photo[mask]) ** 2, dtype=np.float64)
    similarity = np.asarray(losses.ssim(image, np.where(mask[..., None], photo, image), as_map=True))
    windows = sliding_window_view(sliding_window_view(mask, WINDOW, 0).sum(axis=-1), WINDOW, 1).sum(axis=-1)
    # Under a mask with no whole window, those that see most of the photo stand in.
    return -10 * math.log10(max(error, 10 ** (-MAX_PSNR / 10))), float(similarity[windows == windows.max()].mean())


def summarize(scores: Iterable[Score]) -> dict[str, Any]:
    """The mean `psnr` and `ssim`, which are None without views, and each view's own under `views`.

    Scores with corrected colours add `corrected_psnr` and `corrected_ssim`.
    """
    views = [
        {"name": score.name, "psnr": score.psnr, "ssim": score.ssim}
        | dict(zip(("corrected_psnr", "corrected_ssim"), score.corrected or (), strict=False))
        for score in scores
    ]
    keys = [key for key in views[0] if key != "name"] if views else ["psnr", "ssim"]
    return {**{key: float(np.mean([view[key] for view in views])) if views else None for key in keys}, "views": views}

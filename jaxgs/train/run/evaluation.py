"""Scoring a scene on posed photos."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from jaxgs.scene import Gaussians
from jaxgs.splatting import make_mesh
from jaxgs.train import sharding, term_optimizer
from jaxgs.train.config import Config
from jaxgs.train.data.batches import Batch, check_sizes
from jaxgs.train.state import State
from jaxgs.train.terms import exposure
from jaxgs.train.terms.interface import Parameters, Term, checked_terms
from jaxgs.train.terms.pictures import held_out_batch, held_out_picture

Metric = Callable[[np.ndarray, np.ndarray], Any]

MAX_PSNR = 100.0  # what equal images score, since JSON has no infinity
_CORRECTED = ("corrected_psnr", "corrected_ssim")
# A metric's name becomes a key beside these, in a summary and in a run's metrics.json.
_RUN_KEYS = ("step", "steps", "seconds", "gaussians", "origin", "left_out", "scores", "events")
_TAKEN_NAMES = ("name", "views", "psnr", "ssim", *_CORRECTED, *_RUN_KEYS)


class Score(NamedTuple):
    """How well a view is rendered, where it is not masked.

    Attributes:
        name: The view's name.
        psnr: In decibels, and at most 100.
        ssim: The structural similarity.
        image: The `[H,W,3]` render, clipped to [0, 1].
        photo: The photo, from 0 to 1, over the background.
        corrected: PSNR and SSIM after fitting the image's colours to the photo's, if that was asked for.
        metrics: The value of each further metric, by its name.
    """

    name: str
    psnr: float
    ssim: float
    image: np.ndarray
    photo: np.ndarray
    corrected: tuple[float, float] | None = None
    metrics: Mapping[str, float] = {}


def evaluate(
    gaussians: Gaussians,
    views: Sequence[View],
    *,
    background: ArrayLike = (0.0, 0.0, 0.0),
    devices: Sequence[jax.Device] | None = None,
    correct_colors: bool = False,
    metrics: Mapping[str, Metric] | None = None,
    terms: Sequence[Term] = (),
    parameters: Mapping[str, Parameters] | None = None,
) -> Iterator[Score]:
    """Renders each view in turn, and compares it with its photo.

    Args:
        gaussians: The scene, in the coordinates of the views' cameras.
        views: The posed photos.
        background: The colour behind the scene, and behind transparent photos.
        devices: Those to split the scene over.
        correct_colors: Also scores each image under the affine map of colours that fits its photo best.
        metrics: Further scores by name, such as `{"lpips": train.lpips}`. Each is a function of the image and the
            photo, both `[H,W,3]` NumPy arrays from 0 to 1, that returns one number. It is not traced.
            Where a view is masked, the photo that it gets has the image's pixels.
        terms: The terms that the scene was trained with. Those that change the picture are applied.
        parameters: What those terms have learnt, from `State.parameters()`.

    Yields:
        A `Score` for each view. `summarize` takes their means.
    """
    metrics = checked_metrics(metrics)
    terms = checked_terms(terms)
    parameters = parameters or {}
    for term in terms:
        if term.changes_picture and term.name not in parameters:
            raise ValueError(f"parameters must hold those of the term {term.name}: give state.parameters()")
    mesh = None if devices is None else make_mesh(devices)
    scene, active = (jax.device_put(gaussians), None) if mesh is None else sharding.spread(gaussians, mesh)
    yield from _scores(scene, active, mesh, terms, parameters, views, background, metrics, correct_colors)


def evaluate_state(
    config: Config, state: State, views: Sequence[View], metrics: Mapping[str, Metric]
) -> Iterator[Score]:
    """As `evaluate`, for a scene that is being trained. It stays on its devices."""
    model = state.model
    parameters = term_optimizer.values(state.terms, model.extras)
    return _scores(
        model.gaussians, model.alive, config.mesh, config.terms, parameters, views, config.background, metrics
    )


def checked_metrics(metrics: Mapping[str, Metric] | None) -> dict[str, Metric]:
    """Raises unless `metrics` holds functions, under names that are free."""
    if not isinstance(metrics, Mapping | None):
        raise TypeError(f'metrics must be a dict of functions, such as {{"lpips": train.lpips}}, got {metrics!r}')
    for name, metric in (metrics or {}).items():
        if not (isinstance(name, str) and callable(metric)):
            raise TypeError(f"metrics must map names to functions of an image and a photo, got {name!r}: {metric!r}")
        if name in _TAKEN_NAMES:
            raise ValueError(f"metrics cannot have the name {name!r}, which the scores already use: choose another")
    return dict(metrics or {})


def check_targets(terms: Sequence[Term], views: Sequence[View]) -> None:
    """Raises unless each term that changes the picture has targets for a held-out view, as scoring will ask it."""
    for term, view in itertools.product([term for term in terms if term.changes_picture], views[:1]):
        try:
            term.targets(view)
        except LookupError as error:
            raise ValueError(
                f"the term {term.name} changes the picture, so its `targets` must also serve held-out views, "
                f"but for {view.name} it raised {error!r}"
            ) from error


def _scores(
    gaussians: Gaussians,
    active: Array | None,
    mesh: Mesh | None,
    terms: Sequence[Term],
    parameters: Mapping[str, Parameters],
    views: Sequence[View],
    background: ArrayLike,
    metrics: Mapping[str, Metric],
    correct_colors: bool = False,
) -> Iterator[Score]:
    check_sizes(views)
    terms = tuple(term for term in terms if term.changes_picture)
    parameters = {term.name: parameters[term.name] for term in terms}
    for view in views:
        mask = None if view.mask is None else spill.in_memory(view.mask)
        if mask is not None and not mask.any():
            raise ValueError(f"{view.name}: its mask leaves nothing to score")
        batch = held_out_batch(terms, view, background)
        image, photo = jax.device_get(_pictures(mesh, terms, parameters, gaussians, active, batch))
        corrected = _compare(exposure.color_corrected(image, photo, mask), photo, mask) if correct_colors else None
        unmasked = photo if mask is None else np.where(mask[..., None], photo, image)
        # Each metric gets copies, which it may change.
        values = {name: _number(name, metric(image.copy(), unmasked.copy())) for name, metric in metrics.items()}
        yield Score(view.name, *_compare(image, photo, mask), image, photo, corrected, values)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _pictures(
    mesh: Mesh | None,
    terms: tuple[Term, ...],
    parameters: Mapping[str, Parameters],
    gaussians: Gaussians,
    active: Array | None,
    batch: Batch,
) -> tuple[Array, Array]:
    image = held_out_picture(terms, parameters, gaussians, batch, active, mesh)
    results = jnp.clip(image, 0, 1), losses.over(batch.photo, batch.background)
    return results if mesh is None else jax.lax.with_sharding_constraint(results, jax.NamedSharding(mesh, jax.P()))


def _number(name: str, value: Any) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind in "OUS":
        got = f"shape {list(array.shape)}" if array.size != 1 else repr(value)
        raise ValueError(f"the metric {name} must return one number, got {got}")
    return float(array.item())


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
    """Takes the mean of each score over the views.

    Args:
        scores: What `evaluate` yields.

    Returns:
        A dict that JSON can hold, with `psnr`, `ssim`, each further metric under its name, and each view's own
        values under `views`. Scores with corrected colours add `corrected_psnr` and `corrected_ssim`.
        A value that is not finite is None, and so are `psnr` and `ssim` if there are no views.
    """
    names, rows = [], []
    for score in scores:
        corrected = dict(zip(_CORRECTED, score.corrected or (), strict=False))
        names.append(score.name)
        rows.append({"psnr": score.psnr, "ssim": score.ssim, **corrected, **score.metrics})
    if not rows:
        return {"psnr": None, "ssim": None, "views": []}
    means = {key: sum(row[key] for row in rows) / len(rows) for key in rows[0]}
    return _finite(means) | {"views": [{"name": name} | _finite(row) for name, row in zip(names, rows, strict=True)]}


def _finite(values: Mapping[str, float]) -> dict[str, Any]:
    return {key: value if math.isfinite(value) else None for key, value in values.items()}

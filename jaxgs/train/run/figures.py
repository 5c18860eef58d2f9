"""The pictures that a run leaves: held-out renders, and the loss plot."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from jaxgs._common import extras
from jaxgs.io import pictures
from jaxgs.io.files import replacing
from jaxgs.train.run.evaluation import Score


def picture_paths(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Where the render of each view goes. No two share a file, even where upper and lower case are alike."""
    taken: set[str] = set()
    for name in names:
        # A name comes from the data, and must not lead out of the folder.
        stem = re.sub(r"[^\w.-]", "_", re.sub(r"\.[a-zA-Z]+$", "", name)).lstrip("._")[-60:] or "view"
        while stem.casefold() in taken:
            stem += f"-{len(taken)}"
        taken.add(stem.casefold())
        yield folder / f"{stem}.png"


def with_pictures(scores: Iterable[Score], paths: Iterable[Path]) -> Iterator[Score]:
    """Passes the scores on, and writes each render beside its photo."""
    for score, path in zip(scores, paths, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        panels = {f"Render: {score.psnr:.1f} dB": score.image, "Photo": score.photo}
        pictures.save_picture(path, pictures.side_by_side(panels))
        yield score


def plot(path: Path, losses: np.ndarray, counts: np.ndarray) -> None:
    """Each step's loss, its running mean, and the number of Gaussians."""
    figure = extras.require("matplotlib.figure").Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    steps = np.arange(1, len(losses) + 1)
    window = max(1, len(losses) // 50)
    axes.plot(steps, losses, color="C0", alpha=0.25, linewidth=0.5)
    axes.plot(steps[window - 1 :] - (window - 1) / 2, np.convolve(losses, np.ones(window) / window, "valid"), "C0")
    axes.set(xlabel="Step", yscale="log" if losses.min() > 0 else "linear")
    axes.set_ylabel("Loss", color="C0")
    twin = axes.twinx()
    twin.plot(steps, counts, "C1")
    twin.set_ylabel("Gaussians", color="C1")
    twin.set_ylim(bottom=0)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)

"""The files of a run's folder."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs import extras
from jaxgs.io import pictures
from jaxgs.io.files import replacing
from jaxgs.train.checkpoints import FORMAT_VERSION
from jaxgs.train.evaluation import Score
from jaxgs.train.options import Options

RECORD, CHECKPOINTS, RENDERS = "run.json", "checkpoints", "renders"
SCENE, METRICS, PLOT, POSES = "scene.ply", "metrics.json", "loss.png", "poses.json"
_ALL = (CHECKPOINTS, RENDERS, SCENE, "scene.origin.json", METRICS, PLOT, POSES, RECORD)


def existing(folder: Path) -> list[str]:
    """What a run would write over."""
    return [name for name in _ALL if (folder / name).exists()]


def holds_run(folder: Path) -> bool:
    """Whether the folder has a `run.json` that jaxgs wrote, in any format version."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return isinstance(record["format_version"], int) and {"steps", "strategy"} <= set(record["options"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def check_owned(folder: Path) -> None:
    """Raises if a run would write over something that no run wrote."""
    if (found := existing(folder)) and not holds_run(folder):
        raise FileExistsError(
            f"{folder}: it holds {found[0]} but no {RECORD} of a jaxgs run: move that away, or choose another folder"
        )


def check_spared(folder: Path, photos: Iterable[Path]) -> None:
    """Raises if `clear` would remove one of the photos, or a link on the way to it."""
    doomed = {folder.resolve() / name for name in existing(folder)}
    for photo in photos if doomed else ():
        written = Path(os.path.abspath(photo))
        places = {part.parent.resolve() / part.name for part in (written, *written.parents)}
        if hit := doomed & {*places, photo.resolve(), *photo.resolve().parents}:
            raise ValueError(f"{photo}: starting over would delete this photo with {min(hit)}: choose another folder")


def clear(folder: Path) -> None:
    """Removes a run's files, and no others. The record goes last, so that what a kill leaves is still a run's."""
    check_owned(folder)
    for name in existing(folder):
        path = folder / name
        if path.is_dir() and not path.is_symlink():
            # Renamed first, so that a kill cannot leave half a checkpoint in place.
            shutil.rmtree(folder / ".discarded", ignore_errors=True)
            shutil.rmtree(path.rename(folder / ".discarded"))
        else:
            path.unlink()


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def write_options(folder: Path, options: Options) -> None:
    write_json(folder / RECORD, {"format_version": FORMAT_VERSION, "options": dataclasses.asdict(options)})


def read_options(folder: Path) -> Options | None:
    """The options that the run in `folder` was started with, if there is one."""
    file = folder / RECORD
    if not file.exists():
        return None
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {record['format_version']}, but jaxgs reads {FORMAT_VERSION}")
        return Options(**record["options"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file}: cannot read the run's options: {error}") from None


def with_pictures(scores: Iterable[Score], folder: Path) -> Iterator[Score]:
    """Passes the scores on, and writes each render beside its photo."""
    taken: set[str] = set()
    for score in scores:
        folder.mkdir(parents=True, exist_ok=True)
        # A name comes from the data, and must not lead out of the folder.
        stem = re.sub(r"[^\w.-]", "_", re.sub(r"\.[a-zA-Z]+$", "", score.name)).lstrip("._")[-60:] or "view"
        stem += f"-{len(taken)}" * (stem.casefold() in taken)
        taken.add(stem.casefold())
        panels = {f"Render: {score.psnr:.1f} dB": score.image, "Photo": score.photo}
        pictures.save_picture(folder / f"{stem}.png", pictures.side_by_side(panels))
        yield score


def plot(path: Path, losses: np.ndarray, counts: np.ndarray) -> None:
    """Each step's loss, its running mean, and the number of Gaussians."""
    figure = extras.require("matplotlib.figure").Figure((8, 4.5), layout="constrained")
    axes, steps, window = figure.subplots(), np.arange(1, len(losses) + 1), max(1, len(losses) // 50)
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

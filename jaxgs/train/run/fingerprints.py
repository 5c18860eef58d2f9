"""Tells whether a data set is the one that a run started with, wherever it now lies."""

from __future__ import annotations

import os
import zlib
from typing import Any

import numpy as np

from jaxgs.io import files, spill
from jaxgs.io.datasets import Dataset


def of(dataset: Dataset) -> dict[str, Any]:
    """Checksums for a checkpoint's notes: of the names, cameras and points, and of each photo's file and pixels."""
    names = [(view.name, view.photo.shape, view.name in dataset.test_names) for view in dataset.views]
    cameras = np.array([[*view.camera.viewmat.ravel(), *view.camera.K.ravel()] for view in dataset.views])
    lenses = b"".join(
        np.asarray(terms, np.float64).round(6).tobytes()
        for view in dataset.views
        if (terms := view.camera.distortion) is not None
    )
    return {
        "targets": [_checksum(*map(np.asarray, view.targets.values())) for view in dataset.views],
        "alphas": [_checksum(view.photo[..., 3:]) for view in dataset.views],  # they may come from masks
        "data": zlib.crc32(
            repr(names).encode() + (cameras.round(6) + 0.0).tobytes() + dataset.points.tobytes() + lenses
        ),
        "files": [files.checksum(file) for file in dataset.files],
        "pixels": [_checksum(view.photo) for view in dataset.views],
    }


def _checksum(*arrays: np.ndarray) -> int:
    return zlib.crc32(b"".join(spill.in_memory(array).tobytes() for array in arrays))


def check(dataset: Dataset, now: dict[str, Any], notes: dict[str, Any], where: os.PathLike[str]) -> None:
    """Raises unless the checksums `now` fit the `notes` of the run in `where`."""
    if notes["data"] != now["data"]:
        raise ValueError(f"these are not the photos and poses that the run in {where} started with")
    # Another decoder gives the same file other pixels, and a new caption gives the same pixels another file.
    changed = [
        view.name
        for index, view in enumerate(dataset.views)
        if all(notes[kind][index] != now[kind][index] for kind in ("files", "pixels") if now[kind])
        or notes["targets"][index] != now["targets"][index]
        or notes["alphas"][index] != now["alphas"][index]
    ]
    if changed:
        raise ValueError(
            f"{len(changed)} of the {len(dataset.views)} photos have changed since the run in {where} started, "
            f"such as {changed[0]}: put them back, with their masks and depths, or start over with `overwrite=True`"
        )

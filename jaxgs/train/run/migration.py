"""What a stored run of format version 1 or 2 needs in order to go on as it was trained.

Those runs did not record their recipe, so its values are spelled out here, and do not follow today's defaults.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from jaxgs.io.datasets import Dataset
from jaxgs.train.config import Config
from jaxgs.train.data import frames
from jaxgs.train.optimizer import Rates
from jaxgs.train.strategies.classic import Classic
from jaxgs.train.strategies.mcmc import MCMC

# The fields of `Reading` with which both versions read a capture. Each one decides what some capture's arrays hold.
READING: dict[str, Any] = {
    "depth_params": False,
    "color_profiles": False,
    "alpha_files": False,
    "image_circles": False,
    "rare_map_names": False,
    "detect_map_orientation": False,
    "detect_mask_threshold": False,
    "detect_integer_depths": False,
    "ignored_keys": (
        *("x_fov", "y_fov", "fisheye_crop_radius", "transform_matrix_start", "transform_matrix_end", "normal_mts_args"),
        *("white_transparent", "black_transparent", "depth_unit_scale_factor", "is_euclidean_depth"),
    ),
}
VERSION_1_OPTIONS = {"ignore_masks": True, "undistort": True}  # it read no masks, and undistorted every photo
# Version 1 wrote these results, and kept no ledger by which to tell whether they have been edited since.
_VERSION_1_RESULTS = ("scene.ply", "scene.origin.json", "metrics.json", "loss.png", "poses.json", "renders/*")


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of an older `run.json`, with the keys of today's."""
    options = dict(stored["options"])
    # Version 2 marked a run that it had taken over from version 1 with a recipe of 1.
    first_version = options.pop("recipe", stored["format_version"])
    if stored["format_version"] == 1:
        options = VERSION_1_OPTIONS | options
    return {"options": options, "strategy": None, "terms": None, "first_version": first_version}


def notes(stored: dict[str, Any], current: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """An older checkpoint's notes, with the keys of today's. What they lack is taken to be as in the `current` ones."""
    filled: dict[str, Any] = {**current, "scores": [], "budget": None, **stored}
    if "options" in stored:
        filled["record"] = {"format_version": 2, "options": stored["options"]}
    if "frame" not in stored:
        frame = frames.fitted(dataset)
        filled["frame"] = [*frame.origin, frame.unit]
    return filled


def unlisted_results(folder: Path, version: int | None) -> set[Path]:
    """The files that a run whose `run.json` has this version may have written without listing them."""
    return {path for pattern in _VERSION_1_RESULTS for path in folder.glob(pattern)} if version == 1 else set()


def unrecorded_terms(parameters: Path, exposure: str | None) -> list[str]:
    """The names of the terms that a run of version 2 was given, as far as its file of `parameters` shows them."""
    try:
        with np.load(parameters) as arrays:
            names = {name.partition(".")[0] for name in arrays if "." in name}
    except (OSError, ValueError, EOFError, BadZipFile):  # the file is no input of the scores, so it stops nothing
        return []
    return sorted(names - {"gain", "bilateralgrid"} if exposure else names)


def config(today: Config, strategy: str, first_version: int, views: int) -> Config:
    """`today`, with the recipe that the name `strategy` stood for in version 1 or 2, for that many training views."""
    steps = today.steps
    budget = today.strategy.budget
    interval = max(1, min(1000, steps // 10))
    rates = Rates(means=1.6e-4, quats=2e-3, log_scales=5e-3, opacity_logits=2.5e-2, color=2.5e-3, sh=2.5e-4)
    rates = replace(rates, final=0.1, final_means=0.02, cooldown=0.0, beta2=0.99, least_factor=0.0)
    rates = replace(rates, sh_degree_interval=interval)
    config = replace(today, rates=rates, coarse=0.5)
    if strategy == "mcmc":
        mcmc = MCMC(steps, budget, stop=0.75, noise=80.0, opacity_weight=0.01, scale_weight=0.01)
        return replace(config, strategy=mcmc)
    classic = Classic(steps, budget, stop=0.6, absolute=True, threshold=6e-4, split_scale=0.003, prune_scale=0.5)
    classic = replace(classic, reset_every=None, long_axis=False, coverage=0.0, opacity_decay=0.0, min_opacity=0.005)
    if strategy == "classic":
        return replace(config, strategy=replace(classic, absolute=False, threshold=2e-4))
    if first_version == 1:
        return replace(config, strategy=classic)

    # Version 2 tuned "absgrad", and left the other two as they were.
    tuned = replace(classic, stop=0.7, reset_every=0, long_axis=True, coverage=0.5)
    interval = max(1, min(1000, steps // 20))
    rates = replace(rates, quats=4e-3, log_scales=1.5e-2, color=1.75e-3, sh=3.75e-4 * min(1, views / 30))
    return replace(today, strategy=tuned, rates=replace(rates, final=0.2, sh_degree_interval=interval), coarse=0.6)

"""The choices that define a run on a data set, as plain values."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxgs._common import checks
from jaxgs.io.captures.capture import DepthMeasure
from jaxgs.io.datasets import Dataset
from jaxgs.scene import harmonics
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting import make_mesh
from jaxgs.train.config import Config
from jaxgs.train.data import start
from jaxgs.train.strategies.classic import Classic
from jaxgs.train.strategies.interface import MAX_GAUSSIANS, Strategy
from jaxgs.train.strategies.mcmc import MCMC
from jaxgs.train.terms.depth import Depth, PointDepth
from jaxgs.train.terms.exposure import BilateralGrid, Gain
from jaxgs.train.terms.interface import Term, checked_terms
from jaxgs.train.terms.surfaces import DepthDistortion, NormalConsistency

StrategyName = Literal["absgrad", "classic", "mcmc"]
Exposure = Literal["gain", "grid"]
DepthSource = Literal["metric", "relative", "inverse", "points"]

MAX_STEPS = 10_000_000
_STEPS_WITHOUT_DATA = 7000
_STRATEGIES: dict[str, Callable[[int, int], Strategy]] = {"absgrad": Classic, "classic": Classic.original, "mcmc": MCMC}


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `jaxgs train` that change its result. `Run` takes them as keywords.

    Attributes:
        steps: Gradient steps. Every schedule scales with them. By default it is `default_steps`.
        downscale: Divides the photos' sides.
        test_every: Holds out photos 0, N, 2N, ... in name order, or none if 0. By default the data's own split, or 8.
        max_gaussians: The most Gaussians at any time. By default it is `default_budget`.
        strategy: How Gaussians are added and removed. It is `"custom"` in a run that was given a `Strategy`.
        sh_degree: The degree of the view-dependent colour.
        refine_poses: Also corrects the training cameras.
        background: The RGB colour behind the scene, from 0 to 1.
        seed: For all random choices.
        batch: Photos in each step.
        max_size: Shrinks photos whose longer side has more pixels.
        exposure: Learns a colour correction for each photo: a `Gain`, or a `BilateralGrid` too.
        depth: Also fits depth maps of that kind, or the depths of the data's points.
        antialias: Trains a scene that is drawn with antialiasing.
        ignore_masks: Reads none of the data's masks.
        init: A scene, a run's folder or a point cloud to start from, in the data's coordinates. A scene
            keeps its `primitive` and `antialias`, unless those options are given.
        primitive: `"surfel"` trains flat discs. `"ray_gaussian"` is exact through wide lenses, and sees past 90°.
        undistort: Cuts the photos of wide fisheyes down to a pinhole's.
        invert_masks: Swaps black and white in the masks.
        remove_background: Trains masked pixels as empty space, and does not ignore them.
        depth_unit: The depth that a 1 in a depth map stands for, whatever the data says.
        ssim_weight: The share of 1 − SSIM in the loss. The rest is L1.
        coarse: The share of the run, from its start, whose steps see only some rows and columns of large photos.
        depth_measure: Whether the depth maps hold `"z"` or the `"range"`, whatever the data says.
    """

    steps: int | None = None
    downscale: float = 1.0
    test_every: int | None = None
    max_gaussians: int | None = None
    strategy: StrategyName | Literal["custom"] = "absgrad"
    sh_degree: int = 3
    refine_poses: bool = False
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    seed: int = 0
    batch: int = 1
    max_size: int | None = None
    exposure: Exposure | None = None
    depth: DepthSource | None = None
    antialias: bool = False
    ignore_masks: bool = False
    init: str | None = None
    primitive: Primitive = "gaussian"
    undistort: bool = False
    invert_masks: bool = False
    remove_background: bool = False
    depth_unit: float | None = None
    ssim_weight: float = Config.ssim_weight
    coarse: float = Config.coarse
    depth_measure: DepthMeasure | None = None

    def __post_init__(self) -> None:
        if self.steps is not None:
            checks.static_int("steps", self.steps, 1, MAX_STEPS)
        object.__setattr__(self, "downscale", checks.static_float("downscale", self.downscale))
        if self.strategy != "custom":
            checks.one_of("strategy", self.strategy, get_args(StrategyName))
        checks.static_int("sh_degree", self.sh_degree, 0, harmonics.MAX_DEGREE)
        checks.static_int("seed", self.seed, 0, 2**31 - 1)
        checks.static_int("batch", self.batch, 1)
        checks.static_fraction("ssim_weight", self.ssim_weight)
        object.__setattr__(self, "ssim_weight", float(self.ssim_weight))
        object.__setattr__(self, "coarse", checks.static_share("coarse", self.coarse))
        if self.test_every is not None:
            checks.static_int("test_every", self.test_every, 0)
        if self.max_gaussians is not None:
            checks.static_int("max_gaussians", self.max_gaussians, 1, MAX_GAUSSIANS)
        if self.max_size is not None:
            checks.static_int("max_size", self.max_size, 1)
        checks.one_of("exposure", self.exposure, (None, *get_args(Exposure)))
        checks.one_of("depth", self.depth, (None, *get_args(DepthSource)))
        checks.one_of("depth_measure", self.depth_measure, (None, *get_args(DepthMeasure)))
        checks.one_of("primitive", self.primitive, get_args(Primitive))
        if self.primitive != "gaussian" and self.antialias:
            raise ValueError(
                f'only plain Gaussians have antialiasing, so primitive "{self.primitive}" takes no antialias'
            )
        for name in ("refine_poses", "antialias", "ignore_masks", "undistort", "invert_masks", "remove_background"):
            checks.one_of(name, getattr(self, name), (False, True))
        if self.ignore_masks and (self.invert_masks or self.remove_background):
            raise ValueError("`invert_masks` and `remove_background` need the masks, so leave out `ignore_masks`")
        if self.depth_unit is not None:
            object.__setattr__(self, "depth_unit", checks.static_float("depth_unit", self.depth_unit))
        if self.init is not None:
            object.__setattr__(self, "init", os.path.abspath(self.init))
        red, green, blue = map(float, self.background)
        object.__setattr__(self, "background", (red, green, blue))

    def config(
        self,
        budget: int | None = None,
        devices: Sequence[jax.Device] | None = None,
        terms: Sequence[Term] = (),
        points: np.ndarray | None = None,
        strategy: Strategy | None = None,
        *,
        training: Dataset | None = None,
    ) -> Config:
        """The `Config` with which a `Run` of these options trains, as in `Options().config(training=training)`.

        Args:
            budget: The most Gaussians at any time. By default it is `max_gaussians`, or else it follows `training`.
            devices: Those to split the run over.
            terms: Further terms, which come before those that the options ask for.
            points: The data's points in the normalized frame, for `depth="points"`. By default those of `training`.
            strategy: Takes the place of the one that the options name.
            training: The training views and the points, in the normalized frame. They set the run's length
                unless `steps` does. With neither, it is 7,000 steps.
        """
        if points is None:
            points = np.zeros((0, 3)) if training is None else training.points
        terms = list(checked_terms(terms))
        if self.exposure == "grid":
            terms.append(BilateralGrid())
        if self.exposure:
            terms.append(Gain())
        if self.depth == "points":
            terms.append(PointDepth(points, primitive=self.primitive))
        elif self.depth:
            terms.append(Depth(self.depth))
        if self.primitive == "surfel":  # terms of these names, with other weights, take their place
            terms += [
                own for own in (NormalConsistency(), DepthDistortion()) if own.name not in {t.name for t in terms}
            ]
        views_at_once = 1 if any(term.moves_scene for term in terms) else self.batch
        return Config(
            strategy or self._named_strategy(budget, training),
            ssim_weight=self.ssim_weight,
            refine_poses=self.refine_poses,
            background=self.background,
            coarse=self.coarse,
            seed=self.seed,
            batch=self.batch,
            mesh=None if devices is None else make_mesh(devices, views_at_once),
            terms=tuple(terms),
        )

    def _named_strategy(self, budget: int | None, training: Dataset | None) -> Strategy:
        checks.one_of("strategy", self.strategy, get_args(StrategyName))
        steps = self.steps or (_STEPS_WITHOUT_DATA if training is None else start.default_steps(training))
        budget = self.max_gaussians if budget is None else budget
        if budget is None:
            if training is None:
                raise ValueError("the budget follows the data, so give `training`, or else `budget` or `max_gaussians`")
            budget = start.default_budget(training, steps * self.batch)
        return _STRATEGIES[self.strategy](steps, budget)


def with_strategy(given: Mapping[str, Any], strategy: StrategyName | Strategy | None) -> dict[str, Any]:
    """The `given` fields of `Options`, and those that follow from the `strategy` of a `Run`."""
    given = {name: value for name, value in given.items() if name != "steps" or value is not None}
    if strategy is None:
        return given
    if isinstance(strategy, str):
        checks.one_of("strategy", strategy, get_args(StrategyName))
        return {**given, "strategy": strategy}
    if not isinstance(strategy, Strategy):
        raise TypeError(f"strategy must be a name or a train.Strategy, such as MCMC(steps, budget), got {strategy!r}")
    implied = {"strategy": "custom", "steps": int(strategy.steps), "max_gaussians": int(strategy.budget)}
    for name, value in implied.items():
        if given.get(name) not in (None, value):
            raise ValueError(f"`{name}` is {given[name]}, but the strategy has {value}: leave `{name}` out")
    return {**given, **implied}

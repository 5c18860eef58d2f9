"""The choices that define a run on a data set, as plain values."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Literal, get_args

import jax
import numpy as np

from jaxgs._common import checks
from jaxgs.scene import harmonics
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting import make_mesh
from jaxgs.train.config import Config
from jaxgs.train.optimizer import Rates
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
_ENOUGH_VIEWS = 30  # with fewer, the harmonics learn more slowly, or they would invent colours between the photos


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `jaxgs train` that change its result."""

    steps: int = 7000
    downscale: float = 1.0
    test_every: int | None = None
    max_gaussians: int | None = None
    strategy: StrategyName = "absgrad"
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
    init: str | None = None  # a scene or a point cloud, in the data's coordinates
    recipe: int = 2  # the tuning of `"absgrad"`; runs of format version 1 have 1, the defaults of `Classic` and `Rates`
    primitive: Primitive = "gaussian"
    undistort: bool = False  # also the photos of wide fisheyes
    invert_masks: bool = False
    remove_background: bool = False  # masked pixels are empty space, and are not ignored
    depth_unit: float | None = None  # the depth that a 1 in a depth map stands for, whatever the data says
    loader: int = 2  # the rules by which the data is read; runs that do not record it have 1, and go on with those

    def __post_init__(self) -> None:
        checks.static_int("steps", self.steps, 1, MAX_STEPS)
        object.__setattr__(self, "downscale", checks.static_float("downscale", self.downscale))
        checks.one_of("strategy", self.strategy, get_args(StrategyName))
        checks.static_int("sh_degree", self.sh_degree, 0, harmonics.MAX_DEGREE)
        checks.static_int("seed", self.seed, 0, 2**31 - 1)
        checks.static_int("batch", self.batch, 1)
        checks.static_int("recipe", self.recipe, 1, 2)
        checks.static_int("loader", self.loader, 1, 2)
        if self.test_every is not None:
            checks.static_int("test_every", self.test_every, 0)
        if self.max_gaussians is not None:
            checks.static_int("max_gaussians", self.max_gaussians, 1, MAX_GAUSSIANS)
        if self.max_size is not None:
            checks.static_int("max_size", self.max_size, 1)
        checks.one_of("exposure", self.exposure, (None, *get_args(Exposure)))
        checks.one_of("depth", self.depth, (None, *get_args(DepthSource)))
        checks.one_of("primitive", self.primitive, get_args(Primitive))
        if self.primitive == "surfel" and self.antialias:
            raise ValueError('primitive "surfel" has a filter of its own, so it takes no antialias')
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

    @classmethod
    def stored(cls, record: dict[str, Any], version: int) -> Options:
        """From a run's files. An older run goes on as it began."""
        older: dict[str, Any] = {"loader": 1}
        if version == 1:
            older |= {"ignore_masks": True, "recipe": 1, "undistort": True}
        return cls(**older | record)

    @property
    def undistorts(self) -> bool:
        """Whether the photos of wide fisheyes are cut down to a pinhole's, which is all that surfels can use."""
        return self.undistort or self.primitive == "surfel"

    def config(
        self,
        budget: int,
        devices: Sequence[jax.Device] | None = None,
        terms: Sequence[Term] = (),
        points: np.ndarray | None = None,
        views: int = _ENOUGH_VIEWS,
    ) -> Config:
        """For that many `views`, with further `terms`. `points`, in the normalized frame, serve `depth="points"`."""
        terms = list(checked_terms(terms))
        if self.exposure == "grid":
            terms.append(BilateralGrid())
        if self.exposure:
            terms.append(Gain())
        if self.depth == "points":
            terms.append(PointDepth(np.zeros((0, 3)) if points is None else points))
        elif self.depth:
            terms.append(Depth(self.depth))
        if self.primitive == "surfel":  # terms of these names, with other weights, take their place
            terms += [
                own for own in (NormalConsistency(), DepthDistortion()) if own.name not in {t.name for t in terms}
            ]
        views_at_once = 1 if any(term.moves_scene for term in terms) else self.batch
        strategy, rates, coarse = self._tuning(budget, views)
        return Config(
            strategy,
            rates,
            coarse=coarse,
            refine_poses=self.refine_poses,
            background=self.background,
            seed=self.seed,
            batch=self.batch,
            mesh=None if devices is None else make_mesh(devices, views_at_once),
            terms=tuple(terms),
        )

    def _tuning(self, budget: int, views: int) -> tuple[Strategy, Rates, float]:
        """The last is the share of the run at half size."""
        interval = max(1, min(1000, self.steps // 10))
        older = Rates(quats=2e-3, log_scales=5e-3, color=2.5e-3, sh=2.5e-4, final=0.1, sh_degree_interval=interval)
        if self.strategy == "mcmc":
            return MCMC(self.steps, budget), older, 0.5
        if self.strategy == "classic" or self.recipe == 1:
            paper = Classic(self.steps, budget, stop=0.6, reset_every=None, long_axis=False, coverage=0)
            return dataclasses.replace(paper, absolute=self.strategy == "absgrad"), older, 0.5
        return Classic(self.steps, budget), Rates(), Config.coarse

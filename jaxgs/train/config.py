"""The settings of a run."""

from __future__ import annotations

import dataclasses

from jax.sharding import Mesh

from jaxgs._common import checks
from jaxgs._dispatch.support import Implementation
from jaxgs.splatting.sharded import VIEWS, check_mesh
from jaxgs.train.optimizer import Rates
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.terms.interface import Term, checked_terms


@dataclasses.dataclass(frozen=True)
class Config:
    """The static settings of a run. `Config(Classic(steps, budget))` is the recipe of `jaxgs train`.

    Whether the scene is drawn as surfels or with antialiasing is not set here: training follows the scene's own fields.

    Attributes:
        strategy: Adds and removes Gaussians. It also holds the run's length and its budget.
        rates: The learning rates.
        ssim_weight: The share of 1 − SSIM in the loss. The rest is L1.
        refine_poses: Whether the training cameras move too.
        background: The colour behind the scene, for photos without transparency.
        coarse: The share of the run, from its start, whose steps see only every second row and column of a photo,
            or fewer of a large one. Each step takes other ones. A small photo is always seen whole.
        seed: Every random choice follows from it and from the step's number.
        implementation: The back end of `render`.
        batch: The number of views in a step. The loss is their mean.
        mesh: A result of `make_mesh`, over which the state and the views are split. Results change only by rounding.
        terms: Additions to the loss.
    """

    strategy: Strategy
    rates: Rates = dataclasses.field(default_factory=Rates)
    ssim_weight: float = 0.2
    refine_poses: bool = False
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    coarse: float = 1.0
    seed: int = 0
    implementation: Implementation | None = None
    batch: int = 1
    mesh: Mesh | None = None
    terms: tuple[Term, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.strategy, Strategy):
            raise TypeError(f"strategy must be a train.Strategy, such as Classic(steps, budget), got {self.strategy!r}")
        checks.static_fraction("ssim_weight", self.ssim_weight)
        checks.static_share("coarse", self.coarse)
        checks.static_int("seed", self.seed, 0, 2**31 - 1)
        checks.static_int("batch", self.batch, 1)
        object.__setattr__(self, "terms", checked_terms(self.terms))
        if self.mesh is not None:
            check_mesh(self.mesh, self.batch)
            if self.mesh.shape[VIEWS] > 1 and any(term.moves_scene for term in self.terms):
                raise ValueError("a term that changes the scene for each view needs make_mesh(devices, views=1)")

    @property
    def steps(self) -> int:
        """The length of the run."""
        return self.strategy.steps

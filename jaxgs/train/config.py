"""What a training step takes: the run's settings, its state, and a batch of views."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, get_args

import jax
from jax import Array
from jax.sharding import Mesh

from jaxgs._common import checks, tuples
from jaxgs._dispatch.support import Implementation
from jaxgs.scene import Camera
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting.sharded import VIEWS, check_mesh
from jaxgs.train import learning, sharding
from jaxgs.train.optimizer import Rates
from jaxgs.train.poses import Poses
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.strategies.slots import Events, Model
from jaxgs.train.terms.interface import Parameters, Term


@dataclasses.dataclass(frozen=True)
class Config:
    """The static settings of a run. The strategy holds its length and its budget."""

    strategy: Strategy
    rates: Rates = dataclasses.field(default_factory=Rates)
    ssim_weight: float = 0.2
    refine_poses: bool = False
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    coarse: float = 0.5  # the share of the run that sees large photos at half size
    seed: int = 0
    implementation: Implementation | None = None
    batch: int = 1  # views a step; the loss is their mean
    mesh: Mesh | None = None  # from `make_mesh`: splits the state and the views, and changes results only by rounding
    antialias: bool = False
    terms: tuple[Term, ...] = ()
    primitive: Primitive = "gaussian"

    def __post_init__(self) -> None:
        checks.static_fraction("ssim_weight", self.ssim_weight)
        checks.static_fraction("coarse", self.coarse)
        checks.static_int("seed", self.seed, 0, 2**31 - 1)
        checks.static_int("batch", self.batch, 1)
        checks.one_of("primitive", self.primitive, get_args(Primitive))
        object.__setattr__(self, "terms", checked_terms(self.terms))
        if self.mesh is not None:
            check_mesh(self.mesh, self.batch)
            if self.mesh.shape[VIEWS] > 1 and any(term.moves_scene for term in self.terms):
                raise ValueError("a term that changes the scene for each view needs make_mesh(devices, views=1)")

    @property
    def steps(self) -> int:
        return self.strategy.steps


def checked_terms(terms: Any) -> tuple[Term, ...]:
    """The terms as a tuple. Raises unless they can be told apart, and be static arguments."""
    terms = tuple(terms)
    for index, term in enumerate(terms):
        if not isinstance(term, Term):
            raise TypeError(f"terms must be instances of train.Term, got {term!r}")
        if type(term).__hash__ is None:
            raise TypeError(f"{type(term).__name__} must be hashable: give its dataclass frozen=True or eq=False")
        if term.name in (other.name for other in terms[:index]):
            raise ValueError(f"two terms have the name {term.name}: give one another `name`")
    return terms


@tuples.extended("terms")
class State(tuple[Any, ...]):
    """All that changes in a run. Random numbers follow from the seed and the step. It unpacks without `terms`."""

    step: Array  # how many are done
    model: Model
    strategy: Any
    poses: Poses | None
    events: Events  # in all, so far
    terms: learning.States

    _replace = tuples.replace

    def __new__(
        cls,
        step: Array,
        model: Model,
        strategy: Any,
        poses: Poses | None,
        events: Events,
        terms: learning.States | None = None,
    ) -> State:
        return tuples.build(cls, step, model, strategy, poses, events, dict(terms or {}))

    def parameters(self) -> dict[str, Parameters]:
        """What each term has learnt, by its name, as NumPy arrays. `per_gaussian` has the rows of `model.living()`."""
        alive, found = sharding.to_host((self.model.alive, learning.values(self.terms, self.model.extras)))
        return {
            name: each._replace(per_gaussian=jax.tree.map(lambda rows: rows[alive], each.per_gaussian))
            for name, each in found.items()
        }


@tuples.extended("targets")
class Batch(tuple[Any, ...]):
    """One view to learn from, or several, with a leading axis on every array. It unpacks without `targets`."""

    view: Array | int  # its number, which picks its pose
    camera: Camera
    photo: Array  # uint8 RGB or RGBA
    background: Array
    targets: Mapping[str, Array]  # the view's own and the terms'; where "mask" is false, the photo is ignored

    _replace = tuples.replace

    def __new__(
        cls,
        view: Array | int,
        camera: Camera,
        photo: Array,
        background: Array,
        targets: Mapping[str, Array] | None = None,
    ) -> Batch:
        return tuples.build(cls, view, camera, photo, background, dict(targets or {}))

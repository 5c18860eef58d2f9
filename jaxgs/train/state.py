"""All that changes in a run."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
from jax import Array

from jaxgs.train import sharding, term_optimizer
from jaxgs.train.poses import Poses
from jaxgs.train.strategies.slots import Events, Model
from jaxgs.train.terms.interface import Parameters


@jax.tree_util.register_static
class ViewCount(int):
    """A number that is part of a pytree's structure, so that `jit` knows it and a checkpoint holds no array for it."""


class State(NamedTuple):
    """All that changes in a run. `init` makes the first one. Random numbers follow from the seed and the step.

    Attributes:
        step: How many steps are done.
        model: The Gaussians and their optimizer. `model.living()` is the scene.
        strategy: What the strategy has observed.
        poses: The corrections of the training cameras, or None unless they are refined.
        events: How many Gaussians densification has changed so far.
        terms: Each term's parameters and their optimizer, by the term's name. Read them with `parameters()`.
        views: The number of training views. It is static.
    """

    step: Array
    model: Model
    strategy: Any
    poses: Poses | None
    events: Events
    terms: term_optimizer.States
    views: ViewCount

    def parameters(self) -> dict[str, Parameters]:
        """What each term has learnt, by its name, as NumPy arrays. `per_gaussian` has the rows of `model.living()`."""
        alive, found = sharding.to_host((self.model.alive, term_optimizer.values(self.terms, self.model.extras)))
        return {
            name: each._replace(per_gaussian=jax.tree.map(lambda rows: rows[alive], each.per_gaussian))
            for name, each in found.items()
        }

"""Gaussians in fixed-size arrays with dead slots, and what densification does to them and their optimizer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.columns import join, split
from jaxgs._common.culling import finite_rows
from jaxgs.scene import Gaussians, rotations
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.train.sharding import padded, take, to_host

if TYPE_CHECKING:
    from jaxtyping import Bool, Float
    from optax import GradientTransformation

_JUMP = 2.5  # what slots grow by: more means fewer compilations, but more dead weight
# An accelerator compiles for many seconds, and Adam's pass over this many slots moves under half a gigabyte.
_FEWEST_ON_ACCELERATOR = 2**18
_FEWEST_ON_CPU = 2**16  # a dead slot costs so little that carrying this many is faster than compiling twice
_ROUND = 1024


class Learned(NamedTuple):
    """A pytree of parameters, and Adam's two moments of it."""

    value: Any
    mu: Any
    nu: Any

    @classmethod
    def of(cls, value: Any) -> Learned:
        return cls(value, *(jax.tree.map(jnp.zeros_like, value) for _ in range(2)))


class Model(NamedTuple):
    """What is trained: Gaussians in a fixed number of slots, of which some are free.

    Attributes:
        gaussians: A row for each slot.
        alive: Which slots are in use.
        optimizer: Any optax state. Its parts with a row for each slot are found by their type, `Gaussians`.
        extras: The terms' parameters for each slot, with their moments, by the term's name.
    """

    gaussians: Gaussians
    alive: Bool[Array, "n"]
    optimizer: Any
    extras: Mapping[str, Learned] = {}

    @classmethod
    def create(cls, gaussians: Gaussians, optimizer: GradientTransformation, slots: int) -> Model:
        """`gaussians` and then dead slots, with a fresh state of the optax `optimizer`."""
        check_gaussians(gaussians)
        return cls(gaussians, jnp.ones(gaussians.count, bool), optimizer.init(gaussians)).grown(slots)

    def grown(self, slots: int) -> Model:
        """A copy with dead slots appended, up to `slots` in all."""
        slots = checks.static_int("slots", slots, max(1, len(self.alive)))
        return Model(
            padded(self.gaussians, slots),
            padded(self.alive, slots),
            map_moments(lambda moments: padded(moments, slots), jax.tree.map(jnp.copy, self.optimizer)),
            padded(self.extras, slots),
        )

    def cloned(self, scores: Float[Array, "n"], count: Array | int) -> tuple[Model, Bool[Array, "n"], Bool[Array, "n"]]:
        """Copies the living Gaussians with the highest scores into free slots, each at most once.

        Args:
            scores: A number for each slot.
            count: How many to copy. Fewer are copied if there are not as many free slots, or as many living Gaussians.

        Returns:
            The new model, which slots hold the copies, and which hold their parents. A copy has its parent's
            `extras`, and no moments.
        """
        source, born = fill_free(self.alive, scores, count)
        optimizer = map_moments(lambda moments: cleared(moments, born), self.optimizer)
        parents = jnp.zeros_like(born).at[source].max(born)
        model = Model(take(self.gaussians, source), self.alive | born, optimizer, self.inherited(source, born))
        return model, born, parents

    def inherited(self, source: Array, fresh: Bool[Array, "n"]) -> dict[str, Learned]:
        """The `extras` after each slot has taken the Gaussian of slot `source`, with no moments in the `fresh` ones."""
        extras = take(self.extras, source) if self.extras else {}
        return {name: Learned(each.value, *cleared(each[1:], fresh)) for name, each in extras.items()}

    def living(self) -> Gaussians:
        """The scene, as NumPy arrays. Its size depends on the data, so this does not work under `jit`."""
        return to_host(self.gaussians)[to_host(self.alive)]


class Events(NamedTuple):
    """How many Gaussians each thing happened to. A run adds them up in `State.events` and in `metrics.json`."""

    cloned: Array | int = 0
    split: Array | int = 0
    pruned: Array | int = 0
    reset: Array | int = 0
    relocated: Array | int = 0
    added: Array | int = 0


def slots_for(count: int, budget: int) -> int:
    """Room for `count` Gaussians and their growth. A size near the budget becomes the budget, to save a jump."""
    slots = -(-int(_JUMP * max(count, 1)) // _ROUND) * _ROUND
    slots = max(slots, _FEWEST_ON_CPU if jax.default_backend() == "cpu" else _FEWEST_ON_ACCELERATOR)
    return budget if 1.5 * slots > budget else slots


def fill_free(alive: Array, scores: Array, count: Array | int) -> tuple[Array, Array]:
    """For each slot, the one that it copies, and whether that is another: the nth free slot copies the nth best."""
    ranking = jnp.argsort(jnp.where(alive, -jnp.nan_to_num(scores.astype(jnp.float32)), jnp.inf))
    turn = jnp.cumsum(~alive) - 1
    born = ~alive & (turn < count) & (turn < alive.sum())
    return jnp.where(born, ranking[turn], jnp.arange(len(alive))), born


def map_moments(change: Callable[[Gaussians], Gaussians], state: Any) -> Any:
    """Applies `change` to each `Gaussians` inside an optax state."""

    def is_moments(node: Any) -> bool:
        return isinstance(node, Gaussians)

    return jax.tree.map(lambda node: change(node) if is_moments(node) else node, state, is_leaf=is_moments)


def cleared(tree: Any, rows: Bool[Array, "n"]) -> Any:
    """Sets those rows of every array to zero."""
    return jax.tree.map(lambda field: jnp.where(jnp.expand_dims(rows, range(1, field.ndim)), 0, field), tree)


def is_sound(gaussians: Gaussians) -> Bool[Array, "n"]:
    """False for a Gaussian with a value that no gradient can bring back."""
    finite = finite_rows(gaussians.means, gaussians.quats, gaussians.log_scales, gaussians.sh)
    return finite & ~jnp.isnan(gaussians.opacity_logits)


def to_world(gaussians: Gaussians, local: list[Array]) -> Float[Array, "n 3"]:
    """R S v, for vectors v given as three columns, in standard deviations along each Gaussian's own axes."""
    scaled = [column * scale for column, scale in zip(local, split(gaussians.scales), strict=True)]
    rows = rotations.rotation_rows(*split(gaussians.quats))
    return join([row[0] * scaled[0] + row[1] * scaled[1] + row[2] * scaled[2] for row in rows])

"""Clone, split, prune and opacity reset (Kerbl et al. 2023), with the absolute gradients of AbsGS (Ye et al. 2024)."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs.scene import Camera, Gaussians
from jaxgs.train import sharding
from jaxgs.train.strategies import slots
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.strategies.slots import Events, Model

if TYPE_CHECKING:
    from jaxtyping import Float, UInt

_SHRINK = 1.6  # what the scales of a random split are divided by
# The halves of a cut, after Deng et al. 2024: how far apart from the centre they lie, in standard deviations of the
# whole, and their share of its length, its width and its opacity.
_APART = 0.8
_LENGTH = 0.5
_WIDTH = 0.85
_OPACITY = 0.65
_LONG_RUN = 7000  # beyond these steps the decay shrinks as the rates do, or it would overpower them
_RECOVERY = 600  # the fewest steps between resets, unless a number is given


class ScreenGradients(NamedTuple):
    """Since the last update: each Gaussian's summed screen gradient, and the number of views that saw it.

    `seeds` give each Gaussian its own random numbers.
    """

    total: Float[Array, "n"]
    views: Float[Array, "n"]
    # Kept for life. If splits drew by slot, one rounding error that shifts the slots would redraw them all.
    seeds: UInt[Array, "n"]


@dataclasses.dataclass(frozen=True)
class Classic(Strategy):
    """Doubles the Gaussians with the largest screen gradients, and prunes faint and huge ones.

    The defaults are those of `jaxgs train`. The budget is handed out over all updates, largest gradient first, as in
    Taming 3DGS (Mallick et al. 2024). `Classic.original` gives the method of Kerbl et al. 2023.

    Attributes:
        absolute: Sums the size of each pixel's gradient, so that opposite ones do not cancel.
        threshold: The mean gradient, per half image, above which a Gaussian may be doubled.
            By default it is 0.0006, or 0.0002 without `absolute`.
        split_scale: Without `long_axis`, a Gaussian up to this size is cloned, and a larger one is split at random.
        prune_scale: A larger Gaussian is pruned. Beyond a distance of 1 from the origin, it grows in proportion.
        reset_every: The steps between resets of the opacities. 0 is never, and None is a tenth of the run,
            but at least 600.
        long_axis: Doubles a Gaussian by cutting it in two across its longest axis (Deng et al. 2024).
        coverage: Candidates rank by their mean gradient times this power of the number of views that saw them.
        opacity_decay: In each step whose pixels a Gaussian reaches, its opacity's logit falls by this
            (after Rota Bulò et al. 2024). So one that no photo needs dies, and does not float before new views.
            The decay ends halfway between `stop` and the end of the run, and is weaker in a very long run.
        min_opacity: A fainter Gaussian is pruned. A reset lowers opacities to twice this.
    """

    absolute: bool = True
    threshold: float | None = None
    split_scale: float = 0.003
    prune_scale: float = 0.5
    reset_every: int | None = 0
    long_axis: bool = True
    coverage: float = 0.5
    opacity_decay: float = 0.0012
    min_opacity: float = 0.02

    probes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.static_int("reset_every", self.reset_every or 0, 0)
        checks.static_fraction("coverage", self.coverage)
        if not 0 <= self.opacity_decay < math.inf:
            raise ValueError(f"opacity_decay must be finite and at least 0, got {self.opacity_decay}")
        if not 0 < self.min_opacity < 0.5:
            raise ValueError(f"min_opacity must be above 0 and under 0.5, got {self.min_opacity}")

    @classmethod
    def original(cls, steps: int, budget: int) -> Classic:
        """The method of Kerbl et al. 2023, which is `jaxgs train --strategy classic`.

        Args:
            steps: The length of the run.
            budget: The most Gaussians that may be alive.

        Returns:
            A strategy that sums signed gradients, clones small Gaussians, splits large ones at random,
            and resets the opacities.
        """
        return cls(
            steps,
            budget,
            stop=0.6,
            absolute=False,
            reset_every=None,
            long_axis=False,
            coverage=0,
            opacity_decay=0,
            min_opacity=0.005,
        )

    def init(self, slots: int) -> ScreenGradients:
        return ScreenGradients(
            jnp.zeros(slots, jnp.float32), jnp.zeros(slots, jnp.float32), jnp.arange(slots, dtype=jnp.uint32)
        )

    def observe(
        self, state: Any, model: Model, screen_gradients: Array, radii: Array, camera: Camera, step: Array, key: Array
    ) -> tuple[ScreenGradients, Model]:
        if screen_gradients.shape[:-2] == (1,):  # without that axis, XLA reads only the two columns that are used
            screen_gradients = screen_gradients.squeeze(0)
        x, y = (screen_gradients[..., column] for column in ((2, 3) if self.absolute else (0, 1)))
        lengths = jnp.sqrt((x * camera.width / 2) ** 2 + (y * camera.height / 2) ** 2)
        total, views = (jnp.atleast_2d(each).sum(axis=0, dtype=jnp.float32) for each in (lengths, radii[..., 0] > 0))
        if self.opacity_decay:
            # A hidden Gaussian has no gradient with which to resist, so it is spared.
            decays = (total > 0) & (step <= int((1 + self.stop) / 2 * self.steps))
            fall = self.opacity_decay * min(1, math.sqrt(_LONG_RUN / self.steps))
            logits = model.gaussians.opacity_logits
            logits = jnp.where(decays, logits - fall, logits)
            model = model._replace(gaussians=model.gaussians.replace(opacity_logits=logits))
        return ScreenGradients(state.total + total, state.views + views, state.seeds), model

    def wanted(self, state: ScreenGradients, model: Model, step: Array | int) -> Array:
        kept, _, births = self._plan(state, model, step)
        return kept.sum() + births

    def update(
        self, state: ScreenGradients, model: Model, step: Array | int, key: Array
    ) -> tuple[ScreenGradients, Model, Events]:
        size = len(model.alive)
        kept, scores, births = self._plan(state, model, step)
        source, born = slots.fill_free(kept, scores, births)
        parent = jnp.zeros(size, bool).at[jnp.where(born, source, size)].set(True, mode="drop")
        gaussians, inherited = sharding.take((model.gaussians, state.seeds), source)
        halves = (born | parent) & (self.long_axis | (gaussians.scales.max(axis=1) > self.split_scale))

        def draw(seed: Array, is_child: Array) -> tuple[Array, Array]:
            offset_key, seed_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, seed), is_child))
            return jax.random.normal(offset_key, (3,), gaussians.means.dtype), jax.random.bits(seed_key, (), jnp.uint32)

        if self.long_axis:
            halved, seeds = _cut(gaussians, born), inherited
        else:
            normal, seeds = jax.vmap(draw, out_axes=(1, 0))(inherited, born.astype(jnp.uint32))
            halved = _sampled(gaussians, list(normal))
        gaussians = jax.tree.map(
            lambda new, old: jnp.where(jnp.expand_dims(halves, range(1, old.ndim)), new, old), halved, gaussians
        )

        alive = kept | born
        reset_logit = math.log(2 * self.min_opacity / (1 - 2 * self.min_opacity))
        reset = self._resets(step) & alive & (gaussians.opacity_logits > reset_logit)
        gaussians = gaussians.replace(opacity_logits=jnp.where(reset, reset_logit, gaussians.opacity_logits))

        def forget(moments: Gaussians) -> Gaussians:
            moments = slots.cleared(moments, ~kept | halves)
            return moments.replace(opacity_logits=slots.cleared(moments.opacity_logits, reset))

        events = Events(
            cloned=jnp.sum(born & ~halves),
            split=jnp.sum(born & halves),
            pruned=jnp.sum(model.alive & ~kept),
            reset=reset.sum(),
        )
        model = Model(
            slots.cleared(gaussians, ~alive),
            alive,
            slots.map_moments(forget, model.optimizer),
            model.inherited(source, ~kept | halves),
        )
        return self.init(size)._replace(seeds=jnp.where(born, seeds, inherited)), model, events

    def _plan(self, state: ScreenGradients, model: Model, step: Array | int) -> tuple[Array, Array, Array]:
        """Which Gaussians stay, their scores, and how many of them to double."""
        gaussians = model.gaussians
        largest = self.prune_scale * jnp.maximum(jnp.linalg.norm(gaussians.means, axis=1), 1)
        kept = model.alive & slots.is_sound(gaussians)
        kept &= (gaussians.opacities >= self.min_opacity) & (gaussians.scales.max(axis=1) <= largest)
        threshold = (6e-4 if self.absolute else 2e-4) if self.threshold is None else self.threshold
        mean_gradient = state.total / jnp.maximum(state.views, 1)
        scores = jnp.where(kept & (mean_gradient > threshold), mean_gradient, 0)
        scores *= state.views**self.coverage if self.coverage else 1
        # Twice an even share: the earlier a Gaussian is born, the longer it has to settle.
        room = jnp.maximum(self.budget - kept.sum(), 0)
        rounds = self.rounds_left(step).astype(room.dtype)
        return kept, scores, jnp.minimum(jnp.sum(scores > 0), -(-2 * room // (rounds + 1)))

    def _resets(self, step: Array | int) -> Array | bool:
        """Whether this is the first update in a new period, with enough updates left to prune what stays faint."""
        period = max(_RECOVERY, self.steps // 10) if self.reset_every is None else self.reset_every
        return period > 0 and (step >= period) & (step % period < self.interval) & (self.rounds_left(step) > 3)


def _sampled(gaussians: Gaussians, normal: list[Array]) -> Gaussians:
    """Smaller, at a random place within each."""
    means = gaussians.means + slots.to_world(gaussians, normal)
    return gaussians.replace(means=means, log_scales=gaussians.log_scales - math.log(_SHRINK))


def _cut(gaussians: Gaussians, second: Array) -> Gaussians:
    """The first or the `second` half of each. Together they look much like the whole."""
    longest = jax.nn.one_hot(gaussians.log_scales.argmax(axis=1), 3, dtype=gaussians.means.dtype)
    offsets = slots.to_world(gaussians, list((longest * jnp.where(second, _APART, -_APART)[:, None]).T))
    opacities = _OPACITY * gaussians.opacities
    return gaussians.replace(
        means=gaussians.means + offsets,
        log_scales=gaussians.log_scales + math.log(_WIDTH) + longest * math.log(_LENGTH / _WIDTH),
        opacity_logits=jnp.log(opacities) - jnp.log1p(-opacities),
    )

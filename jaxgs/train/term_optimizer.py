"""The state of the terms' parameters, and Adam for them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs.scene import Gaussians
from jaxgs.train import optimizer
from jaxgs.train.strategies.slots import Learned
from jaxgs.train.terms.interface import Parameters, Term

_FINAL_RATE = 0.1  # the share of a term's rate that is left at the end
_VIEW_DECAY = 0.5  # Adam's β₁ for a view's row: a whole epoch passes between its gradients, so they age fast


class TermState(NamedTuple):
    """A term's parameters, apart from those for each Gaussian, which the `Model` keeps."""

    shared: Learned
    per_view: Learned
    visits: Array  # of each view, whose row changes only when it is seen


States = Mapping[str, TermState]
Extras = Mapping[str, Learned]  # the per-Gaussian parameters, by the term's name


def init(terms: Sequence[Term], gaussians: Gaussians, views: int, stand_in: bool = False) -> tuple[States, Extras]:
    """With `stand_in`, the Gaussians are not the run's, and only the result's structure is wanted."""
    states, extras = {}, {}
    for term in terms:
        start = jax.tree.map(jnp.asarray, term.init(gaussians, views))
        _check(term, start, views, None if stand_in else gaussians.count)
        shared, per_view, per_gaussian = map(Learned.of, start)
        states[term.name] = TermState(shared, per_view, jnp.zeros(views, jnp.int32))
        if start.per_gaussian is not None:
            extras[term.name] = per_gaussian
    return states, extras


def _check(term: Term, start: Any, views: int, count: int | None) -> None:
    where = f"{type(term).__name__}.init"
    if not isinstance(start, Parameters):
        raise TypeError(f"{where} must return train.Parameters, got {type(start).__name__}")
    for part, rows in zip(start._fields, (None, views, count), strict=True):
        for array in jax.tree.leaves(getattr(start, part)):
            if not jnp.issubdtype(array.dtype, jnp.floating):
                raise TypeError(f"{where}: {part} must hold floats, got {array.dtype}")
            if rows is not None and array.shape[:1] != (rows,):
                raise ValueError(f"{where}: {part} must have {rows} rows, got shape {list(array.shape)}")


def values(states: States, extras: Extras, views: Array | None = None) -> dict[str, Parameters]:
    """Each term's parameters, with the rows of those `views` only if any are given."""
    return {
        name: Parameters(
            state.shared.value,
            state.per_view.value if views is None else _rows(state.per_view.value, views),
            extras[name].value if name in extras else None,
        )
        for name, state in states.items()
    }


def update(
    term: Term, state: TermState, extra: Learned | None, gradients: Parameters, views: Array, step: Array, steps: int
) -> tuple[TermState, Learned | None]:
    """One step of Adam. `gradients.per_view` has a row for each of `views`, and `step` counts this one."""
    rate = term.rate * optimizer.cosine_fall((step - 1).astype(jnp.float32) / steps, _FINAL_RATE)
    shared = _adam(state.shared, gradients.shared, step, rate)
    extra = extra and _adam(extra, gradients.per_gaussian, step, rate)

    visits = state.visits[views] + 1
    targets = first_of_each(views, len(state.visits))
    row_by_row = jax.vmap(functools.partial(_adam, rate=rate, decay=_VIEW_DECAY))
    new_rows = row_by_row(_rows(state.per_view, views), gradients.per_view, visits), visits
    per_view, visits = jax.tree.map(lambda rows, new: rows.at[targets].set(new, mode="drop"), state[1:], new_rows)

    kept = term.constrain(Parameters(shared.value, per_view.value, extra and extra.value))
    state = TermState(shared._replace(value=kept.shared), per_view._replace(value=kept.per_view), visits)
    return state, extra and extra._replace(value=kept.per_gaussian)


def first_of_each(views: Array, past_the_end: int) -> Array:
    """Indices for writing each view's row once, though a step may repeat a view."""
    return jnp.where(jnp.tril(views[:, None] == views[None], -1).any(axis=1), past_the_end, views)


def _rows(tree: Any, views: Array) -> Any:
    return jax.tree.map(lambda rows: rows[views], tree)


def _adam(learned: Learned, gradients: Any, count: Array, rate: Array, decay: float = optimizer.DECAY_1) -> Learned:
    direction, mu, nu = optimizer.adam(gradients, learned.mu, learned.nu, count, decay)
    return Learned(jax.tree.map(lambda x, d: x - rate.astype(x.dtype) * d, learned.value, direction), mu, nu)

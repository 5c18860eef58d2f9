"""What a run keeps in a checkpoint, and the checks that it passes before the run goes on from it."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs.io.datasets import Dataset
from jaxgs.scene import Gaussians
from jaxgs.train import step, term_optimizer
from jaxgs.train.config import Config
from jaxgs.train.data.frames import Frame
from jaxgs.train.run import fingerprints, migration, outputs
from jaxgs.train.run.checkpoints import Checkpoints
from jaxgs.train.run.options import Options
from jaxgs.train.run.records import Record
from jaxgs.train.state import State


class History(NamedTuple):
    """A row for each step of the run."""

    losses: np.ndarray
    counts: np.ndarray  # of the Gaussians

    @classmethod
    def empty(cls, steps: int) -> History:
        return cls(np.zeros(steps, np.float32), np.zeros(steps, np.int32))


class Snapshot(NamedTuple):
    """A run at one step."""

    state: State
    history: History
    frame: Frame  # that the Gaussians lie in; a later release might pick another for the same data
    budget: int | None  # likewise; version 1 did not record it
    seconds: float
    scores: list[dict[str, Any]]


def save(checkpoints: Checkpoints, snapshot: Snapshot, record: Record, fingerprint: dict[str, Any]) -> None:
    """Writes a checkpoint, with the run's record and the `fingerprint` of its data."""
    state, history, frame, budget, seconds, scores = snapshot
    notes = {"frame": [*frame.origin, frame.unit], "budget": budget, "seconds": seconds, "scores": scores}
    tree = {"state": state, "history": history}
    checkpoints.save(int(state.step), tree, {**notes, **fingerprint, "record": record.to_json()})


def restore(
    checkpoints: Checkpoints, config: Config, record: Record, label: str, dataset: Dataset, fingerprint: dict[str, Any]
) -> Snapshot:
    """The newest intact checkpoint. Raises if it has another record, or is of other data, which `label` names."""
    folder = checkpoints.folder.parent
    views = len(dataset.split(record.options.test_every)[0].views)
    tree, notes = checkpoints.restore({"state": _outline(config, record.options, views), "history": History.empty(0)})
    if "record" not in notes:
        notes = migration.notes(notes, {"record": record.to_json(), **fingerprint}, dataset)
    if Record.from_json(notes["record"]).with_steps(config.steps) != record or len(tree["history"][0]) > config.steps:
        raise ValueError(f"{folder / outputs.RECORD}: its options are no longer those of the checkpoint")
    try:
        fingerprints.check(dataset, fingerprint, notes, folder)
    except ValueError as error:
        raise ValueError(f"{label}: {error}") from None
    state = jax.tree.map(jax.numpy.array, tree["state"]) if config.mesh is None else tree["state"]
    frame = Frame(tuple(notes["frame"][:3]), notes["frame"][3])
    return Snapshot(state, tree["history"], frame, notes["budget"], notes["seconds"], notes["scores"])


def _outline(config: Config, options: Options, views: int) -> State:
    """A pytree with the structure of the run's state. On a mesh, its leaves say where each array goes."""
    arrays: list[Any] = [np.zeros((1, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (1, 3))]
    one = Gaussians(*arrays).replace(primitive=options.primitive, antialias=options.antialias)
    state = jax.eval_shape(lambda: step.init(dataclasses.replace(config, mesh=None, terms=()), one, views))
    terms, extras = jax.eval_shape(lambda: term_optimizer.init(config.terms, one, views, stand_in=True))
    state = state._replace(terms=terms, model=state.model._replace(extras=extras))
    return state if config.mesh is None else step.state_shardings(state, config.mesh)

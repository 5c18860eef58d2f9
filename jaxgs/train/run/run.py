"""A whole run in a folder: from photos to a scene file, with checkpoints on the way."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs._common import checks, extras
from jaxgs.io import NamedCamera
from jaxgs.io.cameras import true_up
from jaxgs.io.captures import clouds
from jaxgs.io.datasets import Dataset
from jaxgs.scene import Gaussians
from jaxgs.scene.gaussians import is_drawable
from jaxgs.train import loop, term_optimizer
from jaxgs.train import step as steps
from jaxgs.train.data import batches, frames, start
from jaxgs.train.data.frames import Frame
from jaxgs.train.run import (
    depth_checks,
    evaluation,
    figures,
    fingerprints,
    hosts,
    loading,
    outputs,
    results,
    starting_scene,
)
from jaxgs.train.run.checkpoints import Checkpoints
from jaxgs.train.run.options import Options
from jaxgs.train.sampler import Batches
from jaxgs.train.state import State
from jaxgs.train.terms.interface import Term, checked_terms

_POLL = 10  # steps between asking the other processes whether one of them got Ctrl+C
_SCORED_VIEWS = 8


class Stopped(KeyboardInterrupt):
    """Every process has stopped at the same step, and saved it."""


class Progress(NamedTuple):
    """Where a run stands. The next step uses `state` up."""

    step: int
    loss: float
    gaussians: int
    state: State


def _unwatched(progress: Progress) -> None:
    pass


class Run:
    """Loads `data`, and gets ready to train into `folder`. Bad input raises here, before anything there changes.

    Args:
        data: A `Dataset`, or what `load_dataset` reads. Plain photos or a video are reconstructed first.
        folder: Where the results and checkpoints go.
        resume: Continue from the folder's last checkpoint, or start if it has none. A folder with no run
            needs `options` for that.
        overwrite: Discard the run that the folder holds.
        devices: Those to split the run over. By default it uses one, or after `connect` those of all processes,
            each of which must then make the same calls. A run may resume on others than it started on.
        report: Is told, in a sentence, of each slow stage.
        terms: Additions to the loss. A run resumes only with terms of the same names and parameters.
        **options: Fields of `Options`. Those left out are the defaults, or on `resume` the run's own.
            More `steps` extend a run.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | Dataset,
        folder: str | os.PathLike[str],
        *,
        resume: bool = False,
        overwrite: bool = False,
        devices: Sequence[jax.Device] | None = None,
        report: Callable[[str], Any] = lambda sentence: None,
        terms: Sequence[Term] = (),
        **options: Any,
    ) -> None:
        self._started, self.folder = time.monotonic(), Path(folder)
        self._resume, self._overwrite = resume, overwrite
        self.devices = jax.devices() if devices is None and jax.process_count() > 1 else devices
        for module in ("optax", "matplotlib", "filelock"):
            extras.require(module)
        with self._locked():
            self.options = outputs.options_for(self.folder, resume, overwrite, options)
        if resume and not outputs.holds_run(self.folder):
            report(f"{self.folder} holds no run yet, so one starts with the options given here, and defaults otherwise")
        self._terms, label = checked_terms(terms), "the data set" if isinstance(data, Dataset) else str(data)
        loading.check_options(self.options, options, is_loaded=isinstance(data, Dataset))
        self._checkpoints = Checkpoints(self.folder / outputs.CHECKPOINTS)
        # A resumed run needs the file again only for the depths of its points.
        needs_init = not resume or self._checkpoints.latest is None or self.options.depth == "points"
        init = init_file = (
            starting_scene.scene_file(Path(self.options.init)) if self.options.init and needs_init else None
        )
        if init:
            init.stat()  # before the slow stages
        dataset = data if isinstance(data, Dataset) else loading.load(data, self.options, report)
        batches.check_sizes(dataset.views)
        loading.check(label, dataset, self.options, report)
        self._fingerprint = fingerprints.of(dataset)
        latest = self._checkpoints.latest if resume else None

        if init and clouds.is_cloud(init):
            dataset, init = starting_scene.with_cloud(dataset, init), None
        if self.options.remove_background:
            dataset = starting_scene.without_background_points(dataset)
        self._enter(dataset, Frame.of(dataset))
        if self.options.depth not in (None, "points") and latest is None:
            depth_checks.check(label, self.training, self.options)
        names = [view.name for view in dataset.views]
        self._photos = dict(zip(names, dataset.files, strict=True)) if len(names) == len(dataset.files) else {}
        self.up = true_up(results.named_cameras(self.training.views, self._photos, None))
        scene = starting_scene.scene(init, self.frame, self.training, self.options) if init and latest is None else None
        if not resume:
            outputs.check_inputs_survive(self.folder, dataset.files, init_file)
            outputs.check_clearable(self.folder, has_origin=bool(self.frame.offset().any()))
        self._configure(0 if scene is None else scene.count * 5 // 4)
        if Batches(self.training.views, self.config).streams:  # it also raises now what it would in the loop
            report("The photos do not fit the device beside the scene, so each step sends its own")

        checksums = self._fingerprint["data"], self._fingerprint["files"]
        hosts.check_same(options=(self.options, resume), data=checksums, view_of_the_folder=latest)
        self._history = {
            "losses": np.zeros(self.config.steps, np.float32),
            "counts": np.zeros(self.config.steps, np.int32),
        }
        self.saved: int | None = None  # the step of the last checkpoint
        self.scores: list[dict[str, Any]] = []  # the held-out "psnr" and "ssim" at each "step" that was scored
        with self._locked():
            restored = None if latest is None else self._restore(label, dataset)
            self.state = restored or self._start(scene)
            if resume:
                outputs.check_results(self.folder, self._results())

    def train(
        self,
        *,
        checkpoint_every: int | None = None,
        watch: Callable[[Progress], Any] = _unwatched,
        lag: int = 0,
        score_every: int = 0,
    ) -> None:
        """Trains to the end, and calls `watch` after each step.

        A checkpoint is saved every tenth of the run, and at least every 1,000 steps. Ctrl+C saves one
        and then raises `KeyboardInterrupt`. `Diverged` leaves the last good one in place.
        `watch` gets losses as `fit` gives them with this `lag`. Without a `watch`, no step waits for its loss.
        Every `score_every` steps, up to eight held-out views are scored, which adds to `scores`.
        """
        every = min(1000, max(50, self.config.steps // 10)) if checkpoint_every is None else checkpoint_every
        hosts.check_same(
            checkpoint_interval=checks.static_int("checkpoint_every", every, 1),
            score_interval=checks.static_int("score_every", score_every, 0),
        )
        lag = lag or (loop.LAG if watch is _unwatched else 0)
        losses = loop.Losses(self._history["losses"], int(self.state.step), lag)
        self.folder.mkdir(parents=True, exist_ok=True)
        hosts.check_shared(self.folder)
        try:
            with self._locked(writing=True), _deferred_interrupt() as interrupted:
                self._claim()
                self._loop(every, score_every, watch, losses, interrupted)
        except loop.Diverged as error:
            kept = f"kept the checkpoint of step {self.saved}" if self.saved else "there is no checkpoint yet"
            raise loop.Diverged(f"{self.folder}: {error}, so training stopped; {kept}") from None

    def finish(self) -> dict[str, Any]:
        """Writes the scene, its cameras, the held-out renders, the loss plot and `metrics.json`, which it returns."""
        config, done, living = self.config, int(self.state.step), self.state.model.living()
        gaussians = results.without_broken(living, self.folder / outputs.SCENE)
        learnt = results.by_name(self.state.parameters(), is_drawable(living))
        scores = evaluation.evaluate(
            gaussians,
            self.held_out.views,
            background=config.background,
            antialias=self.options.antialias,
            primitive=self.options.primitive,
            devices=self.devices,
            correct_colors=self.options.exposure is not None,
        )
        with self._locked(writing=True), outputs.ledger(self.folder).guarding():
            if hosts.leads():
                outputs.prepare_to_write(self.folder, self._results())
                results.write_scene(self.folder / outputs.SCENE, gaussians, self.frame, config, self.up)
                results.write_cameras(outputs.cameras_file(self.folder), self.cameras, self.frame)
                if self.state.poses is not None:
                    results.write_poses(self.folder / outputs.POSES, self.state.poses, self.training.views, self.frame)
                if learnt:
                    results.write_parameters(self.folder / outputs.PARAMETERS, learnt, self.training.views, self.frame)
                figures.plot(self.folder / outputs.PLOT, self._history["losses"][:done], self._history["counts"][:done])
                scores = figures.with_pictures(scores, self._pictures())
            hosts.wait()
            summary = evaluation.summarize(scores)
            metrics = {
                **{name: value for name, value in summary.items() if name != "views"},
                "seconds": round(self.seconds, 2),
                "gaussians": gaussians.count,
                "steps": done,
                "origin": self.frame.offset().tolist(),
                "left_out": list(learnt),
                "scores": self.scores,
                "events": {name: int(total) for name, total in self.state.events._asdict().items()},
                "views": summary["views"],
            }
            if hosts.leads():
                outputs.write_json(self.folder / outputs.METRICS, metrics)
            hosts.wait()
        return metrics

    @property
    def cameras(self) -> list[NamedCamera]:
        """The training cameras as they stand, in the normalized frame."""
        return results.named_cameras(self.training.views, self._photos, self.state.poses)

    @property
    def seconds(self) -> float:
        """The time spent so far, with that of earlier sittings up to their last checkpoint."""
        return time.monotonic() - self._started

    @property
    def _learns(self) -> bool:
        """Whether a term has parameters."""
        return bool(jax.tree.leaves(term_optimizer.values(self.state.terms, self.state.model.extras)))

    def _locked(self, writing: bool = False) -> contextlib.AbstractContextManager[None]:
        """A folder that is only looked at is not given a lock file."""
        needed = hosts.leads() and (writing or (self.folder / outputs.LOCK).exists())
        return outputs.locked(self.folder) if needed else contextlib.nullcontext()

    def _enter(self, dataset: Dataset, frame: Frame) -> None:
        self.frame = frame
        self.training, self.held_out = frame.enter(dataset).split(self.options.test_every)

    def _pictures(self) -> list[Path]:
        return list(figures.picture_paths(self.folder / outputs.RENDERS, (view.name for view in self.held_out.views)))

    def _results(self) -> list[Path]:
        """The files that `finish` writes."""
        names = [outputs.SCENE, outputs.METRICS, outputs.PLOT, outputs.cameras_file(self.folder).name]
        names += [outputs.ORIGIN] if self.frame.offset().any() else []
        names += [outputs.PARAMETERS] if self._learns else []
        names += [outputs.POSES] if self.options.refine_poses else []
        return [self.folder / name for name in names] + self._pictures()

    def _claim(self) -> None:
        """Makes the folder this run's. Another run may have come and gone while the data loaded."""
        if hosts.leads():
            outputs.options_for(self.folder, self._resume, self._overwrite, dataclasses.asdict(self.options))
            if not self._resume:
                outputs.clear(self.folder, self._results())
            if outputs.read_options(self.folder) != self.options:  # it is new, or extended
                outputs.prepare_to_write(self.folder, self._results())
                outputs.write_options(self.folder, self.options)
        self._resume, self._overwrite = True, False
        hosts.wait()

    def _loop(
        self,
        every: int,
        score_every: int,
        watch: Callable[[Progress], Any],
        losses: loop.Losses,
        interrupted: threading.Event,
    ) -> None:
        first, count = int(self.state.step), _count(self.state)
        poll = 1 if jax.process_count() == 1 else _POLL
        states = loop.advance(self.config, self.state, Batches(self.training.views, self.config), losses)
        for step, self.state in enumerate(states, first + 1):
            count = _count(self.state) if self.config.strategy.due(step) else count
            polling = step % poll == 0
            if polling and poll > 1:
                losses.read()  # so that the processes' own exchange does not cross a step's
            self._history["counts"][step - 1] = count
            if score_every and step % score_every == 0 and self.held_out.views:
                losses.read()
                self._score(step)
            watch(Progress(step, losses.latest, count, self.state))
            stopping = polling and hosts.anyone(interrupted.is_set())
            if stopping or step % every == 0 or step == self.config.steps:
                losses.read()
                self._save(step)
            if stopping:
                raise Stopped

    def _score(self, step: int) -> None:
        config, model, views = self.config, self.state.model, frames.thinned(self.held_out.views, _SCORED_VIEWS)
        scores = evaluation.scores(
            model.gaussians,
            model.alive,
            config.mesh,
            views,
            config.background,
            self.options.antialias,
            self.options.primitive,
        )
        summary = evaluation.summarize(scores)
        self.scores.append({"step": step, "psnr": summary["psnr"], "ssim": summary["ssim"]})

    def _save(self, step: int) -> None:
        loop.check_finite(self.state)
        notes = {
            **self._fingerprint,
            "options": dataclasses.asdict(self.options),
            "frame": [*self.frame.origin, self.frame.unit],
            "budget": self.config.strategy.budget,
            "seconds": self.seconds,
            "scores": self.scores,
        }
        self._checkpoints.save(step, {"state": self.state, "history": self._history}, notes)
        self.saved = step

    def _start(self, scene: Gaussians | None) -> State:
        options, budget = self.options, self.config.strategy.budget
        if scene is None:
            scene = start.initial_gaussians(
                self.training, budget, sh_degree=options.sh_degree, background=options.background, seed=options.seed
            )
        if options.remove_background:
            scene = starting_scene.without_background(scene, self.training.views)
        if options.primitive == "surfel":
            scene = start.as_discs(scene, self.training.views)
        scene = scene.replace(primitive=options.primitive, antialias=options.antialias)
        return steps.init(self.config, scene, len(self.training.views))

    def _configure(self, fewest: int = 0, recorded: int | None = None) -> None:
        """Sets the config. Its budget is the one `recorded`, or the one asked for, or by default at least `fewest`."""
        usual = start.default_budget(self.training, self.options.steps * self.options.batch)
        budget = recorded or self.options.max_gaussians or max(usual, fewest)
        self.config = self.options.config(
            budget, self.devices, self._terms, self.training.points, len(self.training.views)
        )

    def _restore(self, data: str, dataset: Dataset) -> State:
        one = Gaussians(*(np.zeros((1, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (1, 3))))  # type: ignore[arg-type]
        one = one.replace(primitive=self.options.primitive, antialias=self.options.antialias)
        mesh, alone = self.config.mesh, dataclasses.replace(self.config, mesh=None, terms=())
        like = jax.eval_shape(lambda: steps.init(alone, one, len(self.training.views)))
        terms, rows = jax.eval_shape(
            lambda: term_optimizer.init(self.config.terms, one, len(self.training.views), True)
        )
        like = like._replace(terms=terms, model=like.model._replace(extras=rows))
        placed = like if mesh is None else steps.state_shardings(like, mesh)
        tree, notes = self._checkpoints.restore({"state": placed, "history": self._history})
        self.saved, planned = self._checkpoints.latest, len(tree["history"]["losses"])
        recorded = Options.stored(notes["options"], 2) if "options" in notes else self.options  # version 1 has none
        if dataclasses.replace(recorded, steps=self.options.steps) != self.options or planned > self.options.steps:
            raise ValueError(f"{self.folder / outputs.RECORD}: its options are no longer those of the checkpoint")
        try:
            fingerprints.check(dataset, self._fingerprint, notes, self.folder)
        except ValueError as error:
            raise ValueError(f"{data}: {error}") from None
        self._history = jax.tree.map(lambda rows: np.pad(rows, (0, self.options.steps - planned)), tree["history"])
        self._started, self.scores = self._started - notes["seconds"], notes.get("scores", [])
        # The Gaussians lie in the frame that they were trained in, which may not be the one that `Frame.of` picks.
        stored = notes.get("frame")
        self._enter(dataset, Frame(tuple(stored[:3]), stored[3]) if stored else frames.fitted(dataset))
        # The default budget may be another in a later release. A run that is extended gets that of its new length.
        self._configure(notes.get("budget", 0), notes.get("budget") if planned == self.options.steps else None)
        return jax.tree.map(jax.numpy.array, tree["state"]) if mesh is None else tree["state"]


def _count(state: State) -> int:
    return int(loop.count_living(state.model)[0])


@contextlib.contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Turns the first Ctrl+C into an event. Raised at once, it could strike while the state is given away."""
    event, before = threading.Event(), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or before is None:
        yield event
        return

    def defer(*_: Any) -> None:
        event.set()
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, defer)
    try:
        yield event
    finally:
        signal.signal(signal.SIGINT, before)

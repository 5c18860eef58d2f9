"""A whole run in a folder: from photos to a scene file, with checkpoints on the way."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs._common import checks, extras
from jaxgs.io import NamedCamera
from jaxgs.io.cameras import true_up
from jaxgs.io.captures import clouds
from jaxgs.io.datasets import Dataset, for_primitive
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.train import loop, term_optimizer
from jaxgs.train.data import frames, start
from jaxgs.train.data.frames import Frame
from jaxgs.train.run import (
    depth_checks,
    evaluation,
    figures,
    fingerprints,
    hosts,
    interrupts,
    loading,
    migration,
    outputs,
    records,
    results,
    resuming,
    starting_scene,
)
from jaxgs.train.run.checkpoints import Checkpoints
from jaxgs.train.run.options import Options, StrategyName, with_strategy
from jaxgs.train.sampler import Batches
from jaxgs.train.state import State
from jaxgs.train.step import init
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.terms.interface import Term, checked_terms

_POLL = 10  # steps between asking the other processes whether one of them got Ctrl+C
_SCORED_VIEWS = 8


class Progress(NamedTuple):
    """Where a run stands after a step.

    Attributes:
        step: How many steps are done.
        loss: The latest loss that has been read.
        gaussians: How many are alive.
        state: The whole state. The next step uses it up, so copy what must last.
    """

    step: int
    loss: float
    gaussians: int
    state: State


class Run:
    """Loads `data`, and gets ready to train into `folder`. Bad input raises here, before anything there changes.

    `Run(data, folder)`, then `train()` and `finish()`, is what `jaxgs train` does.

    Args:
        data: A `Dataset`, or what `load_dataset` reads. Plain photos or a video are reconstructed first.
        folder: Where the results and checkpoints go.
        resume: Continue from the folder's last checkpoint, or start if it has none. A folder with no run
            needs `options` for that.
        overwrite: Discard the run that the folder holds.
        devices: Those to split the run over. By default it uses one, or after `connect` those of all processes,
            each of which must then make the same calls. A run may resume on others than it started on.
        report: Is told, in a sentence, of each slow stage.
        strategy: `"absgrad"`, `"classic"` or `"mcmc"`, or any `Strategy`, which then sets the steps and the budget.
            To resume, give a `Strategy` again with the same settings. It may have more steps.
        terms: Additions to the loss. To resume, give them again with the same settings.
        metrics: Further scores by name, as for `evaluate`. They may differ when the run resumes.
        **options: Fields of `Options`, such as `steps` or `ssim_weight`. Those left out are the defaults,
            or on `resume` the run's own. More `steps` extend a run.

    Attributes:
        config: The `Config` that follows from them.
        state: The present `State`.
        frame: The normalized `Frame`, in which the state and the two data sets lie.
        training: The `Dataset` that is trained on.
        held_out: The `Dataset` that is scored.
        saved: The step of the last checkpoint, or None.
        scores: For each time that `train` has scored the scene, the `"step"` and the mean of each score.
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
        strategy: StrategyName | Strategy | None = None,
        terms: Sequence[Term] = (),
        metrics: Mapping[str, evaluation.Metric] | None = None,
        **options: Any,
    ) -> None:
        self._started = time.monotonic()
        self.folder = Path(folder)
        self.devices = jax.devices() if devices is None and jax.process_count() > 1 else devices
        self._resume = resume
        self._overwrite = overwrite
        given = with_strategy(options, strategy)
        self._strategy = strategy if isinstance(strategy, Strategy) else None
        self._terms = checked_terms(terms)
        self._metrics = evaluation.checked_metrics(metrics)
        self._checkpoints = Checkpoints(self.folder / outputs.CHECKPOINTS)
        for module in ("optax", "matplotlib", "filelock"):
            extras.require(module)
        with self._locked():
            self._record = outputs.record_for(self.folder, resume, overwrite, given, self._strategy, self._terms)
        is_new = not (resume and outputs.holds_run(self.folder))
        if resume and is_new:
            report(f"{self.folder} holds no run yet, so one starts with the options given here, and defaults otherwise")
        loading.check_options(self.options, options, is_loaded=isinstance(data, Dataset))

        has_checkpoint = resume and self._checkpoints.latest is not None
        init_file = starting_scene.file(self.options, has_checkpoint)
        is_cloud = init_file is not None and clouds.is_cloud(init_file)
        loaded = load_with_settings(init_file) if init_file and not is_cloud and not has_checkpoint else None
        if loaded and is_new:
            given = starting_scene.drawing_options(loaded.gaussians, given) | given
            self._record = records.Record.of(given, self._strategy, self._terms)

        label = "the data set" if isinstance(data, Dataset) else str(data)
        dataset = data if isinstance(data, Dataset) else loading.load(data, self._record, report)
        dataset = for_primitive(dataset, self.options.primitive)
        loading.check(label, dataset, self.options, report)
        self._fingerprint = fingerprints.of(dataset)
        latest = self._checkpoints.latest if resume else None
        if init_file and is_cloud:
            dataset = starting_scene.with_cloud(dataset, init_file)
        if self.options.remove_background:
            dataset = starting_scene.without_background_points(dataset)
        self._enter(dataset, Frame.of(dataset))
        if self.options.steps is None:
            self._record = self._record.with_steps(start.default_steps(self.training))
        if self.options.depth not in (None, "points") and latest is None:
            depth_checks.check(label, self.training, self.options)
        names = [view.name for view in dataset.views]
        self._photos = dict(zip(names, dataset.files, strict=True)) if len(names) == len(dataset.files) else {}
        self.up = true_up(results.named_cameras(self.training.views, self._photos, None))

        scene = None
        if init_file and loaded:
            scene = starting_scene.from_file(init_file, loaded, self.frame, self.training, self.options)
        if not resume:
            outputs.check_inputs_survive(self.folder, dataset.files, init_file)
            outputs.check_clearable(self.folder, has_origin=bool(self.frame.offset().any()))
        self._configure(fewest=0 if scene is None else scene.count * 5 // 4)
        if Batches(self.training.views, self.config).streams:  # it also raises now what it would in the loop
            report("The photos do not fit the device beside the scene, so each step sends its own")
        evaluation.check_targets(self.config.terms, self.held_out.views)
        checksums = self._fingerprint["data"], self._fingerprint["files"]
        hosts.check_same(options=(self._record, resume), data=checksums, view_of_the_folder=latest)

        self._history = resuming.History.empty(self.config.steps)
        self.saved: int | None = None
        self.scores: list[dict[str, Any]] = []
        with self._locked():
            if latest is None:
                scene = starting_scene.for_training(scene, self.training, self.options, self.config.strategy.budget)
                self.state = init(self.config, scene, len(self.training.views))
            else:
                self._restore(label, dataset)
            if resume:
                outputs.check_results(self.folder, self._results())

    def train(
        self,
        *,
        checkpoint_every: int | None = None,
        watch: Callable[[Progress], Any] | None = None,
        lag: int = 0,
        score_every: int = 0,
        until: int | None = None,
    ) -> None:
        """Trains to the end of the run, or until a step.

        Args:
            checkpoint_every: Steps between checkpoints. By default a tenth of the run, from 50 to 1,000.
            watch: Is called with the `Progress` after each step.
            lag: `watch` gets each loss up to this many steps late, as from `fit`. Without a `watch`, no step
                waits for its loss.
            score_every: Steps between scoring up to eight held-out views, which adds to `scores`. 0 is never.
            until: The step after which to save a checkpoint and return. A later call, or a resumed run, goes on.

        Raises:
            KeyboardInterrupt: After Ctrl+C, once a checkpoint is saved.
            Diverged: The loss or the scene is no longer finite. The last good checkpoint stays.
        """
        every = min(1000, max(50, self.config.steps // 10)) if checkpoint_every is None else checkpoint_every
        last = self.config.steps if until is None else checks.static_int("until", until, 0, self.config.steps)
        hosts.check_same(
            last_step=last,
            checkpoint_interval=checks.static_int("checkpoint_every", every, 1),
            score_interval=checks.static_int("score_every", score_every, 0),
        )
        losses = loop.Losses(self._history.losses, int(self.state.step), lag or (0 if watch else loop.LAG))
        self.folder.mkdir(parents=True, exist_ok=True)
        hosts.check_shared(self.folder)
        try:
            with self._locked(writing=True), interrupts.deferred() as interrupted:
                self._claim()
                self._loop(last, every, score_every, watch, losses, interrupted)
        except loop.Diverged as error:
            kept = f"kept the checkpoint of step {self.saved}" if self.saved else "there is no checkpoint yet"
            raise loop.Diverged(f"{self.folder}: {error}, so training stopped; {kept}") from None

    def finish(self) -> dict[str, Any]:
        """Writes the scene, its cameras and the loss plot. Then it scores the held-out views, and writes their renders.

        Returns:
            What it writes to `metrics.json`: the mean of each score, such as `"psnr"`, and figures of the run.
        """
        done = int(self.state.step)
        gaussians, parameters = results.without_broken(self.state, self.folder / outputs.SCENE)
        learnt = results.by_name(parameters)
        views = self.training.views
        with self._locked(writing=True):
            # The scene is in place before scoring starts, so that a metric that fails cannot cost it.
            if hosts.leads():
                outputs.prepare_to_write(self.folder, self._results())
                with outputs.ledger(self.folder).guarding():
                    results.write_scene(self.folder / outputs.SCENE, gaussians, self.frame, self.up)
                    results.write_cameras(outputs.cameras_file(self.folder), self.cameras, self.frame)
                    if self.state.poses is not None:
                        results.write_poses(self.folder / outputs.POSES, self.state.poses, views, self.frame)
                    if learnt:
                        results.write_parameters(self.folder / outputs.PARAMETERS, learnt, views, self.frame)
                    figures.plot(self.folder / outputs.PLOT, self._history.losses[:done], self._history.counts[:done])
            hosts.wait()
            scores = evaluation.evaluate(
                gaussians,
                self.held_out.views,
                background=self.config.background,
                devices=self.devices,
                correct_colors=self.options.exposure is not None,
                metrics=self._metrics,
                terms=self.config.terms,
                parameters=parameters,
            )
            with outputs.ledger(self.folder).guarding():
                means = evaluation.summarize(
                    figures.with_pictures(scores, self._renders()) if hosts.leads() else scores
                )
                each_view = means.pop("views")
                summary = means | {
                    "seconds": round(self.seconds, 2),
                    "gaussians": gaussians.count,
                    "steps": done,
                    "origin": self.frame.offset().tolist(),
                    "left_out": list(learnt),
                    "scores": self.scores,
                    "events": {name: int(total) for name, total in self.state.events._asdict().items()},
                    "views": each_view,
                }
                if hosts.leads():
                    outputs.write_json(self.folder / outputs.METRICS, summary)
            hosts.wait()  # no process returns before the files are in place
        return summary

    @property
    def options(self) -> Options:
        """The run's options, with the defaults filled in."""
        return self._record.options

    @property
    def cameras(self) -> list[NamedCamera]:
        """The training cameras as they stand, in the normalized frame."""
        return results.named_cameras(self.training.views, self._photos, self.state.poses)

    @property
    def seconds(self) -> float:
        """The time spent so far, with that of earlier sittings up to their last checkpoint."""
        return time.monotonic() - self._started

    def _locked(self, writing: bool = False) -> contextlib.AbstractContextManager[None]:
        """A folder that is only looked at is not given a lock file."""
        needed = hosts.leads() and (writing or (self.folder / outputs.LOCK).exists())
        return outputs.locked(self.folder) if needed else contextlib.nullcontext()

    def _enter(self, dataset: Dataset, frame: Frame) -> None:
        self.frame = frame
        self.training, self.held_out = frame.enter(dataset).split(self.options.test_every)

    def _configure(self, fewest: int, recorded: int | None = None) -> None:
        """Sets the config. Its budget is the one `recorded`, or the one asked for, or by default at least `fewest`."""
        options = self.options
        assert options.steps is not None
        usual = start.default_budget(self.training, options.steps * options.batch)
        budget = recorded or options.max_gaussians or max(usual, fewest)
        self.config = options.config(budget, self.devices, self._terms, strategy=self._strategy, training=self.training)
        if (first_version := self._record.first_version) < records.VERSION:
            self.config = migration.config(self.config, options.strategy, first_version, len(self.training.views))

    def _restore(self, label: str, dataset: Dataset) -> None:
        snapshot = resuming.restore(self._checkpoints, self.config, self._record, label, dataset, self._fingerprint)
        added_steps = self.config.steps - len(snapshot.history.losses)
        self.state = snapshot.state
        self.saved = self._checkpoints.latest
        self.scores = snapshot.scores
        self._started -= snapshot.seconds
        self._history = jax.tree.map(lambda rows: np.pad(rows, (0, added_steps)), snapshot.history)
        self._enter(dataset, snapshot.frame)
        # A run that is extended gets the default budget of its new length.
        self._configure(fewest=snapshot.budget or 0, recorded=None if added_steps else snapshot.budget)

    def _renders(self) -> list[Path]:
        return list(figures.picture_paths(self.folder / outputs.RENDERS, (view.name for view in self.held_out.views)))

    def _results(self) -> list[Path]:
        """The files that `finish` writes."""
        has_parameters = jax.tree.leaves(term_optimizer.values(self.state.terms, self.state.model.extras))
        names = [outputs.SCENE, outputs.METRICS, outputs.PLOT, outputs.cameras_file(self.folder).name]
        names += [outputs.ORIGIN] if self.frame.offset().any() else []
        names += [outputs.PARAMETERS] if has_parameters else []
        names += [outputs.POSES] if self.options.refine_poses else []
        return [self.folder / name for name in names] + self._renders()

    def _claim(self) -> None:
        """Makes the folder this run's. Another run may have come and gone while the data loaded."""
        if hosts.leads():
            outputs.record_for(
                self.folder, self._resume, self._overwrite, vars(self.options), self._strategy, self._terms
            )
            if not self._resume:
                outputs.clear(self.folder, self._results())
            if outputs.read_record(self.folder) != self._record:  # it is new, or extended
                outputs.prepare_to_write(self.folder, self._results())
                outputs.write_record(self.folder, self._record)
        self._resume = True
        self._overwrite = False
        hosts.wait()

    def _loop(
        self,
        last: int,
        checkpoint_every: int,
        score_every: int,
        watch: Callable[[Progress], Any] | None,
        losses: loop.Losses,
        interrupted: threading.Event,
    ) -> None:
        done = int(self.state.step)
        count = _count(self.state)
        poll = 1 if jax.process_count() == 1 else _POLL
        states = loop.advance(self.config, self.state, Batches(self.training.views, self.config), losses)
        for step, self.state in zip(range(done + 1, last + 1), states, strict=False):
            count = _count(self.state) if self.config.strategy.due(step) else count
            polling = step % poll == 0
            if polling and poll > 1:
                losses.read()  # so that the processes' own exchange does not cross a step's
            self._history.counts[step - 1] = count
            if score_every and step % score_every == 0 and self.held_out.views:
                losses.read()
                try:
                    self._score(step)
                except Exception:  # a user's metric or term may fail, which must not cost the training
                    self._save(step)
                    raise
            if watch:
                watch(Progress(step, losses.latest, count, self.state))
            stopping = polling and hosts.anyone(interrupted.is_set())
            if stopping or step % checkpoint_every == 0 or step == last:
                losses.read()
                self._save(step)
            if stopping:
                raise interrupts.Stopped

    def _score(self, step: int) -> None:
        views = frames.thinned(self.held_out.views, _SCORED_VIEWS)
        means = evaluation.summarize(evaluation.evaluate_state(self.config, self.state, views, self._metrics))
        del means["views"]
        self.scores.append({"step": step, **means})

    def _save(self, step: int) -> None:
        loop.check_finite(self.state)
        budget = self.config.strategy.budget
        snapshot = resuming.Snapshot(self.state, self._history, self.frame, budget, self.seconds, self.scores)
        resuming.save(self._checkpoints, snapshot, self._record, self._fingerprint)
        self.saved = step


def _count(state: State) -> int:
    return int(loop.count_living(state.model)[0])

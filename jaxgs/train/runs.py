"""A whole run in a folder: from photos to a scene file, with checkpoints on the way."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs import checks, extras
from jaxgs.io import datasets, reconstruction, scenes
from jaxgs.io.datasets import Dataset
from jaxgs.scene import Gaussians
from jaxgs.scene.gaussians import is_drawable
from jaxgs.train import batches, evaluation, loop, outputs, poses, start, steps
from jaxgs.train.checkpoints import Checkpoints
from jaxgs.train.frames import Frame
from jaxgs.train.options import Options
from jaxgs.train.steps import State


class Progress(NamedTuple):
    """Where a run stands. The next step uses `state` up."""

    step: int
    loss: float
    gaussians: int
    state: State


class Run:
    """Loads `data`, and gets ready to train into `folder`. Bad input raises here, before anything there changes.

    Args:
        data: What `load_dataset` reads, or a plain folder of photos, which is reconstructed first.
        folder: Where the results and checkpoints go.
        resume: Continue from the folder's last checkpoint, or start if it has none. A folder with no run
            needs `options` for that.
        overwrite: Discard the run that the folder holds.
        report: Is told, in a sentence, of each slow stage.
        **options: Fields of `Options`. Those left out are the defaults, or on `resume` the run's own.
    """

    def __init__(
        self,
        data: str | os.PathLike[str],
        folder: str | os.PathLike[str],
        *,
        resume: bool = False,
        overwrite: bool = False,
        report: Callable[[str], Any] = lambda sentence: None,
        **options: Any,
    ) -> None:
        self._started, self.folder, self._resume = time.monotonic(), Path(folder), resume
        self.options = options_for(self.folder, resume, overwrite, options)
        for module in ("optax", "orbax.checkpoint", "matplotlib"):
            extras.require(module)
        if resume and not outputs.holds_run(self.folder):
            report(f"{self.folder} holds no run yet, so one starts with the options given here, and defaults otherwise")
        if not datasets.has_poses(data):
            report(f"Kept the poses in {reconstruction.reconstruct(data, report=report)}")
        dataset = datasets.load_dataset(data, downscale=self.options.downscale)
        if not resume:
            outputs.check_spared(self.folder, dataset.files)
        batches.check_sizes(dataset.views)
        self.frame = Frame.of(dataset)
        self.training, self.held_out = self.frame.enter(dataset).split(self.options.test_every)
        if not self.training.views:
            raise ValueError(f"{data}: all {len(dataset.views)} views are held out: try --test-every 0")
        budget = self.options.max_gaussians or start.default_budget(self.training, self.options.steps)
        self.config = self.options.config(budget)

        self._fingerprint = _fingerprint(dataset)
        self._history = {
            "losses": np.zeros(self.config.steps, np.float32),
            "counts": np.zeros(self.config.steps, np.int32),
        }
        self.saved: int | None = None  # the step of the last checkpoint
        self.state = self._restore(data) or self._start()

    def train(self, *, checkpoint_every: int | None = None, watch: Callable[[Progress], Any] = lambda _: None) -> None:
        """Trains to the end, and calls `watch` after each step.

        A checkpoint is saved every tenth of the run, and at least every 1,000 steps. Ctrl+C saves one
        and then raises `KeyboardInterrupt`. `Diverged` leaves the last good one in place.
        """
        every = min(1000, max(50, self.config.steps // 10)) if checkpoint_every is None else checkpoint_every
        checks.static_int("checkpoint_every", every, 1)
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self._resume:
            outputs.clear(self.folder)
            self._resume = True
        outputs.write_options(self.folder, self.options)
        checkpoints = Checkpoints(self.folder / outputs.CHECKPOINTS)
        step, count = int(self.state.step), _count(self.state)
        try:
            with _deferred_interrupt() as interrupted:
                for self.state, loss in loop.fit(self.config, self.state, self.training.views):  # noqa: B020
                    step += 1
                    count = _count(self.state) if self.config.strategy.due(step) else count
                    self._history["losses"][step - 1], self._history["counts"][step - 1] = loss, count
                    watch(Progress(step, loss, count, self.state))
                    stopping = interrupted.is_set()
                    if stopping or step % every == 0 or step == self.config.steps:
                        loop.check_finite(self.state)
                        notes = {"data": self._fingerprint, "seconds": self.seconds}
                        checkpoints.save(step, {"state": self.state, "history": self._history}, notes)
                        self.saved = step
                    if stopping:
                        raise KeyboardInterrupt
        except loop.Diverged as error:
            kept = f"kept the checkpoint of step {self.saved}" if self.saved else "there is no checkpoint yet"
            raise loop.Diverged(f"{self.folder}: {error}, so training stopped; {kept}") from None

    def finish(self) -> dict[str, Any]:
        """Writes the scene, the held-out renders, the loss plot and `metrics.json`, whose content it returns."""
        offset, path = self.frame.offset(), self.folder / outputs.SCENE
        gaussians = _without_broken(self.state.model.living(), path)
        if offset.any():
            outputs.write_json(evaluation.origin_file(path), {"origin": offset.tolist()})
            warnings.warn(
                f"{path}: float32 cannot hold the data's coordinates, so positions are relative to "
                f"{offset.tolist()}, as {evaluation.origin_file(path).name} records",
                scenes.FormatWarning,
                stacklevel=2,
            )
        scenes.save(path, self.frame.shifted(offset).leave_scene(gaussians))
        if self.state.poses is not None:
            outputs.write_json(self.folder / outputs.POSES, {"viewmats": self._poses(self.state.poses)})

        done = int(self.state.step)
        scores = evaluation.evaluate(gaussians, self.held_out.views, background=self.options.background)
        summary = evaluation.summarize(outputs.with_pictures(scores, self.folder / outputs.RENDERS))
        outputs.plot(self.folder / outputs.PLOT, self._history["losses"][:done], self._history["counts"][:done])
        metrics = {
            "psnr": summary["psnr"],
            "ssim": summary["ssim"],
            "seconds": round(self.seconds, 2),
            "gaussians": gaussians.count,
            "steps": done,
            "origin": offset.tolist(),
            "events": {name: int(total) for name, total in self.state.events._asdict().items()},
            "views": summary["views"],
        }
        outputs.write_json(self.folder / outputs.METRICS, metrics)
        return metrics

    @property
    def seconds(self) -> float:
        """The time spent so far, with that of earlier sittings up to their last checkpoint."""
        return time.monotonic() - self._started

    def _start(self) -> State:
        gaussians = start.initial_gaussians(
            self.training,
            self.config.strategy.budget,
            sh_degree=self.options.sh_degree,
            background=self.options.background,
            seed=self.options.seed,
        )
        return steps.init(self.config, gaussians, len(self.training.views))

    def _restore(self, data: str | os.PathLike[str]) -> State | None:
        if not self._resume or not (self.folder / outputs.CHECKPOINTS).exists():
            return None
        checkpoints = Checkpoints(self.folder / outputs.CHECKPOINTS)
        if checkpoints.latest is None:
            return None
        one = Gaussians(*(np.zeros((1, *shape), np.float32) for shape in ((3,), (4,), (3,), (), (1, 3))))  # type: ignore[arg-type]
        like = jax.eval_shape(lambda: steps.init(self.config, one, 1))
        tree, notes = checkpoints.restore({"state": like, "history": self._history})
        if notes["data"] != self._fingerprint:
            raise ValueError(f"{data}: these are not the photos and poses that the run in {self.folder} started with")
        self._history, self.saved = jax.tree.map(np.array, tree["history"]), checkpoints.latest
        self._started -= notes["seconds"]
        return jax.tree.map(jax.numpy.array, tree["state"])

    def _poses(self, refined: poses.Poses) -> dict[str, Any]:
        return {
            view.name: self.frame.leave_pose(poses.corrected(view.camera, correction).viewmat).tolist()
            for view, correction in zip(self.training.views, refined.corrections, strict=True)
        }


def options_for(folder: Path, resume: bool, overwrite: bool, given: dict[str, Any]) -> Options:
    """The options of a run in `folder`. Raises if it would disturb another."""
    if resume and overwrite:
        raise ValueError("give --resume or --overwrite, not both")
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder}: the output must be a folder, but this is a file")
    outputs.check_owned(folder)
    stored, found = outputs.read_options(folder) if resume else None, outputs.existing(folder)
    if stored is None:
        if found and not overwrite:
            raise FileExistsError(
                f"{folder}: it already holds {found[0]} of a run: --resume continues it, and --overwrite starts over"
            )
        if resume and not given:
            # A run that was killed while it loaded has recorded nothing, and the defaults may be another job.
            raise FileNotFoundError(f"{folder}: it holds no run to resume: repeat the first command, with its options")
        return Options(**given)
    results = [name for name in found if name not in (outputs.RECORD, outputs.CHECKPOINTS)]
    if results and not any(path.name.isdigit() for path in folder.glob(f"{outputs.CHECKPOINTS}/*")):
        raise FileExistsError(
            f"{folder}: it holds {results[0]} of a finished run, but no checkpoint to resume: --overwrite starts over"
        )
    wanted = dataclasses.replace(stored, **given)
    for name in given:
        if (old := getattr(stored, name)) != (new := getattr(wanted, name)):
            option = f"--{name.replace('_', '-')}"
            before = f"without {option}" if old is None else f"with {option} {old}"
            raise ValueError(f"{folder}: the run was started {before}, so it cannot resume with {new}")
    return stored


def _without_broken(gaussians: Gaussians, path: Path) -> Gaussians:
    drawable = is_drawable(gaussians)
    if broken := np.count_nonzero(~drawable):
        message = f"{path}: left out {broken} of {len(drawable)} Gaussians that are not finite or have no rotation"
        warnings.warn(message, scenes.FormatWarning, stacklevel=3)
    return gaussians[drawable]


def _count(state: State) -> int:
    return int(np.count_nonzero(jax.device_get(state.model.alive)))


def _fingerprint(dataset: Dataset) -> int:
    """Tells one data set from another, wherever it lies. Pixels are left out: decoders round differently."""
    names = [(view.name, view.photo.shape, view.name in dataset.test_names) for view in dataset.views]
    cameras = np.array([[*view.camera.viewmat.ravel(), *view.camera.K.ravel()] for view in dataset.views])
    return zlib.crc32(repr(names).encode() + (cameras.round(6) + 0.0).tobytes() + dataset.points.tobytes())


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

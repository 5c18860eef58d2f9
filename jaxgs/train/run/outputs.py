"""A run's folder: which files are the run's, its record of options, and who may write there."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxgs._common import extras
from jaxgs.io import cameras
from jaxgs.io.files import FormatWarning, prefixed, replacing, unused
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import origins
from jaxgs.train.run import migration
from jaxgs.train.run.checkpoints import Checkpoints
from jaxgs.train.run.checkpoints.folder import check_discardable
from jaxgs.train.run.records import Record
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.terms.interface import Term

RECORD = "run.json"
CHECKPOINTS = "checkpoints"
RENDERS = "renders"
LOCK = ".jaxgs.lock"
SCENE = "scene.ply"
ORIGIN = "scene.origin.json"
METRICS = "metrics.json"
PLOT = "loss.png"
POSES = "poses.json"
PARAMETERS = "parameters.npz"
LOGS = "tensorboard"
EARLIER = "earlier-results"
_RESULTS = (SCENE, ORIGIN, METRICS, PLOT, POSES, PARAMETERS)
_ALL = (CHECKPOINTS, RENDERS, *_RESULTS, RECORD)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other runs out of the folder. The system frees the lock when a process ends, however it ends."""
    filelock = extras.require("filelock")
    try:
        held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(f"{folder}: another run is using this folder: stop it, or choose another") from None
    with held:
        yield


def existing(folder: Path) -> list[str]:
    """What a run would write over."""
    return [name for name in _ALL if (folder / name).exists()]


def holds_run(folder: Path) -> bool:
    """Whether the folder has a `run.json` that jaxgs wrote, in any format version."""
    return isinstance(_format_version(folder), int)


def _format_version(folder: Path) -> int | None:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return record["format_version"] if {"steps", "strategy"} <= set(record["options"]) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def check_owned(folder: Path) -> None:
    """Raises if a run would write over something that no run wrote."""
    if (found := existing(folder)) and not holds_run(folder):
        if RECORD in found and Checkpoints(folder / CHECKPOINTS).latest is not None:
            read_record(folder)  # a run whose record was edited: this says what is wrong with it
        raise FileExistsError(
            f"{folder}: it holds {found[0]} but no {RECORD} of a jaxgs run: move that away, or choose another folder"
        )


def check_clearable(folder: Path, has_origin: bool) -> None:
    """Raises if a new run would harm the user's files: in a checkpoint, beside its scene, or sharing its origin."""
    check_discardable(folder / CHECKPOINTS)
    if (has_origin or (folder / ORIGIN).exists()) and (others := origins.sharers(folder / SCENE)):
        raise FileExistsError(f"{others[0]}: a new run would change its {ORIGIN}: move it away, with that file if any")
    _check_replaceable(folder, [cameras_file(folder), *([folder / ORIGIN] if has_origin else [])])


def _check_replaceable(folder: Path, results: Sequence[Path]) -> None:
    """Raises if a new run needs the place of a file that is not the old run's.

    It needs those of its `results`. It also needs those of the scene's sidecars, which would move the new scene, or
    give it the wrong cameras.
    """
    written = ledger(folder)
    needed = [*results, folder / ORIGIN, cameras_file(folder)]
    unlisted = _unlisted(folder, needed)
    for path in needed:
        is_edited_result = path in results and holds_run(folder) and written.knows(path)
        if not is_edited_result and path not in unlisted:
            Ledger(folder, "train", advice="choose another folder").check(path)


def check_inputs_survive(folder: Path, photos: Iterable[Path], init: str | Path | None = None) -> None:
    """Raises if `clear` would remove one of the photos or the file to start from, or a link on the way to it."""
    removed = {folder.resolve() / name for name in existing(folder)}
    for photo in (*photos, *map(Path, filter(None, [init]))) if removed else ():
        written = Path(os.path.abspath(photo))
        places = {part.parent.resolve() / part.name for part in (written, *written.parents)}
        if hit := removed & {*places, photo.resolve(), *photo.resolve().parents}:
            what = "file" if str(photo) == str(Path(init or "")) else "photo"
            raise ValueError(f"{photo}: starting over would delete this {what} with {min(hit)}: choose another folder")


def ledger(folder: Path) -> Ledger:
    """The results that runs have written there."""
    return Ledger(folder, "train", advice="remove it, and then give `resume=True`")


def cameras_file(folder: Path) -> Path:
    """Where a run's cameras go. A `cameras.json` that is not as a run wrote it stays, and the scene gets its own."""
    shared = folder / cameras.SHARED
    own = folder / cameras.own_file(folder / SCENE).name
    return own if own.exists() or (shared.exists() and not ledger(folder).owns(shared)) else shared


def check_results(folder: Path, results: Sequence[Path]) -> None:
    """Raises if a resumed run, which will write `results`, would replace a file that is not its own as it left it."""
    unlisted = set(_unlisted(folder, results))
    ledger(folder).check(*(path for path in results if path not in unlisted))


def prepare_to_write(folder: Path, results: Sequence[Path]) -> None:
    """Gets ready to write `results`. Those that the ledger lacks may have been edited, so they are moved aside."""
    check_results(folder, results)
    _move_aside(folder, _unlisted(folder, results))


def _move_aside(folder: Path, paths: Sequence[Path]) -> None:
    if not paths:
        return
    aside = unused(folder / EARLIER)
    for path in paths:
        (aside / path.parent.relative_to(folder)).mkdir(parents=True, exist_ok=True)
        shutil.move(path, aside / path.relative_to(folder))
    warnings.warn(f"{folder}: moved the results of the earlier release to {aside}", FormatWarning, stacklevel=4)


def _unlisted(folder: Path, paths: Sequence[Path]) -> list[Path]:
    """Those of the paths that an older run may have written without listing them in the ledger."""
    candidates = migration.unlisted_results(folder, _format_version(folder))
    return [path for path in paths if path in candidates and path.is_file() and not ledger(folder).knows(path)]


def clear(folder: Path, results: Sequence[Path] = ()) -> None:
    """Removes a run's files. Those that were edited since go only if they are among the next run's `results`.

    Other files stay, and if one is in the way this raises before anything changes. The record goes last, so that
    what a kill leaves is still a run's.
    """
    check_owned(folder)
    _check_replaceable(folder, results)
    # Not every run writes these two, so without the ledger's word they may be the user's.
    _move_aside(folder, _unlisted(folder, [folder / ORIGIN, folder / POSES]))
    named = [folder / name for name in (*_RESULTS, cameras.SHARED, cameras.own_file(folder / SCENE).name)]
    unchanged = filter(ledger(folder).owns, (*named, *folder.glob(f"{RENDERS}/*")))
    for path in {*unchanged, *_unlisted(folder, named), *results}:
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # it is missing, or holds other files
        (folder / RENDERS).rmdir()
    Checkpoints(folder / CHECKPOINTS).discard()
    (folder / RECORD).unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RECORD, record.to_json())


def read_record(folder: Path) -> Record | None:
    """How the run in `folder` was started, if there is one."""
    file = folder / RECORD
    if not file.exists():
        return None
    try:
        return Record.from_json(json.loads(file.read_bytes()))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file}: cannot read the run's options: {error}") from None


def record_for(
    folder: Path,
    resume: bool,
    overwrite: bool,
    given: Mapping[str, Any],
    strategy: Strategy | None = None,
    terms: Sequence[Term] = (),
) -> Record:
    """The record of a run in `folder` with the `given` options. Raises if it would disturb another run."""
    if resume and overwrite:
        raise ValueError("give `resume=True` or `overwrite=True`, not both")
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder}: the output must be a folder, but this is a file")
    check_owned(folder)
    stored = read_record(folder) if resume else None
    found = existing(folder)
    if stored is None:
        if found and not overwrite:
            raise FileExistsError(
                f"{folder}: it already holds {found[0]} of a run: "
                "`resume=True` continues it, and `overwrite=True` starts over"
            )
        if resume and not given:
            # A run that was killed while it loaded has recorded nothing, and the defaults may be another job.
            raise FileNotFoundError(f"{folder}: it holds no run to resume: give the options that it started with")
        return Record.of(given, strategy, terms)
    results = [name for name in found if name in (SCENE, METRICS)]
    if results and Checkpoints(folder / CHECKPOINTS).latest is None:
        raise FileExistsError(
            f"{folder}: it holds {results[0]} of a finished run, but no checkpoint to resume: "
            "`overwrite=True` starts over"
        )
    with prefixed(folder):
        return stored.resumed(given, strategy, terms)

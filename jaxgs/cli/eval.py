"""`jaxgs eval`."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro

from jaxgs.cli import flags, inputs
from jaxgs.cli.options import SpzAxes, parse_color
from jaxgs.cli.scenes import check_not_input, drawn_as, levelling, scene_file
from jaxgs.io import Dataset, FormatWarning, NamedCamera, cameras, datasets
from jaxgs.io.files import replacing
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.io.scenes.origins import origin_file, read_origin
from jaxgs.train import Frame, Options, evaluate, summarize
from jaxgs.train.run import figures, migration, outputs, perceptual
from jaxgs.train.run.records import Record

_SCORES = "scores.json"
_TURNED = 2  # degrees; refining poses turns most cameras by less
_FAR = 50  # viewing distances from the cameras to most of a scene; so far off, it is in other coordinates


@flags.rewording()
def eval(
    scene: Path,
    data: Path,
    /,
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"], metavar="PATH", help_behavior_hint="")] = None,
    downscale: Annotated[float | None, tyro.conf.arg(metavar="K", help_behavior_hint="")] = None,
    test_every: Annotated[int | None, tyro.conf.arg(metavar="N", help_behavior_hint="")] = None,
    background: Annotated[str | None, tyro.conf.arg(metavar="COLOUR", help_behavior_hint="")] = None,
    antialias: bool = False,
    renders: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER", help_behavior_hint="")] = None,
    spz_axes: SpzAxes = None,
    overwrite: bool = False,
    max_size: Annotated[int | None, tyro.conf.arg(metavar="N", help_behavior_hint="")] = None,
    correct_colors: bool = False,
    ignore_masks: bool = False,
    undistort: bool = False,
    invert_masks: bool = False,
    remove_background: bool = False,
    lpips: bool = False,
) -> None:
    """Score a scene on the held-out photos of a data set, and print PSNR and SSIM as JSON.

    With a run.json beside the scene, the options that `train` has too default to that run's.

    Args:
        scene: A run's folder, or a scene in any format, in the data's coordinates.
        data: A COLMAP project, or a transforms.json or its folder.
        output: A .json file for the scores, or a folder for scores.json and each render beside its photo.
        downscale: Divide the photos' sides by this (default: 1).
        test_every: Score photos 0, N, 2N, ... in name order; 1 for all (default: the data's own split, or 8).
        background: A colour's name or hex code (default: black).
        antialias: For a scene that was trained with antialiasing, if its file does not say so.
        renders: A folder for the renders alone.
        spz_axes: The axes of an SPZ file.
        overwrite: Replace outputs that this command did not write; never a file of the data.
        max_size: Shrink photos whose longer side has more pixels.
        correct_colors: Also score each render with its colours fitted to its photo, as after a run with --exposure.
        ignore_masks: Read none of the data's masks.
        undistort: Cut the photos of wide fisheyes down to a pinhole's, for a scene that was trained so.
        invert_masks: Ignore the masks' white pixels, and not their black ones.
        remove_background: Score what the masks hide as empty space, and do not ignore it.
        lpips: Also score LPIPS, with VGG. It needs the extra lpips.
    """
    if test_every is not None and test_every < 1:
        raise ValueError(f"--test-every must be at least 1, which scores every photo, got {test_every}")
    if overwrite and renders is None and output is None:
        raise ValueError("--overwrite is for the files that eval writes, so it needs --renders or -o")
    scores_file = output
    if output and output.suffix.lower() != ".json":
        scores_file = output / _SCORES
        renders = renders or output
    scene = scene_file(scene)
    run = _run_beside(scene)
    usual = run.options if run else Options()
    record = scene.parent / outputs.RECORD
    given = {
        "downscale": downscale,
        "test_every": test_every,
        "background": background,
        "max_size": max_size,
        "ignore_masks": ignore_masks or None,
        "undistort": undistort or None,
        "invert_masks": invert_masks or None,
        "remove_background": remove_background or None,
    }
    if ignore_masks:  # and so what the run made of them
        given |= {"invert_masks": invert_masks, "remove_background": remove_background}
    for name in (name for name, value in given.items() if value is None):
        if (value := getattr(usual, name)) and value != getattr(Options, name):
            warnings.warn(f"{record}: using the run's `{name}={value}`", FormatWarning, stacklevel=2)
    color = usual.background if background is None else parse_color(background)
    metrics = {}
    if lpips:
        perceptual.load("vgg")
        metrics["lpips"] = perceptual.lpips
    gaussians, origin, up = load_with_settings(scene, spz_axes=spz_axes)
    # Another program may have dropped the mark from the file of a run with antialiasing.
    gaussians = drawn_as(scene, gaussians, antialias or (usual.antialias and gaussians.primitive == "gaussian"))
    reading = (run or Record(usual)).reading._replace(
        depth=False, depth_unit=None, depth_measure=None, primitive=gaussians.primitive
    )
    chosen: dict[str, Any] = {name: given[name] for name in reading._fields if given.get(name) is not None}
    chosen["masks"] = not ignore_masks and (invert_masks or remove_background or reading.masks)
    chosen["undistort"] = undistort or reading.undistort or usual.primitive == "surfel"
    dataset = datasets.read(data, reading._replace(**chosen))
    origin = origin + read_origin(scene)
    if (turn := levelling(scene, up, [NamedCamera(view.name, view.camera) for view in dataset.views])) is None:
        _note_turned(scene, dataset)
    else:
        gaussians = gaussians.transform(turn.T.astype(np.float32))
        origin = turn.T @ origin
    frame = Frame.of(dataset)
    views = frame.enter(dataset).split(test_every or usual.test_every or None)[1].views
    trained = {view.name for view in dataset.split(usual.test_every)[0].views} if run else set()
    if seen := sum(view.name in trained for view in views):
        message = f"{record}: by this run's split, {seen} of the {len(views)} scored photos were trained on"
        warnings.warn(message, FormatWarning, stacklevel=2)
    centred = frame.shifted(origin).enter_scene(gaussians)
    if gaussians.count and (distance := np.nanmedian(np.linalg.norm(centred.means, axis=1))) > _FAR:
        message = (
            f"it lies {distance:,.0f} viewing distances from the cameras: does it lack its {origin_file(scene).name}?"
        )
        warnings.warn(f"{scene}: {message}", FormatWarning, stacklevel=2)
    pictures = list(figures.picture_paths(renders, (view.name for view in views))) if renders else []
    written = [*pictures, *filter(None, [scores_file])]
    ledgers = {folder: Ledger(folder, "eval", overwrite) for folder in {path.parent for path in written}}
    check_not_input(written, scene, record, origin_file(scene), cameras.find(scene))
    inputs.check_not_data(written, data, dataset, ledgers)
    for path in written:
        ledgers[path.parent].check(path)
    correct_colors = correct_colors or usual.exposure is not None
    scores = evaluate(centred, views, background=color, correct_colors=correct_colors, metrics=metrics)
    with ledgers[renders].guarding() if renders and pictures else contextlib.nullcontext():
        summary = summarize(figures.with_pictures(scores, pictures) if pictures else scores)
    text = json.dumps({"gaussians": gaussians.count, **summary}, indent=2)
    print(text)
    if scores_file:
        scores_file.parent.mkdir(parents=True, exist_ok=True)
        with ledgers[scores_file.parent].guarding(), replacing(scores_file) as file:
            file.write(text.encode() + b"\n")


def _run_beside(scene: Path) -> Record | None:
    """The record of the run in the scene's folder. Tells if it is unreadable, or if the scene is not all of the run."""
    file = scene.parent / outputs.RECORD
    run = outputs.read_record(scene.parent) if outputs.holds_run(scene.parent) else None
    if not run and file.exists():
        message = f"{file}: it is damaged or another program's, so no options are taken from it"
        warnings.warn(message, FormatWarning, stacklevel=3)
    terms = (run.terms if run else None) or {}
    if names := [name for name, settings in terms.items() if settings.get("changes_picture")]:
        message = f"{file}: these scores are without the run's terms {names}, which those in {outputs.METRICS} include"
        warnings.warn(message, FormatWarning, stacklevel=3)
    parameters = scene.parent / outputs.PARAMETERS
    if run and run.terms is None and (names := migration.unrecorded_terms(parameters, run.options.exposure)):
        message = f"{parameters}: these scores are without the run's terms {names}, which may have changed its pictures"
        warnings.warn(message, FormatWarning, stacklevel=3)
    return run


def _note_turned(scene: Path, dataset: Dataset) -> None:
    """Tells if the cameras beside the scene show that it is no longer in the data's coordinates."""
    if (file := cameras.find(scene)) is None or cameras.is_another_format(file):
        return
    posed = {view.name: np.asarray(view.camera.viewmat)[:3, :3] for view in dataset.views}
    known = (view for view in cameras.load_cameras(file) if view.name in posed)
    cosines = [(np.vdot(posed[name], np.asarray(camera.viewmat)[:3, :3]) - 1) / 2 for name, camera, _ in known]
    cosine = float(np.median(cosines)) if cosines else 1.0
    if (degrees := np.degrees(np.arccos(np.clip(cosine, -1, 1)))) > _TURNED:
        message = f"{file}: its cameras are turned by {degrees:.0f} degrees from the data's: was the scene turned?"
        warnings.warn(message, FormatWarning, stacklevel=3)

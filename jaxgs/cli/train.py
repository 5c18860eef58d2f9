"""`jaxgs train`."""

import contextlib
import dataclasses
import functools
import shlex
import time
import warnings
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

import jax
import tyro

from jaxgs._common import checks, extras
from jaxgs.cli import flags
from jaxgs.cli.options import Count, Output, parse_color
from jaxgs.cli.progress import Bar
from jaxgs.cli.scenes import scene_file
from jaxgs.io.captures.capture import DepthMeasure
from jaxgs.scene.gaussians import Primitive
from jaxgs.train import Options, Progress, Run, loop
from jaxgs.train.run import hosts, outputs, perceptual
from jaxgs.train.run.interrupts import Stopped
from jaxgs.train.run.options import DepthSource, Exposure, StrategyName
from jaxgs.viewer import Viewer

_VIEW_SECONDS = 2.0  # between the states that the viewer is given; drawing them takes time from training
_LOG_EVERY = 10  # steps


# An option that is left out takes its value from the run that is resumed, so its default here is None.
@flags.rewording()
def train(
    data: Path,
    /,
    output: Output,
    steps: Count = None,
    downscale: Annotated[float | None, tyro.conf.arg(metavar="K", help_behavior_hint="")] = None,
    test_every: Count = None,
    max_gaussians: Count = None,
    strategy: Annotated[
        StrategyName | None, tyro.conf.arg(metavar="{absgrad,classic,mcmc}", help_behavior_hint="")
    ] = None,
    sh_degree: Count = None,
    refine_poses: bool = False,
    background: Annotated[str | None, tyro.conf.arg(metavar="COLOUR", help_behavior_hint="")] = None,
    seed: Count = None,
    batch: Count = None,
    checkpoint_every: Count = None,
    resume: bool = False,
    overwrite: bool = False,
    view: bool = False,
    host: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS", help_behavior_hint="")] = None,
    port: Count = None,
    devices: Annotated[Literal["all"] | int | None, tyro.conf.arg(metavar="{all,N}", help_behavior_hint="")] = None,
    distributed: bool = False,
    coordinator: Annotated[str | None, tyro.conf.arg(metavar="HOST:PORT", help_behavior_hint="")] = None,
    processes: Count = None,
    process_id: Count = None,
    max_size: Count = None,
    exposure: Annotated[Exposure | None, tyro.conf.arg(metavar="{gain,grid}", help_behavior_hint="")] = None,
    depth: Annotated[
        DepthSource | None, tyro.conf.arg(metavar="{metric,relative,inverse,points}", help_behavior_hint="")
    ] = None,
    antialias: bool = False,
    ignore_masks: bool = False,
    init: Annotated[Path | None, tyro.conf.arg(metavar="PATH", help_behavior_hint="")] = None,
    score_every: Count = None,
    tensorboard: bool = False,
    primitive: Annotated[
        Primitive | None, tyro.conf.arg(metavar="{gaussian,surfel,ray_gaussian}", help_behavior_hint="")
    ] = None,
    undistort: bool = False,
    invert_masks: bool = False,
    remove_background: bool = False,
    depth_unit: Annotated[float | None, tyro.conf.arg(metavar="LENGTH", help_behavior_hint="")] = None,
    ssim_weight: Annotated[float | None, tyro.conf.arg(metavar="SHARE", help_behavior_hint="")] = None,
    lpips: bool = False,
    coarse: Annotated[float | None, tyro.conf.arg(metavar="SHARE", help_behavior_hint="")] = None,
    depth_measure: Annotated[DepthMeasure | None, tyro.conf.arg(metavar="{z,range}", help_behavior_hint="")] = None,
) -> int:
    """Train a scene on photos.

    Args:
        data: A COLMAP project, a transforms.json or its folder, a plain folder of photos, a zip of any of these,
            or a video.
        output: The folder for scene.ply, metrics.json, renders and checkpoints.
        steps: Gradient steps (default: 1000 to 30000, by the number and size of the photos).
            Every schedule scales with it.
        downscale: Divide the photos' sides by this (default: 1).
        test_every: Hold out photos 0, N, 2N, ... in name order; 0 for none (default: the data's own split, or 8).
        max_gaussians: The most Gaussians at any time (default: 30 to 60 for each photo of each step).
        strategy: How Gaussians are added and removed (default: absgrad).
        sh_degree: The degree of the view-dependent colour (default: 3).
        refine_poses: Also correct the training cameras, and write them to poses.json.
        background: The colour behind the scene, as a name or hex code (default: black).
        seed: For all random choices (default: 0).
        batch: Photos in each step (default: 1).
        checkpoint_every: Steps between checkpoints (default: a tenth of the run, at most 1000).
        resume: Continue from the last checkpoint, with the run's own options. More --steps extend a run.
        overwrite: Discard the run that the folder holds, and replace its results even if they have changed.
        view: Show the scene in the browser as it trains.
        host: The address that the viewer listens on (default: 127.0.0.1). Give 0.0.0.0 to let other machines in,
            if they have the printed secret.
        port: The viewer's port, or the next free one (default: 8080).
        devices: Split the Gaussians and each step's photos over this many of the machine's devices (default: 1).
        distributed: Join the other hosts of a cluster that JAX knows, and use all their devices.
        coordinator: Where process 0 listens, to join hosts by hand. It needs the next two options.
        processes: How many processes take part.
        process_id: Which of them this is, from 0.
        max_size: Shrink photos whose longer side has more pixels.
        exposure: Learn a colour correction for each photo: a gain for each channel, or a bilateral grid too.
        depth: Also fit depth maps, which are in the data's units, or up to scale and shift, or the inverse of that;
            or fit the depths of the data's points.
        antialias: Fade Gaussians that are smaller than a pixel, so that the scene suits other distances.
        ignore_masks: Read none of the data's masks.
        init: Start from this scene, run's folder or point cloud, in the data's coordinates.
        score_every: Steps between held-out scores; 0 for none (default: a fifth of the run).
        tensorboard: Log the loss and the scores to the folder `tensorboard` in the output.
        primitive: Train surfels, the flat discs of 2D Gaussian splatting; or ray Gaussians, which are exact through
            wide lenses, and see past 90 degrees from the axis of an OPENCV_FISHEYE or a simpler fisheye
            (default: gaussian).
        undistort: Cut the photos of wide fisheyes down to a pinhole's.
        invert_masks: Swap black and white in the masks, for masks in which white marks what to leave out.
        remove_background: Train masked pixels as empty space, so that the scene holds the object alone.
        depth_unit: The depth, in the units of the poses, that a 1 in a depth map stands for, such as 0.001.
        ssim_weight: The share of 1 - SSIM in the loss, whose rest is L1 (default: 0.2).
        lpips: Also score LPIPS, with VGG. It needs the extra lpips.
        coarse: The share of the run whose steps see only some rows and columns of large photos (default: 1).
        depth_measure: Whether the depth maps hold the depth along the camera's axis, or the distance from the camera
            (default: what the data says, or z).
    """
    arguments = locals()
    given = {field.name: arguments[field.name] for field in dataclasses.fields(Options)}
    given = {name: value for name, value in given.items() if value is not None and value is not False}
    if not view and (host is not None or port is not None):
        raise ValueError("--host and --port are the viewer's, so they need --view")
    joins = distributed or any(value is not None for value in (coordinator, processes, process_id))
    if joins and view:
        raise ValueError("--view works on one host only")
    if joins and devices not in (None, "all"):
        raise ValueError("several hosts use all their devices, so leave out --devices")
    host = "127.0.0.1" if host is None else host
    port = 8080 if port is None else port
    if checkpoint_every is not None:
        checks.static_int("--checkpoint-every", checkpoint_every, 1)
    if score_every is not None:
        checks.static_int("--score-every", score_every, 0)
    logs = extras.require("tensorboardX") if tensorboard else None
    if lpips:
        perceptual.load("vgg")
    if joins:  # before anything uses JAX, as `parse_color` does
        hosts.connect(coordinator, processes, process_id)
        if not hosts.leads():
            warnings.simplefilter("ignore")
    if background is not None:
        given["background"] = parse_color(background).tolist()
    if init is not None:
        given["init"] = scene_file(init)
    given["metrics"] = {"lpips": perceptual.lpips} if lpips else None
    chosen = _devices("all" if joins else devices)
    run = Run(
        data,
        output,
        resume=resume,
        overwrite=overwrite,
        devices=chosen,
        report=lambda text: _say(flags.reworded(text)),
        **given,
    )
    for held_out in run.held_out.views if lpips else ():
        perceptual.check_size(held_out.camera.width, held_out.camera.height)
    camera = run.training.views[0].camera
    _say(
        f"Training on {len(run.training.views)} photos ({camera.width} by {camera.height}) with "
        f"{len(run.held_out.views)} held out, and up to {run.config.strategy.budget:,} Gaussians"
        + (f" on {len(chosen)} devices" if chosen else " on one device" if devices or joins else "")
    )
    if resume:
        _say(f"Resuming from step {run.saved}" if run.saved else "There is no checkpoint yet, so this starts at step 0")

    with _viewer(run, host, port) if view else contextlib.nullcontext() as viewer:
        try:
            _train_with_progress(run, checkpoint_every, score_every, viewer, logs)
        except Stopped:
            _say(f"Stopped. --resume continues from step {run.saved or 0}.")
            return 130
        metrics = run.finish()
        opening = f"jaxgs view {shlex.quote(str(output))}"
        if viewer:
            viewer.finish(f"Training has ended. To open the result: {opening}")
    if metrics["views"]:
        more = f", {metrics['lpips']:.4f} LPIPS" if lpips else ""
        _say(f"Held out: {metrics['psnr']:.2f} dB PSNR, {metrics['ssim']:.4f} SSIM{more}")
    if "corrected_psnr" in metrics:
        _say(f"With colours corrected: {metrics['corrected_psnr']:.2f} dB PSNR, {metrics['corrected_ssim']:.4f} SSIM")
    _say(f"Wrote {metrics['gaussians']:,} Gaussians to {output / outputs.SCENE} after {metrics['seconds']:.0f} s")
    _say(f"To look at it: {opening}")
    return 0


def _devices(wanted: str | int | None) -> list[jax.Device] | None:
    """None stands for the default device, which needs no mesh."""
    found = jax.devices()
    count = len(found) if wanted == "all" else checks.static_int("--devices", 1 if wanted is None else wanted, 1)
    if count > len(found):
        hint = f": JAX_NUM_CPU_DEVICES={count} simulates that many" * (found[0].platform == "cpu")
        raise ValueError(f"--devices is {count}, but JAX finds {len(found)} ({found[0].device_kind}){hint}")
    return found[:count] if count > 1 else None


def _say(sentence: str) -> None:
    if hosts.leads():
        print(sentence, flush=True)


def _viewer(run: Run, host: str, port: int) -> Viewer:
    model = run.state.model
    viewer = Viewer(
        model.gaussians,
        active=model.alive,
        up=run.up,
        host=host,
        port=port,
        background=run.config.background,
        name=run.folder.resolve().name,
        cameras=[view for view in run.cameras if view.camera.model != "ortho"],
        to_file=run.frame.shifted(run.frame.offset()).leave_scene,
        origin=run.frame.offset(),
    )
    viewer.update(model.gaussians, active=model.alive, status="Compiling", progress=(run.saved or 0, run.config.steps))
    _say(f"Open {viewer.url} to watch.")
    if host in ("0.0.0.0", "::"):
        _say("On another machine, put this machine's name or address before the port.")
    return viewer


def _train_with_progress(
    run: Run, checkpoint_every: int | None, score_every: int | None, viewer: Viewer | None, logs: ModuleType | None
) -> None:
    total = run.config.steps
    shown = -_VIEW_SECONDS
    bar = Bar("Training", total, unit="step", done=run.saved or 0, hidden=not hosts.leads())

    def watch(progress: Progress) -> None:
        nonlocal shown
        status = f"loss {progress.loss:.4f}, {progress.gaussians:,} Gaussians"
        if run.scores:
            status += f", held out {run.scores[-1]['psnr']:.2f} dB"
        if logs and hosts.leads():
            _log(writer(), run, progress)
        bar.advance(status)
        if viewer and (time.monotonic() - shown > _VIEW_SECONDS or progress.step == total):
            model = progress.state.model
            shown = time.monotonic()
            viewer.update(model.gaussians, active=model.alive, status=status, progress=(progress.step, total))

    with bar, contextlib.ExitStack() as stack:
        # It is opened once the folder is this run's. What an earlier sitting logged after its checkpoint is hidden.
        place = {"logdir": str(run.folder.absolute() / outputs.LOGS), "purge_step": (run.saved or 0) + 1}
        writer = functools.cache(lambda: logs and stack.enter_context(logs.SummaryWriter(**place)))
        every = max(1, total // 5) if score_every is None else score_every
        run.train(checkpoint_every=checkpoint_every, watch=watch, lag=loop.LAG, score_every=every)


def _log(writer: Any, run: Run, progress: Progress) -> None:
    scalars = (
        {"train/loss": progress.loss, "train/gaussians": progress.gaussians} if progress.step % _LOG_EVERY == 0 else {}
    )
    if run.scores and run.scores[-1]["step"] == progress.step:
        scalars |= {f"held_out/{name}": value for name, value in run.scores[-1].items() if name != "step"}
    for name, value in scalars.items():
        writer.add_scalar(name, value, progress.step)

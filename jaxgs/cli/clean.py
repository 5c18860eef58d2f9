"""`jaxgs clean`."""

import dataclasses
from typing import Annotated

import numpy as np
import tyro

from jaxgs import editing
from jaxgs._common import checks
from jaxgs.cli import belonging, scenes
from jaxgs.cli.options import Box, Count, File, SceneOutput, ScenePath, SpzAxes, UpText, parse_up
from jaxgs.io.cameras import own_file
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import formats
from jaxgs.scene import Gaussians, harmonics, upright


def clean(
    scene: ScenePath,
    /,
    output: SceneOutput,
    crop: Box = None,
    keep_floaters: bool = False,
    keep: Annotated[float | None, tyro.conf.arg(metavar="SHARE", help_behavior_hint="")] = None,
    sh_degree: Count = None,
    level: bool = False,
    up: UpText = None,
    cameras: File = None,
    ignore_cameras: bool = False,
    spz_axes: SpzAxes = None,
    overwrite: bool = False,
    no_refit: bool = False,
) -> None:
    """Remove a scene's floaters and what its cameras do not see; crop, shrink and level it if asked.

    Args:
        crop: Keep what lies between these two corners, in the coordinates of the scene's file.
        keep_floaters: Leave small clumps that touch nothing, and what hangs right at a camera.
        keep: Prune to this share, such as 0.5, by contribution to the cameras' pictures (default: all that show).
        sh_degree: Lower the degree of the view-dependent colour to this.
        level: Turn the scene so that up is -y, as other viewers assume. Its cameras turn with it.
        up: The direction that points up (default: the file's, the cameras', or a guess).
        cameras: The scene's cameras.json (default: the one beside it).
        ignore_cameras: Go without cameras, and so without pruning.
        spz_axes: The axes of the scene if it is an SPZ file.
        overwrite: Replace the output even if this command did not write it, or it has changed since.
        no_refit: After --keep, do not train the rest on pictures of the whole scene. It is faster, and worse.
    """
    loss = formats.for_writing(output).rounding
    vertical = parse_up(up)
    if keep is not None and not 0 < keep <= 1:
        raise ValueError(f"--keep must be above 0 and at most 1, got {keep}")
    if no_refit and keep is None:
        raise ValueError("--no-refit has no effect without --keep")
    ledger = Ledger(output.parent, "clean", overwrite)
    scenes.check_writable(output, ledger, scene, cameras)
    if cameras is None or level or cameras.resolve() != own_file(output).resolve():  # it would be written anew
        scenes.check_not_input([own_file(output)], cameras)
        ledger.check_unnamed(own_file(output))
    opened = scenes.open_scene(scene, spz_axes, cameras, ignore_cameras)
    scenes.check_format(output, opened)
    gaussians = opened.gaussians
    degree = harmonics.degree_of(gaussians.sh.shape[1])
    if sh_degree is not None:
        checks.static_int("--sh-degree", sh_degree, 0, degree)
    if keep is not None and not opened.views:
        raise ValueError(f"{scene}: --keep needs the scene's cameras: give their cameras.json with --cameras")

    def reported(step: str, after: Gaussians) -> Gaussians:
        print(f"{step}: removed {gaussians.count - after.count:,} of {gaussians.count:,} Gaussians", flush=True)
        return after

    if crop is not None:
        gaussians = reported("Crop", editing.crop(gaussians, *(np.reshape(crop, (2, 3)) - opened.shift)))
    if opened.views and opened.cameras_file and not cameras:
        belonging.check_for_pruning(opened.file, gaussians, opened.views, opened.cameras_file)
    if not keep_floaters:
        gaussians = reported("Floaters", editing.remove_floaters(gaussians, opened.cameras))
    if opened.views:
        pruned = editing.prune(gaussians, opened.cameras, keep=keep, refit=not no_refit)
        gaussians = reported(f"Pruning over the {len(opened.views)} cameras of {opened.cameras_file}", pruned)
    else:
        print("Pruning: left out, as the scene has no cameras")
    if sh_degree is not None:
        gaussians = editing.lower_degree(gaussians, sh_degree, opened.cameras)
        removed = 3 * ((degree + 1) ** 2 - (sh_degree + 1) ** 2)
        print(f"Colour: removed {removed} numbers of each Gaussian, from SH degree {degree} to {sh_degree}")

    origin = opened.origin
    result = dataclasses.replace(
        opened, gaussians=gaussians, recorded_up=opened.recorded_up if up is None else vertical
    )
    if level:
        vertical = opened.up(vertical)
        result = _levelled(result, vertical)
        origin = upright.level_axes(vertical) @ origin
        print(f"Level: up was {np.degrees(np.arccos(np.clip(vertical @ upright.USUAL, -1, 1))):.1f} degrees from -y")
    scenes.write_scene(output, result, origin, ledger, None)
    print(f"Wrote {gaussians.count:,} Gaussians to {output} ({output.stat().st_size:,} bytes)")
    if loss:
        print(f"This format {loss}.")


def _levelled(scene: scenes.Scene, up: np.ndarray) -> scenes.Scene:
    """Its cameras turn with it, so they are no longer those of any file."""
    views = [view._replace(camera=editing.level_camera(view.camera, up)) for view in scene.views]
    gaussians = editing.level(scene.gaussians, up)
    return dataclasses.replace(scene, gaussians=gaussians, views=views, recorded_up=upright.USUAL, cameras_file=None)

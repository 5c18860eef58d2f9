"""`jaxgs convert`."""

from pathlib import Path
from typing import Annotated

import tyro

from jaxgs.cli import scenes
from jaxgs.cli.options import SpzAxes
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import origins
from jaxgs.io.scenes.api import rounding


def convert(
    source: Path,
    target: Annotated[Path | None, tyro.conf.arg(metavar="OUTPUT", help_behavior_hint="")] = None,
    /,
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"], metavar="PATH", help_behavior_hint="")] = None,
    spz_axes: SpzAxes = None,
    overwrite: bool = False,
    ignore_cameras: bool = False,
) -> None:
    """Convert a scene to another format, and say what that loses.

    Args:
        source: A run's folder, a .ply, .splat, .spz, .sog, .glb, .gltf or .csv file, or a SOG folder.
        target: The output, if it is not given with -o.
        output: A .ply, .compressed.ply, .splat, .spz, .sog, .glb or .gltf file.
        spz_axes: The axes of the source if it is an SPZ file, or else of the output.
        overwrite: Replace the output even if this command did not write it, or it has changed since.
        ignore_cameras: Do not take the source's cameras along.
    """
    if target and output:
        raise ValueError(f"give one output, not both {target} and {output}")
    if not (target := output or target):
        raise ValueError("give the file to write, such as -o scene.spz")
    loss = rounding(target)
    if spz_axes is not None and ".spz" not in (source.suffix.lower(), target.suffix.lower()):
        raise ValueError("--spz-axes needs an .spz file as the source or the output")
    ledger = Ledger(target.parent, "convert", overwrite)
    scenes.check_not_input([target], scenes.scene_file(source))
    ledger.check(target)
    scene = scenes.open_scene(source, spz_axes, ignore_cameras=ignore_cameras)
    origin = scene.shift + origins.read_origin(scene.file)
    scenes.write_scene(target, scene, origin, ledger, None if source.suffix.lower() == ".spz" else spz_axes)
    print(f"Read {scene.gaussians.count:,} Gaussians and wrote {target} ({target.stat().st_size:,} bytes)")
    print(f"This format {loss}." if loss else "This format keeps every value.")

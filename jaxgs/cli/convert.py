"""`jaxgs convert`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import tyro

from jaxgs._common import extras
from jaxgs.cli import scenes
from jaxgs.cli.options import SCENE_OUTPUT_HELP, ScenePath, SpzAxes, UpText, parse_up
from jaxgs.io.files import replacing
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import formats
from jaxgs.io.scenes.api import PLURALS, overridden
from jaxgs.scene.gaussians import Primitive
from jaxgs.viewer import standalone
from jaxgs.viewer.stage import Content, Stage

_OUTPUT = tyro.conf.arg(
    aliases=["-o"],
    metavar="PATH",
    help=f"{SCENE_OUTPUT_HELP} Or an .html file: a web page that shows the scene, and needs no network.",
    help_behavior_hint="",
)
_PRIMITIVE = tyro.conf.arg(metavar="{gaussian,surfel,ray_gaussian}", help_behavior_hint="")


def convert(
    source: ScenePath,
    target: Annotated[Path | None, tyro.conf.arg(metavar="OUTPUT", help_behavior_hint="")] = None,
    /,
    output: Annotated[Path | None, _OUTPUT] = None,
    spz_axes: SpzAxes = None,
    overwrite: bool = False,
    ignore_cameras: bool = False,
    up: UpText = None,
    plain: bool = False,
    primitive: Annotated[Primitive | None, _PRIMITIVE] = None,
) -> None:
    """Convert a scene to another format, and say what that loses.

    Args:
        target: The output, if it is not given with -o.
        spz_axes: The axes of the source if it is an SPZ file, or else of the output.
        overwrite: Replace the output even if this command did not write it, or it has changed since.
        ignore_cameras: Do not take the source's cameras along.
        up: The direction that points up, to record in the output (default: what the source records).
        plain: Write plain Gaussians, even if the scene needs antialiasing or has another primitive.
        primitive: What the scene was trained as, if its file does not say so. A scene from 3DGUT needs ray_gaussian.
    """
    if target and output:
        raise ValueError(f"give one output, not both {target} and {output}")
    if not (target := output or target):
        raise ValueError("give the file to write, such as -o scene.spz")
    if plain and primitive:
        raise ValueError("give --plain or --primitive, not both")
    given_up = parse_up(up)
    if is_page := target.suffix.lower() in (".html", ".htm"):
        extras.require("viser", "viewer")
    loss = standalone.LOSS if is_page else formats.for_writing(target).rounding
    if spz_axes is not None and ".spz" not in (source.suffix.lower(), target.suffix.lower()):
        raise ValueError("--spz-axes needs an .spz file as the source or the output")
    ledger = Ledger(target.parent, "convert", overwrite)
    scenes.check_not_input([target], scenes.scene_file(source))
    ledger.check(target)
    scene = scenes.open_scene(source, spz_axes, ignore_cameras=ignore_cameras)
    if primitive:
        _check_unrecorded(scene, primitive)
    if given_up is not None:
        scene = dataclasses.replace(scene, recorded_up=given_up)
    drawn = overridden(scene.gaussians, False, "gaussian") if plain else overridden(scene.gaussians, None, primitive)
    scene = dataclasses.replace(scene, gaussians=drawn)
    if is_page:
        _write_page(target, scene, ledger)
    else:
        scenes.write_scene(target, scene, scene.origin, ledger, None if source.suffix.lower() == ".spz" else spz_axes)
    print(f"Read {scene.gaussians.count:,} Gaussians and wrote {target} ({target.stat().st_size:,} bytes)")
    print(f"This format {loss}." if loss else "This format keeps every value.")


def _check_unrecorded(scene: scenes.Scene, primitive: Primitive) -> None:
    """Raises if `primitive` would overrule how the scene's file says that it is drawn."""
    recorded = scene.gaussians
    if primitive != recorded.primitive and (recorded.antialias or recorded.primitive != "gaussian"):
        fact = "needs antialiasing" if recorded.antialias else f"is made of {PLURALS[recorded.primitive]}"
        raise ValueError(
            f"{scene.file}: it records that the scene {fact}, and --primitive is for files that do not say. "
            "To drop that record, convert it with --plain"
        )


def _write_page(target: Path, scene: scenes.Scene, ledger: Ledger) -> None:
    """The page is for other people, so it goes by its own name, and holds neither photos nor paths."""
    content = Content(scene.gaussians, None)
    stage = Stage(content, name=target.stem, up=scene.up(), up_is_guess=not scene.knows_up, views=scene.views)
    with ledger.guarding(), replacing(target) as file:
        file.write(standalone.as_html(stage).encode())

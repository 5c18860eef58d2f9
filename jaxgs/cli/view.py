"""`jaxgs view`."""

from jaxgs._common import checks, extras
from jaxgs.cli import scenes
from jaxgs.cli.options import File, ScenePath, SpzAxes, UpText, parse_color, parse_up
from jaxgs.viewer import Viewer


def view(
    scene: ScenePath,
    /,
    up: UpText = None,
    host: str = "127.0.0.1",
    port: int = 8080,
    background: str = "black",
    antialias: bool = False,
    spz_axes: SpzAxes = None,
    cameras: File = None,
    ignore_cameras: bool = False,
) -> None:
    """Look at a scene in the browser, as jaxgs renders it.

    Args:
        up: The direction that points up (default: the file's, the cameras', or a guess).
        host: The address to listen on. Give 0.0.0.0 to let other machines in, if they have the printed secret.
        port: The port to listen on, or the next free one.
        background: A colour's name or hex code.
        antialias: For a scene that was trained with antialiasing, if its file does not say so.
        spz_axes: The axes of an SPZ file. Try RDF if it comes out upside down.
        cameras: The scene's cameras.json (default: the one beside it).
        ignore_cameras: Frame the scene from outside, though it has cameras.
    """
    color = parse_color(background)
    vertical = parse_up(up)
    extras.require("viser", "viewer")
    checks.static_int("port", port, 0, 65535)
    print(f"Loading {scene}", flush=True)
    opened = scenes.open_scene(scene, spz_axes, cameras, ignore_cameras, antialias)
    with Viewer(
        opened.gaussians,
        up=opened.up(vertical),
        up_is_guess=vertical is None and not opened.knows_up,
        host=host,
        port=port,
        background=color,
        name=scene.resolve().name,
        cameras=opened.views,
        origin=opened.origin,
    ) as viewer:
        print(f"Open {viewer.url} to see {opened.gaussians.count:,} Gaussians. Ctrl+C stops.", flush=True)
        if host in ("0.0.0.0", "::"):
            print("On another machine, put this machine's name or address before the port.", flush=True)
        viewer.wait()

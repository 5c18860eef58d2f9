"""`jaxgs render`."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tyro
from jax import Array

import jaxgs
from jaxgs._common import checks
from jaxgs.cli import progress, scenes
from jaxgs.cli.options import Count, File, Output, ScenePath, SpzAxes, UpText, parse_color, parse_up
from jaxgs.cli.sequences import Frames, is_video
from jaxgs.io import pictures
from jaxgs.io.camera_paths import MAX_RATE, MIN_RATE, NamedPath, load_named_path
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import origins
from jaxgs.scene import Camera, framing, viewpoints

MAX_SIDE = 8192
MAX_FRAMES = 100_000
_ORBIT_FRAMES = 200
_USUAL_SIZE = (960, 720)

Size = tuple[int, int]
Degrees = Annotated[float | None, tyro.conf.arg(metavar="DEGREES", help_behavior_hint="")]


def render(
    scene: ScenePath,
    /,
    output: Output = Path("render.png"),
    size: Annotated[Size | None, tyro.conf.arg(metavar="WIDTH HEIGHT", help_behavior_hint="")] = None,
    up: UpText = None,
    azimuth: Degrees = None,
    elevation: Degrees = None,
    zoom: Annotated[float | None, tyro.conf.arg(metavar="FACTOR", help_behavior_hint="")] = None,
    fov: Degrees = None,
    background: str = "black",
    antialias: bool = False,
    spz_axes: SpzAxes = None,
    overwrite: bool = False,
    path: Annotated[str | None, tyro.conf.arg(metavar="{cameras,orbit,FILE}", help_behavior_hint="")] = None,
    frames: Count = None,
    fps: Annotated[float | None, tyro.conf.arg(metavar="RATE", help_behavior_hint="")] = None,
    depth: File = None,
    cameras: File = None,
    ignore_cameras: bool = False,
) -> None:
    """Render a scene to a picture or a video: from where its photos were taken, or else from outside.

    Args:
        output: A .png, .jpg, .webp or .gif file. A path also goes to .mp4, .mov, .webm, or numbered files.
        size: Width and height in pixels (default: the photos' shape, or else 960 720).
        up: The direction that points up (default: the file's, the cameras', or a guess).
        azimuth: Degrees around the up axis, from the central photo if there are cameras (default: 0).
        elevation: Degrees above the horizon (default: the photos' own, or else 20).
        zoom: Above 1 moves closer (default: 1).
        fov: The vertical field of view in degrees (default: the photos' own, or else 40).
        background: A colour's name or hex code.
        antialias: For a scene that was trained with antialiasing, if its file does not say so.
        spz_axes: The axes of an SPZ file. Try RDF if it comes out upside down.
        overwrite: Replace the output even if this command did not write it, or it has changed since.
        path: Fly through the training views, circle the subject, or follow a nerfstudio camera path,
            a transforms.json or a cameras.json.
        frames: How many a built-in path has (default: 200 for an orbit, and by its length for a tour).
        fps: Frames a second (default: 25, or the camera path's own).
        depth: Also write depth: in colours as the output may be, or as floats to .npy. It is z, but the range
            for a panorama, and for ray Gaussians through a fisheye.
        cameras: The scene's cameras.json (default: the one beside it).
        ignore_cameras: Frame the scene from outside, though it has cameras.
    """
    for side in size or ():
        checks.static_int("--size", side, 1, MAX_SIDE)
    options = {"azimuth": azimuth, "elevation": elevation, "zoom": zoom, "fov": fov, "up": up}
    given = {name: value for name, value in (options | {"frames": frames, "fps": fps}).items() if value is not None}
    _check_use(path, given)
    color = parse_color(background)
    given_up = parse_up(up)
    followed = None if path in (None, "cameras", "orbit") else Path(path or "")
    if followed and not followed.is_file():
        raise FileNotFoundError(f"--path must be cameras, orbit or a file, got {path!r}")
    from_file = load_named_path(followed, size or _USUAL_SIZE) if followed else NamedPath([])
    opened = scenes.open_scene(scene, spz_axes, cameras, ignore_cameras or bool(followed and not cameras), antialias)
    if followed:
        flight = _followed(
            from_file, opened, size, is_for_video=any(is_video(file) for file in (output, depth) if file)
        )
    elif opened.views:
        flight = _among_photos(opened, opened.up(given_up), path, frames, size, given)
    elif path == "cameras":
        raise ValueError(f"{scene}: --path cameras needs the scene's cameras: give their cameras.json with --cameras")
    else:
        keywords = {"azimuth_degrees": azimuth, "elevation_degrees": elevation, "fov_y_degrees": fov, "zoom": zoom}
        view = {name: value for name, value in keywords.items() if value is not None}
        width, height = size or _USUAL_SIZE
        count = frames or _ORBIT_FRAMES if path else 1
        flight = framing.orbit(opened.gaussians, count, width=width, height=height, up=opened.up(given_up), **view)

    shape = (len(flight) if path else None), (flight[0].width, flight[0].height)
    targets = [Frames(file, *shape) for file in (output, depth) if file]
    if targets[0].takes_floats:
        raise ValueError(f"{output}: .npy is for --depth")
    if depth and {file.resolve() for file in targets[0].files} & {file.resolve() for file in targets[1].files}:
        raise ValueError(f"{depth}: --depth and --output need different names")
    ledgers = [Ledger(target.files[0].parent, "render", overwrite) for target in targets]
    photos = [view.photo for view in (*opened.views, *from_file.views)]
    for target, ledger in zip(targets, ledgers, strict=True):
        scenes.check_not_input(target.files, opened.file, opened.cameras_file, followed, *photos)
        ledger.check(*target.files)
    _draw(opened, flight, color, targets, ledgers, fps or from_file.frames_per_second or pictures.FRAMES_PER_SECOND)
    among = f", by the cameras in {opened.cameras_file}" if opened.views and not followed else ""
    print(f"Rendered {opened.gaussians.count:,} Gaussians to {output}{among}")


def _check_use(path: str | None, given: dict[str, Any]) -> None:
    """Raises for an option that is out of range, or that would have no effect."""
    placing = {"azimuth", "elevation", "zoom"}
    unused = {None: {"frames", "fps"}, "orbit": set(), "cameras": placing}.get(path, placing | {"fov", "up", "frames"})
    for name in sorted(unused & set(given)):
        raise ValueError(f"--{name} has no effect {f'with --path {path}' if path else 'without --path'}")
    checks.static_int("--frames", given.get("frames", 1), 1, MAX_FRAMES)
    if not MIN_RATE <= given.get("fps", 1) <= MAX_RATE:
        raise ValueError(f"--fps must be from {MIN_RATE} to {MAX_RATE}, got {given['fps']}")


def _among_photos(
    scene: scenes.Scene,
    up: np.ndarray,
    path: str | None,
    count: int | None,
    size: Size | None,
    given: dict[str, Any],
) -> list[Camera]:
    places = viewpoints.Viewpoints(scene.gaussians, scene.cameras, up)
    fov = given.get("fov")
    if size is None:
        photo = places.central()
        scale = max(_USUAL_SIZE) / max(photo.width, photo.height)
        size = 2 * math.ceil(photo.width * scale / 2 - 1e-6), 2 * math.ceil(photo.height * scale / 2 - 1e-6)
    if path == "cameras":
        return places.tour(count, size, fov)
    view = {"azimuth_degrees": given.get("azimuth", 0.0), "elevation_degrees": given.get("elevation")}
    view["zoom"] = given.get("zoom", 1.0)
    return places.orbit(count or _ORBIT_FRAMES, size, fov, **view) if path else [places.central(size, fov, **view)]


def _followed(path: NamedPath, scene: scenes.Scene, size: Size | None, is_for_video: bool) -> list[Camera]:
    """A file's cameras for this scene, all of one size."""
    cameras = _in_scene(path, scene)
    width, height = size or (cameras[0].width, cameras[0].height)
    if max(width, height) > MAX_SIDE or len(cameras) > MAX_FRAMES:
        raise ValueError(f"--path must have at most {MAX_FRAMES:,} frames, and at most {MAX_SIDE} pixels a side")
    if is_for_video and size is None:
        width, height = width + width % 2, height + height % 2
    distances = viewpoints.subject_distances(scene.gaussians, _spread(cameras, 100))
    if np.isnan(distances).all():
        raise ValueError(f"the cameras of --path do not see {scene.file}: are they in its coordinates?")
    near = framing.near_plane(np.nanmedian(distances))
    return [_resized(camera, width, height).replace(near=near, far=math.inf) for camera in cameras]


def _spread(cameras: list[Camera], most: int) -> list[Camera]:
    """At most that many of the cameras, at even steps."""
    return cameras[:: math.ceil(len(cameras) / most)]


def _in_scene(path: NamedPath, scene: scenes.Scene) -> list[Camera]:
    """The path's cameras in the coordinates of the scene's Gaussians, which may be levelled and have an origin."""
    cameras = [view.camera for view in path.views]
    if (turn := scenes.levelling(scene.file, scene.recorded_up, path.views)) is not None:
        back = np.eye(4)
        back[:3, :3] = turn.T
        cameras = [camera.replace(viewmat=camera.viewmat @ back) for camera in cameras]
    if scene.gaussians.primitive == "surfel":  # they take no distortion, and were trained on undistorted photos
        cameras = [camera.replace(distortion=None) if camera.model == "pinhole" else camera for camera in cameras]
    shift = scene.shift + origins.read_origin(scene.file) if path.is_in_data_coordinates else scene.shift
    return [scenes.shifted(camera, shift) for camera in cameras]


def _resized(camera: Camera, width: int, height: int) -> Camera:
    """With the same vertical field of view and the same middle. A panorama keeps its horizontal one too."""
    scale_y = height / camera.height
    scale_x = width / camera.width if camera.model == "equirect" else scale_y
    to_new_pixels = np.array([[scale_x, 0, (width - scale_x * camera.width) / 2], [0, scale_y, 0], [0, 0, 1]])
    return camera.replace(K=to_new_pixels @ camera.K, width=width, height=height)


def _draw(
    scene: scenes.Scene,
    flight: list[Camera],
    background: Array,
    targets: list[Frames],
    ledgers: list[Ledger],
    frames_per_second: float,
) -> None:
    """Writes colour to the first target, and depth to any second."""
    coloured = len(targets) > 1 and not targets[1].takes_floats
    if coloured:  # one range for the whole flight, so that a colour keeps its meaning
        sample = (jaxgs.render(scene.gaussians, camera) for camera in _spread(flight, 8))
        ranges = np.array([pictures.depth_range(drawn.depth, drawn.alpha) for drawn in sample])
        near, far = ranges[:, 0].min(), ranges[:, 1].max()
        print(f"Depth runs from yellow at {near:.4g} to violet at {far:.4g}")
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(target.writing(frames_per_second, ledger.guarding))
            for target, ledger in zip(targets, ledgers, strict=True)
        ]
        for camera in progress.over(flight, "Rendering", unit="frame"):
            drawn = jaxgs.render(scene.gaussians, camera, background=background)
            writers[0](np.asarray(drawn.image))
            for write in writers[1:]:
                write(
                    pictures.depth_colors(drawn.depth, drawn.alpha, near, far) if coloured else np.asarray(drawn.depth)
                )

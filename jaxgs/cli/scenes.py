"""A scene as the commands open and write it: with its origin, its cameras and its up direction."""

from __future__ import annotations

import dataclasses
import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

import jaxgs
from jaxgs.cli import belonging
from jaxgs.io import FormatWarning, NamedCamera, cameras
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import formats, origins, up_sidecar
from jaxgs.io.scenes.api import PLURALS, check_recordable, load_with_settings
from jaxgs.io.scenes.positions import NeedsOrigin
from jaxgs.scene import Camera, Gaussians, framing, ground, upright, viewpoints
from jaxgs.train.run import outputs

_ROUNDING = 1e-5  # more than float32 changes a rotation by


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    file: Path
    gaussians: Gaussians
    shift: np.ndarray  # what was subtracted from the file's positions, so that float32 holds them
    recorded_up: np.ndarray | None
    views: list[NamedCamera]  # in the coordinates of `gaussians`
    cameras_file: Path | None

    @property
    def cameras(self) -> list[Camera]:
        return [view.camera for view in self.views]

    @property
    def origin(self) -> np.ndarray:
        """What to add to the positions of `gaussians` to get the data's coordinates."""
        return self.shift + origins.read_origin(self.file)

    @property
    def knows_up(self) -> bool:
        """Whether its file or its cameras tell which way is up."""
        return self.recorded_up is not None or bool(self.views)

    def up(self, given: np.ndarray | None = None) -> np.ndarray:
        """The best that is known. A guess from the scene's shape comes with a note."""
        for known in (given, self.recorded_up):
            if known is not None:
                return known
        if self.views:
            return cameras.true_up(self.views)
        guess = ground.estimate_up(self.gaussians)
        if not np.array_equal(guess, upright.USUAL):
            message = f"{self.file}: it does not say which way is up; its shape suggests --up={upright.as_text(guess)}"
            warnings.warn(message, FormatWarning, stacklevel=2)
        return guess


def scene_file(path: Path) -> Path:
    """The scene in a run's folder, of jaxgs or of the original 3DGS code. Any other path stands for itself."""
    if not path.is_dir() or (path / "meta.json").exists() or (path / "lod-meta.json").exists():
        return path
    if outputs.holds_run(path) and not (path / outputs.SCENE).exists():
        raise FileNotFoundError(f"{path}: the run has no {outputs.SCENE} yet: jaxgs train --resume finishes it")
    if (trained := belonging.trained_scene(path)) is None:
        raise FileNotFoundError(f"{path}: this folder has no {outputs.SCENE} of a run, and no meta.json of a SOG scene")
    return trained


def open_scene(
    path: Path, spz_axes: str | None, given: Path | None = None, ignore_cameras: bool = False, antialias: bool = False
) -> Scene:
    """With the cameras of the `given` file, or else those beside the scene."""
    if given and ignore_cameras:
        raise ValueError("give --cameras or --ignore-cameras, not both")
    file = scene_file(path)
    source = None if ignore_cameras else given or cameras.find(file)
    if source and not given and source.name == cameras.SHARED and cameras.is_another_format(source):
        warnings.warn(f"{source}: it is not in the 3DGS code's format, so it is not used", FormatWarning, stacklevel=2)
        source = None
    try:
        views = cameras.load_cameras(source) if source else []
    except ValueError as error:
        raise ValueError(f"{error}{'' if given else '; --ignore-cameras goes without it'}") from None
    gaussians, shift, up = load_with_settings(file, spz_axes=spz_axes)
    stored = views
    views = _shifted_views(views, shift)
    distances = viewpoints.subject_distances(gaussians, [view.camera for view in views])
    if (views or given) and np.isnan(distances).all():
        if given:
            raise ValueError(f"{given}: none of its cameras sees {file}")
        warnings.warn(f"{source}: none of its cameras sees {file}, so they are not used", FormatWarning, stacklevel=2)
        views = []
        source = None
    elif source and views and not given and (doubt := belonging.doubt(file, gaussians, shift, stored, source)):
        warnings.warn(
            f"{source}: {doubt}, so they are not used unless --cameras names them", FormatWarning, stacklevel=2
        )
        views = []
        source = None
    near = framing.near_plane(np.nanmedian(distances)) if views else 0.0
    views = [view._replace(camera=view.camera.replace(near=near, far=np.inf)) for view in views]
    return Scene(file, drawn_as(file, gaussians, antialias), shift, up, views, source)


def drawn_as(file: Path, gaussians: Gaussians, antialias: bool) -> Gaussians:
    """The scene as a command draws it, given the value of `--antialias`. Only plain Gaussians take antialiasing."""
    if antialias and gaussians.primitive != "gaussian":
        message = f"{file}: with --antialias its {PLURALS[gaussians.primitive]} are drawn as plain Gaussians"
        warnings.warn(message, FormatWarning, stacklevel=2)
    return gaussians.replace(primitive="gaussian", antialias=True) if antialias else gaussians


def shifted(camera: Camera, shift: np.ndarray) -> Camera:
    """The camera in coordinates that have had `shift` subtracted."""
    viewmat = np.array(camera.viewmat, np.float64)
    viewmat[:3, 3] += viewmat[:3, :3] @ shift
    return camera.replace(viewmat=viewmat)


def _shifted_views(views: Sequence[NamedCamera], shift: np.ndarray) -> list[NamedCamera]:
    return [view._replace(camera=shifted(view.camera, shift)) for view in views]


def levelling(file: Path, recorded_up: np.ndarray | None, posed: Sequence[NamedCamera]) -> np.ndarray | None:
    """The rotation by which `clean --level` has turned a scene away from the `posed` cameras, or None if it has not.

    The scene's own cameras turned with it, so those of the same names show the rotation.
    """
    own = cameras.own_file(file)
    if recorded_up is None or not np.allclose(recorded_up, upright.USUAL) or not own.is_file():
        return None
    before = {view.name: np.asarray(view.camera.viewmat)[:3, :3] for view in posed}
    turned = [view for view in cameras.load_cameras(own) if view.name in before]
    if not turned:
        return None
    turns = np.array([np.asarray(view.camera.viewmat)[:3, :3].T @ before[view.name] for view in turned])
    left, _, right = np.linalg.svd(turns.mean(axis=0))
    turn = left @ right
    # Refined poses differ from the data's too, but each in its own way.
    is_shared = np.median(np.linalg.norm(turns - turn, axis=(1, 2))) + _ROUNDING < np.linalg.norm(turn - np.eye(3)) / 2
    return turn if is_shared and np.linalg.det(turn) > 0 else None


def check_not_input(targets: Iterable[Path], *sources: Path | None) -> None:
    """Raises if a target is one of the sources, under whatever name, or a texture of a SOG folder among them."""
    read = {_identity(source) for source in sources if source and os.path.exists(source)}
    for target in filter(Path.exists, targets):
        meta = target.resolve().with_name("meta.json")
        is_texture = meta.is_file() and json.dumps(target.resolve().name).encode() in meta.read_bytes()
        if _identity(target) in read or (is_texture and _is_in_sog(meta, sources)):
            raise FileExistsError(f"{target}: this is an input of the command: choose another name")


def check_writable(output: Path, ledger: Ledger, scene: Path, cameras_file: Path | None) -> None:
    """Raises, before any slow work, unless a command on that scene may write `output`."""
    check_not_input([output], scene_file(scene), cameras_file)
    ledger.check(output)
    if not output.parent.is_dir():
        raise FileNotFoundError(f"cannot write {output}: there is no folder {output.parent}")


def _is_in_sog(file: Path, sources: Iterable[Path | None]) -> bool:
    folders = (each.parent if each.name.endswith("meta.json") else each for each in sources if each)
    return any(folder.resolve() in file.parents for folder in folders)


def _identity(path: Path) -> tuple[int, int]:
    return path.stat().st_dev, path.stat().st_ino


def check_format(target: Path, scene: Scene) -> None:
    """Raises if the format of `target` would forget how the scene is drawn."""
    check_recordable(target, scene.gaussians, "convert it with --plain")


def write_scene(target: Path, scene: Scene, origin: np.ndarray, ledger: Ledger, spz_axes: str | None) -> None:
    """Writes the scene with its sidecars, or after an error none of them. They hold its `origin` and its cameras.

    A scene that lies too far from zero for the format is written relative to its centre, which adds to the origin.
    """
    check_format(target, scene)
    try:
        _write_with_sidecars(target, scene, origin, ledger, spz_axes)
    except NeedsOrigin as error:
        means = (np.asarray(scene.gaussians.means) - error.origin).astype(np.float32)
        centred = dataclasses.replace(
            scene,
            gaussians=scene.gaussians.replace(means=means),
            shift=scene.shift + error.origin,
            views=_shifted_views(scene.views, error.origin),
        )
        _write_with_sidecars(target, centred, origin + error.origin, ledger, spz_axes)


def _write_with_sidecars(target: Path, scene: Scene, origin: np.ndarray, ledger: Ledger, spz_axes: str | None) -> None:
    origins.check_origin(target, origin)
    sidecars: dict[Path, Callable[[], None]] = {}
    if (origins.read_origin(target) != origin).any():
        sidecars[origins.origin_file(target)] = lambda: origins.write_origin(target, origin)
    own = cameras.own_file(target)
    source = scene.cameras_file
    is_source = source and own.exists() and own.samefile(source) and not scene.shift.any()
    # An empty list keeps the folder's other cameras away from the scene.
    if not is_source and (scene.views or cameras.find(target)):
        sidecars[own] = lambda: cameras.save_cameras(own, scene.views)
    up_file = up_sidecar.file_of(target)
    if not formats.for_writing(target).has_comments and (scene.recorded_up is not None or up_file.exists()):
        sidecars[up_file] = lambda: up_sidecar.write(target, scene.recorded_up)
    check_not_input(sidecars, source)
    ledger.check_unnamed(*sidecars)
    with ledger.guarding():
        jaxgs.save(target, scene.gaussians, spz_axes=spz_axes, up=scene.recorded_up)
        for write in sidecars.values():
            write()
    if own in sidecars:
        print(f"Its cameras are in {own.name}" if scene.views else f"It has no cameras, as {own.name} records")
    if up_file in sidecars and scene.recorded_up is not None:
        print(f"Its up direction is in {up_file.name}")
    if origin.any():
        print(f"Its positions are relative to the origin in {origins.origin_file(target).name}")

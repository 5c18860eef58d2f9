"""Poses for a plain folder of photos, by COLMAP's structure from motion."""

import os
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxgs._common import extras
from jaxgs.io.captures import colmap, colmap_library, decoding, finding, packed
from jaxgs.io.captures.finding import HEIF_EXTENSIONS, PHOTO_EXTENSIONS
from jaxgs.io.files import FormatWarning

MIN_PHOTOS = 3
MAX_EXHAUSTIVE = 200  # photos; matching all pairs of more takes hours on a CPU
_MAX_SIDE = 1600  # pixels, for finding features
_COLMAP_FORMATS = ("JPEG", "MPO", "PNG")  # Pillow's names for those that any build of COLMAP decodes
_UNREAD_EXTENSIONS = (".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")


def reconstruct(
    folder: str | os.PathLike[str],
    *,
    masks: bool = True,
    invert_masks: bool = False,
    report: Callable[[str], Any] = lambda stage: None,
) -> Path:
    """Poses the photos in `folder`, its `images` or its one folder of photos, and returns the model's `sparse/0`.

    Up to 200 photos are matched in all pairs, and more with their neighbours in name order, as suits a
    video. A zip archive or a video is first unpacked beside itself.
    `report` is told of each stage. A failure raises a `ValueError`, and leaves nothing behind.
    """
    folder = packed.unpacked(Path(folder), report)
    target = folder / "sparse" / "0"
    if colmap.find_models(folder) or (target.exists() and any(target.iterdir())):
        raise FileExistsError(f"{target.parent}: it already holds a reconstruction")
    root, names = _list_photos(folder)
    for name in names:
        decoding.pixels(root / name)  # COLMAP would skip a damaged photo in silence
    try:
        workspace = tempfile.TemporaryDirectory(prefix=".reconstructing-", dir=folder)
    except OSError as error:
        raise OSError(f"{folder}: cannot keep a reconstruction here: {error.strerror}") from None
    with workspace as work:
        try:
            models = _run(root, names, Path(work), report)
        except colmap_library.FAILURES as error:
            reason = " ".join(re.sub(r"\[\S+:\d+\]", "", str(error)).split())  # without its place in COLMAP's source
            raise ValueError(f"{folder}: the reconstruction failed, as COLMAP stopped with: {reason}") from None
        best = max(models, key=lambda model: model.num_reg_images(), default=None)
        if best is None or best.num_reg_images() < MIN_PHOTOS:
            raise ValueError(
                f"{folder}: the reconstruction failed: too few of the {len(names)} photos match. "
                "They must be sharp, overlap widely, and be taken from different places"
            )
        (whole := Path(work) / "best").mkdir()
        best.write(whole)
        target.parent.mkdir(exist_ok=True)
        whole.replace(target)
    if left := len(names) - best.num_reg_images():
        apart = f", and dropped {len(models) - 1} smaller models that do not join up" * (len(models) > 1)
        warnings.warn(f"{folder}: found no pose for {left} of {len(names)} photos{apart}", FormatWarning, stacklevel=2)
    return target


def _list_photos(folder: Path) -> tuple[Path, list[str]]:
    root = _photo_folder(folder)
    # Other folders beside loose photos may hold anything, such as the renders of an earlier run.
    files = [path for path in root.glob("*" if root == folder else "**/*") if path.is_file()]
    files = [path for path in files if not any(part.startswith(".") for part in path.relative_to(root).parts)]
    usable = [path for path in files if path.suffix.lower() in PHOTO_EXTENSIONS]
    # A phone may export a JPEG beside each HEIC, and one photo twice would be two cameras in one place.
    exported = {path.with_suffix("") for path in usable if path.suffix.lower() not in HEIF_EXTENSIONS}
    usable = [
        path for path in usable if path.suffix.lower() not in HEIF_EXTENSIONS or path.with_suffix("") not in exported
    ]
    names = sorted(path.relative_to(root).as_posix() for path in usable)
    converted = {path.with_suffix("") for path in usable}
    unread = [path for path in files if path.suffix.lower() in _UNREAD_EXTENSIONS]
    if unread := [path for path in unread if path.with_suffix("") not in converted]:
        problem = f"{len(unread)} photos in a format that is not read, such as {min(unread).name}: convert them to JPEG"
        if len(names) < MIN_PHOTOS:
            raise ValueError(f"{folder}: it holds {problem}")
        warnings.warn(f"{folder}: left out {problem}", FormatWarning, stacklevel=3)
    if not names:
        raise ValueError(f"{folder}: no COLMAP model, no transforms.json and no photos ({' '.join(PHOTO_EXTENSIONS)})")
    if len(names) < MIN_PHOTOS:
        raise ValueError(f"{folder}: a reconstruction needs at least {MIN_PHOTOS} photos, got {len(names)}")
    if foreign := [name for name in names if not finding.is_utf8(name)]:
        raise ValueError(f"{root}: COLMAP needs names in UTF-8: rename {os.fsencode(foreign[0])!r}")
    return root, names


def _photo_folder(project: Path) -> Path:
    """Its `images`, or itself if it has photos, or else its only folder that has."""

    def has_photos(folder: Path) -> bool:
        return any(path.suffix.lower() in PHOTO_EXTENSIONS for path in folder.glob("[!.]*"))

    if (project / "images").is_dir():
        return project / "images"
    holding = [] if has_photos(project) else list(filter(has_photos, finding.other_folders(project)))
    if len(holding) > 1:
        raise ValueError(
            f"{project}: {len(holding)} of its folders hold photos, such as {holding[0].name}: "
            "give one of them, or move them into a folder named images"
        )
    return holding[0] if holding else project


def _run(root: Path, names: list[str], work: Path, report: Callable[[str], Any]) -> list[Any]:
    """The models that COLMAP finds, with the photos under their own names."""
    headers = [decoding.header(root / name) for name in names]
    # Without EXIF, COLMAP gives each photo a focal length of its own, which few views cannot pin down.
    kinds = {(header.size, repr(decoding.lens_tags(root / name))) for header, name in zip(headers, names, strict=True)}
    if all(header.format in _COLMAP_FORMATS for header in headers):
        return _solve(root, names, len(kinds) == 1, work, report)
    report(f"Converting {len(names)} photos for COLMAP")
    originals = {f"{name}.jpg": name for name in names}
    for copy, name in originals.items():
        _copy_as_jpeg(root / name, work / "photos" / copy)
    models = _solve(work / "photos", list(originals), len(kinds) == 1, work, report)
    for model in models:
        for image in model.images.values():
            image.name = originals[image.name]
    return models


def _copy_as_jpeg(source: Path, target: Path) -> None:
    """Keeps the EXIF tags from which COLMAP takes its first guess of the focal length."""
    exif = extras.require("PIL.Image").Exif()
    exif.update(decoding.lens_tags(source))
    target.parent.mkdir(parents=True, exist_ok=True)
    decoding.pixels(source).convert("RGB").save(target, quality=95, exif=exif)


def _solve(root: Path, names: list[str], one_camera: bool, work: Path, report: Callable[[str], Any]) -> list[Any]:
    database = work / "database.db"
    with colmap_library.quiet() as pycolmap:
        pycolmap.set_random_seed(0)
        report(f"Finding features in {len(names)} photos")
        extraction = pycolmap.FeatureExtractionOptions(max_image_size=_MAX_SIDE)
        mode = pycolmap.CameraMode.SINGLE if one_camera else pycolmap.CameraMode.AUTO
        pycolmap.extract_features(database, root, names, camera_mode=mode, extraction_options=extraction)
        exhaustive = len(names) <= MAX_EXHAUSTIVE
        report("Matching all pairs" if exhaustive else "Matching each photo with its neighbours in name order")
        (pycolmap.match_exhaustive if exhaustive else pycolmap.match_sequential)(database)
        report("Solving for the poses")
        mapping = pycolmap.IncrementalPipelineOptions(random_seed=0, min_model_size=MIN_PHOTOS)
        return list(pycolmap.incremental_mapping(database, root, work, mapping).values())

"""Poses for a plain folder of photos, by COLMAP's structure from motion."""

import os
import re
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxgs.io.captures import colmap, colmap_inputs, colmap_library, finding, map_names, maps, packed
from jaxgs.io.captures.capture import PANORAMA
from jaxgs.io.captures.finding import HEIF_EXTENSIONS, PHOTO_EXTENSIONS
from jaxgs.io.files import FormatWarning

MIN_PHOTOS = 3
MAX_EXHAUSTIVE = 200  # photos; matching all pairs of more takes hours on a CPU
_MAX_SIDE = 1600  # pixels, for finding features
_MAX_PANORAMA_SIDE = 3200  # COLMAP's own limit; a panorama spreads its pixels over the whole sphere
_MOST = 0.8  # of the photos; a masked capture of which fewer are posed gets a second try
_FEWER_INLIERS = 15  # points that then place a photo: half of COLMAP's usual, and as many as it asks of a pair
_UNREAD_EXTENSIONS = (".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2")


def reconstruct(
    folder: str | os.PathLike[str],
    *,
    masks: bool = True,
    invert_masks: bool = False,
    report: Callable[[str], Any] = lambda stage: None,
) -> Path:
    """Finds the poses of plain photos with COLMAP, and saves them beside the photos for `load_dataset`.

    Up to 200 photos are matched in all pairs. With more, each is matched with its neighbours in name order, as suits a
    video. 360° panoramas are posed as panoramas. Transparent pixels are never matched.

    Args:
        folder: It holds the photos itself, in `images`, or in its only folder of photos. A zip archive or a video is
            first unpacked beside itself.
        masks: Whether to leave out the pixels that are black in a photo's mask.
        invert_masks: Leave out the white pixels instead.
        report: Is called with a line of text at the start of each stage.

    Returns:
        The folder of the new COLMAP model, which is `sparse/0` in the capture.

    Raises:
        FileExistsError: The folder already has a model.
        ValueError: The photos cannot be posed. Nothing is left behind.
    """
    folder = packed.unpacked(Path(folder), report)
    target = folder / "sparse" / "0"
    if colmap.find_models(folder) or (target.exists() and any(target.iterdir())):
        raise FileExistsError(f"{target.parent}: it already holds a reconstruction")
    root, names = _list_photos(folder)
    paths = [root / name for name in names]
    stored_masks = maps.stored_masks(paths, folder, invert_masks) if masks else [None] * len(names)
    try:
        workspace = tempfile.TemporaryDirectory(prefix=".reconstructing-", dir=folder)
    except OSError as error:
        raise OSError(f"{folder}: cannot keep a reconstruction here: {error.strerror}") from None
    with workspace as work:
        inputs = colmap_inputs.prepare(root, names, stored_masks, Path(work), report)
        if len(inputs.originals) < MIN_PHOTOS:
            raise ValueError(
                f"{folder}: a reconstruction needs at least {MIN_PHOTOS} photos, "
                f"and masks or transparency hide all of {len(names) - len(inputs.originals)} of its {len(names)}"
            )
        try:
            models = _solve(inputs, Path(work), report)
        except colmap_library.FAILURES as error:
            reason = " ".join(re.sub(r"\[\S+:\d+\]", "", str(error)).split())  # without its place in COLMAP's source
            raise ValueError(f"{folder}: the reconstruction failed, as COLMAP stopped with: {reason}") from None
        best = max(models, key=lambda model: model.num_reg_images(), default=None)
        if best is None or best.num_reg_images() < MIN_PHOTOS:
            raise ValueError(
                f"{folder}: the reconstruction failed: too few of the {len(names)} photos match. "
                "They must be sharp, overlap widely, and be taken from different places"
                + ". Only what their masks leave is matched"
                * bool(inputs.masks)
            )
        for image in best.images.values():
            image.name = inputs.originals[image.name]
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
    usable = map_names.without_maps([path for path in files if path.suffix.lower() in PHOTO_EXTENSIONS])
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
    if not names and (others := list(filter(packed.is_packed, files))):
        raise ValueError(f"{folder}: it holds no photos. To use a video or a zip, give its own path: {min(others)}")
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


def _solve(inputs: colmap_inputs.Inputs, work: Path, report: Callable[[str], Any]) -> list[Any]:
    """The models that COLMAP finds."""
    database = work / "database.db"
    with colmap_library.quiet() as pycolmap:
        pycolmap.set_random_seed(0)
        for group in inputs.groups:
            report(f"Finding features in {len(group.names)} {'panoramas' if group.are_panoramas else 'photos'}")
            reader = pycolmap.ImageReaderOptions()
            extraction = pycolmap.FeatureExtractionOptions(max_image_size=_MAX_SIDE)
            if inputs.masks:
                reader.mask_path = inputs.masks
            if group.are_panoramas:
                reader.camera_model = PANORAMA
                extraction.max_image_size = _MAX_PANORAMA_SIDE
                extraction.num_threads = max(1, (os.cpu_count() or 1) // 3)  # each takes three times the memory
            mode = pycolmap.CameraMode.SINGLE if group.has_one_camera else pycolmap.CameraMode.AUTO
            pycolmap.extract_features(database, inputs.photos, group.names, mode, reader, extraction)
        exhaustive = len(inputs.originals) <= MAX_EXHAUSTIVE
        report("Matching all pairs" if exhaustive else "Matching each photo with its neighbours in name order")
        (pycolmap.match_exhaustive if exhaustive else pycolmap.match_sequential)(database)
        report("Solving for the poses")
        mapping = pycolmap.IncrementalPipelineOptions(random_seed=0, min_model_size=MIN_PHOTOS)
        models = list(pycolmap.incremental_mapping(database, inputs.photos, work, mapping).values())
        if inputs.masks and _most_posed(models) < _MOST * len(inputs.originals):
            report("Solving again with fewer points for each photo, as the masks leave few features")
            mapping.mapper.abs_pose_min_num_inliers = _FEWER_INLIERS
            again = list(pycolmap.incremental_mapping(database, inputs.photos, work, mapping).values())
            models = max(models, again, key=_most_posed)
        return models


def _most_posed(models: list[Any]) -> int:
    return max((model.num_reg_images() for model in models), default=0)

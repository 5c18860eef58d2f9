"""`transforms.json`, as Blender exporters, instant-ngp and nerfstudio write it."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io import camera_json
from jaxgs.io.captures import clouds, decoding, finding, json_lenses, unused
from jaxgs.io.captures.capture import Capture, DepthMeasure, DepthScale, Reading, Shot, absolute, skipped
from jaxgs.io.files import prefixed

_TRAIN, _TEST, _VALIDATION = (f"transforms_{part}.json" for part in ("train", "test", "val"))
_MAX_SHEAR = 0.02  # more than a matrix gets from being printed with few digits
_MAP_KEYS = {"mask_path": "mask", "mask_file_path": "mask", "depth_file_path": "depth", "depth_path": "depth"}
_MITSUBA = "normal_mts_args"  # by this key instant-ngp knows Mitsuba's cameras, which have x left and z forward
_TRANSPARENT = {"black_transparent": 0, "white_transparent": 255}  # instant-ngp's keys, and their greys


def find_files(folder: Path) -> list[Path]:
    """The file to train on, then the file of held-out views if there is one."""
    if (folder / "transforms.json").is_file():
        return [folder / "transforms.json"]
    if not (folder / _TRAIN).is_file():
        return []
    return [folder / _TRAIN, *[folder / name for name in (_TEST, _VALIDATION) if (folder / name).is_file()][:1]]


def read(files: list[Path], reading: Reading) -> Capture:
    capture, *held_out = (_read_file(file, reading) for file in files)
    for test in held_out:
        trained = {absolute(shot.path) for shot in capture.shots}
        shots = [shot for shot in test.shots if absolute(shot.path) not in trained]
        capture.shots += shots
        capture.missing = list(dict.fromkeys(capture.missing + test.missing))
        capture.test_names.update(shot.name for shot in shots)
        capture.notes = list(dict.fromkeys(capture.notes + test.notes + _shared_note(len(test.shots) - len(shots))))
        capture.accounted |= test.accounted
    return capture


def _shared_note(count: int) -> list[str]:
    return [f"{count} frames are listed for both training and testing, and count as training frames"] if count else []


def _read_file(file: Path, reading: Reading) -> Capture:
    with prefixed(file):
        meta = camera_json.read(file)
        if not isinstance(meta, dict) or not isinstance(meta.get("frames"), list):
            raise ValueError("it has no list of frames")
    frames = [frame for frame in meta["frames"] if isinstance(frame, dict)]
    for fields in (meta, *frames):
        for key in reading.ignored_keys:
            fields.pop(key, None)
    finder = finding.Finder(file.parent, finding.PHOTO_EXTENSIONS)
    capture, frame_of = _posed_photos(file, meta, finder)
    with prefixed(file):
        _apply_split(capture, meta, finder)
        for shot in capture.shots:
            if reading.depth:
                shot.depth_scale = _depth_scale(json_lenses.merged(meta, frame_of[shot]))
            if reading.alpha_files and (alpha := _alpha_file(shot, finder)):
                shot.alpha = alpha
                capture.accounted.add(alpha)
    used = {key: kind for key, kind in _MAP_KEYS.items() if kind in reading.kinds}
    for key, kind in used.items():
        named = {shot: finding.normalized(str(name)) for shot in capture.shots if (name := frame_of[shot].get(key))}
        if lost := _add_maps(named, kind, finder, capture.accounted):
            capture.notes.append(
                f"{len(lost)} of the {kind}s that {key} names in {file.name} are missing, such as {min(lost)}"
            )
    for key in sorted({key for frame in frames for key in frame if key.endswith("_path")} - {"file_path", *used}):
        what = finding.kind_of_map(key) or "files"
        if names := [str(frame[key]) for frame in frames if frame.get(key)]:
            advice = unused.ADVICE.get(what, "")
            capture.notes.append(f"ignored the {len(names)} {what} that {key} names in {file.name}{advice}")
            capture.accounted.update(finder.find_all(names).values())
    if cloud := meta.get("ply_file_path"):
        name = finding.normalized(str(cloud))
        if path := finder.find(name) or finder.find_moved([name], {}).get(name):
            capture.points, capture.colors = clouds.read(path)
            capture.accounted.add(path)
        if not len(capture.points):
            lack = "empty" if path else "missing"
            capture.notes.append(f"the point cloud {cloud} is {lack}, so training starts without it")
    return capture


def _posed_photos(file: Path, meta: dict[str, Any], finder: finding.Finder) -> tuple[Capture, dict[Shot, Any]]:
    """The capture with its shots, and the frame that each shot came from."""
    frames, faults = [], []
    for index, frame in enumerate(meta["frames"]):
        if isinstance(frame, dict) and isinstance(frame.get("file_path"), str):
            frames.append((finding.normalized(frame["file_path"]), frame))
        else:
            faults.append(f"{file}: frame {index} has no file_path")
    names = [name for name, _ in frames]
    paths = finder.find_all(names)
    moved = finder.find_moved(names, paths)
    if not (paths or moved) and file.name not in (_TRAIN, _TEST, _VALIDATION):  # their photos share names
        moved = finder.find_in_another_folder(names)
    paths |= moved

    frame_of, unused_terms = {}, []
    for name, frame in frames:
        if name not in paths:
            continue
        width, height = decoding.header(paths[name]).size
        # Intrinsics with no w and h are for the photo that the frame names, and not for a smaller copy of it.
        folder = paths[name].relative_to(finder.root).parts[0] if name in moved else ""
        factor = 1 if folder in name.split("/") else finding.reduction(folder)
        try:
            fields = json_lenses.merged(meta, frame)
            lens = json_lenses.lens(fields, (width * factor, height * factor))
            shot = Shot(name, paths[name], frame_viewmat(meta, frame), lens)
            shot.transparent_levels = [level for key, level in _TRANSPARENT.items() if json_lenses.flag(fields, key)]
            if lens.model == "OPENCV_FISHEYE" and (radius := _positive(fields, "fisheye_crop_radius")):
                shot.image_circle = lens.width / 2, lens.height / 2, radius
        except ValueError as error:
            faults.append(f"{file}: frame {name}: {error}")
            continue
        frame_of[shot] = frame
        if terms := json_lenses.unused_terms(fields):
            unused_terms.append(terms)
    capture = Capture(list(frame_of), [name for name in names if name not in paths], accounted=set(paths.values()))
    capture.notes += finding.moved_notes(moved) + skipped("frames", faults, len(frame_of))
    if unused_terms:
        terms = sorted(set().union(*unused_terms))
        capture.notes.append(f"ignored the lens terms {', '.join(terms)} of {len(unused_terms)} frames")
    capture.drop_repeats()
    return capture, frame_of


def _add_maps(named: dict[Shot, str], kind: str, finder: finding.Finder, photos: set[Path]) -> set[str]:
    """Gives each shot the map that is named for it. Returns the names that have no file."""
    paths = finder.find_all(named.values())
    # By the end of its path, another machine's masks/a.png must not find the photo images/a.png.
    paths |= {name: path for name, path in finder.find_moved(named.values(), paths).items() if path not in photos}
    for shot, name in named.items():
        if name in paths:
            shot.maps[kind] = paths[name]
    return set(named.values()) - paths.keys()


def _alpha_file(shot: Shot, finder: finding.Finder) -> Path | None:
    """instant-ngp takes the alpha of a.jpg from a.jpg.alpha.jpg."""
    files = finder.by_stem(str(shot.path.parent.absolute()))
    names = (finding.key_of(shot.path.name), finding.comparable(shot.name.rpartition("/")[2]))
    return next(filter(None, (files.get(f"{name}.alpha") for name in names)), None)


def _depth_scale(fields: dict[str, Any]) -> DepthScale:
    """The first two keys are nerfstudio's names, and the last is instant-ngp's."""
    measure: DepthMeasure = "range" if json_lenses.flag(fields, "is_euclidean_depth") else "z"
    return DepthScale(
        unit=_positive(fields, "depth_unit_scale_factor"),
        measure=measure if "is_euclidean_depth" in fields else None,
        integer_unit=_positive(fields, "integer_depth_scale"),
    )


def _positive(fields: dict[str, Any], key: str) -> float | None:
    if key not in fields:
        return None
    if not 0 < (value := json_lenses.number(fields, key)) < 1e30:
        raise ValueError(f"{key} must be a positive number, got {fields[key]!r:.40}")
    return value


def _apply_split(capture: Capture, meta: dict[str, Any], finder: finding.Finder) -> None:
    """Applies nerfstudio's lists of the photos to train on, to validate on and to test on."""
    name_of = {absolute(shot.path): shot.name for shot in capture.shots}
    notes = capture.notes
    every = set(name_of.values())

    def listed(key: str) -> set[str]:
        if not isinstance(entries := meta.get(key) or [], list):
            raise ValueError(f"{key} must be a list")
        names = {finding.normalized(str(entry)) for entry in entries}
        paths = finder.find_all(names)
        paths |= finder.find_moved(names, paths)
        found = {name: name_of[absolute(path)] for name, path in paths.items() if absolute(path) in name_of}
        found |= {name: name for name in names & every}
        if unknown := sorted(names - set(found) - set(capture.missing)):
            notes.append(f"{len(unknown)} of {len(names)} names in {key} match no frame, such as {unknown[0]}")
        return set(found.values())

    train, validation, test = map(listed, ("train_filenames", "val_filenames", "test_filenames"))
    if not meta.get("train_filenames"):
        train = every - validation - test
    elif every and not train:
        raise ValueError("no name in train_filenames matches a frame that has a photo")
    held = test or validation or every - train
    notes += _shared_note(len(held & train))
    if unused := every - train - held:
        notes.append(f"left out {len(unused)} frames listed for neither training nor testing, such as {min(unused)}")
    capture.shots = [shot for shot in capture.shots if shot.name not in unused]
    capture.test_names = held - train


def frame_viewmat(meta: dict[str, Any], frame: dict[str, Any]) -> Any:
    """World to camera. A camera that moves during its photo stands where it is when it sees the middle pixel."""
    start = frame.get("transform_matrix_start", frame.get("transform_matrix"))
    viewmat = _viewmat(start)
    if (end := frame.get("transform_matrix_end")) is not None:
        viewmat = _between(viewmat, _viewmat(end), _middle_time(json_lenses.merged(meta, frame)))
    return np.diag([-1.0, 1, -1, 1]) @ viewmat if _MITSUBA in meta else viewmat


def _middle_time(fields: dict[str, Any]) -> float:
    """In instant-ngp a pixel's time is A + B x + C y + D t, where x, y and the exposure's t go from 0 to 1."""
    terms = fields.get("rolling_shutter", [0, 0, 0])
    if not isinstance(terms, list) or len(terms) not in (3, 4):
        raise ValueError(f"rolling_shutter must be a list of 3 or 4 numbers, got {terms!r:.80}")
    first, *slopes = (json_lenses.number({"rolling_shutter": term}, "rolling_shutter") for term in terms)
    return first + sum(slopes) / 2


def _between(start: np.ndarray, end: np.ndarray, time: float) -> np.ndarray:
    """The viewmat of a camera that moves in a line and turns steadily, from `start` at time 0 to `end` at time 1."""
    rotation = extras.require("scipy.spatial.transform").Rotation
    start, end = np.linalg.inv(start), np.linalg.inv(end)
    turn = rotation.from_matrix(start[:3, :3].T @ end[:3, :3]).as_rotvec()
    pose = start + time * (end - start)
    pose[:3, :3] = start[:3, :3] @ rotation.from_rotvec(time * turn).as_matrix()
    return np.linalg.inv(pose)


def _viewmat(values: Any) -> np.ndarray:
    """World to camera, from a camera-to-world matrix with y up and z backward."""
    try:
        matrix = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError):
        matrix = np.zeros(0)
    if matrix.shape not in ((3, 4), (4, 4)) or not np.isfinite(matrix).all():
        raise ValueError("transform_matrix must be 4 by 4 or 3 by 4 finite numbers")
    if matrix[3:, :3].any():
        raise ValueError("the last row of transform_matrix must be 0, 0, 0, 1: is it transposed?")
    # A camera that was scaled in Blender keeps that scale in its matrix.
    left, stretch, right = np.linalg.svd(matrix[:3, :3] * [1, -1, -1])
    rotation = (left @ right).T
    if not stretch[2] > (1 - _MAX_SHEAR) * stretch[0] or np.linalg.det(rotation) < 0:
        raise ValueError("transform_matrix is sheared or mirrored, so it is no camera pose")
    return np.r_[np.c_[rotation, -rotation @ matrix[:3, 3]], [[0, 0, 0, 1]]]

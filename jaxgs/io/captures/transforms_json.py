"""`transforms.json`, as Blender exporters, instant-ngp and nerfstudio write it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import clouds, decoding, finding, json_lenses, json_pixels, unused
from jaxgs.io.captures.capture import Capture, Reading, Shot, absolute, skipped, without_repeats

_TRAIN, _TEST, _VALIDATION = (f"transforms_{part}.json" for part in ("train", "test", "val"))
_MAX_SHEAR = 0.02  # more than a matrix gets from being printed with few digits
_MAP_KEYS = {"mask_path": "mask", "mask_file_path": "mask", "depth_file_path": "depth", "depth_path": "depth"}
_MITSUBA = "normal_mts_args"  # by this key instant-ngp knows Mitsuba's cameras, which have x left and z forward
_KEYS_AFTER_FIRST_RULES = (
    *("x_fov", "y_fov", "fisheye_crop_radius", "transform_matrix_start", "transform_matrix_end", _MITSUBA),
    *("white_transparent", "black_transparent"),
    *("depth_unit_scale_factor", "is_euclidean_depth"),
)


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
        notes = [*capture.notes, *test.notes, *_shared_note(len(test.shots) - len(shots))]
        capture = capture._replace(
            shots=capture.shots + shots,
            missing=list(dict.fromkeys(capture.missing + test.missing)),
            test_names=capture.test_names | {shot.name for shot in shots},
            notes=tuple(dict.fromkeys(notes)),
            accounted=capture.accounted | test.accounted,
        )
    return capture


def _shared_note(count: int) -> list[str]:
    return [f"{count} frames are listed for both training and testing, and count as training frames"] if count else []


def _read_file(file: Path, reading: Reading) -> Capture:
    unknown = _KEYS_AFTER_FIRST_RULES if reading.first_rules else ()
    try:
        meta = json.loads(
            file.read_bytes(), object_pairs_hook=lambda pairs: {key: each for key, each in pairs if key not in unknown}
        )
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: not valid JSON: {error}") from None
    if not isinstance(meta, dict) or not isinstance(meta.get("frames"), list):
        raise ValueError(f"{file}: it has no list of frames")
    finder = finding.Finder(file.parent, finding.PHOTO_EXTENSIONS)
    capture = _with_split(_posed_photos(file, meta, finder), file, meta, finder)
    if not reading.first_rules:
        shots = [json_pixels.with_alpha_file(shot, finder) for shot in capture.shots]
        alphas = {shot.alpha for shot in shots if shot.alpha}
        capture = capture._replace(shots=shots, accounted=capture.accounted | alphas)
    used = {key: kind for key, kind in _MAP_KEYS.items() if kind in reading.kinds}
    capture = _with_maps(capture, file, meta, finder, used)
    notes = list(capture.notes)
    accounted = set(capture.accounted)
    keys = {key for frame in meta["frames"] if isinstance(frame, dict) for key in frame if key.endswith("_path")}
    for key in sorted(keys - {"file_path", *used}):
        what = finding.kind_of_map(key) or "files"
        if names := [str(frame[key]) for frame in meta["frames"] if isinstance(frame, dict) and frame.get(key)]:
            notes.append(
                f"ignored the {len(names)} {what} that {key} names in {file.name}{unused.ADVICE.get(what, '')}"
            )
            accounted.update(finder.find_all(names).values())
    if cloud := meta.get("ply_file_path"):
        name = finding.normalized(str(cloud))
        if path := finder.find(name) or finder.find_moved([name], {})[0].get(name):
            points, colors = clouds.read(path)
            capture = capture._replace(points=points, colors=colors)
            accounted.add(path)
        if not len(capture.points):
            notes.append(f"the point cloud {cloud} is {'empty' if path else 'missing'}, so training starts without it")
    return capture._replace(notes=tuple(notes), accounted=frozenset(accounted))


def _posed_photos(file: Path, meta: dict[str, Any], finder: finding.Finder) -> Capture:
    frames, faults = [], []
    for index, frame in enumerate(meta["frames"]):
        if isinstance(frame, dict) and isinstance(frame.get("file_path"), str):
            frames.append((finding.normalized(frame["file_path"]), frame))
        else:
            faults.append(f"{file}: frame {index} has no file_path")
    names = [name for name, _ in frames]
    paths = finder.find_all(names)
    moved, notes = finder.find_moved(names, paths)
    if not (paths or moved) and file.name not in (_TRAIN, _TEST, _VALIDATION):  # their photos share names
        moved, notes = finder.find_in_another_folder(names)
    paths |= moved

    shots, unused_terms = [], []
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
            shots.append(json_pixels.described(Shot(name, paths[name], frame_viewmat(meta, frame), lens), fields))
        except ValueError as error:
            faults.append(f"{file}: frame {name}: {error}")
            continue
        if terms := json_lenses.unused_terms(fields):
            unused_terms.append(terms)
    missing = [name for name in names if name not in paths]
    notes += skipped("frames", faults, len(shots))
    if unused_terms:
        notes.append(
            f"ignored the lens terms {', '.join(sorted(set().union(*unused_terms)))} of {len(unused_terms)} frames"
        )
    shots, repeats = without_repeats(shots)
    no_points = np.zeros((0, 3))
    return Capture(shots, missing, no_points, None, notes=(*notes, *repeats), accounted=frozenset(paths.values()))


def _with_maps(
    capture: Capture, file: Path, meta: dict[str, Any], finder: finding.Finder, keys: dict[str, str]
) -> Capture:
    """Gives each shot the files that its frame names by those keys."""
    frames = [frame for frame in meta["frames"] if isinstance(frame, dict) and isinstance(frame.get("file_path"), str)]
    frame_of = {finding.normalized(frame["file_path"]): frame for frame in reversed(frames)}
    shots = capture.shots
    notes = list(capture.notes)
    if "depth" in keys.values():
        try:
            scales = [json_pixels.depth_scale(json_lenses.merged(meta, frame_of[shot.name])) for shot in shots]
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
        shots = [shot._replace(depth_scale=scale) for shot, scale in zip(shots, scales, strict=True)]
    for key, kind in keys.items():
        names = {shot.name: finding.normalized(str(name)) for shot in shots if (name := frame_of[shot.name].get(key))}
        paths = finder.find_all(names.values())
        # By the end of its path, another machine's masks/a.png must not find the photo images/a.png.
        moved = finder.find_moved(names.values(), paths)[0]
        paths |= {name: path for name, path in moved.items() if path not in capture.accounted}
        if lost := sorted(set(names.values()) - paths.keys()):
            notes.append(f"{len(lost)} of the {kind}s that {key} names in {file.name} are missing, such as {lost[0]}")
        shots = [
            shot._replace(maps=(*shot.maps, (kind, paths[names[shot.name]]))) if names.get(shot.name) in paths else shot
            for shot in shots
        ]
    return capture._replace(shots=shots, notes=tuple(notes))


def _with_split(capture: Capture, file: Path, meta: dict[str, Any], finder: finding.Finder) -> Capture:
    """Applies nerfstudio's lists of the photos to train on, to validate on and to test on."""
    name_of = {absolute(shot.path): shot.name for shot in capture.shots}
    notes = list(capture.notes)
    every = set(name_of.values())

    def listed(key: str) -> set[str]:
        if not isinstance(entries := meta.get(key) or [], list):
            raise ValueError(f"{file}: {key} must be a list")
        names = {finding.normalized(str(entry)) for entry in entries}
        paths = finder.find_all(names)
        paths |= finder.find_moved(names, paths)[0]
        found = {name: name_of[absolute(path)] for name, path in paths.items() if absolute(path) in name_of}
        found |= {name: name for name in names & every}
        if unknown := sorted(names - set(found) - set(capture.missing)):
            notes.append(f"{len(unknown)} of {len(names)} names in {key} match no frame, such as {unknown[0]}")
        return set(found.values())

    train, validation, test = map(listed, ("train_filenames", "val_filenames", "test_filenames"))
    if not meta.get("train_filenames"):
        train = every - validation - test
    elif every and not train:
        raise ValueError(f"{file}: no name in train_filenames matches a frame that has a photo")
    held = test or validation or every - train
    notes += _shared_note(len(held & train))
    if unused := every - train - held:
        notes.append(f"left out {len(unused)} frames listed for neither training nor testing, such as {min(unused)}")
    shots = [shot for shot in capture.shots if shot.name not in unused]
    return capture._replace(shots=shots, test_names=frozenset(held - train), notes=tuple(notes))


def frame_viewmat(meta: dict[str, Any], frame: dict[str, Any]) -> np.ndarray:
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
    viewmat = np.eye(4)
    viewmat[:3] = np.c_[rotation, -rotation @ matrix[:3, 3]]
    return viewmat

"""Keeping a command's outputs off its data set, even with `--overwrite`."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxgs.io import Dataset
from jaxgs.io.captures import colmap, finding, packed, transforms_json
from jaxgs.io.ledger import Ledger


def check_not_data(targets: Sequence[Path], data: Path, dataset: Dataset, ledgers: Mapping[Path, Ledger]) -> None:
    """Raises if a target is a photo of the data, or any other file there that no command wrote.

    Masks, depth maps and smaller copies of the photos are part of the data whether this command read them or not.
    `ledgers` has that of each target's folder.
    """
    taken = [target for target in targets if target.exists()]
    if not taken:
        return
    photos = {(status.st_dev, status.st_ino) for status in map(Path.stat, dataset.files)}
    places = {place.resolve() for place in _places(packed.unpacked(data))}
    for target in taken:
        if (target.stat().st_dev, target.stat().st_ino) in photos:
            raise FileExistsError(f"{target}: this is a photo of the data: choose another output")
        is_inside = not places.isdisjoint([target.resolve(), *target.resolve().parents])
        if is_inside and not ledgers[target.parent].writers(target):
            raise FileExistsError(f"{target}: this file lies among the data, and is not jaxgs's: choose another output")


def _places(data: Path) -> Iterator[Path]:
    """The project's folder, the links in it, and the folders of the files that a `transforms.json` names."""
    models = colmap.find_models(data) if data.is_dir() else []
    project = colmap.project_of(data) if models else data if data.is_dir() else data.parent
    yield project
    yield from filter(Path.is_symlink, project.rglob("*"))
    for file in [] if models else transforms_json.find_files(data) if data.is_dir() else [data]:
        frames = (frame for frame in json.loads(file.read_bytes())["frames"] if isinstance(frame, dict))
        names = {
            name for frame in frames for key, name in frame.items() if key.endswith("_path") and isinstance(name, str)
        }
        yield from {(file.parent / finding.normalized(name)).parent for name in names}

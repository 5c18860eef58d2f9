"""Finding the photos that a file of poses names, wherever the data set has been since."""

import collections
import functools
import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

HEIF_EXTENSIONS = (".heic", ".heif", ".hif")
PHOTO_EXTENSIONS = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".avif", *HEIF_EXTENSIONS)
# The pictures that are no photos, by a word in the name of a file or of its folder, in the singular or the plural.
_MAPS = {
    "masks": {"mask", "skymask", "segmentation"},
    "depth maps": {"depth", "depthmap", "monodepth"},
    "normal maps": {"normal", "normalmap", "mononormal"},
    "confidence maps": {"confidence"},
}
_PROBES = 8  # names that are looked for in each folder of a project whose photos are in none of the usual ones


class Finder:
    """Finds files by names written on any system: with backslashes, in another case or in another Unicode form.

    A name that matches no file is tried with each of `extensions` added.
    """

    def __init__(self, root: Path, extensions: Sequence[str] = ()) -> None:
        self.root = root
        self._extensions = ("", *extensions)
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._stems: dict[str, dict[str, Path]] = {}

    def find(self, name: str, folder: str = ".") -> Path | None:
        """The file `name` in `folder` of the root."""
        *parts, file = Path(folder, name.replace("\\", "/")).parts or [""]
        parent = functools.reduce(self._entry, parts, self.root)
        candidates = (self._entry(parent, file + extension) for extension in self._extensions)
        return next((path for path in candidates if os.path.isfile(path)), None)

    def by_stem(self, folder: str) -> dict[str, Path]:
        """The files in `folder` that have one of the extensions, by the `key_of` their stems. It is listed once."""
        if folder not in self._stems:
            place = functools.reduce(self._entry, Path(folder).parts, self.root)
            files = [path for path in place.glob("[!.]*") if path.suffix.lower() in self._extensions[1:]]
            files.sort(key=lambda path: (self._extensions.index(path.suffix.lower()), path), reverse=True)
            self._stems[folder] = {key_of(path.stem): path for path in files}
        return self._stems[folder]

    def find_all(self, names: Iterable[str], folder: str = ".") -> dict[str, Path]:
        """The files of those names that have one."""
        return {name: path for name in names if (path := self.find(name, folder))}

    def find_moved(self, names: Iterable[str], found: dict[str, Path]) -> dict[str, Path]:
        """The photos of the folders that have none among those `found`, by the end of their paths.

        If no photo at all is found so, they may have been converted, and have another extension. A photo that two
        names would share goes to neither: left/1.png and right/1.png are not both 1.png.
        """
        groups = collections.defaultdict(list)
        for name in names:
            groups[posixpath.dirname(name)].append(name)
        lost = {folder: group for folder, group in groups.items() if not any(name in found for name in group)}
        moved = self._find_by_tail(lost, self.find)
        if not (found or moved):
            moved = self._find_by_tail(lost, self._find_converted)
        claims = collections.Counter([*found.values(), *moved.values()])
        return {name: path for name, path in moved.items() if claims[path] == 1}

    def find_in_another_folder(self, names: Sequence[str]) -> dict[str, Path]:
        """The photos in the one folder of any name that has most of them, by their paths or else by their names."""
        folders = [*other_folders(self.root), *other_folders(self.root / "images")]
        places = [os.path.relpath(folder, self.root) for folder in folders]
        for tails in (list(names), [posixpath.basename(name) for name in names]):
            probes = tails[:: max(1, -(-len(tails) // _PROBES))]
            holding = [place for place in places if 2 * len(self.find_all(probes, place)) > len(probes)]
            if len(holding) > 1:
                choices = " or in ".join(holding)
                raise ValueError(f"{self.root}: its photos may be those in {choices}: name the right folder images")
            if holding and len(set(tails)) == len(set(names)):
                paths = self.find_all(tails, holding[0])
                return {name: paths[tail] for name, tail in zip(names, tails, strict=True) if tail in paths}
        return {}

    def _find_by_tail(self, groups: dict[str, list[str]], find: Callable[[str, str], Path | None]) -> dict[str, Path]:
        """For the names of each folder, the files in whichever place has most: one that ends as that folder does."""
        homes = photo_folders(self.root)
        moved = {}
        for folder, names in groups.items():
            parts = [part for part in folder.split("/") if part not in ("", "..")]
            places = [Path(home, *parts[start:]) for start in range(len(parts) + 1) for home in homes]
            finds = [
                {name: path for name in names if (path := find(posixpath.basename(name), str(place)))}
                for place in places
                if os.path.isdir(functools.reduce(self._entry, place.parts, self.root))
            ]
            best = max(finds, key=len)
            moved.update(best)
        return moved

    def _find_converted(self, name: str, folder: str) -> Path | None:
        stem, extension = posixpath.splitext(name)
        others = PHOTO_EXTENSIONS if extension.lower() in PHOTO_EXTENSIONS else ()
        paths = {path for other in others if (path := self.find(stem + other, folder))}
        return paths.pop() if len(paths) == 1 else None

    def _entry(self, folder: Path, name: str) -> Path:
        if os.path.exists(folder / name) or not os.path.isdir(folder):
            return folder / name
        if folder not in self._listings:
            self._listings[folder] = collections.defaultdict(list)
            for entry in os.listdir(folder):
                self._listings[folder][key_of(entry)].append(entry)
        alike = self._listings[folder].get(comparable(name), [])
        alike = [entry for entry in alike if _composed(entry) == _composed(name)] or alike
        return folder / (alike[0] if len(alike) == 1 else name)


def photo_folders(project: Path) -> list[str]:
    """Where a project may keep its photos, those of the largest size first."""
    smaller = [path.name for path in project.glob("images_*") if reduction(path.name) > 1]
    return ["images", ".", *sorted(smaller, key=reduction)]


def other_folders(project: Path) -> list[Path]:
    """The project's folders that may hold its photos under a name of the user's choice."""
    folders = [path for path in sorted(project.glob("[!.]*")) if path.is_dir() and not kind_of_map(path.name)]
    # INRIA's convert.py writes `distorted`, and a model that is for undistorted copies of the photos in `input`.
    return [path for path in folders if path.name != "input" or not (project / "distorted").is_dir()]


def moved_notes(moved: dict[str, Path]) -> list[str]:
    examples = [f"{name} at {moved[name]}" for name in sorted(moved)[:1]]
    return [f"found {len(moved)} photos elsewhere than their paths say, such as {example}" for example in examples]


def kind_of_map(name: str) -> str:
    """What a file or folder of this name holds in place of photos, such as "masks", or else an empty string."""
    words = {word.lower().removesuffix("s") for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return next((kind for kind, signs in _MAPS.items() if words & signs), "")


def reduction(folder: str) -> int:
    """4 for `images_4`, which holds photos at a quarter of their size, and 1 for any other kind of name."""
    match = re.fullmatch(r"images_([0-9]+)", folder)
    return int(match[1]) if match else 1


def normalized(name: str) -> str:
    """A path with forward slashes, and without `./`."""
    return posixpath.normpath(name.replace("\\", "/"))


def comparable(name: str) -> str:
    """The same for names that differ only in case, slashes and Unicode form."""
    return _composed(name).casefold().replace("\\", "/")


def is_utf8(name: str) -> bool:
    """Python keeps the bytes of a name that are not UTF-8 as surrogates."""
    return not any("\udc80" <= letter <= "\udcff" for letter in name)


def key_of(entry: str) -> str:
    """`comparable` for a name on disk, whose bytes are read as UTF-8 whatever the locale's encoding."""
    return comparable(os.fsencode(entry).decode(errors="surrogateescape"))


def _composed(name: str) -> str:
    """macOS may store é as e and an accent."""
    return unicodedata.normalize("NFC", name)

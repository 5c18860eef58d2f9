"""A view's arrays beside its photo. Those with a value for each pixel are cut as the photo is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxgs.io import spill
from jaxgs.io.datasets import View

Sources = Mapping[str, Callable[[View], Mapping[str, ArrayLike]]]  # each term's `targets`, by the term's name

# Some views may lack these, and then have this value everywhere.
_ABSENT = {"mask": np.True_, "depth": np.float32(np.nan), "depth_per_range": np.float32(1)}


class Targets:
    """Gathers each view's targets. All views must have the same ones, since one program serves them."""

    def __init__(self, views: Sequence[View], sources: Sources) -> None:
        self._sources = sources
        self._optional = {name: value for name, value in _ABSENT.items() if any(name in view.targets for view in views)}
        self._first = views[0].name
        self._kinds = self._kinds_of(views[0], self._gather(views[0]))

    def cut(self, view: View, rows: slice, columns: slice) -> dict[str, np.ndarray]:
        """For the pixels of the photo in those `rows` and `columns`."""
        found = self._gather(view)
        kinds = self._kinds_of(view, found)
        for name in sorted(kinds.keys() | self._kinds.keys()):
            if (here := kinds.get(name, "missing")) != (there := self._kinds.get(name, "missing")):
                raise ValueError(f"{view.name}: the target {name} is {here}, but for {self._first} it is {there}")
        return {
            name: spill.in_memory(array[rows, columns]) if _is_picture(view, array) else array
            for name, array in found.items()
        }

    def _gather(self, view: View) -> dict[str, np.ndarray]:
        found = {name: np.broadcast_to(value, view.photo.shape[:2]) for name, value in self._optional.items()}
        found |= {name: np.asarray(array) for name, array in view.targets.items()}
        whole = view._replace(targets={name: found[name] for name in view.targets})
        for term, source in self._sources.items():
            own = {name: np.asarray(array) for name, array in source(whole).items()}
            check_maps(view._replace(targets=own))
            for name in (own.keys() & found.keys()) - {"mask"}:
                raise ValueError(f"{view.name}: the term {term} gives the target {name}, which exists already")
            found |= own | ({"mask": own["mask"] & found["mask"]} if "mask" in own and "mask" in found else {})
        return found

    @staticmethod
    def _kinds_of(view: View, found: dict[str, np.ndarray]) -> dict[str, str]:
        def kind(array: np.ndarray) -> str:
            shape = ["H", "W", *array.shape[2:]] if _is_picture(view, array) else array.shape
            return f"{jax.dtypes.canonicalize_dtype(array.dtype)} [{', '.join(map(str, shape))}]"

        return {name: kind(array) for name, array in found.items()}


def check_maps(view: View) -> None:
    """Raises unless a mask or a depth map has the photo's size and the right type."""
    for name in sorted(_ABSENT.keys() & view.targets.keys()):
        array = view.targets[name] if hasattr(view.targets[name], "dtype") else np.asarray(view.targets[name])
        if array.shape != view.photo.shape[:2] or array.dtype.kind != _ABSENT[name].dtype.kind:
            wanted = f"{_ABSENT[name].dtype} {list(view.photo.shape[:2])}"
            raise ValueError(f"{view.name}: its {name} must be {wanted}, got {array.dtype} {list(array.shape)}")


def _is_picture(view: View, array: np.ndarray) -> bool:
    return array.shape[:2] == view.photo.shape[:2]

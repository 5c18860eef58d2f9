"""The record of a run, which `run.json` and each checkpoint hold: all that must stay the same when the run resumes."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs._common import checks
from jaxgs.io.captures.capture import Reading
from jaxgs.train.run import migration
from jaxgs.train.run.options import Options
from jaxgs.train.strategies.interface import Strategy
from jaxgs.train.terms.interface import Term

VERSION = 3

Settings = dict[str, Any]  # the name of an object's class, and its public attributes


@dataclasses.dataclass(frozen=True)
class Record:
    """How a run was started.

    Attributes:
        options: Its options.
        strategy: The settings of its strategy, if that was given as an object.
        terms: The settings of each term that it was given, by name. Older runs did not record them, and have None.
        first_version: The format version that it began under. It goes on by the rules of that version.
    """

    options: Options
    strategy: Settings | None = None
    terms: dict[str, Settings] | None = dataclasses.field(default_factory=dict)
    first_version: int = VERSION

    @classmethod
    def of(cls, given: Mapping[str, Any], strategy: Strategy | None, terms: Sequence[Term]) -> Record:
        """The record of a new run. `given` are fields of `Options`."""
        return cls(Options(**given), *_described(strategy, terms))

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Record:
        """Reads any format version. Bad content raises a `ValueError`, a `KeyError` or a `TypeError`."""
        version = content["format_version"]
        if not isinstance(version, int) or not 1 <= version <= VERSION:
            raise ValueError(f"it has format version {version!r}, but jaxgs reads up to {VERSION}")
        if version < VERSION:
            content = migration.record(content)
        strategy = None if content["strategy"] is None else dict(content["strategy"])
        terms = content["terms"] and {name: dict(each) for name, each in dict(content["terms"]).items()}
        first_version = checks.static_int("first_version", content["first_version"], 1, VERSION)
        return cls(Options(**content["options"]), strategy, terms, first_version)

    def to_json(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return {"format_version": VERSION, **dataclasses.asdict(self)}

    @property
    def reading(self) -> Reading:
        """How the run reads its capture."""
        options = self.options
        reading = Reading(
            downscale=options.downscale,
            max_size=options.max_size,
            masks=not options.ignore_masks,
            depth=options.depth not in (None, "points"),
            undistort=options.undistort,
            invert_masks=options.invert_masks,
            remove_background=options.remove_background,
            depth_unit=options.depth_unit if options.depth == "metric" else None,
            primitive=options.primitive,
            depth_measure=options.depth_measure,
            depth_params=options.depth != "inverse",  # that loss takes the inverse depths as they are stored
        )
        return reading._replace(**migration.READING) if self.first_version < VERSION else reading

    def with_steps(self, steps: int | None) -> Record:
        """The record of the same run with another length."""
        return dataclasses.replace(self, options=dataclasses.replace(self.options, steps=steps))

    def resumed(self, given: Mapping[str, Any], strategy: Strategy | None, terms: Sequence[Term]) -> Record:
        """The record with which the run goes on. Raises a `ValueError` unless the arguments fit the run.

        Options that are not `given` stay as they are, and more steps extend the run.
        """
        new_strategy, new_terms = _described(strategy, terms)
        if self.strategy and not new_strategy:
            raise ValueError(
                f"the run was started with a strategy of the class {self.strategy.get('class')}: "
                "to resume it, give train.Run that strategy again"
            )
        wanted = dataclasses.replace(self.options, **given)
        for name in given:
            old = getattr(self.options, name)
            new = getattr(wanted, name)
            if old != new and not (name == "steps" and new > (old or 0)):
                before = f"without `{name}`" if old is None or old is False else f"with `{name}={old!r}`"
                after = type(strategy).__name__ if name == "strategy" and strategy else new
                raise ValueError(f"the run was started {before}, so it cannot resume with {after}")
        if self.strategy and new_strategy:
            _check_same("strategy", self.strategy, new_strategy)
        if self.terms is not None:
            if list(self.terms) != list(new_terms):
                raise ValueError(
                    f"the run was started with the terms {list(self.terms)}, "
                    f"so it cannot resume with other terms: train.Run got {list(new_terms)}"
                )
            for name, settings in self.terms.items():
                _check_same(f"term {name}", settings, new_terms[name])
        return self.with_steps(wanted.steps)


def _check_same(what: str, old: Settings, new: Settings) -> None:
    """A setting that only one of the two has is no difference, so that a class may gain a field."""
    for name in old:
        if name in new and old[name] != new[name]:
            raise ValueError(
                f"the run's {what} was started with {name} {old[name]!r}, so it cannot resume with {new[name]!r}"
            )


def _described(strategy: Strategy | None, terms: Sequence[Term]) -> tuple[Settings | None, dict[str, Settings]]:
    of_terms = {term.name: _settings(term) | {"changes_picture": term.changes_picture} for term in terms}
    # The options hold a strategy's steps and budget.
    return None if strategy is None else _settings(strategy, leave_out=("steps", "budget")), of_terms


def _settings(owner: Any, leave_out: Sequence[str] = ()) -> Settings:
    settings = {"class": type(owner).__name__}
    for name in dir(owner):
        on_class = getattr(type(owner), name, None)
        is_computed = callable(on_class) or isinstance(on_class, property | functools.cached_property)
        if not (name.startswith("_") or name in leave_out or is_computed):
            settings[name] = _as_json(getattr(owner, name))
    return settings


def _as_json(value: Any) -> Any:
    """Numbers and text, also within containers and dataclasses. Of anything else, such as an array, only the type."""
    if isinstance(value, np.generic | np.ndarray | jax.Array) and value.shape == ():
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return jax.random.key_data(jnp.asarray(value)).tolist()
        value = np.asarray(value).item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_as_json(item) for item in value]
    return _settings(value) if dataclasses.is_dataclass(value) else f"<{type(value).__name__}>"

"""An operator's back ends, and the choice among them.

JAX knows the platform only when it lowers a program. So `Registry.choose` makes a `Plan` with a back end for each
platform, and `Plan.dispatch` stages them all as branches, of which the lowering keeps one.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxgs._common import checks
from jaxgs._dispatch import batches, cards, primitives
from jaxgs._dispatch.support import REFERENCE, Autodiff, Call, Support

T = TypeVar("T")
Functions = TypeVar("Functions")  # each operator defines its own named tuple of them

_ACCELERATORS = {"cuda": "GPU", "tpu": "TPU"}
_programs_stay_here = False


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Backend(Generic[Functions]):
    """The record of one implementation of one operator."""

    support: Support
    functions: Functions
    batches_at_once: bool = False  # it takes a whole `vmap` batch where the operator's others take one item at a time

    def __repr__(self) -> str:
        return f"Backend({self.name!r})"

    @property
    def name(self) -> str:
        return self.support.name

    @property
    def platform(self) -> str | None:
        return self.support.platform

    @property
    def is_reference(self) -> bool:
        return self.support is REFERENCE

    def supports(self, call: Call) -> str | None:
        """None if it serves the call, or else the reason why not, worded to follow its name."""
        return self.support.supports(call)

    def obstacle(self, dtype: DTypeLike = np.float32, autodiff: Autodiff = "reverse") -> str | None:
        """Why it cannot run on this machine, or None. Where its own hardware is missing, the CPU would run it."""
        here = cards.local_platform()
        return self.supports(Call(here if here == self.platform else "cpu", np.dtype(dtype), autodiff))


# For a reference that is one dense formula under plain autodiff. The operator calls that formula itself.
DENSE_REFERENCE: Backend[Any] = Backend(REFERENCE, None)


def imported_on_use(module: str, function: str) -> Callable[..., Any]:
    """Stands for a function that cannot be imported with jaxgs. Pallas is slow to load, and may lack a back end."""
    return lambda *args: getattr(importlib.import_module(module), function)(*args)


# Trials call the operators, so they lie above them in the order of imports.
_objection = imported_on_use("jaxgs.selfcheck.verdicts", "objection")


@dataclasses.dataclass(frozen=True)
class Choice(Generic[Functions]):
    """The back end for one platform: `"cpu"`, `"cuda"`, `"tpu"`, or `"default"` for all others."""

    platform: str
    backend: Backend[Functions]

    @property
    def functions(self) -> Functions:
        return self.backend.functions

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"


@dataclasses.dataclass(frozen=True)
class Plan(Generic[Functions]):
    """A `Choice` for each platform. It is hashable, so it can be a static argument."""

    choices: tuple[Choice[Functions], ...]

    @property
    def is_reference(self) -> bool:
        return self.choices[0].backend.is_reference

    @property
    def is_plain_jax(self) -> bool:
        return all(choice.backend.platform is None for choice in self.choices)

    def dispatch(self, run: Callable[..., T], in_turn: bool = False) -> Callable[..., T]:
        """A function of arrays that calls `run(choice, *arrays)` for the platform that it is lowered for.

        `jaxgs._dispatch.batches.per_item` explains `in_turn`. Reverse-mode autodiff cannot pass through the
        function, so an operator's `custom_vjp` goes around it.
        """
        branches = {choice.platform: functools.partial(run, choice) for choice in self.choices}
        at_once = {
            choice.platform: branches[choice.platform] for choice in self.choices if choice.backend.batches_at_once
        }
        function: Callable[..., T] = functools.partial(lax.platform_dependent, **branches)
        if "default" not in branches and not isinstance(served := primitives.load("served"), str):
            function = served.only_on(tuple(branches), self.choices[0].backend.name, function)
        return functools.partial(batches.per_item, function, in_turn=in_turn, at_once=at_once)


class Registry(Generic[Functions]):
    """The back ends of an operator, the preferred ones first. None after the first in plain JAX is ever a default."""

    def __init__(self, *backends: Backend[Functions]) -> None:
        self._backends = {backend.name: backend for backend in backends}

    def __iter__(self) -> Iterator[Backend[Functions]]:
        return iter(self._backends.values())

    def __getitem__(self, name: str) -> Backend[Functions]:
        return self._backends[name]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._backends)

    def register(self, backend: Backend[Functions]) -> None:
        """Adds a back end that calls can name as their `implementation`."""
        self._backends[backend.name] = backend

    def choose(self, implementation: str | None, dtype: DTypeLike, autodiff: Autodiff = "reverse") -> Plan[Functions]:
        """Checks an operator's `implementation` argument, and returns its plan."""
        checks.one_of("implementation", implementation, (None, *self.names))
        if implementation is None:
            calls = [Call(platform, np.dtype(dtype), autodiff) for platform in _platforms()]
            plan = {call.platform: self._first_that_supports(call) for call in calls}
            plan = {key: each for key, each in plan.items() if each.platform or key in ("cpu", "default")}
        elif reason := (named := self[implementation]).obstacle(dtype, autodiff):
            raise ValueError(f'implementation="{implementation}" {reason}; use implementation="xla"')
        else:
            plan = {"cpu": named, named.platform or "default": named}
        return Plan(tuple(itertools.starmap(Choice, plan.items())))

    def default_for(self, platform: str, dtype: DTypeLike = np.float32) -> Backend[Functions]:
        """What `implementation=None` gives on `"cpu"`, `"cuda"` or `"tpu"`."""
        return self._first_that_supports(Call(platform, np.dtype(dtype)))

    def _first_that_supports(self, call: Call) -> Backend[Functions]:
        """On an accelerator of this process, a kernel must also pass its trial. Later back ends are not tried."""
        kernels = [
            each for each in itertools.takewhile(lambda each: each.platform, self) if each.platform == call.platform
        ]
        # That kernels lack float64 or forward mode is in the manual. Only a fault of the machine is worth a warning.
        is_usual = call == Call(call.platform, np.dtype(np.float32))
        on_trial = is_usual and call.platform in _ACCELERATORS and cards.devices(call.platform)
        chosen = next(each for each in self if each.platform is None)
        faults = []
        for backend in kernels:
            reason = "is no default on this card" if backend.support.only_by_name() else backend.supports(call)
            is_expected = reason and not backend.support.warns
            # Even a kernel that is ruled out here is settled with the other processes, whose cards may differ.
            if on_trial and (reason := _objection(self, backend, reason)) and not is_expected:
                faults.append(f'"{backend.name}" {reason}')
            if not reason:
                chosen = backend
                break
        if faults:
            _warn_once(
                f'This {_ACCELERATORS[call.platform]} defaults to implementation="{chosen.name}", because '
                f"{'; and '.join(faults)}. `jaxgs check` tries again"
            )
        return chosen


def keep_programs_here() -> None:
    """Declares that this process lowers no program for another machine. Tracing their back ends is then spared."""
    global _programs_stay_here
    _programs_stay_here = True


def _platforms() -> list[str]:
    """Those that a default call is staged for. If tracing cannot be deferred, other machines' kernels are left out."""
    here = cards.local_platform
    if _programs_stay_here and here() == "cpu":
        return ["cpu"]
    stages_all = not _programs_stay_here and not isinstance(primitives.load("deferred"), str)
    return ["cpu", "default", *(platform for platform in _ACCELERATORS if stages_all or platform == here())]


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)

"""What to run, how large, and how to time it."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax

from benchmarks import render, timing

_SHORT_MS = 2
_REPEATS = 10


class Size(NamedTuple):
    name: str
    count: int  # of Gaussians or points
    width: int
    height: int
    channels: int


SIZES = {
    size.name: size
    for size in (Size("tiny", 300, 34, 22, 2), Size("small", 3_001, 170, 110, 5), Size("large", 300_007, 1100, 700, 48))
}


@functools.cache
def scene_of(size):
    """Gaussians, and a camera that frames them."""
    return jax.device_put(render.make_job(render.Options(count=size.count, size=(size.width, size.height)))[:2])


class Settings(NamedTuple):
    sizes: list[Size]
    only: list[str]
    rounds: int
    clock: Callable[[], float]
    scene: Path | None
    camera: Path | None
    large_scene: Path | None

    def wants(self, name):
        return not self.only or any(text in name for text in self.only)

    def seconds(self, call):
        """The time of one call."""
        start = self.clock()
        jax.block_until_ready(call())
        return self.clock() - start

    def compile(self, function, *arguments):
        """The compiled function, bound to its arguments, and the seconds that tracing and compiling took."""
        compiled, seconds = timing.compile_timed(function, *arguments, clock=self.clock)
        return functools.partial(compiled, *arguments), seconds

    def interleave(self, calls, pause=0.0):
        """The median milliseconds of each named call. Short ones are timed again in runs, with warm caches."""
        ms = timing.interleave(calls, self.rounds, pause, clock=self.clock)
        short = {name: functools.partial(_repeat, call) for name, call in calls.items() if ms[name] < _SHORT_MS}
        repeated = timing.interleave(short, self.rounds, clock=self.clock)
        return ms | {name: total / _REPEATS for name, total in repeated.items()}


def _repeat(call):
    for _ in range(_REPEATS):
        jax.block_until_ready(call())

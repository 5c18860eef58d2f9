"""The programs that the compile check builds. To check another, add a row to `CASES`."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxgs import tiles


class Gpu(NamedTuple):
    name: str
    major: int
    cores: int
    shared_bytes: int


TPUS = {"v5e": "v5e:2x2", "v6e": "v6e:2x2"}
GPUS = {
    "sm_80": Gpu("NVIDIA A100-SXM4-80GB", 8, 108, 166912),
    "sm_90": Gpu("NVIDIA H100 80GB HBM3", 9, 132, 232448),
}
CHIPS = (*TPUS, *GPUS)


class Case(NamedTuple):
    build: Callable  # returns a function, and a tuple of pytrees of its arguments' shapes
    kernels: tuple[str, ...]  # parts of the names of the Pallas kernels that the program must contain
    chips: tuple[str, ...] = CHIPS
    implementation: str | None = None  # the back end that those kernels must be of, if it matters
    gigabytes: float = 8  # arguments, results and temporaries; half of a v5e
    x64: bool = False


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def integers(*shape):
    return jax.ShapeDtypeStruct(shape, np.int32)


def sort(count, width, implementation=None, batch=()):
    """Schedules and sorts six views of `count` tiles, under one `vmap` for each axis of `batch`."""

    def function(counts, depths, ids, offsets):
        schedule = tiles.get_render_schedule(counts, 48)
        options = {"size": 3 * count * width, "implementation": implementation}
        return tiles.gaussian_sort(schedule, counts, depths, ids, offsets, width, **options)

    for _ in batch:
        function = jax.vmap(function)
    rows = (*batch, 2, 3, count)
    return function, (integers(*rows), floats(*rows, width), integers(*rows, width), integers(*batch, 6))


def sort_case(*arguments, implementation=None, batch=(), **options):
    build = functools.partial(sort, *arguments, implementation, batch)
    return Case(build, ("tile_sort",), implementation=implementation, **options)


CASES = {
    "sort": sort_case(112, 23456),
    "sort-largest": sort_case(222, 234567, chips=("v5e",), gigabytes=10),
    "sort-mosaic_gpu": sort_case(112, 23456, implementation="mosaic_gpu", chips=(*GPUS,)),
    # More rows than a TPU's scalar memory could list, each shorter than the smallest block.
    "sort-vmap-x64": sort_case(8160, 20, batch=(4,), chips=("v5e", "sm_80"), x64=True),
    "sort-vmap-x64-mosaic_gpu": sort_case(
        8160, 20, implementation="mosaic_gpu", batch=(4,), chips=("sm_90",), x64=True
    ),
}

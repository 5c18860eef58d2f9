"""Grids for the kernels that include `rows.h`, which read and add to rows of features."""

import math
from pathlib import Path

from jax import Array

from jaxgs._cuda.source import Kernel

FEATURE_TYPES = ("float32", "float16", "bfloat16")
_THREADS = 256
_LARGEST_TEAM = 16
_LARGEST_PACK = 4


def by_packs(file: Path, table: Array, items: int, **constants: int) -> Kernel:
    """A thread for each of `items` and each pack of the channels of `table` `[R,C]`."""
    return _kernel(file, table, items * table.shape[1] // math.gcd(table.shape[1], _LARGEST_PACK), constants)


def by_teams(file: Path, table: Array, items: int, **constants: int) -> Kernel:
    """A team of threads for each of `items`."""
    return _kernel(file, table, items * min(_LARGEST_TEAM, 2 ** (table.shape[1] - 1).bit_length()), constants)


def _kernel(file: Path, table: Array, threads: int, constants: dict[str, int]) -> Kernel:
    described = {"rows": len(table), "channels": table.shape[1], "feature_type": FEATURE_TYPES.index(table.dtype.name)}
    return Kernel(file, -(-threads // _THREADS), _THREADS, described | constants)

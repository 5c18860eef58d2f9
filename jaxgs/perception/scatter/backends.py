"""The back ends of `dynamic_scatter`. They number the voxels, and plain JAX then reduces the features."""

import functools
from collections.abc import Callable

from jax import Array

from jaxgs._dispatch.registry import Backend, Registry
from jaxgs._dispatch.support import REFERENCE, XLA
from jaxgs._native import library
from jaxgs.perception.scatter import native, numbering, reference, xla

# (coors [N,K], size) -> the voxels
Number = Callable[[Array, int], numbering.Numbering]

BACKENDS: Registry[Number] = Registry(
    Backend(library.SUPPORT, native.number),
    Backend(XLA, functools.partial(numbering.from_ranks, xla.rank)),
    Backend(REFERENCE, functools.partial(numbering.from_ranks, reference.rank)),
)

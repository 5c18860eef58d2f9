"""The back ends of `dynamic_scatter`. They number the voxels, and plain JAX then reduces the features."""

import functools
from collections.abc import Callable

from jax import Array

from jaxgs._dispatch.deferred import unless_exported
from jaxgs._dispatch.registry import Backend, Registry
from jaxgs._dispatch.support import REFERENCE, XLA
from jaxgs._native import library
from jaxgs.perception.scatter import native, numbering, reference, xla

# (coors [N,K], size) -> the voxels
Number = Callable[[Array, int], numbering.Numbering]

_PLAIN = functools.partial(numbering.from_ranks, xla.rank)

BACKENDS: Registry[Number] = Registry(
    Backend(library.SUPPORT, unless_exported(native.number, _PLAIN, operands=1)),
    Backend(XLA, _PLAIN),
    Backend(REFERENCE, functools.partial(numbering.from_ranks, reference.rank)),
)

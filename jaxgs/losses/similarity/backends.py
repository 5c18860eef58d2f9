"""The back ends of `ssim`."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxgs._cuda import device
from jaxgs._dispatch.derivatives import with_jvp_of
from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Registry
from jaxgs._dispatch.support import XLA
from jaxgs._native import library
from jaxgs.losses.similarity import cuda, native, xla
from jaxgs.losses.similarity.mix import Weights


class Similarity(NamedTuple):
    """Functions of two `[H,W,C]` images, the weights, and whether they are lowered for a CPU.

    The second image may be uint8.
    """

    value: Callable[[Array, Array, Weights, bool], Array]
    value_and_gradient: Callable[[Array, Array, Weights, bool], tuple[Array, Array]]  # in the first image


BACKENDS: Registry[Similarity] = Registry(
    Backend(
        device.SUPPORT,
        Similarity(with_jvp_of(xla.value, cuda.value), with_jvp_of(xla.value_and_gradient, cuda.value_and_gradient)),
    ),
    Backend(library.SUPPORT, Similarity(native.value, native.value_and_gradient)),
    Backend(XLA, Similarity(xla.value, xla.value_and_gradient)),
    DENSE_REFERENCE,
)

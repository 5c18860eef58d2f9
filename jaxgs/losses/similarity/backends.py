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


class Similarity(NamedTuple):
    """Functions of two `[H,W,C]` images, and of whether they are lowered for a CPU."""

    value: Callable[[Array, Array, bool], Array]
    value_and_gradient: Callable[[Array, Array, bool], tuple[Array, Array]]  # the gradient is in the first image


BACKENDS: Registry[Similarity] = Registry(
    Backend(
        device.SUPPORT,
        Similarity(with_jvp_of(xla.value, cuda.value), with_jvp_of(xla.value_and_gradient, cuda.value_and_gradient)),
    ),
    Backend(library.SUPPORT, Similarity(native.value, native.value_and_gradient)),
    Backend(XLA, Similarity(xla.value, xla.value_and_gradient)),
    DENSE_REFERENCE,
)

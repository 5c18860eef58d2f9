"""The back ends of the sampling operators."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._cuda import device
from jaxgs._dispatch.deferred import unless_exported
from jaxgs._dispatch.derivatives import with_jvp_of
from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Registry
from jaxgs._dispatch.support import XLA
from jaxgs._native import library
from jaxgs.perception.sampling import corners, cuda, native, xla
from jaxgs.perception.sampling.corners import Layout, Samples


class Sampler(NamedTuple):
    """Sums samples of the maps in `table`, whose heights and widths are `sizes` `[L,2]`.

    `table` may be in half precision. All results have the type of the samples.
    """

    # (table, samples, sizes, layout, on_cpu) -> sums
    forward: Callable[[Array, Samples, Array, Layout, bool], Array]
    # (table, samples, d_sums, sizes, layout, on_cpu) -> d_table, d_samples
    backward: Callable[[Array, Samples, Array, Array, Layout, bool], tuple[Array, Samples]]


def _from_row_sums(sum_rows: Callable[..., Array], gradients: Callable[..., tuple[Array, Array]]) -> Sampler:
    """A sampler from functions like those of `xla.py`. XLA finds the corners, and lays the items end to end."""

    def to_rows(array: Array, layout: Layout) -> Array:
        return lax.collapse(array.mT if layout.channels_first else array, 0, 2)

    def from_rows(rows: Array, batch: int, layout: Layout) -> Array:
        array = rows.reshape(batch, -1, rows.shape[1])
        return array.mT if layout.channels_first else array

    def flat_corners(samples: Samples, sizes: Array, layout: Layout, rows: int) -> tuple[Array, Array]:
        index, weights = corners.find(samples, sizes, layout.heads)
        first = lax.broadcasted_iota(jnp.int32, index.shape, 0) * (rows // len(index))
        return lax.collapse(weights, 0, 2), lax.collapse(jnp.where(index >= 0, first + index, -1), 0, 2)

    def forward(table: Array, samples: Samples, sizes: Array, layout: Layout, on_cpu: bool) -> Array:
        rows = to_rows(table, layout)
        weights, index = flat_corners(samples, sizes, layout, len(rows))
        return from_rows(sum_rows(rows, index, weights, on_cpu), len(table), layout)

    def backward(
        table: Array, samples: Samples, d_sums: Array, sizes: Array, layout: Layout, on_cpu: bool
    ) -> tuple[Array, Samples]:
        rows = to_rows(table, layout)
        weights, pullback, index = jax.vjp(lambda at: flat_corners(at, sizes, layout, len(rows)), samples, has_aux=True)
        d_rows, d_weights = gradients(rows, index, weights, to_rows(d_sums, layout), on_cpu)
        return from_rows(d_rows, len(table), layout), pullback(d_weights)[0]

    return Sampler(forward, backward)


_PLAIN = _from_row_sums(xla.forward, xla.backward)
_NATIVE = Sampler(
    unless_exported(native.forward, _PLAIN.forward, operands=3),
    unless_exported(native.backward, _PLAIN.backward, operands=4),
)


def _with_jvp(kernels: Sampler) -> Sampler:
    return Sampler(with_jvp_of(_PLAIN.forward, kernels.forward), with_jvp_of(_PLAIN.backward, kernels.backward))


BACKENDS: Registry[Sampler] = Registry(
    Backend(device.SUPPORT, _with_jvp(_from_row_sums(cuda.forward, cuda.backward))),
    Backend(library.SUPPORT, _with_jvp(_NATIVE)),
    Backend(XLA, _PLAIN),
    DENSE_REFERENCE,
)

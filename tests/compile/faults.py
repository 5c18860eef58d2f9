"""Kernels with planted faults, which show that the compile check can fail."""

import jax.numpy as jnp
from jax import lax

from tests.compile.cases import Case, floats, integers


def misaligned_dma():
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu as pltpu

    def kernel(start, source, result):
        pltpu.sync_copy(source.at[:, pl.ds(start[0], 128)], result)

    specs = [pl.BlockSpec(memory_space=pltpu.SMEM), pl.BlockSpec(memory_space=pl.ANY)]
    return pl.pallas_call(kernel, floats(8, 128), in_specs=specs), (integers(1), floats(8, 1024))


def on_triton(function, length):
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import triton as pltriton

    def planted(source, result):
        result[...] = function(source[...])

    params = pltriton.CompilerParams(num_warps=1)
    return pl.pallas_call(planted, floats(length), compiler_params=params), (floats(length),)


def crowded(values):
    """Keeps 256 values a thread alive, one more than a thread has registers."""
    return lax.fori_loop(0, values.max().astype(jnp.int32), lambda _, x: x * x.sum(), values)


FAULTS = {
    "misaligned-dma": Case(misaligned_dma, ()),
    "unsupported-primitive": Case(lambda: on_triton(jnp.sort, 128), ()),
    "spill": Case(lambda: on_triton(crowded, 32 * 256), ("planted",)),
    "no-kernel": Case(lambda: (jnp.negative, (floats(128),)), ("tile_sort",)),
    "loop": Case(lambda: (lambda x: lax.while_loop(lambda y: y < 9, jnp.exp, x), (floats(),)), ()),
    "counted-loop": Case(lambda: (lambda x: lax.fori_loop(0, 99, lambda _, y: jnp.cos(y), x), (floats(128),)), ()),
    "launches": Case(lambda: (lambda x: jnp.exp(lax.optimization_barrier(-x)), (floats(128),)), (), launches=1),
    "bytes": Case(lambda: (jnp.negative, (floats(2**20),)), (), moved_gigabytes=0.008),
    "temporaries": Case(lambda: (lambda x: jnp.sort(x)[::4096].sum(), (floats(2**20),)), (), temporary_megabytes=1),
}

"""Each feature that JAX can transform: under `jit`, called eagerly, with its gradient, and under `vmap`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import timing
from benchmarks.wide import cases

_BATCH = 3

HEADER = ["Feature", "Size", "`jit`, ms", "× plain", "Eager", "`grad`", "Eager `grad`", "`vmap`", "Compile, s"]
LEGEND = """
"× plain" is the time under `jit`, over that of {plain}.
The next four columns are multiples of the time under `jit`; that of `vmap` is for each of its {batch} items.
"""


def with_gradients(case):
    """The floats that the case returns, and its arrays' gradients. The floats are their own cotangents."""

    def run(arrays, others):
        def floats(arrays):
            outputs = jax.tree.leaves(case.function(*arrays, *others))
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.floating)]

        outputs, pullback = jax.vjp(floats, arrays)
        return outputs, pullback(outputs)

    return run


def copy_of(*trees):
    """A call that reads and writes, together, as many bytes as these arrays hold."""
    source = np.ones(sum(array.nbytes for array in jax.tree.leaves(trees)) // 2, np.uint8)
    return functools.partial(np.copyto, np.empty_like(source), source)


def measure(settings, case, plain):
    """The cells from "`jit`, ms" on. Without a `plain` case, a copy takes its place."""
    arrays, others = jax.device_put((case.arrays, case.others))
    arguments = *arrays, *others
    batch = jax.tree.map(lambda array: jnp.stack([array] * _BATCH), arguments)
    jitted, seconds = settings.compile(case.function, *arguments)
    calls = {
        "jit": jitted,
        "plain": copy_of(arguments, jitted()),
        "eager": functools.partial(case.function, *arguments),
        "vmap": settings.compile(jax.vmap(case.function), *batch)[0],
    }
    if plain:
        calls["plain"] = functools.partial(jax.jit(plain.function), *plain.arrays, *plain.others)
    if arrays:
        calls["grad"] = settings.compile(with_gradients(case), arrays, others)[0]
        calls["eager grad"] = functools.partial(with_gradients(case), arrays, others)
    ms = settings.interleave(calls)
    ms["vmap"] /= _BATCH
    ratios = [ms[way] / ms["jit"] if way in ms else "" for way in ("eager", "grad", "eager grad", "vmap")]
    return [ms["jit"], ms["jit"] / ms["plain"], *ratios, seconds]


def run(group, settings):
    is_rendering = group is cases.RENDERING
    rows = (
        [name, size.name, *measure(settings, make(size), cases.plain_render(size) if is_rendering else None)]
        for name, make in group.items()
        if settings.wants(name)
        for size in settings.sizes
    )
    timing.print_table(HEADER, rows)
    plain = "a plain render" if is_rendering else "a copy that moves as many bytes as the inputs and outputs hold"
    print(LEGEND.format(plain=plain, batch=_BATCH), end="")


GROUPS = {name: functools.partial(run, group) for name, group in cases.GROUPS.items()}

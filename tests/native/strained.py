"""A program that runs every job, then runs out of memory, and then runs them again. It needs Linux."""

import resource
from pathlib import Path

import jax
import numpy as np

from tests.native import support


def run_all():
    return support.digest([function(*arguments) for function, arguments in support.every_job()])


print(run_all())
print(sum("XLAEigen" in name.read_text() for name in Path("/proc/self/task").glob("*/comm")))

# The limit leaves room for the result, of 64 MB, but not for sorting a row, which takes twice that.
shape = (2, 2**23)
rows = jax.device_put((np.full(2, shape[1], np.int32), np.zeros(shape, np.float32), np.zeros(shape, np.int32)))
sort = support.sort.lower(*jax.block_until_ready(rows)).compile()
limits = resource.getrlimit(resource.RLIMIT_AS)
mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 150 * 2**20, limits[1]))
try:
    print(sort(*rows).block_until_ready().shape)
except jax.errors.JaxRuntimeError as error:
    print(str(error).splitlines()[0])
resource.setrlimit(resource.RLIMIT_AS, limits)
print(run_all())

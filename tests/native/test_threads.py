"""Results depend on no thread count, no other call and no earlier failure."""

import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from tests.native import support
from tests.native.support import digest, each_variant


@each_variant
def test_calls_from_several_threads_and_devices(implementation):
    jobs = [
        (function, jax.device_put(arguments, device))
        for function, arguments in support.every_job()
        for device in jax.devices()[:2]
    ]

    def run(job):
        return digest(job[0](*job[1]))

    alone = list(map(run, jobs))
    assert alone[::2] == alone[1::2]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(run, 3 * jobs, timeout=600)) == 3 * alone


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("threads", [pytest.param(1, marks=pytest.mark.slow), 7])
def test_any_thread_count_and_a_failed_allocation(native, threads):
    before, pool, error, after = support.run_python("strained", PJRT_NPROC=str(threads))
    assert int(pool) == threads
    assert "RESOURCE_EXHAUSTED" in error and "a native kernel of jaxgs ran out of memory" in error
    assert before == after == digest([function(*arguments) for function, arguments in support.every_job()])

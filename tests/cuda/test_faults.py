"""Faults planted in the kernels' source, which show that the emulator can fail.

Each replays one launch of a real gradient, with the same inputs, on a copy of the source.
"""

import contextlib
import functools
import os
import pickle
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxgs
from jaxgs._cuda import emulator
from tests.splatting.scenes import assert_close, odd_camera, random_gaussians, weighted_sum

pytestmark = pytest.mark.usefixtures("emulated")


@functools.cache
def launches():
    """For each kernel: its program, what it was called with, and its results."""
    seen, load = {}, emulator.load

    def recording(program):
        def run(*arguments):
            results = load(program)(*arguments)
            seen[program.name] = program, jax.device_get(arguments), results
            return results

        return run

    def loss(scene):
        return weighted_sum(jaxgs.render(scene, odd_camera(), implementation="cuda").image)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(emulator, "load", recording)
        jax.block_until_ready(jax.jit(jax.grad(loss))(random_gaussians(41)))
    return seen


def planted(folder, kernel, file, right, wrong):
    program, arguments, results = launches()[kernel]
    shutil.copytree(program.folder, folder, dirs_exist_ok=True)
    source = (folder / file).read_text(encoding="utf-8")
    assert source.count(right) == 1
    (folder / file).write_text(source.replace(right, wrong), encoding="utf-8")
    return program._replace(folder=folder), arguments, results


@pytest.mark.parametrize(
    ("kernel", "file", "right", "wrong"),
    [
        ("project_forward", "harmonic_rows.h", "__syncwarp();  // the rows are complete", ""),
        ("project_backward", "harmonic_rows.h", "__syncwarp();  // each lane has written its row", ""),
        ("composite_forward", "walk.h", "__syncwarp();  // the entries are queued", ""),
        ("composite_forward", "front_to_back.h", "arrays.alpha[pixel] = alpha_sum[k], ", ""),
        ("composite_backward", "back_to_front.h", "__syncwarp();  // the terms are complete", ""),
        (
            "composite_backward",
            "back_to_front.h",
            "atomicAdd(address(kFirst + lane() / kBatch), ",
            "*address(kFirst + lane() / kBatch) = (",
        ),
    ],
    ids=["early read", "early store", "early queue", "unwritten output", "early sum", "no atomic"],
)
@pytest.mark.slow
def test_a_fault_gives_a_wrong_result_in_both_orders(tmp_path, kernel, file, right, wrong):
    program, arguments, results = planted(tmp_path, kernel, file, right, wrong)
    for order in (contextlib.nullcontext, emulator.reversed_threads):
        with order():
            assert_close(emulator.load(launches()[kernel][0])(*arguments), results, 1e-5)
            with pytest.raises(AssertionError, match="are not within"):
                assert_close(emulator.load(program)(*arguments), results)


@pytest.mark.slow
def test_the_orders_differ():
    """Atomic additions then come in another order, which changes their rounding."""
    program, arguments, results = launches()["composite_backward"]
    with emulator.reversed_threads():
        assert not np.array_equal(emulator.load(program)(*arguments)[0], results[0])


@pytest.mark.slow
def test_lanes_that_leave_before_a_barrier_are_an_error(tmp_path):
    fault = "composite_forward", "front_to_back.h", "patch.is_outside()", "!patch.has_pixel(0)"
    program, arguments, _ = planted(tmp_path, *fault)
    with pytest.raises(RuntimeError, match="composite_forward would hang"):
        emulator.load(program)(*arguments)


@pytest.mark.skipif("-fsanitize=address" not in os.environ.get("CXXFLAGS", ""), reason=".ci/native runs it")
def test_addresssanitizer_sees_a_read_past_an_array(tmp_path):
    program, arguments, _ = planted(
        tmp_path, "project_forward", "project_forward.cu", "min(index, kCount - 1)", "index"
    )
    replay = "import pickle, sys; load, program, arguments = pickle.load(sys.stdin.buffer); load(program)(*arguments)"
    job = pickle.dumps((emulator.load, program, arguments))
    done = subprocess.run([sys.executable, "-c", replay], input=job, capture_output=True, check=False)
    assert b"heap-buffer-overflow" in done.stderr

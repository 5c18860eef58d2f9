"""Whole programs on a stand-in GPU, whose kernels have planted faults. `first_use.py` checks their results.

With JAXGS_EVERY_FAULT=1 each kind of fault is also planted in `render`, which takes minutes.
"""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("emulated")]

POOLING_FAULTS = [
    ("bev_pool_v2", "pool_forward:wrong", "vmap", "gave a wrong result"),
    ("bev_pool_v2", "pool_backward:wrong", "shard_map", "gave a wrong gradient"),
    ("bev_pool_v2", "pool_backward:uncompilable", "export", "failed to compile .*no_such_function"),
    ("bev_pool_v2", "pool_forward:crash", "jit", r"crashed its process \(Abort"),
    ("bev_pool_v2", "pool_forward:hang", "jit", "failed to run within 2 s"),
]
RENDER_FAULTS = [
    ("render", "composite_forward:wrong", "vmap", "gave a wrong result"),
    ("render", "project_backward:wrong", "shard_map", "gave a wrong gradient"),
    ("render", "expand:uncompilable", "export", "failed to compile .*no_such_function"),
    ("render", "composite_backward:crash", "jit", r"crashed its process \(Abort"),
]
EVERY_FAULT = bool(os.environ.get("JAXGS_EVERY_FAULT"))


class Machine:
    """Programs that share a cache folder."""

    def __init__(self, folder, stack):
        self.cache, self.log, self.stack = folder / "cache", folder / "trials", stack

    def start(self, *arguments, **stand_in):
        self.log.write_text("")
        environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
        environment |= {"XDG_CACHE_HOME": str(self.cache), "STAND_IN_LOG": str(self.log), "JAX_PLATFORMS": "cpu"}
        environment |= {f"STAND_IN_{name.upper()}": value for name, value in stand_in.items()}
        command = [sys.executable, "-m", "tests.dispatch.first_use", *arguments]
        process = subprocess.Popen(
            command, env=environment, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True
        )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def finish(self, process):
        printed = process.communicate()[0]
        assert process.returncode == 0
        return json.loads(printed.splitlines()[-1]) | {"trials": self.log.read_text().splitlines()}

    def run(self, *arguments, **stand_in):
        return self.finish(self.start(*arguments, **stand_in))


@pytest.fixture
def machine(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Machine(tmp_path, stack)


def assert_passed_over(report, chosen, passed_over, what_happened):
    assert report["chosen"] == chosen
    (warning,) = report["warnings"]
    assert re.search(f'defaults to implementation="{chosen}", because "{passed_over}" {what_happened}', warning)


def test_a_sound_kernel_is_tried_once_and_becomes_the_default(machine):
    first = machine.run("bev_pool_v2", "shard_map")
    assert first == {"chosen": "cuda", "warnings": [], "trials": ["probe cuda", "bev_pool_v2 cuda"]}
    assert machine.run("bev_pool_v2") == first | {"trials": []}


@pytest.mark.parametrize(("operator", "fault", "transform", "message"), POOLING_FAULTS + RENDER_FAULTS * EVERY_FAULT)
def test_a_fault_ends_in_right_results_and_one_warning(machine, operator, fault, transform, message):
    first = machine.run(operator, transform, fault=fault)
    assert_passed_over(first, "xla", "cuda", f"{message}.* in its trial of {operator}")
    assert machine.run(operator, fault=fault) == first | {"trials": []}


@pytest.mark.parametrize("operator", ["calc_render", *["render"] * EVERY_FAULT])
def test_after_pallas_comes_cuda(machine, operator):
    report = machine.run(operator, "jit", card="9.0", fault="pallas")
    assert_passed_over(report, "cuda", "(triton|mosaic_gpu)", "gave a wrong gradient")


def test_without_a_child_a_crash_happens_only_once(machine):
    settings = {"fault": "pool_forward:crash", "alone": "1"}
    assert machine.start("bev_pool_v2", "jit", **settings).wait() == -signal.SIGABRT
    second = machine.run("bev_pool_v2", "jit", **settings)
    assert_passed_over(second, "xla", "cuda", "crashed or hung an earlier process")
    assert second["trials"] == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_stopping_a_trial_is_no_failure(machine, how):
    assert machine.start("bev_pool_v2", "jit", fault=f"pool_forward:{how.name}", alone="1").wait() == -how
    assert machine.run("bev_pool_v2", alone="1") == {"chosen": "cuda", "warnings": [], "trials": ["bev_pool_v2 cuda"]}


@pytest.mark.parametrize(
    ("operator", "second", "passed_over", "what_happened"),
    [
        ("bev_pool_v2", {"fault": "pool_backward:wrong"}, "cuda", "gave a wrong gradient"),
        ("gaussian_sort", {"card": "7.5"}, "(triton|mosaic_gpu)", "(needs an NVIDIA GPU of the Ampere|is no default)"),
    ],
)
def test_two_processes_pass_over_a_kernel_that_one_cannot_use(
    machine, tmp_path, operator, second, passed_over, what_happened
):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (tmp_path / "other").mkdir()
    other = Machine(tmp_path / "other", machine.stack)
    sound = machine.start(operator, "jit", "--distributed", address, "0", card="9.0")
    unable = other.start(operator, "jit", "--distributed", address, "1", **second)
    assert_passed_over(machine.finish(sound), "xla", passed_over, rf"{what_happened}.*\(in process 1\)")
    assert other.finish(unable)["chosen"] == "xla"

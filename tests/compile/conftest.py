"""The compile check runs only if JAXGS_COMPILERS names the compilers' folder, as `.ci/compilers` does."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMPILERS = os.environ.get("JAXGS_COMPILERS")
collect_ignore_glob = [] if COMPILERS else ["*"]

# libtpu asks a cloud metadata server unless it is told not to, so it also gets no network.
LAUNCH = [
    *["unshare", "-n", "env", "JAX_PLATFORMS=cpu", "TPU_SKIP_MDS_QUERY=1"],
    *["TPU_ACCELERATOR_TYPE=v5litepod-4", "TPU_WORKER_HOSTNAMES=localhost", "TPU_WORKER_ID=0"],
    *["TPU_LOG_DIR=disabled", "ALLOW_MULTIPLE_LIBTPU_LOAD=1", f"PYTHONPATH={COMPILERS}"],
    *[sys.executable, str(Path(__file__).with_name("worker.py"))],
]


@pytest.fixture(scope="session")
def compile_for(tmp_path_factory):
    """A function from a case's name and a chip to the worker's report.

    The compilers can crash, so they run in other processes, which are started again if they die. Each
    chip has its own, because Mosaic GPU keeps assembling for the first architecture that it met.
    """
    logs, workers = tmp_path_factory.mktemp("compile"), {}

    def request(case, chip):
        if not chip.startswith("sm_") and not Path(COMPILERS, "libtpu").exists():
            pytest.skip("libtpu is not installed")
        log = logs / chip
        if chip not in workers or workers[chip].poll() is not None:
            with log.open("w") as errors:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
                workers[chip] = started.enter_context(subprocess.Popen(LAUNCH, text=True, **pipes))
        worker = workers[chip]
        print(json.dumps([case, chip]), file=worker.stdin, flush=True)
        if reply := worker.stdout.readline():
            return json.loads(reply)
        status = worker.wait()
        cause = "took too long" if status == -signal.SIGPROF else f"exited with status {status}"
        return {"error": f"the compiler {cause}:\n{log.read_text()[-4000:]}"}

    with contextlib.ExitStack() as started:
        yield request

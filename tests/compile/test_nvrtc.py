"""The newest NVRTC and the oldest, each found as pip leaves it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compile.cases import CUDA_KERNELS, OPERATOR_KERNELS, STRIP_KERNELS


@pytest.mark.parametrize(("subfolder", "major"), [(".", 13), ("cuda12", 12)])
def test_each_kernel_is_compiled_once_to_ptx_that_the_oldest_driver_takes(subfolder, major, tmp_path):
    compilers = Path(os.environ["JAXGS_COMPILERS"])
    environment = os.environ | {"PYTHONPATH": str(compilers / subfolder), "JAX_PLATFORMS": "cpu"}
    environment["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    command = [sys.executable, "-m", "tests.compile.nvrtc_worker", tmp_path]
    report, second_process = (
        json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2])) for _ in range(2)
    )
    first = report["render_seconds"]
    print(f"{report['library']} took {sum(first):.1f} s: {first}")
    assert report["library"].startswith(str(compilers)) and report["library"].endswith(f".so.{major}")
    assert (len(first), second_process["compiled"]) == (len(CUDA_KERNELS), 0)
    assert sum(first) < 3, "NVRTC's own processor time, which the machine's load does not change"
    ptxas = compilers / "cuda12" / "nvidia" / "cuda_nvcc" / "bin" / "ptxas"
    for name in (*CUDA_KERNELS, *OPERATOR_KERNELS, *STRIP_KERNELS):
        subprocess.run([ptxas, "-arch=sm_75", tmp_path / f"{name}.ptx", "-o", tmp_path / "cubin"], check=True)

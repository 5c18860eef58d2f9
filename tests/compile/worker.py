"""Compiles cases with the real compilers and no device. Only conftest.py starts it.

It reads one JSON line `[case, chip]` at a time, and answers with one JSON line.
"""

import contextlib
import functools
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

sys.path.insert(0, str(Path(__file__).parents[2]))

from jaxgs._cuda import device as cuda_device
from jaxgs._cuda import nvrtc
from jaxgs._dispatch import cards
from tests.compile import traffic, training
from tests.compile.cases import CASES, GPUS, TPUS
from tests.compile.faults import FAULTS

CPU_SECONDS = 900  # for one case; a compiler that takes longer is ended, and the case fails
CALLS = {  # where each back end's custom call keeps the kernel's name
    "mosaic_tpu": r'%(\w+)\S* = .*custom_call_target="tpu_custom_call"',
    "triton": r'custom_call_target="[^"]*triton.*\bname = \\?"(\w+)',
    "mosaic_gpu": r'custom_call_target="mosaic_gpu.*?\\00(?!stable_)(\w+?)_mosaic_gpu',
    "cuda": r'custom_call_target="__gpu\$xla.gpu.ptx".*?\bname = \\?"(\w+)',
}


@functools.cache
def device(chip):
    return topologies.get_topology_desc(TPUS[chip], "tpu").devices[0] if chip in TPUS else gpus(chip, 1)[0]


def gpus(chip, count):
    name, (major, minor), cores, shared = GPUS[chip]
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    config = f"""
        platform_name: "CUDA"  device_description_str: "{name}"  dnn_version_info {{ major: 9 minor: 10 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} {features} }}
            core_count: {cores}  fpus_per_core: 128  clock_rate_ghz: 1.5
            threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
            registers_per_block_limit: 65536  registers_per_core_limit: 65536
            block_dim_limit_x: {2**31 - 1}  block_dim_limit_y: 65535  block_dim_limit_z: 65535
            shared_memory_per_block: 49152  shared_memory_per_block_optin: {shared}
            shared_memory_per_core: {shared + 1024}
            device_memory_size: {80 * 10**9}  l2_cache_size: {40 * 10**6}  memory_bandwidth: {2 * 10**12}
        }}"""
    return topologies.get_topology_desc("", "cuda", target_config=config, topology=f"1x1x{count}").devices


@contextlib.contextmanager
def gpu_options(chip, folder):
    """Makes jaxgs see the chip as this machine's card, and all the GPU's compilers leave their PTX in `folder`."""
    from jax.experimental.mosaic.gpu import utils

    def keep_ptx(program, compile_ptx=nvrtc.compile_ptx):
        ptx = compile_ptx(program)
        Path(folder, f"{program.name}.{hash(ptx)}.nvrtc.ptx").write_text(ptx)
        return ptx

    with (
        mock.patch.object(cards, "local_card", lambda: cards.Card(*GPUS[chip][:2])),
        mock.patch.object(cuda_device, "_probe_failure", lambda: None),  # there is nothing to run it on
        mock.patch.object(nvrtc, "compile_ptx", keep_ptx),
        # Without a device, Mosaic GPU would lower for sm_90 whatever the topology says.
        mock.patch.object(utils, "_infer_arch", lambda: GPUS[chip].capability),
        mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_TO=folder, MOSAIC_GPU_DUMP_PTX="1"),
    ):
        yield {"xla_dump_to": folder, "xla_dump_emitter_re": "llvm-gpu|ptx"}


@contextlib.contextmanager
def hiding(modules):
    find_spec = importlib.util.find_spec
    with mock.patch.object(
        importlib.util, "find_spec", lambda name, *rest: None if name in modules else find_spec(name, *rest)
    ):
        yield


def kernel_calls(hlo):
    """The (implementation, name) of each Pallas or CUDA kernel in a compiled program."""
    return sorted({(kind, name) for kind, pattern in CALLS.items() for name in re.findall(pattern, hlo)})


def assemble(folder, chip, names):
    """What ptxas reports for each of the named kernels."""
    ptxas = Path(os.environ["PYTHONPATH"]) / "nvidia" / "cu13" / "bin" / "ptxas"
    for path in Path(folder).glob("*.ptx"):
        ptx = path.read_text()
        entries = [entry for entry in re.findall(r"\.entry (\w+)", ptx) if any(n in entry for n in names)]
        if not entries:
            continue
        # A driver compiles NVRTC's PTX for its own card. The others are written for one.
        arch = chip if ".nvrtc" in path.suffixes else re.search(r"\.target (\w+)", ptx)[1]
        command = [ptxas, "-v", f"-arch={arch}", "-e", ",".join(entries), path, "-o", f"{folder}/cubin"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        pattern = r"entry function '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores.*?Used (\d+) registers"
        for name, *numbers in re.findall(pattern, output, re.DOTALL):
            yield {
                "name": name,
                "arch": arch,
                "barriers": len(re.findall(r"\bbar(?:rier)?\.(?!warp)", ptx)),
                **dict(zip(("stack", "spilled", "registers"), map(int, numbers), strict=True)),
            }


def lower(case, chip):
    mesh = jax.sharding.Mesh(np.array([device(chip)]), ("chip",))
    sharding = jax.NamedSharding(mesh, jax.P())
    function, arguments = case.build()
    arguments = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments)
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):  # tells Pallas which chip it lowers for
        return jax.jit(function, donate_argnums=case.donated).lower(*arguments)


def report(case, chip):
    with (
        jax.enable_x64(case.x64),
        tempfile.TemporaryDirectory() as folder,
        gpu_options(chip, folder) if chip in GPUS else contextlib.nullcontext() as options,
        hiding(case.hidden),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", DeprecationWarning)  # by default only a script's own are shown
        start = time.perf_counter()
        lowered = lower(case, chip) if case.devices == 1 else case.build(gpus(chip, case.devices))
        compiled = lowered.compile(options)
        seconds = time.perf_counter() - start
        hlo, memory = compiled.as_text(), compiled.memory_analysis()
        calls = kernel_calls(hlo)
        launches = traffic.launches(hlo) if chip in GPUS else []
        return {
            "seconds": round(seconds, 1),
            "bytes": memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes,
            "temporary_bytes": memory.temp_size_in_bytes,
            "launches": len(launches),
            "moved_bytes": sum(launches),
            "control_flow": re.findall(r" (while|conditional)\(", hlo),
            "fusions": re.findall(r"= (.*?) fusion\(", hlo),  # the types of their results
            "calls": calls,
            "assembled": [
                entry
                for card in (GPUS if case.every_card else [chip])
                for entry in assemble(folder, card, [name for _, name in calls])
            ],
            "warnings": [str(warning.message) for warning in caught],
        }


def report_slice(program, topology):
    """The bytes that each device of a slice needs for one of `training`'s programs."""
    start = time.perf_counter()
    compiled = training.lower(program, topologies.get_topology_desc(topology, "tpu").devices).compile()
    memory = compiled.memory_analysis()
    results = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "state": memory.argument_size_in_bytes,
        "bytes": memory.argument_size_in_bytes + results + memory.temp_size_in_bytes,
        "calls": kernel_calls(compiled.as_text()),
    }


def main():
    if os.environ.get("TPU_SKIP_MDS_QUERY") != "1":
        sys.exit("Run .ci/compilers, which keeps libtpu off the network.")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_numpy_rank_promotion", "raise")
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the compilers print too
    for line in sys.stdin:
        name, chip = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            reply = report_slice(name, chip) if name in training.PROGRAMS else report((CASES | FAULTS)[name], chip)
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()

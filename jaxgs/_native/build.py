"""Compiles the native kernels. `setup.py` runs this file, so it imports nothing from jaxgs.

In a checkout, `python -m jaxgs._native.build` builds them in place.
"""

import argparse
import hashlib
import importlib.metadata
import json
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGE = Path(__file__).parents[1]  # every .cc file in it is compiled, and includes start from it
BRIDGE = Path(__file__).with_name("bridge.cc")
IN_PLACE = Path(__file__).parent / "lib"
RECORD = "build.json"

# Each variant's flags, slowest first. `jaxgs_supports` in bridge.cc asks the processor for the same features.
VARIANTS = {"baseline": ["-DJAXGS_LANES=4"]}
if platform.machine() == "x86_64":
    _AVX2 = ["-mavx2", "-mfma", "-mbmi"]
    VARIANTS["avx2"] = ["-DJAXGS_LANES=8", *_AVX2]
    VARIANTS["avx512"] = ["-DJAXGS_LANES=16", *_AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"]

FLAGS = ["-std=c++17", "-O3", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-fno-strict-aliasing", "-pthread"]


class BuildError(Exception):
    """The kernels could not be built."""


def kernel_sources() -> list[Path]:
    """The files of a variant's library."""
    return sorted(file for file in PACKAGE.rglob("*.cc") if file != BRIDGE)


def source_digest() -> str:
    """Identifies the C++ that a build came from."""
    files = [BRIDGE, *kernel_sources(), *sorted(PACKAGE.rglob("*.h"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def build(folder: Path, variants: Mapping[str, Sequence[str]] = VARIANTS, flags: Sequence[str] = ()) -> None:
    """Puts the bridge, a library for each variant and a record of the build in `folder`."""
    compiler = [*find_compiler(), *FLAGS, f"-I{PACKAGE}", *shlex.split(os.environ.get("CXXFLAGS", "")), *flags]
    try:
        jaxlib = importlib.metadata.distribution("jaxlib")
    except importlib.metadata.PackageNotFoundError:
        raise BuildError("jaxlib, which holds XLA's headers, was not installed") from None
    kernels = "".join(f'#include "{file}"\n' for file in kernel_sources())
    record = {"sources": source_digest(), "jaxlib": jaxlib.version, "variants": list(variants)}

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as temporary:
        staged = Path(temporary)
        # As one unit, a variant's files read the processor's large headers only once.
        (staged / "all.cc").write_text(kernels, encoding="utf-8")
        jobs = {name: [*options, str(staged / "all.cc")] for name, options in variants.items()}
        jobs["bridge"] = ["-O1", "-isystem", str(jaxlib.locate_file("jaxlib/include")), str(BRIDGE)]
        commands = [[*compiler, *job, "-shared", "-o", str(staged / f"{name}.so")] for name, job in jobs.items()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run_compiler, commands))
        (staged / RECORD).write_text(json.dumps(record), encoding="utf-8")
        # Renaming leaves a running program its old library, and never shows a new one half written.
        for file in [*staged.glob("*.so"), staged / RECORD]:
            file.replace(folder / file.name)


def build_or_explain(folder: Path) -> str | None:
    """Builds if it can. Otherwise it records the reason for `jaxgs check`, and returns it."""
    try:
        build(folder)
    except BuildError as error:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / RECORD).write_text(json.dumps({"failure": str(error)}), encoding="utf-8")
        return str(error)
    return None


def find_compiler() -> list[str]:
    """The command that starts a C++ compiler."""
    if os.name != "posix":
        raise BuildError("the kernels build on Linux and macOS only")
    if named := os.environ.get("CXX"):
        return shlex.split(named)
    for name in ("c++", "g++", "clang++"):
        if shutil.which(name):
            return [name]
    raise BuildError("no C++ compiler (c++, g++ or clang++) was on the path")


def run_compiler(command: list[str]) -> None:
    """Raises a `BuildError` with the first errors, if it fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise BuildError(f"{command[0]} did not start: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit status {done.returncode}"]
        errors = [line for line in lines if "error" in line] or lines
        raise BuildError(f"{command[0]} failed: " + "\n".join(errors[:10]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Builds the native kernels.")
    parser.add_argument(
        "folder", nargs="?", type=Path, default=IN_PLACE, help="for JAXGS_NATIVE_DIR; by default in place"
    )
    try:
        build(parser.parse_args().folder)
    except BuildError as failure:
        raise SystemExit(str(failure)) from None

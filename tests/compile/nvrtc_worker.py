"""Lowers the CUDA gradient with the NVRTC that it finds, and prints what that cost as JSON.

It leaves the PTX of every operator's kernels in the folder that its argument names.
"""

import json
import sys
import time
from pathlib import Path

import jax
import numpy as np

from jaxgs._cuda import nvrtc
from tests.compile import operators
from tests.compile.rendering import calc_render, render


def main(folder):
    library, seconds = nvrtc.load(), []
    compile_program, compile_ptx = library.nvrtcCompileProgram, nvrtc.compile_ptx

    def timed(*arguments):
        start = time.process_time()
        status = compile_program(*arguments)
        seconds.append(time.process_time() - start)
        return status

    def kept(program):
        (folder / f"{program.name}.ptx").write_text(ptx := compile_ptx(program))
        return ptx

    library.nvrtcCompileProgram, nvrtc.compile_ptx = timed, kept
    function, arguments = render("grad", "cuda")
    jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    of_render = seconds.copy()
    for function, arguments in (operators.everything("grad", np.float16, 64), calc_render("grad", "cuda")):
        jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))
    print(json.dumps({"library": library._name, "render_seconds": of_render, "compiled": len(seconds)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""The source of a kernel for one set of constants and shapes. NVRTC and the emulator compile the same text.

A kernel's file defines, in the namespace `jaxgs`, a struct `Arrays` of pointers and a function `run(block, arrays)`.
The text made here puts the constants before that file, and an entry point after it. The entry point moves each
pointer to the block's item of a batch, so kernels know nothing of `vmap`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

INCLUDE = Path(__file__).parents[1]  # a header in another folder is included by its path from the package

_REGISTERS = 2**16  # of a multiprocessor, on every card
_C_TYPES = {
    "float32": "float",
    "float16": "jaxgs::Float16",
    "bfloat16": "jaxgs::BFloat16",
    "int32": "int",
    "bool": "bool",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
}


class Kernel(NamedTuple):
    """A kernel, and its grid for one item. It also gets `threads` as the constant `kThreads`."""

    file: Path
    blocks: int
    threads: int
    constants: Mapping[str, float]  # pixel_stop becomes kPixelStop
    registers: int | None = None  # the most for a thread; by default the assembler trades them against spills


class Argument(NamedTuple):
    member: str  # of `Arrays`; several arguments with one member fill an array of pointers
    dtype: np.dtype
    size: int  # elements in one item; an empty array is not passed, and its pointer is null
    batched: tuple[bool, ...]  # whether it has each of the batch's axes
    written: bool
    accumulated: bool = False  # it is then passed twice: as zeros, and as the output that takes their memory


class Program(NamedTuple):
    """What to compile and launch. Its parameters are the inputs, the zeros of accumulated outputs, and the outputs."""

    name: str
    text: str
    folder: Path  # of the kernel's file
    parameters: tuple[str, ...]  # their C types
    blocks: int
    threads: int


def specialize(kernel: Kernel, arguments: Sequence[Argument], batch: Sequence[int]) -> Program:
    """`arguments` are in the order of the struct's members, with those that are written last."""
    inputs, zeros, outputs = [], [], []
    members: dict[str, list[str]] = {}
    for i, argument in enumerate(arguments):
        members.setdefault(argument.member, []).append(
            f"a{i}{_offset(argument, batch)}" if argument.size else "nullptr"
        )
        pointer = _C_TYPES[argument.dtype.name] + "*"
        if argument.size and argument.written:
            outputs.append((pointer, f"__restrict__ a{i}"))
            zeros += [("const void*", "")] * argument.accumulated
        elif argument.size:
            inputs.append((f"const {pointer}", f"__restrict__ a{i}"))
    parameters = [*inputs, *zeros, *outputs]
    items = math.prod(batch)
    name = kernel.file.stem
    constants = {**kernel.constants, "threads": kernel.threads}
    bounds = (
        f"{kernel.threads}, {_REGISTERS // (kernel.registers * kernel.threads)}" if kernel.registers else kernel.threads
    )
    lines = [
        "namespace jaxgs {",
        *(f"constexpr auto k{key.title().replace('_', '')} = {_literal(value)};" for key, value in constants.items()),
        "}",
        f'#include "{kernel.file.name}"',
        f'extern "C" __global__ void __launch_bounds__({bounds})',
        f"{name}({', '.join(map(' '.join, parameters))}) {{",
        # Items take turns, so that work which a kernel wants started first starts first in all of them.
        f"  [[maybe_unused]] const long long item = blockIdx.x % {items};",
        f"  jaxgs::run(blockIdx.x / {items}, {{",
        *(f"    .{member} = {{{', '.join(pointers)}}}," for member, pointers in members.items()),
        "  });",
        "}",
    ]
    types = tuple(pointer for pointer, _ in parameters)
    return Program(name, "\n".join(lines), kernel.file.parent, types, kernel.blocks * items, kernel.threads)


def _offset(argument: Argument, batch: Sequence[int]) -> str:
    """Where the argument's part for `item` starts. An argument that all items share is not copied for each."""
    terms = ""
    stride = argument.size
    for axis in reversed(range(len(batch))):
        if argument.batched[axis]:
            terms += f" + item / {math.prod(batch[axis + 1 :])} % {batch[axis]} * {stride}"
            stride *= batch[axis]
    return terms


def _literal(value: float) -> str:
    """C++ has no literal for infinity, so that becomes the largest float."""
    if isinstance(value, int):
        return str(value).lower()
    largest = float(np.finfo(np.float32).max)
    return float(np.float32(min(max(value, -largest), largest))).hex() + "F"

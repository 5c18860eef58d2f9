"""The choices that change the CUDA kernels' speed, and their results only by rounding."""

from typing import NamedTuple


class Shape(NamedTuple):
    """How a compositor divides its work. A block's shared memory must stay within 48 KB."""

    pixels: int = 2  # of a thread: 2 or 4. More share the cost of reading a Gaussian, and fewer cull more tightly
    batch: int = 8  # Gaussians that are blended with no branch between them: 8 or 16, and forward also 4
    warps: int = 4  # in a block: 1, 2, 4 or 8


class Tuning(NamedTuple):
    """The defaults come from counting instructions, registers and pairs. No GPU has timed them yet."""

    forward: Shape = Shape()
    backward: Shape = Shape()
    tangents: Shape = Shape(batch=4)
    pairs_per_gaussian: float = 2.0  # in the default capacity
    longest_first: bool = True  # the order in which tiles start
    fused_projection: bool = True  # project in a CUDA kernel; if False, in plain JAX
    bins_in_cuda: bool = True  # find each Gaussian's box and list its pairs in CUDA kernels; if False, in plain JAX

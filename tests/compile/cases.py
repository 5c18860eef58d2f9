"""The programs that the compile check builds. To check another, add a row to `CASES`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxgs import tiles, train
from jaxgs.splatting.backends import FOR_SURFACES
from tests.compile import operators, training
from tests.compile.rendering import calc_render, render
from tests.present import ABSENT


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    cores: int
    shared_bytes: int


TPUS = {"v5e": "v5e:2x2", "v6e": "v6e:2x2"}
GPUS = {
    "sm_75": Gpu("Tesla T4", (7, 5), 40, 65536),
    "sm_80": Gpu("NVIDIA A100-SXM4-80GB", (8, 0), 108, 166912),
    "sm_89": Gpu("NVIDIA GeForce RTX 4090", (8, 9), 128, 101376),
    "sm_90": Gpu("NVIDIA H100 80GB HBM3", (9, 0), 132, 232448),
    # Without a device, Triton takes only the names of cards that JAX knows. The RTX 50 series has this architecture.
    "sm_120": Gpu("NVIDIA RTX PRO 6000", (12, 0), 188, 101376),
}
DATA_CENTRE = ("sm_80", "sm_90")
FROM_AMPERE = ("sm_80", "sm_89", "sm_90", "sm_120")
CHIPS = (*TPUS, *DATA_CENTRE)


class Case(NamedTuple):
    build: Callable  # returns a function, and a tuple of pytrees of its arguments' shapes
    kernels: tuple[str, ...]  # parts of the names of the kernels that the program must contain
    chips: tuple[str, ...] = CHIPS
    implementation: str | None = None  # the back end that those kernels must be of, if it matters
    gigabytes: float = 8  # arguments, results and temporaries; half of a v5e
    x64: bool = False
    temporary_megabytes: float = math.inf
    launches: float = math.inf  # on a GPU, as `traffic.py` counts them
    moved_gigabytes: float = math.inf
    barriers: int | None = None  # in each compositor, if it matters: warps that go their own ways would hang at more
    one_pass: str = ""  # the end of the shape of a parameter that Adam must update in one kernel
    hidden: tuple[str, ...] = ()  # modules that a newer JAX lacks
    every_card: bool = False  # NVRTC's output is the same for all cards, so one program's can be assembled for each
    speed_matters: bool = True  # if so, no kernel may spill
    donated: tuple[int, ...] = ()  # the arguments that the program may overwrite
    devices: int = 1  # with several, `build` takes them and returns the lowered program


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def integers(*shape):
    return jax.ShapeDtypeStruct(shape, np.int32)


def sort(count, width, implementation, mapped):
    """Sorts six views of `count` tiles; if `mapped`, four such batches under `vmap` and `shard_map`."""
    options = {"max_tile_gauss": width, "size": 3 * count * width, "implementation": implementation}
    function, batch = functools.partial(tiles.gaussian_sort, **options), ()
    if mapped:
        function = jax.shard_map(jax.vmap(function), in_specs=jax.P("chip"), out_specs=jax.P("chip"))
        batch = (4,)
    schedule, rows = integers(*batch, 2, 3, 48 + 2 * count), (*batch, 2, 3, count)
    return function, (schedule, integers(*rows), floats(*rows, width), integers(*rows, width), integers(*batch, 6))


def sort_case(count, width, implementation=None, mapped=False, **options):
    build = functools.partial(sort, count, width, implementation, mapped)
    return Case(build, ("tile_sort",), implementation=implementation, x64=mapped, **options)


def drawing(operator, transform, chips, implementation=None, **options):
    kernels = ("composite_forward", "composite_backward")[: 1 if transform == "forward" else 2]
    build = functools.partial(operator, transform, implementation, **options)
    return Case(build, kernels, chips, implementation, x64=transform == "shard_map")


def whole_gradient(chips, implementation=None, **limits):
    case = drawing(render, "grad", chips, implementation)
    return case._replace(kernels=CUDA_KERNELS, launches=40, moved_gigabytes=2.1)._replace(**limits)


def in_cuda(transform, chips, **options):
    case = drawing(render, transform, chips, "cuda", **options)
    return case._replace(kernels=CUDA_KERNELS)


def other_operators(transform, dtype, channels, chips):
    build = functools.partial(operators.everything, transform, dtype, channels)
    return Case(build, OPERATOR_KERNELS, chips, "cuda")


def contributions(transform, channels, primitive="gaussian", chip="sm_90"):
    return Case(functools.partial(operators.contributions, transform, channels, primitive), ("weigh",), (chip,), "cuda")


def is_for_a_chip(backend):
    return backend.platform in ("cuda", "tpu") and backend.name not in ABSENT


def surfaces(backend):
    """Mosaic GPU takes a card on which it can be the default. CI builds that card's cases with two versions of JAX."""
    chip = "v5e" if backend.platform == "tpu" else "sm_90" if backend.name == "mosaic_gpu" else "sm_89"
    dearest = backend.name == "cuda"  # the others have no kernels of their own to project with
    build = functools.partial(operators.surfaces, backend.name, dearest)
    return Case(build, ("composite_forward", "composite_backward"), (chip,), backend.name)


def training_step(chips, *kernels, **options):
    return Case(functools.partial(training.step, **options), ("ssim", *kernels), chips, donated=(0,))


FUSED_STEPS = ("project_forward", "measure", "expand", "project_backward")  # in CUDA, also around Pallas
CUDA_KERNELS = (*FUSED_STEPS, "composite_forward", "composite_backward")
OPERATOR_KERNELS = (*(f"{a}_{b}" for a in ("pool", "sample", "occupancy") for b in ("forward", "backward")), "ssim")
STAGE_KERNELS = tuple(f"{a}_stage_{b}" for a in ("projection", "harmonics") for b in ("forward", "backward"))
STRIP_KERNELS = ("strips_forward", "strips_backward")
NO_TRITON = ("jax.experimental.pallas.triton",)

CASES = {
    # Each card's default: up to JAX 0.12.1, and then without Triton, where it is "cuda" or "mosaic_gpu".
    "render-grad": whole_gradient((*GPUS,)),
    "render-grad-cuda": whole_gradient(FROM_AMPERE, "cuda", temporary_megabytes=200),
    "render-grad-mosaic_gpu": whole_gradient(("sm_90", "sm_120"), "mosaic_gpu", barriers=1),
    "render-grad-mosaic_gpu-small": drawing(render, "grad", ("sm_89",), "mosaic_gpu", small=True),
    "render-vmap-without-triton": drawing(render, "vmap", ("sm_89", "sm_90"), small=True)._replace(
        kernels=CUDA_KERNELS, hidden=NO_TRITON
    ),
    # The options that take the most registers.
    "render-mapped-features-cuda": in_cuda("shard_map", ("sm_90",), features=300, small=True, dearest=True),
    "sort": sort_case(112, 23456, chips=("v6e", *DATA_CENTRE)),
    "sort-largest": sort_case(222, 234567, chips=("v5e",), gigabytes=10),
    "sort-mosaic_gpu": sort_case(112, 23456, "mosaic_gpu", chips=DATA_CENTRE),
    # Rows shorter than the smallest block.
    "sort-mapped": sort_case(20, 20, mapped=True, chips=("v5e", "sm_80")),
    "sort-mapped-mosaic_gpu": sort_case(20, 20, "mosaic_gpu", mapped=True, chips=("sm_90",)),
    # XLA takes a quarter of a minute or more for each long sort on a TPU, and `render` has six. So the largest
    # program is built once, and the chips share the other transforms, tile sizes and channel counts.
    "render-vmap": drawing(render, "vmap", ("v5e", "sm_80")),
    "render-forward": drawing(render, "forward", ("sm_90",)),
    "render-mapped-features": drawing(render, "shard_map", ("v6e", "sm_90"), features=300, small=True),
    "calc_render-forward": drawing(calc_render, "forward", ("v5e", "sm_80")),
    "calc_render-grad": drawing(calc_render, "grad", ("v6e", "sm_90")),
    "calc_render-vmap-8": drawing(calc_render, "vmap", ("v5e", "sm_80"), side=8, small=True),
    "calc_render-grad-64": drawing(calc_render, "grad", ("v5e", "sm_80"), side=64, small=True),
    "calc_render-grad-cuda": drawing(calc_render, "grad", ("sm_75",), "cuda")._replace(
        every_card=True, kernels=STRIP_KERNELS
    ),
    "calc_render-vmap-cuda": drawing(calc_render, "vmap", ("sm_89",), "cuda", small=True)._replace(
        kernels=STRIP_KERNELS
    ),
    "operators": other_operators("grad", np.float32, 64, ("sm_89",))._replace(temporary_megabytes=500, every_card=True),
    "operators-vmap-bfloat16": other_operators("vmap", jax.numpy.bfloat16, 18, ("sm_89",)),
    "operators-float16": other_operators("grad", np.float16, 255, ("sm_75",)),
    "contributions-32": contributions("forward", 32)._replace(every_card=True),
    "contributions-0": contributions("vmap", 0),
    "contributions-rays": contributions("forward", 32, "ray_gaussian", "sm_89"),
    "trials": Case(
        operators.trials, (*CUDA_KERNELS, *OPERATOR_KERNELS, "tile_sort", "weigh"), ("sm_90",), speed_matters=False
    ),
    **{f"surfaces-{each.name}": surfaces(each) for each in FOR_SURFACES if is_for_a_chip(each)},
    "tangents": Case(operators.tangents, ("composite_tangents",), ("sm_90",), "cuda", every_card=True),
    "stages": Case(operators.stages, STAGE_KERNELS, ("sm_90",), "cuda", every_card=True),
    "train_step": training_step(("sm_90",), *CUDA_KERNELS)._replace(one_pass=",16,3]", moved_gigabytes=2.3),
    "train_step-cuda": training_step(("sm_89",), *CUDA_KERNELS, implementation="cuda")._replace(
        one_pass=",16,3]", moved_gigabytes=2.3
    ),
    "train_step-mcmc-poses-batch": training_step(
        ("sm_75",), *CUDA_KERNELS, strategy=train.MCMC, refine_poses=True, small=True, views=2
    ),
    "train_step-four-gpus": Case(
        functools.partial(training.lower, "step", count=4 * 10**6), ("ssim", *CUDA_KERNELS), ("sm_90",), devices=4
    ),
    "calc_render-mapped-mosaic_gpu": drawing(calc_render, "shard_map", DATA_CENTRE, "mosaic_gpu"),
}

# Each of these takes the compiler over a minute, so they run only with -m large. Other cases have the trials' kernels.
LARGE = {("render-vmap", "v5e"), ("sort-largest", "v5e"), ("trials", "sm_90")}

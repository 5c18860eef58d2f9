"""Launches weigh.cu on the lists that `render` makes."""

from pathlib import Path

import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

from jaxgs._cuda.launch import floats, launch
from jaxgs.splatting.backends.cuda import Tuning, rasterize
from jaxgs.splatting.backends.record import Layers
from jaxgs.splatting.options import RenderOptions

_CHANNELS = 16  # in a group; shared memory bounds it
_REGISTERS = 128


def weigh(on_cpu: bool, options: RenderOptions, layers: Layers, values: Array) -> tuple[Array, ...]:
    count = len(layers.depths)
    height, width, channels = values.shape
    tuning = Tuning()
    kernel = rasterize.on_patches(
        Path(__file__).with_name("weigh.cu"),
        tuning.backward,
        options,
        widths=(),
        groups=max(1, -(-channels // _CHANNELS)),
        ray_planes=len(layers.rays),
        values=channels,
    )
    lists = rasterize.make_lists(tuning, on_cpu, options, layers.binned, layers.depths)
    inputs = rasterize.inputs_of(options, lists, layers) | {"image": values}
    outputs = {
        "total": floats(count),
        "peak": floats(count),
        "top": ShapeDtypeStruct((height, width), jnp.int32),
        "lifted": floats(count, channels),
    }
    kernel = kernel._replace(registers=_REGISTERS)
    return tuple(launch(kernel, inputs, outputs, emulate=on_cpu, accumulate=True).values())

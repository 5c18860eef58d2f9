"""`gaussians_to_voxels` with a CUDA kernel each way. A warp takes a part of one Gaussian's box.

Large boxes are cut into many parts, so a Gaussian that covers the whole grid holds nothing up. The parts' size
depends on the total, which keeps their number under a static bound.
"""

from pathlib import Path

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import ordering
from jaxgs._cuda.launch import floats, launch
from jaxgs._cuda.source import Kernel
from jaxgs.perception.occupancy.ellipsoids import Ellipsoids, Extent, volumes

_WARPS = 4  # in a block
_SMALLEST_PART = 256  # voxels
_SPARE_PARTS = 2**14  # beyond one for each Gaussian; enough to fill the largest card twice


def forward(extent: Extent, ellipsoids: Ellipsoids, on_cpu: bool) -> Array:
    kernel, inputs = _prepare("occupancy_forward.cu", extent, ellipsoids)
    outputs = {"grid": floats(*extent.shape[::-1], ellipsoids.values.shape[1])}
    return jnp.moveaxis(launch(kernel, inputs, outputs, emulate=on_cpu, accumulate=True)["grid"], -1, 0)


def backward(extent: Extent, ellipsoids: Ellipsoids, d_grid: Array, on_cpu: bool) -> tuple[Array, Array]:
    kernel, inputs = _prepare("occupancy_backward.cu", extent, ellipsoids)
    inputs["d_grid"] = jnp.moveaxis(d_grid, 0, -1)
    outputs = {"d_rows": floats(*ellipsoids.rows.shape), "d_values": floats(*ellipsoids.values.shape)}
    d_rows, d_values = launch(kernel, inputs, outputs, emulate=on_cpu, accumulate=True).values()
    return d_rows, d_values


def _prepare(file: str, extent: Extent, ellipsoids: Ellipsoids) -> tuple[Kernel, dict[str, Array]]:
    count, channels = ellipsoids.values.shape
    width, height, depth = extent.shape
    spare = min(_SPARE_PARTS, count * (width * height * depth // _SMALLEST_PART))
    blocks = -(-(count + spare) // _WARPS)
    voxels = volumes(ellipsoids.boxes)
    # The total may not fit an integer. A hundredth more covers its rounding.
    even_share = 1.01 * voxels.astype(jnp.float32).sum() / _SPARE_PARTS
    part_size = jnp.ceil(jnp.clip(even_share, _SMALLEST_PART, 2**30)).astype(jnp.int32)
    parts = -(-voxels // part_size)
    first_parts = lax.cumsum(parts) - parts
    inputs = {
        "owners": ordering.owners(first_parts, blocks * _WARPS),
        "first_parts": first_parts,
        "part_size": part_size,
    }
    constants = {"channels": channels, "width": width, "height": height, "cutoff_squared": extent.cutoff**2}
    return Kernel(Path(__file__).with_name(file), blocks, 32 * _WARPS, constants), ellipsoids._asdict() | inputs

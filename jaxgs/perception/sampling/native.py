"""Sampling with the C++ kernels in `native.cc`, which find the corners themselves."""

import jax
from jax import Array

from jaxgs._native import library
from jaxgs._native.library import floats
from jaxgs.perception.sampling.corners import Layout, Samples


def forward(table: Array, samples: Samples, sizes: Array, layout: Layout, on_cpu: bool) -> Array:
    batch, results = samples.positions.shape[:2]
    shape = (batch, table.shape[1], results) if layout.channels_first else (batch, results, table.shape[2])
    inputs = {"table": table.astype(samples.positions.dtype), "sizes": sizes, **samples._asdict()}
    return library.call("sample_forward", inputs, {"sums": floats(*shape)}, **layout._asdict())["sums"]


def backward(
    table: Array, samples: Samples, d_sums: Array, sizes: Array, layout: Layout, on_cpu: bool
) -> tuple[Array, Samples]:
    inputs = {"d_sums": d_sums, "sizes": sizes, **samples._asdict()}
    of_table = library.call("sample_table_gradient", inputs, {"d_table": floats(*table.shape)}, **layout._asdict())
    inputs["table"] = table.astype(d_sums.dtype)
    like = jax.tree.map(lambda array: floats(*array.shape), samples)
    outputs = {"d_positions": like.positions, "d_weights": like.weights}
    of_samples = library.call("sample_position_gradient", inputs, outputs, **layout._asdict())
    return of_table["d_table"], Samples(of_samples["d_positions"], of_samples["d_weights"])

"""BEV pooling with a CUDA kernel each way. Both divide their work by points, in any order."""

import math
from pathlib import Path

import jax.numpy as jnp
from jax import Array

from jaxgs._cuda import rows
from jaxgs._cuda.launch import floats, launch
from jaxgs.perception.pooling.ranks import Ranks, targets

_RUN = 32  # points of a thread, a multiple of 4. More make fewer atomic additions, and fewer make more threads


def forward(depth: Array, feat: Array, ranks: Ranks, shape: tuple[int, ...], on_cpu: bool) -> Array:
    points = len(ranks.bev)
    file = Path(__file__).with_name("pool_forward.cu")
    kernel = rows.by_packs(file, feat, -(-points // _RUN), points=points, run=_RUN)
    inputs = _inputs(depth, feat, ranks, math.prod(shape[:4]))
    return jnp.moveaxis(
        launch(kernel, inputs, {"grid": floats(*shape)}, emulate=on_cpu, accumulate=True)["grid"], -1, 1
    )


def backward(depth: Array, feat: Array, ranks: Ranks, d_grid: Array, on_cpu: bool) -> tuple[Array, Array]:
    points = len(ranks.bev)
    kernel = rows.by_teams(Path(__file__).with_name("pool_backward.cu"), feat, points, points=points)
    inputs = _inputs(depth, feat, ranks, d_grid.size // feat.shape[1]) | {"d_grid": jnp.moveaxis(d_grid, 1, -1)}
    outputs = {"d_depth": floats(*depth.shape), "d_feat": floats(*feat.shape)}
    d_depth, d_feat = launch(kernel, inputs, outputs, emulate=on_cpu, accumulate=True).values()
    return d_depth, d_feat


def _inputs(depth: Array, feat: Array, ranks: Ranks, cell_count: int) -> dict[str, Array]:
    cells = targets(ranks, len(depth), len(feat), cell_count, on_cpu=False)
    return {"depth": depth, "feat": feat, "ranks_depth": ranks.depth, "ranks_feat": ranks.feat, "cells": cells}

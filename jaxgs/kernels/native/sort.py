"""The tile sort: a radix sort of each row, long rows first."""

import numpy as np
from jax import Array

from jaxgs.kernels.native import library
from jaxgs.kernels.rows import Rows, flat


def sort(rows: Rows, size: int) -> Array:
    float_ids = rows.ids.dtype == np.float32
    ids = rows.ids if float_ids else rows.ids.astype(np.int32)
    arrays = rows.counts, rows.starts, flat(rows.depths), flat(ids)
    return library.call("sort_rows", [((size,), np.int32)], *arrays, float_ids=float_ids)[0]

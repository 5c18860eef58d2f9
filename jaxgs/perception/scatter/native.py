"""Numbers the voxels with the C++ kernel in `native.cc`."""

from jax import Array

from jaxgs._native import library
from jaxgs._native.library import integers
from jaxgs.perception.scatter.numbering import Numbering


def number(coors: Array, size: int) -> Numbering:
    outputs = {
        "coors": integers(size, coors.shape[1]),
        "num_points": integers(size),
        "voxel_num": integers(),
        "point_to_voxel": integers(len(coors)),
    }
    return Numbering(**library.call("number_voxels", {"coors": coors}, outputs))

"""Compares two folders of outputs that `every_kernel.cc` wrote, and fails unless they match as the contracts ask.

python -m tests.native.compare_outputs FOLDER FOLDER
"""

import sys
from pathlib import Path

import numpy as np

TOLERANCE = 1e-4  # of an array's largest value
OUTLIERS = 1e-4  # the share of values that may differ by more, where rounding tips a threshold
INTEGERS = ("ranked", "visible", "taken", "at_median", "top", "packed", "voxel_num", "coors", "num_points", "slots")
INTEGERS += ("point_to_voxel",)


def main(first, second):
    names = sorted(file.name for file in first.iterdir())
    assert names and names == sorted(file.name for file in second.iterdir())
    failed = False
    for name in names:
        dtype = np.int32 if name.endswith(INTEGERS) else np.float32
        a, b = (np.fromfile(folder / name, dtype).astype(np.float64) for folder in (first, second))
        scale = np.abs(a).max(initial=1e-30, where=np.isfinite(a)) if dtype == np.float32 else 1
        with np.errstate(invalid="ignore"):
            errors = np.where(a == b, 0, np.abs(a - b)) / scale
        outliers = np.mean(~(errors <= TOLERANCE))
        print(f"{name:<44} largest error {errors.max():.1e}, outliers {outliers:.1e}")
        failed |= outliers > OUTLIERS
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))

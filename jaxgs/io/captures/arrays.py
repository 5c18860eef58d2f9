"""NumPy's `.npy` files, which hold depth maps and point clouds."""

from pathlib import Path

import numpy as np


def read(path: Path, what: str) -> np.ndarray:
    """The file's array. Any fault raises a `ValueError` that names the file, and calls its content `what`."""
    try:
        # Mapping compares the header's shape with the file's size before it takes memory, and never unpickles.
        with np.errstate(over="raise"):
            return np.array(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise ValueError(f"{path}: cannot read the {what}: {error.strerror}") from None
    except Exception as error:  # NumPy parses the header as Python source, which can fail in many ways
        raise ValueError(
            f"{path}: cannot read the {what}: it is damaged, cut short, or no array of numbers from numpy.save "
            f"({error!s:.120})"
        ) from None

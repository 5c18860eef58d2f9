"""NumPy's `.npy` files, which hold masks, depth maps and point clouds."""

from pathlib import Path

import numpy as np

from jaxgs.io.captures import decoding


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


def read_map(path: Path, what: str) -> np.ndarray:
    """The `[H,W]` numbers of a mask or a depth map, from such a file or from a grey picture."""
    if path.suffix.lower() == ".npy":
        values = read(path, what).squeeze()
    else:
        with decoding.opened(path, what) as image:
            values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
    if values.ndim == 3 and values.shape[2] in (3, 4) and (values[..., :3] == values[..., :1]).all():
        values = values[..., 0]  # grey, saved as colour
    if values.ndim != 2 or values.dtype.kind not in ("buif" if what == "mask" else "uif") or not values.size:
        raise ValueError(
            f"{path}: a {what} must have one number for each pixel, got {values.dtype} {list(values.shape)}"
        )
    return values

"""The accelerators of this process."""

from typing import NamedTuple

import jax


class Card(NamedTuple):
    name: str
    capability: tuple[int, ...]  # NVIDIA's compute capability, such as (8, 9); (0, 0) for another maker's card


def devices(platform: str) -> list[jax.Device]:
    """This process's devices of `"cuda"` or `"tpu"`, whether or not they are JAX's default. It may have none."""
    try:
        return jax.local_devices(backend="gpu" if platform == "cuda" else platform)
    except RuntimeError:
        return []


def local_card() -> Card | None:
    """The first GPU, if there is one."""
    if not (gpus := devices("cuda")):
        return None
    parts = str(getattr(gpus[0], "compute_capability", "")).split(".")
    return Card(gpus[0].device_kind, tuple(map(int, parts)) if all(map(str.isdigit, parts)) else (0, 0))


def local_platform() -> str:
    """That of JAX's default devices: `"cpu"`, `"cuda"` or `"tpu"`."""
    return "cuda" if (backend := jax.default_backend()) == "gpu" else backend

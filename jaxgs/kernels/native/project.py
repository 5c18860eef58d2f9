"""Projection and spherical harmonics in one kernel, for `render`."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs.kernels.blend import SPLAT
from jaxgs.kernels.native import library

_MODELS = ("pinhole", "fisheye", "ortho")


class Settings(NamedTuple):
    """The static arguments."""

    model: str
    width: int
    height: int
    near: float
    far: float
    sh_degree: int
    antialias: bool
    alpha_min: float


def shapes(count: int) -> list[tuple[int, ...]]:
    """Those of the splats, colours, depths and radii."""
    return [(count, SPLAT), (count, 3), (count,), (count, 2)]


def forward(settings: Settings, scene: Sequence[Array], active: Array | None) -> list[Array]:
    """Splats, colours, depths and radii. `scene` is the five fields of the Gaussians, the view matrix and K."""
    active = jnp.zeros(0, bool) if active is None else active
    return _call("project_forward", shapes(len(scene[0])), settings, *scene, active)


def backward(settings: Settings, scene: Sequence[Array], radii: Array, cotangents: Sequence[Array]) -> list[Array]:
    """The gradient of `scene`, from those of the splats, colours and depths."""
    return _call("project_backward", [array.shape for array in scene], settings, *scene, radii, *cotangents)


def _call(kernel: str, results: Sequence[Sequence[int]], settings: Settings, *arrays: Array) -> list[Array]:
    numbers = settings._asdict() | {"model": _MODELS.index(settings.model)}
    return library.call(kernel, [(shape, np.float32) for shape in results], *arrays, **numbers)

"""The static arguments of `render` and `rasterize`, in one hashable bundle."""

from __future__ import annotations

from types import ModuleType
from typing import NamedTuple, get_args

from jax import Array

from jaxgs._common import checks
from jaxgs._dispatch.support import Autodiff
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting.compositing import Thresholds
from jaxgs.splatting.primitives.table import PRIMITIVES

MAX_SIDE = 2**15  # pixels; tile and pixel indices then fit in int32
MAX_CAPACITY = 2**28  # pairs; positions in a list then stay far from the int32 limit


class RenderOptions(NamedTuple):
    """The static options; `render`'s docstring describes each."""

    width: int  # of the image that is composited, which on a mesh is a band of the camera's
    height: int
    sh_degree: int = 0
    antialias: bool = False
    alpha_min: float = 1 / 255
    transmittance_min: float = 1e-4
    capacity: int | None = None
    autodiff: Autodiff = "reverse"
    primitive: Primitive = "gaussian"
    geometry: bool = False
    near: float = 0.0  # the camera's, for the primitives that it cuts
    listed: bool = False  # whether the image is a made-up one that holds a list of positions: see pixel_lists.py

    @property
    def has_surfaces(self) -> bool:
        """Whether the compositor calls the primitive's `hit`, and sums its depths as `DepthStatistics`."""
        return self.geometry or self.has_bounds

    @property
    def has_bounds(self) -> bool:
        """Whether tiles list the primitives by other Gaussians than the ones that are drawn."""
        return self.shape.HAS_BOUNDS or self.listed

    @property
    def shape(self) -> ModuleType:
        """The primitive's module."""
        return PRIMITIVES[self.primitive]

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.alpha_min, self.transmittance_min)

    def drawing(self, primitive: Primitive, geometry: bool, camera: Camera) -> RenderOptions:
        """These options with a primitive and `geometry`, if the camera and the others allow it."""
        options = self._replace(primitive=primitive, geometry=checks.flag("geometry", geometry))
        if not options.shape.HAS_BOUNDS:
            return options
        options.shape.check_camera(camera)
        return options._replace(near=camera.near)

    def checked(self, probe: Array | None) -> RenderOptions:
        """The same options as plain Python values, if they are valid. `sh_degree` is checked with the scene."""
        checks.one_of("autodiff", self.autodiff, get_args(Autodiff))
        if self.autodiff == "forward" and probe is not None:
            raise ValueError('probe is read in the backward pass, so it needs autodiff="reverse"')
        return self._replace(
            width=checks.static_int("width", self.width, 1, MAX_SIDE),
            height=checks.static_int("height", self.height, 1, MAX_SIDE),
            antialias=checks.flag("antialias", self.antialias),
            alpha_min=checks.static_fraction("alpha_min", self.alpha_min),
            transmittance_min=checks.static_fraction("transmittance_min", self.transmittance_min),
            capacity=None if self.capacity is None else checks.static_int("capacity", self.capacity, 1, MAX_CAPACITY),
        )

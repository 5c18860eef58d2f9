"""Terms that hold the rendered depth to depth maps, or to a data set's points."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Literal, get_args

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs.io.datasets import View
from jaxgs.scene import Camera, rays
from jaxgs.scene.depth_images import goes_by_range
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting import Rendering
from jaxgs.train.data.batches import Batch
from jaxgs.train.data.frames import locate, thinned
from jaxgs.train.terms.interface import Parameters, Term

Kind = Literal["metric", "relative", "inverse"]

_SOLID = 0.5  # under this alpha a pixel has no depth to speak of
_POINTS_A_VIEW = 2048
_POINTS_TRIED = 200_000
_CELLS = 24  # along a photo's side
_BEHIND = 1.1  # a point is hidden if one in its cell is nearer by this factor
_OUTLIER = 0.1  # from this relative error on, a point's gradient shrinks


@dataclasses.dataclass(frozen=True)
class Depth(Term):
    """Compares with each view's target `"depth"`, in which NaN is unknown.

    Attributes:
        kind: A `"metric"` map has the depth that `render` gives, and the loss is the mean relative error.
            A `"relative"` one has it up to a scale and a shift, and an `"inverse"` one has its inverse, as monocular
            networks give. For those two the loss is 1 − correlation.
        weight: What the loss is multiplied by.
    """

    kind: Kind = "metric"
    weight: float = 0.2

    def __post_init__(self) -> None:
        checks.one_of("kind", self.kind, get_args(Kind))

    def loss(self, parameters: Parameters, rendering: Rendering, batch: Batch) -> Array:
        if "depth" not in batch.targets:
            raise ValueError("no view has a depth map: load the data set with depth=True")
        if batch.camera.model == "fisheye" and goes_by_range(batch.primitive) != ("depth_per_range" in batch.targets):
            raise ValueError(
                f"the fisheyes' depth maps were not read for the scene's primitive, {batch.primitive}: "
                "give load_dataset that primitive. If you make the views yourself, give each fisheye the target "
                '"depth_per_range" for ray Gaussians, and only for them'
            )
        known = jnp.isfinite(batch.targets["depth"]) & (rendering.alpha > _SOLID) & batch.targets.get("mask", True)
        known &= batch.targets["depth"] > 0 if self.kind == "metric" else True
        depth = rendering.depth * batch.targets.get("depth_per_range", 1)
        target, depth = (jnp.where(known, each, 1) for each in (batch.targets["depth"], depth))
        if self.kind == "metric":
            return self.weight * _mean(abs(depth - target) / target, known)
        found, wanted = (
            _standardized(each, known) for each in (1 / depth if self.kind == "inverse" else depth, target)
        )
        return self.weight * _mean((found - wanted) ** 2 / 2, known & wanted.any())


class PointDepth(Term):
    """Holds the rendered depth to that of known points, in the views where they seem to be in front.

    Args:
        points: `[P,3]`, in the normalized frame.
        weight: What the loss is multiplied by.
        primitive: The scene's. With `"ray_gaussian"`, points over 90° from a fisheye's axis are used too.
    """

    def __init__(self, points: np.ndarray, weight: float = 0.1, primitive: Primitive = "gaussian") -> None:
        if not len(points):
            raise ValueError("the data set has no points to take depths from")
        self.weight = weight
        self.primitive = primitive
        self._points = thinned(np.asarray(points, np.float32), _POINTS_TRIED)
        self._seen: dict[bytes, np.ndarray] = {}

    def targets(self, view: View) -> Mapping[str, np.ndarray]:
        key = np.asarray(view.camera.viewmat).tobytes() + np.asarray(view.camera.K).tobytes()
        if key not in self._seen:
            front = thinned(in_front(view.camera, self._points, self.primitive), _POINTS_A_VIEW)
            self._seen[key] = np.pad(front, ((0, _POINTS_A_VIEW - len(front)), (0, 0)), constant_values=np.nan)
        return {"points": self._seen[key]}

    def loss(self, parameters: Parameters, rendering: Rendering, batch: Batch) -> Array:
        camera = batch.camera
        points = batch.targets["points"]
        local = (
            jnp.matmul(jnp.nan_to_num(points), camera.viewmat[:3, :3].T, precision="highest")
            + camera.viewmat[None, :3, 3]
        )
        known = jnp.isfinite(points[:, 0])
        pixels, depths, seen = rays.locate(camera, jnp.where(known[:, None], local, 1), goes_by_range(batch.primitive))
        known &= seen
        depths = jnp.where(known, depths, 1)
        x, y = jnp.floor(pixels).astype(jnp.int32).T
        solid = (rendering.alpha > _SOLID) & batch.targets.get("mask", True)
        known &= solid.at[y, x].get(mode="fill", fill_value=False, wrap_negative_indices=False)
        errors = abs(rendering.depth.at[y, x].get(mode="clip") - depths) / depths
        return self.weight * _mean(_OUTLIER * jnp.log1p(errors / _OUTLIER), known)


def in_front(camera: Camera, points: np.ndarray, primitive: Primitive) -> np.ndarray:
    """The points that the camera sees, and that no other seems to hide."""
    pixels, depths, inside = locate(camera, points, primitive)
    cells = (pixels[inside] * _CELLS / (camera.width, camera.height)).astype(int) @ (1, _CELLS + 1)
    nearest = np.full((_CELLS + 1) ** 2, np.inf)
    np.minimum.at(nearest, cells, depths[inside])
    return points[inside][depths[inside] <= _BEHIND * nearest[cells]]


def _mean(values: Array, known: Array) -> Array:
    return jnp.sum(jnp.where(known, values, 0)) / jnp.maximum(known.sum(dtype=values.dtype), 1)


def _standardized(values: Array, known: Array) -> Array:
    """With a mean of 0 and a variance of 1 where they are known. Values that are all alike, to rounding, give zeros."""
    mean = _mean(values, known)
    centred = jnp.where(known, values - mean, 0)
    variance = _mean(centred**2, known)
    varies = variance > 1e-10 * mean**2
    return jnp.where(varies, centred, 0) / jnp.sqrt(jnp.where(varies, variance, 1))

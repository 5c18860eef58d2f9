"""Terms that explain each photo's own exposure and white balance, so that the scene need not."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs.scene import Gaussians
from jaxgs.splatting import Rendering
from jaxgs.train.data.batches import Batch
from jaxgs.train.terms.interface import Parameters, Term

_SATURATED = 254  # a photo's byte from which on the true colour may be any brighter
_LUMA = (0.299, 0.587, 0.114)


@dataclasses.dataclass(frozen=True)
class Gain(Term):
    """A factor for each photo and colour channel. `per_view` holds their logarithms, whose mean is kept at zero."""

    rate: float = 0.05

    def init(self, gaussians: Gaussians, views: int) -> Parameters:
        return Parameters(per_view=jnp.zeros((views, 3), jnp.float32))

    def image(self, parameters: Parameters, image: Array, batch: Batch) -> Array:
        image = image * jnp.exp(parameters.per_view)[None, None]
        return jnp.where(batch.photo[..., :3] >= _SATURATED, jnp.minimum(image, 1), image)

    def constrain(self, parameters: Parameters) -> Parameters:
        return _centred(parameters)


@dataclasses.dataclass(frozen=True)
class BilateralGrid(Term):
    """Factors that also vary smoothly over each photo and with brightness, as a phone's tone mapping does.

    After Wang et al. 2024, with a gain for each channel in place of their matrix. Use it before a `Gain`, which
    takes the overall exposure. The mean of the logarithms over the photos is kept at zero.

    Attributes:
        cells: The grid's size along each side of a photo.
        levels: Its size along brightness.
        smoothness: The weight of the squared differences between neighbouring cells.
    """

    cells: int = 8
    levels: int = 4
    smoothness: float = 5.0
    rate: float = 0.01

    def __post_init__(self) -> None:
        checks.static_int("cells", self.cells, 2)
        checks.static_int("levels", self.levels, 2)

    def init(self, gaussians: Gaussians, views: int) -> Parameters:
        return Parameters(per_view=jnp.zeros((views, self.levels, 3, self.cells, self.cells), jnp.float32))

    def image(self, parameters: Parameters, image: Array, batch: Batch) -> Array:
        down, across = (_interpolation(side, self.cells) for side in image.shape[:2])
        planes = jnp.einsum("hy,lcyx,wx->lchw", down, parameters.per_view, across, precision="highest")
        luma = sum(share * lax.stop_gradient(image[..., c]) for c, share in enumerate(_LUMA))
        level = jnp.clip(luma, 0, 1)[None] * (self.levels - 1)
        logarithms = sum(plane * jnp.maximum(1 - abs(level - index), 0) for index, plane in enumerate(planes))
        return image * jnp.moveaxis(jnp.exp(logarithms), 0, -1)

    def loss(self, parameters: Parameters, rendering: Rendering, batch: Batch) -> Array | float:
        return self.smoothness * sum(jnp.mean(jnp.diff(parameters.per_view, axis=axis) ** 2) for axis in (0, 2, 3))

    def constrain(self, parameters: Parameters) -> Parameters:
        return _centred(parameters)


def _centred(parameters: Parameters) -> Parameters:
    """A correction that all photos share would leave the scene at an exposure that none of them has."""
    return parameters._replace(
        per_view=jax.tree.map(lambda rows: rows - rows.mean(0, keepdims=True), parameters.per_view)
    )


def _interpolation(pixels: int, cells: int) -> np.ndarray:
    """`[pixels, cells]` linear weights, with the outer cells on the photo's edges."""
    places = (np.arange(pixels) + 0.5) / pixels * (cells - 1)
    return np.maximum(1 - abs(places[:, None] - np.arange(cells)), 0).astype(np.float32)


def color_corrected(image: np.ndarray, photo: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """The image under the affine map of colours that brings it nearest to the photo, for scoring."""
    colors = np.concatenate([image, np.ones_like(image[..., :1])], axis=2)
    known, wanted = (
        (array.reshape(-1, array.shape[2]) if mask is None else array[mask]).astype(np.float64)
        for array in (colors, photo)
    )
    matrix = np.linalg.lstsq(known.T @ known, known.T @ wanted)[0]
    return np.clip(colors @ matrix, 0, 1).astype(image.dtype)

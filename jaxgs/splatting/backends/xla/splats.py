"""The `Compositor` of plain Gaussians. `jaxgs.splatting.compositing` describes the interface."""

from __future__ import annotations

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxgs.splatting import compositing
from jaxgs.splatting.backends.xla import walk
from jaxgs.splatting.compositing import Compositor, PixelState, Thresholds, Tiles
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT, Splat


@dataclasses.dataclass
class Splats:
    """The `walk.Primitive` for rows that begin with a splat. Its sums are the `gaussian.moments`."""

    thresholds: Thresholds
    first_column: int = 0
    opacity_column: int = SPLAT - 1
    first_value: int = SPLAT

    def hit(self, rows: Array, coords: Array) -> tuple[Array, None]:
        return gaussian.alpha_at(self.thresholds, *_offsets(rows, coords)), None

    def sums(
        self, rows: Array, coords: Array, alpha: Array, before: Array, contrast: Array, d_depth: Array | None
    ) -> tuple[Array, Array, None]:
        d_log_alpha = gaussian.d_log_alpha(alpha, alpha * before, contrast)
        splat, dx, dy = _offsets(rows, coords)
        terms = gaussian.moments(d_log_alpha, dx, dy)
        absolute = _summed(gaussian.absolute_gradients(splat, *terms[:2]))
        if self.thresholds.strip_alpha_min:  # tiles of any size and shape, in which shifting moments would cancel
            return _summed(terms), absolute, None
        return _shifted_moments(rows, coords, d_log_alpha), absolute, None


def _offsets(rows: Array, coords: Array) -> tuple[Splat, Array, Array]:
    splat = Splat(*(rows[..., column, None] for column in range(SPLAT)))
    return splat, coords[:, :1] - splat.x, coords[:, 1:] - splat.y


def _summed(terms: list[Array]) -> Array:
    return jnp.stack([term.sum(axis=2) for term in terms], axis=2)


def _shifted_moments(rows: Array, coords: Array, d_log_alpha: Array) -> Array:
    """One matrix product gives the moments about the tile's centre; then they shift to the mean."""
    centre = coords.mean(axis=2, keepdims=True)
    x, y = coords[0] - centre[0]
    powers = jnp.stack(gaussian.moments(jnp.ones_like(x), x, y), axis=1)
    mx, my, mxx, mxy, myy, total = jnp.moveaxis(walk.product("bkp,pm->bkm", d_log_alpha, powers), 2, 0)
    u, v = centre[:, 0] - rows[..., 0], centre[:, 1] - rows[..., 1]
    along_x, along_y = mx + u * total, my + v * total
    second = [mxx + u * (mx + along_x), mxy + v * mx + u * along_y, myy + v * (my + along_y)]
    return jnp.stack([along_x, along_y, *second, total], axis=2)


def _forward(
    on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, image: Array, transmittance: Array
) -> tuple[Array, Array, Array]:
    def add(chunk: walk.Chunk, image: Array, _: None) -> tuple[Array, None]:
        if image.shape[1] > walk.UNROLLED_CHANNELS:
            return image + walk.product("bkc,bkp->bcp", chunk.values, walk.weights_of(thresholds, chunk)[0]), None
        # XLA makes one vectorized loop of this, with the image in registers.
        transmittance = chunk.transmittance[:, None]
        for k in range(walk.CHUNK):
            weight, transmittance, _live = compositing.blend(thresholds, chunk.alpha[:, k, None], transmittance)
            image += weight * chunk.values[:, k, :, None]
        return image, None

    image, _, transmittance, taken = walk.front_to_back(
        on_cpu, Splats(thresholds), add, tiles, table, transmittance, image, None
    )
    return image, transmittance, taken


def _backward(
    on_cpu: bool, thresholds: Thresholds, tiles: Tiles, table: Array, d_image: Array, after: PixelState, sums: Array
) -> tuple[PixelState, Array]:
    return walk.back_to_front(on_cpu, Splats(thresholds), tiles, table, d_image, after, sums)[:2]


COMPOSITOR = Compositor(walk.TILE, _forward, _backward, sums_values_alone=True)

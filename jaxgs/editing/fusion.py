"""Depth images of a scene, and their fusion into truncated signed distances (Curless and Levoy 1996)."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs.scene import Camera, Gaussians, depth_images, rays, rotations
from jaxgs.splatting import backends, screen
from jaxgs.splatting.options import RenderOptions

_TRUNCATION = 4  # voxels; a depth says nothing of what lies further behind it
_SOLID = 0.5  # under this alpha, a pixel has no surface
_WIDE = math.radians(55)  # a lens is wide if it sees further than this from its axis


class Surface(NamedTuple):
    """What one camera sees."""

    camera: Camera
    depth: Array  # [H,W]; 0 where there is no surface
    color: Array  # [H,W,3]
    by_range: bool  # whether `depth` is the distance from the camera, in place of the camera's own kind of depth

    @classmethod
    def of(cls, gaussians: Gaussians, camera: Camera, mask: np.ndarray | None) -> Surface:
        """The scene's median depth and colour, at the pixels that `mask` leaves."""
        by_range = _is_wide(camera)
        depth, color = _drawn(gaussians, camera, by_range)
        return cls(camera, depth if mask is None else jnp.where(mask, depth, 0), color, by_range)

    def points(self) -> Array:
        """`[H,W,3]` points in the world, which are NaN where there is no surface."""
        depth = self.depth / _ray_lengths(self.camera) if self.by_range else self.depth
        return depth_images.in_world(depth, self.camera, self.by_range)

    def in_voxels(self, corner: np.ndarray, axes: np.ndarray, voxel: float) -> Surface:
        """The same in coordinates that count voxels from `corner`, along the world's `axes` in that order."""
        viewmat, K = np.array(self.camera.viewmat, np.float64), np.array(self.camera.K, np.float64)
        viewmat[:3, 3] = (viewmat[:3, 3] + viewmat[:3, :3] @ corner) / voxel
        viewmat[:3, :3] = viewmat[:3, axes]
        K[:2, :2] *= voxel if self.camera.model == "ortho" else 1
        camera = jax.tree.map(lambda array: np.asarray(array, np.float32), self.camera.replace(viewmat=viewmat, K=K))
        return self._replace(camera=camera, depth=self.depth.astype(jnp.float32) / np.float32(voxel))


def fuse(surfaces: Iterable[Surface], shape: tuple[int, ...], start: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean signed distances of a part of the grid that begins at slice `start`, and which voxels were seen."""
    grid = jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32)
    for surface in surfaces:
        # Without the wait, views would be drawn faster than they are fused, and pile up in memory.
        grid = jax.block_until_ready(_fused(grid, start, surface.camera, surface.depth, surface.by_range))
    seen = np.asarray(grid[1] > 0)
    grid[1].delete()
    return np.array(grid[0]), seen


def vertex_colors(surfaces: Iterable[Surface], vertices: np.ndarray) -> np.ndarray:
    """The uint8 mean colour of each vertex, over the views that see it."""
    points = jnp.asarray(vertices, jnp.float32)
    sums = jnp.zeros((len(vertices), 4), jnp.float32)
    for surface in surfaces:
        sums = jax.block_until_ready(sums + _colors_seen(points, *surface))
    colors = np.asarray(sums[:, :3] / jnp.maximum(sums[:, 3:], 1e-30))
    return np.round(255 * np.clip(colors, 0, 1)).astype(np.uint8)


def _is_wide(camera: Camera) -> bool:
    """Whether z is a poor measure of distance for this camera. Towards 90° from the axis it is 0 for every point."""
    if camera.model != "pinhole":
        return camera.model == "fisheye"
    x, y = np.float64([[0, 0, camera.width, camera.width], [0, camera.height, 0, camera.height]])
    (across, down, _), has_ray = rays.unproject(jax.device_get(camera), x, y, np.ones(4))
    return not np.all(has_ray & (np.hypot(across, down) < math.tan(_WIDE)))


@jax.jit
def _ray_lengths(camera: Camera) -> Array:
    """Each pixel's range at a depth of 1, which for a fisheye is a range already. Without a ray it is infinite."""
    row, column = jnp.indices((camera.height, camera.width), camera.K.dtype)
    point, has_ray = rays.unproject(camera, column + 0.5, row + 0.5, jnp.ones_like(row), by_range=True)
    return jnp.where(has_ray, jnp.linalg.norm(jnp.stack(point), axis=0), jnp.inf)


@functools.partial(jax.jit, static_argnums=2)
def _drawn(gaussians: Gaussians, camera: Camera, by_range: bool) -> tuple[Array, Array]:
    """The two halves of `render`, between which each Gaussian's depth may be replaced by its range."""
    gaussians, camera = jax.tree.map(lambda array: array.astype(jnp.float32), (gaussians, camera))
    degree = math.isqrt(gaussians.sh.shape[1]) - 1
    options = RenderOptions(camera.width, camera.height, degree, gaussians.antialias).checked(None)
    options = options.drawing(gaussians.primitive, True, camera)
    plan = backends.choose(None, jnp.float32, options)
    projected, radii = screen.to_screen(plan, options, gaussians, camera, None, None)
    has_one_depth = gaussians.primitive == "gaussian"
    if by_range and has_one_depth:
        # A plain Gaussian has its centre's depth at every pixel. Far from the axis, that z lies far from the Gaussian.
        ranges = jnp.linalg.norm(_in_camera(gaussians.means, camera), axis=1, keepdims=True)
        colors, _, *others = projected.values
        projected = projected._replace(values=[colors, jnp.where(radii[:, :1] > 0, ranges, 0), *others])
    drawn = screen.to_rendering(
        options, screen.composite(plan, options, projected, screen.rays_of(options, camera)), None
    )
    assert drawn.median_depth is not None
    depth = drawn.median_depth
    if by_range and not has_one_depth:  # the others give the depth of a point on the pixel's ray
        depth *= _ray_lengths(camera)
    color = drawn.image / jnp.maximum(drawn.alpha, _SOLID)[..., None]
    return jnp.where(drawn.alpha > _SOLID, depth, 0), color


def _in_camera(points: Array, camera: Camera) -> Array:
    return rotations.matmul(points, camera.viewmat[:3, :3].T) + camera.viewmat[None, :3, 3]


def _looked_up(points: Array, camera: Camera, depth: Array, by_range: bool) -> tuple[Array, tuple[Array, Array], Array]:
    """How far each point lies in front of the surface that its pixel shows, that pixel, and whether there is one."""
    local = _in_camera(points, camera)
    pixels, own_depth, seen = rays.locate(camera, local, by_range)
    if by_range:
        own_depth = jnp.linalg.norm(local, axis=1)
    column, row = jnp.where(seen[:, None], pixels, 0).astype(jnp.int32).T
    return depth[row, column] - own_depth, (row, column), seen & (depth[row, column] != 0)


@functools.partial(jax.jit, static_argnums=4, donate_argnums=0)
def _fused(grid: tuple[Array, Array], start: int, camera: Camera, depth: Array, by_range: bool) -> tuple[Array, Array]:
    """Adds a view to each voxel's mean distance and its total weight, a slice at a time."""
    y, z = jnp.indices(grid[0].shape[1:], jnp.float32).reshape(2, -1)

    def add_slice(x: Array, grid: tuple[Array, Array]) -> tuple[Array, Array]:
        points = jnp.stack([jnp.full_like(y, start + x), y, z], axis=1)
        distance, _, seen = _looked_up(points, camera, depth, by_range)
        # A view knows less and less of what lies behind its surface (Bylow et al. 2013).
        weight = jnp.where(seen, jnp.clip((distance + _TRUNCATION) / (_TRUNCATION - 1), 0, 1) ** 2, 0)
        weight, distance = (each.reshape(grid[0].shape[1:]) for each in (weight, distance))
        mean = grid[0][x]
        total = grid[1][x] + weight
        mean += jnp.where(weight > 0, (jnp.minimum(distance, _TRUNCATION) - mean) * weight / total, 0)
        return grid[0].at[x].set(mean), grid[1].at[x].set(total)

    return lax.fori_loop(0, len(grid[0]), add_slice, grid)


@functools.partial(jax.jit, static_argnums=4)
def _colors_seen(vertices: Array, camera: Camera, depth: Array, color: Array, by_range: bool) -> Array:
    """Each vertex's colour times a weight, and that weight. It is near 0 where the view shows another surface."""
    distance, pixel, seen = _looked_up(vertices, camera, depth, by_range)
    weight = jnp.where(seen, 1 / (1 + (distance / 2) ** 4), 0)[:, None]
    return jnp.concatenate([weight * color[pixel], weight], axis=1)

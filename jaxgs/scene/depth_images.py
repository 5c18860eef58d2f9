"""Points and normals from a depth image."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common import checks
from jaxgs._common.vectors import Vector, cross, dot
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.scene import intrinsics, rays, rotations, shutter
from jaxgs.scene.camera import Camera, check_camera
from jaxgs.scene.gaussians import Primitive

if TYPE_CHECKING:
    from jaxtyping import Float


def goes_by_range(primitive: Primitive) -> bool:
    """The `by_range` of `rays.py` for a scene of this primitive: whether a fisheye sees it by range, and past 90°."""
    return primitive == "ray_gaussian"


def depth_to_points(
    depth: Float[Array, "h w"], camera: Camera, *, primitive: Primitive = "gaussian"
) -> Float[Array, "h w 3"]:
    """The point in the world that each pixel shows, through any lens. It is differentiable in both arguments.

    Args:
        depth: As `render` gives it. One that is 0 or not finite is unknown.
        camera: The camera that saw it.
        primitive: That of the scene that was drawn. It matters only for a fisheye, whose depth is the range for
            `"ray_gaussian"`, over the lens's whole field. For the others it is z, up to 90° from the axis.

    Returns:
        `[H,W,3]`, with NaN where the depth is unknown or the lens has no ray.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([1, 0, -2], [1, 0, 0], [0, -1, 0], width=9, height=9)
        >>> jaxgs.depth_to_points(np.full((9, 9), 3.0), camera)[4, 4].tolist()
        [1.0, 0.0, 1.0]
    """
    _check(depth, camera, primitive)
    return in_world(depth, camera, goes_by_range(primitive))


def depth_to_normals(
    depth: Float[Array, "h w"], camera: Camera, *, primitive: Primitive = "gaussian"
) -> Float[Array, "h w 3"]:
    """The normals of the surface that a depth image shows, by central differences. It is differentiable.

    Args:
        depth: As in `depth_to_points`.
        camera: The camera that saw it.
        primitive: As in `depth_to_points`.

    Returns:
        `[H,W,3]` unit vectors in the camera's frame, turned towards the camera as `Rendering.normals` are. They are 0
        on the image's border, and at and beside an unknown depth.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> round(jaxgs.depth_to_normals(np.full((9, 9), 3.0), camera)[4, 4, 2].item(), 2)
        -1.0
    """
    _check(depth, camera, primitive)
    return _normals(depth, camera, goes_by_range(primitive))


def _check(depth: Array, camera: Camera, primitive: Primitive) -> None:
    checks.one_of("primitive", primitive, get_args(Primitive))
    check_camera(camera)
    checks.Shapes().check("depth", depth, f"{camera.height} {camera.width}")


def in_camera(depth: Array, camera: Camera, by_range: bool) -> tuple[Vector, Array]:
    """Each pixel's point in the frame of `camera.viewmat`, and whether it is known."""
    dtype = checks.float_dtype(depth, *jax.tree.leaves(camera))
    depth, camera = jax.tree.map(lambda array: jnp.asarray(array, dtype), (depth, camera))
    known = jnp.isfinite(depth) & (depth != 0)
    row, column = jnp.indices(depth.shape, dtype)
    point, has_ray = rays.unproject(camera, column + 0.5, row + 0.5, jnp.where(known, depth, 1), by_range)
    if camera.viewmat_end is not None:
        point = shutter.Motion.of(camera).in_first_frame(point, row * shutter.time_per_row(camera))
    return point, known & has_ray


@functools.partial(jax.jit, static_argnums=2)
@on_any_mesh
def in_world(depth: Array, camera: Camera, by_range: bool) -> Array:
    """Each pixel's point in the world, or NaN."""
    point, known = in_camera(depth, camera, by_range)
    point = [each - shift for each, shift in zip(point, camera.viewmat[:3, 3], strict=True)]
    to_world = rotations.inverse(camera.viewmat[:3, :3].astype(point[0].dtype))
    return jnp.stack([jnp.where(known, dot(list(row), point), jnp.nan) for row in to_world], axis=2)


@functools.partial(jax.jit, static_argnums=2)
@on_any_mesh
def _normals(depth: Array, camera: Camera, by_range: bool) -> Array:
    point, known = in_camera(depth, camera, by_range)
    right = jnp.s_[1:-1, 2:]
    left = jnp.s_[1:-1, :-2]
    below = jnp.s_[2:, 1:-1]
    above = jnp.s_[:-2, 1:-1]
    known = known[1:-1, 1:-1] & known[right] & known[left] & known[below] & known[above]
    normal = cross([each[below] - each[above] for each in point], [each[right] - each[left] for each in point])
    facing = jnp.where(known, jnp.sign(intrinsics.focal_determinant(camera.K)), 0).astype(normal[0].dtype)
    # Without the barrier, XLA's CPU code finds the whole normal anew for each of its three components.
    components = jax.lax.optimization_barrier([facing * each for each in rotations.unit(*normal)])
    return jnp.stack([jnp.zeros_like(each, shape=depth.shape).at[1:-1, 1:-1].set(each) for each in components], axis=2)

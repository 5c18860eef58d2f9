"""The ray of each position in an image, through any lens and shutter. It is in the frame of `camera.viewmat`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs._common.columns import stage
from jaxgs._common.vectors import Vector
from jaxgs.scene import rays, shutter
from jaxgs.scene.camera import Camera, with_poses


class Rays(NamedTuple):
    direction: Vector  # one step along it is one unit of depth, which through a fisheye is the range
    origin: Vector  # empty if it is always 0
    exists: Array  # where the lens has no ray, the direction is still finite, and goes on smoothly from the others


def rays_at(camera: Camera, x: Array, y: Array) -> Rays:
    """A camera of NaNs or zeros, as pads a batch, has no rays and gets no gradient."""
    sound = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(camera)]).all() & camera.viewmat[:3].any()
    blank = with_poses(jax.tree.map(jnp.zeros_like, camera), lambda pose: jnp.eye(4, dtype=pose.dtype))
    camera = jax.tree.map(lambda own, other: jnp.where(sound, own, other), camera, blank)

    zero = jnp.zeros_like(x)
    direction, exists = rays.unproject(camera, x, y, zero + 1, by_range=True)
    origin = []
    if camera.model == "ortho":
        origin = [*direction[:2], zero]
        direction = [zero, zero, zero + 1]
    if camera.viewmat_end is not None:
        motion = shutter.Motion.of(camera)
        time = (y - 0.5) * shutter.time_per_row(camera)
        origin = motion.in_first_frame(origin, time) if origin else [time * each for each in motion.shift]
        direction = motion.turned(stage(direction), -time)
    return Rays(direction, origin, exists & sound)

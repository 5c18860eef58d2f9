"""Camera models: from a point in the camera's frame to image coordinates at a focal length of 1, with the Jacobian.

Vectors and matrices are lists of `[N]` arrays. `lenses.h` has the same models in C++.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import stage
from jaxgs._common.vectors import Vector, dot
from jaxgs.scene import intrinsics, rays, shutter
from jaxgs.scene.camera import DISTORTION_TERMS, Camera
from jaxgs.scene.distortion import Distorted, Distortion

_MARGIN = 0.15  # of the image size: how far outside the image the pinhole Jacobian still varies
_FISHEYE_SERIES_LIMIT = 0.01  # tan² of the angle under which the closed forms cancel in float32
_POLE = 1e-4  # radians; a point that is nearer to a panorama's pole is taken to lie this far in front of it
_ROW_STEPS = 3  # of Newton's method, for the time at which a rolling shutter sees a point
_ROW_FOUND = 1e-2  # the longest last step that counts as converged; the error is about its square
_LEAST_GAIN = 0.1  # of the shutter's speed: how much it must gain on a point, or it may see it twice or never


class Lens(NamedTuple):
    """What a camera makes of points."""

    normalized: Vector
    jacobian: list[Vector]
    depth: Array
    sound: Array | bool = True  # false where the model gives no image of the point
    time: Array | float = 0.0  # when a rolling shutter sees it


def through_lens(point: Vector, camera: Camera) -> Lens:
    """The points are in the frame of `camera.viewmat`."""
    return _MODELS[camera.model](point, camera) if camera.viewmat_end is None else _rolling(point, camera)


def ideal(point: Vector, camera: Camera) -> Lens:
    """The camera's model alone: with no distortion and no shutter, and with its true Jacobian everywhere."""
    if camera.model != "pinhole":
        return _MODELS[camera.model](point, camera.replace(distortion=None))
    normalized = [point[i] / point[2] for i in range(2)]
    return Lens(normalized, _pinhole_jacobian(normalized, 1 / point[2]), point[2])


def _pinhole_jacobian(normalized: Vector, inverse_z: Array) -> list[Vector]:
    zero = jnp.zeros_like(inverse_z)
    return [[inverse_z, zero, -inverse_z * normalized[0]], [zero, inverse_z, -inverse_z * normalized[1]]]


def _pinhole(point: Vector, camera: Camera) -> Lens:
    """(x / z, y / z). Far outside the image the Jacobian is that of the margin's edge, or footprints would explode."""
    x, y, z = point
    inverse = 1 / z
    normalized = [x * inverse, y * inverse]
    if camera.distortion is None:
        return Lens(normalized, _pinhole_jacobian(_within_margin(normalized, camera), inverse), z)
    normalized, image, sound = _distorted(normalized, camera)
    # The margin is in the distorted image. The tangential terms stay out of this, as they grow without bound.
    tame = [each / image.radial for each in _within_margin([each * image.radial for each in normalized], camera)]
    jacobian = _chained(Distortion.of(camera).apply(*tame), _pinhole_jacobian(tame, inverse))
    return Lens([image.x, image.y], jacobian, z, sound)


def _within_margin(normalized: Vector, camera: Camera) -> Vector:
    """The nearest points whose pixels lie within the margin."""
    K = camera.K
    offsets = intrinsics.times_focal(camera.K, normalized)
    clipped = [
        jnp.clip(offsets[i], -_MARGIN * size - K[i, 2], (1 + _MARGIN) * size - K[i, 2])
        for i, size in enumerate((camera.width, camera.height))
    ]
    return intrinsics.over_focal(K, clipped)


def _distorted(normalized: Vector, camera: Camera) -> tuple[Vector, Distorted, Array]:
    """The points, with zeros for those past the fold; their distortion; and whether that is sound."""
    distortion = Distortion.of(camera)
    (x, y) = normalized
    inside = x * x + y * y <= distortion.fold(camera)
    normalized = stage([jnp.where(inside, each, 0.0) for each in normalized])
    image = stage(distortion.apply(*normalized))
    return normalized, image, inside & (image.determinant > 0)


def _chained(image: Distorted, jacobian: list[Vector]) -> list[Vector]:
    rows = (image.xx, image.xy), (image.xy, image.yy)
    return [[by_x * a + by_y * b for a, b in zip(*jacobian, strict=True)] for by_x, by_y in rows]


def _fisheye(point: Vector, camera: Camera) -> Lens:
    """The equidistant model: a point's distance from the image's centre is its angle θ to the axis.

    The image is (x, y) · g with the gain g = θ / ρ, where ρ is the point's distance from the axis. As
    ∂θ/∂ρ = z / (ρ² + z²) and ∂θ/∂z = −ρ / (ρ² + z²),

        ∂g/∂ρ = (z / (ρ² + z²) − g) / ρ,    ∂g/∂z = −1 / (ρ² + z²).

    Nothing there divides by z, so gradients keep their precision at 90°. Near the axis the difference cancels,
    and the series atan(t) / t = 1 − t² · (1/3 − t²/5 + ...) in t = tan θ replaces it.
    """
    # Only the direction matters, so the point is first scaled to where no square overflows.
    scale = lax.stop_gradient(1 / jnp.maximum(jnp.maximum(jnp.abs(point[0]), jnp.abs(point[1])), jnp.abs(point[2])))
    x, y, z = (scale * component for component in point)
    rho_squared = x * x + y * y
    inverse_range_squared = 1 / (rho_squared + z * z)
    central = rho_squared < _FISHEYE_SERIES_LIMIT * z * jnp.abs(z)
    inverse_z = 1 / jnp.where(central, z, 1.0)
    rho = jnp.sqrt(jnp.where(central, 1.0, rho_squared))
    tan_squared = rho_squared * inverse_z**2
    series = sum((-tan_squared) ** k / (2 * k + 3) for k in range(8))
    gain = jnp.where(central, (1 - tan_squared * series) * inverse_z, jnp.arctan2(rho, z) / rho)
    gain_slope = jnp.where(  # ∂g/∂ρ, over ρ
        central, (series - z * z * inverse_range_squared) * inverse_z**3, (z * inverse_range_squared - gain) / rho**2
    )
    jacobian = [
        [gain + x * x * gain_slope, x * y * gain_slope, -x * inverse_range_squared],
        [x * y * gain_slope, gain + y * y * gain_slope, -y * inverse_range_squared],
    ]
    lens = Lens([x * gain, y * gain], [[scale * entry for entry in row] for row in jacobian], point[2])
    if camera.distortion is None:
        return lens
    _, image, sound = _distorted(lens.normalized, camera)
    return Lens([image.x, image.y], _chained(image, lens.jacobian), lens.depth, sound)


def _ortho(point: Vector, camera: Camera) -> Lens:
    one, zero = jnp.ones_like(point[2]), jnp.zeros_like(point[2])
    return Lens(point[:2], [[one, zero, zero], [zero, one, zero]], point[2])


def _equirect(point: Vector, camera: Camera) -> Lens:
    """Azimuth and elevation. Of the azimuths that are a turn apart, it takes the one nearest to the image's middle."""
    scale = lax.stop_gradient(1 / jnp.maximum(jnp.maximum(jnp.abs(point[0]), jnp.abs(point[1])), jnp.abs(point[2])))
    x, y, z = (scale * component for component in point)
    z = jnp.where(x * x + z * z < _POLE**2, _POLE, z)
    level_squared = x * x + z * z
    level = jnp.sqrt(level_squared)
    range_squared = level_squared + y * y
    middle = _middle_azimuth(camera)
    cosine, sine = jnp.cos(middle), jnp.sin(middle)
    azimuth = middle + jnp.arctan2(cosine * x - sine * z, sine * x + cosine * z)
    around = scale / level_squared
    tilt = -scale * y / (level * range_squared)
    jacobian = [[around * z, jnp.zeros_like(y), -around * x], [tilt * x, scale * level / range_squared, tilt * z]]
    return Lens([azimuth, jnp.arctan2(y, level)], jacobian, jnp.sqrt(range_squared) / scale)


def _middle_azimuth(camera: Camera) -> Array:
    return lax.stop_gradient(rays.middle_azimuth(camera))


_MODELS = {"pinhole": _pinhole, "fisheye": _fisheye, "ortho": _ortho, "equirect": _equirect}


def _rolling(point: Vector, camera: Camera) -> Lens:
    """A point is seen at the time when the shutter reads the row that it is in just then.

    Its neighbours are seen a little earlier and later, which shears and stretches the Jacobian.
    """
    motion = shutter.Motion.of(camera)
    per_row = shutter.time_per_row(camera)

    def delay(step: Sequence[Array]) -> Array:
        """How much later the shutter reads a point that lies further by this step, at a focal length of 1."""
        return per_row * intrinsics.times_focal(camera.K, step)[1]

    def at(time: Array) -> tuple[Lens, Vector, Array]:
        """The lens at that time, how fast the image moves, and the share of the shutter's speed that gains on it."""
        seen = motion.seen_at(point, time)
        ahead = seen[2] > 0 if camera.model == "pinhole" else True
        lens = _MODELS[camera.model](stage([jnp.where(ahead, each, 1.0) for each in seen]), camera)
        speeds = [dot(row, motion.velocity(seen, time)) for row in lens.jacobian]
        gain = 1 - delay(speeds)
        sound = lens.sound & ahead & (gain > _LEAST_GAIN)
        return stage((lens._replace(sound=sound), speeds, jnp.maximum(gain, _LEAST_GAIN)))

    def improved(time: Array) -> Array:
        lens, _, gain = at(time)
        its_row = delay(lens.normalized) + (camera.K[1, 2] - 0.5) * per_row
        return jnp.clip(time + (its_row - time) / lax.stop_gradient(gain), -_MARGIN, 1 + _MARGIN)

    # At the solution, one step of Newton's method has the solution's own derivative.
    nearly = jnp.full_like(point[2], 0.5)
    nearly = lax.stop_gradient(lax.fori_loop(1, _ROW_STEPS, lambda _, time: lax.stop_gradient(improved(time)), nearly))
    time = improved(nearly)
    lens, speeds, gain = at(time)
    rows = [motion.turned(row, -time) for row in lens.jacobian]
    delays = [delay(column) / gain for column in zip(*rows, strict=True)]
    jacobian = [[rows[i][k] + speeds[i] * delays[k] for k in range(3)] for i in range(2)]
    return Lens(lens.normalized, jacobian, lens.depth, lens.sound & (jnp.abs(time - nearly) < _ROW_FOUND), time)


def optics(camera: Camera) -> Array | None:
    """What the kernels need beside the matrices, as in `CameraNumbers` of camera.h. A simple camera needs none."""
    if camera.is_simple:
        return None
    terms: list[Array | float] = [] if camera.distortion is None else list(camera.distortion)
    terms += [0.0] * (len(DISTORTION_TERMS["pinhole"]) - len(terms))
    fold = 0.0 if camera.distortion is None else Distortion.of(camera).fold(camera)
    turn, shift = ([0.0] * 3,) * 2 if camera.viewmat_end is None else shutter.Motion.of(camera)
    position = [0.0] * 3 if camera.viewmat_end is None else shutter.middle_position(camera)
    middle = _middle_azimuth(camera)
    numbers = [*terms, *turn, *shift, *position, fold, middle, jnp.cos(middle), jnp.sin(middle)]
    return jnp.stack([jnp.asarray(number, jnp.float32) for number in numbers])


def camera_numbers(camera: Camera) -> Array:
    """All that the kernels read of a camera, in one vector. They take and give its derivatives in this form."""
    parts = [camera.viewmat[:3], camera.K[:2], optics(camera)]
    return jnp.concatenate([part.ravel() for part in parts if part is not None])

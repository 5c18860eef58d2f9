"""Cameras. In camera space x points right, y down and z forward."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs._common.exports import serializable
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.scene import rotations
from jaxgs.scene.arguments import as_array, take

if TYPE_CHECKING:
    from jaxtyping import Float

Model = Literal["pinhole", "fisheye", "ortho", "equirect"]

# In OpenCV's order.
DISTORTION_TERMS = {"pinhole": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"), "fisheye": ("k1", "k2", "k3", "k4")}

_PARALLEL = 1e-6  # a smaller cross product of unit vectors is rounding, and has no direction
_UNSCALED = 1e-3  # a scale this near to 1 is rounding


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Camera:
    """A pose, a lens and an image size. The camera's x points right, its y down and its z forward.

    The arrays are leaves of the pytree, and have gradients. The other fields are static, so a change recompiles.
    All but the last row of each matrix is read.

    Attributes:
        viewmat: From the world to the camera. It may scale the world, which scales depth too.
        K: The intrinsics, with fx and fy on the diagonal. It may skew, turn or flip the image.
        width: The image's width in pixels.
        height: Its height.
        model: `"fisheye"` is equidistant. For `"ortho"`, fx and fy are in pixels per unit. For `"equirect"`, a panorama
            or a spinning lidar, they are in pixels per radian of azimuth and of elevation, which grows downwards.
        near: The least depth that is drawn. Depth is z, or for `"equirect"` the range. For ray Gaussians it is the
            range through a fisheye too.
        far: The greatest depth that is drawn.
        distortion: OpenCV's terms: up to (k1, k2, p1, p2, k3, k4, k5, k6) for `"pinhole"`, and up to (k1, k2, k3, k4)
            for `"fisheye"`.
        viewmat_end: The pose at the last row of a rolling shutter.
        blur: The variance, in pixels², that is added to each Gaussian on the screen so that none falls between
            pixel centres. A surfel's filter grows in proportion, and a ray Gaussian gets none.
            Scene files and other viewers assume the default, and camera files do not record it.

    Example:
        >>> import jaxgs
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=640, height=480)
        >>> camera.resized(320, 240).K[:2, 2].tolist()
        [160.0, 120.0]
    """

    viewmat: Float[Array, "4 4"]
    K: Float[Array, "3 3"]
    width: int = dataclasses.field(metadata={"static": True})
    height: int = dataclasses.field(metadata={"static": True})
    model: Model = dataclasses.field(default="pinhole", metadata={"static": True})
    near: float = dataclasses.field(default=0.01, metadata={"static": True})
    far: float = dataclasses.field(default=1e10, metadata={"static": True})
    distortion: Float[Array, "terms"] | None = None
    viewmat_end: Float[Array, "4 4"] | None = None
    blur: float = dataclasses.field(default=0.3, metadata={"static": True})

    def __post_init__(self) -> None:
        # The leaves may be gradients, labels or a batch, so only the static fields are checked here.
        for name in ("width", "height"):
            object.__setattr__(self, name, checks.static_int(name, getattr(self, name), 1))
        for name in ("near", "far", "blur"):
            object.__setattr__(self, name, checks.static_float(name, getattr(self, name)))
        checks.one_of("model", self.model, get_args(Model))
        if not self.near < self.far:
            raise ValueError(f"near must be less than far, got near = {self.near} and far = {self.far}")
        if self.near < 0 and self.model != "ortho":
            raise ValueError(f"near must be at least 0 for a {self.model} camera, got {self.near}")
        if not 0 < self.blur < math.inf:
            raise ValueError(f"blur must be finite and above 0, got {self.blur}")

    @property
    def position(self) -> Float[Array, "3"]:
        """The camera's centre in the world: the point that `viewmat` takes to zero."""
        to_world = rotations.inverse(self.viewmat[..., :3, :3])
        return -jnp.sum(to_world * self.viewmat[..., None, :3, 3].astype(to_world.dtype), axis=-1)

    @property
    def is_simple(self) -> bool:
        """Whether it has no distortion, no rolling shutter and no seam."""
        return self.distortion is None and self.viewmat_end is None and self.model != "equirect"

    def replace(self, **fields: Any) -> Camera:
        """A copy with new values for the named fields, as in `camera.replace(near=0.1)`."""
        return dataclasses.replace(self, **fields)

    @staticmethod
    def stack(cameras: Iterable[Camera]) -> Camera:
        """Joins cameras into a batch, for `jax.vmap` or `lax.scan`.

        Args:
            cameras: At least one. Their static fields must agree.

        Returns:
            One `Camera` whose arrays have a new first axis.
        """
        cameras = checked_cameras(cameras)
        if not cameras:
            raise ValueError("cameras must hold at least one Camera, got none")
        static = [field.name for field in dataclasses.fields(Camera) if field.metadata.get("static")]
        for number, camera in enumerate(cameras):
            for name in static:
                if (first := getattr(cameras[0], name)) != (value := getattr(camera, name)):
                    raise ValueError(
                        f"cameras must share their {name}, got {first!r} in camera 0 and {value!r} in camera {number}"
                    )
            for name in ("distortion", "viewmat_end"):
                first, value = (getattr(getattr(each, name), "shape", None) for each in (cameras[0], camera))
                if first != value:
                    raise ValueError(
                        f"cameras must share the shape of {name}: got {first} in camera 0, {value} in camera {number}"
                    )
        return jax.tree.map(_stack, *cameras)

    def __getitem__(self, index: Any) -> Camera:
        """One of stacked cameras by an integer, or a stack of them by a slice, indices or a mask.

        A traced index that is out of range gives a camera of NaNs, which sees nothing.
        """
        poses, intrinsics = list(self.viewmat.shape), list(self.K.shape)
        if len(poses) < 3 or poses[:-2] != intrinsics[:-2]:
            raise TypeError(
                "only stacked cameras can be indexed, with a viewmat [C, 4, 4] and a K [C, 3, 3]; "
                f"got {poses} and {intrinsics}"
            )
        return take(self, index, "cameras")

    def resized(self, width: int, height: int) -> Camera:
        """The camera that shows the same view in `width` by `height` pixels."""
        camera = self.replace(width=width, height=height)
        factors = [[camera.width / self.width], [camera.height / self.height], [1.0]]
        K = jnp.asarray(self.K)
        return camera.replace(K=K * jnp.broadcast_to(_floats(factors, K), K.shape))

    def retract(self, twist: Float[Array, "6"]) -> Camera:
        """Moves the camera by a small motion, as when its pose is optimized. It is smooth at zero.

        Args:
            twist: A translation and then a rotation vector, both along the camera's own axes.

        Returns:
            The camera whose `viewmat`, and any `viewmat_end`, is left-multiplied by the exponential of `twist`.
        """
        twist = jnp.asarray(twist)
        check_camera(self)
        checks.Shapes().check("twist", twist, "6")
        return with_poses(self, lambda viewmat: _retract(viewmat, twist))

    @classmethod
    def look_at(cls, eye: Any, target: Any, up: Any, *, width: int, height: int, fov_y_degrees: float = 50.0) -> Camera:
        """Makes a pinhole camera that looks at a point.

        A view along `up` raises, unless it is traced. Then the world's axis that is furthest from it serves as `up`.

        Args:
            eye: The camera's position.
            target: The point in the middle of the image.
            up: The direction that points to the top of the image.
            width: The image's width in pixels.
            height: Its height.
            fov_y_degrees: The vertical field of view.

        Returns:
            The camera.
        """
        vectors = {"eye": as_array(eye), "target": as_array(target), "up": as_array(up)}
        for name, vector in vectors.items():
            checks.Shapes().check(name, vector, "3")
        width, height = checks.static_int("width", width, 1), checks.static_int("height", height, 1)
        if checks.is_concrete(fov_y_degrees) and not 0 < fov_y_degrees < 180:
            raise ValueError(f"fov_y_degrees must be between 0 and 180, got {fov_y_degrees}")
        if checks.is_concrete(*vectors.values()) and not _has_direction(*vectors.values()):
            raise ValueError("eye must differ from target, and up must not point along the line between them")
        viewmat, K = _look_at(*vectors.values(), width, height, fov_y_degrees)
        return cls(viewmat, K, width, height)


def check_camera(camera: Camera) -> None:
    """Raises unless `camera` is one camera with matrices of the right shapes."""
    if not isinstance(camera, Camera):
        raise TypeError(f"camera must be a jaxgs.Camera, got {type(camera).__name__}")
    for name, matrix, side in (("viewmat", camera.viewmat, 4), ("K", camera.K, 3)):
        if len(shape := getattr(matrix, "shape", ())) > 2:
            raise ValueError(
                f"{name} must have shape [{side}, {side}], got {list(shape)}. For stacked cameras use jax.vmap, "
                "as in jax.vmap(lambda camera: jaxgs.render(gaussians, camera))(cameras), or pick one with cameras[i]"
            )
        checks.Shapes().check(name, matrix, f"{side} {side}")
    check_lens(camera)


def checked_cameras(cameras: Iterable[Camera] | Camera) -> list[Camera]:
    """A list of single cameras, from any collection of them or from a stack."""
    if isinstance(cameras, Camera) and np.ndim(cameras.viewmat) == 2:
        raise TypeError("cameras must be a list of jaxgs.Camera, got one Camera")
    listed = list(cameras)  # type: ignore[arg-type]
    for camera in listed:
        check_camera(camera)
    return listed


def check_lens(camera: Camera, batch: str = "") -> None:
    """Raises unless `distortion` and `viewmat_end` suit the camera. `batch` is the pattern of their leading axes."""
    shapes = checks.Shapes()
    if camera.viewmat_end is not None:
        shapes.check("viewmat_end", camera.viewmat_end, f"{batch} 4 4")
    if camera.distortion is None:
        return
    if not (terms := DISTORTION_TERMS.get(camera.model)):
        raise ValueError(f'distortion needs the model "pinhole" or "fisheye", got "{camera.model}"')
    shapes.check("distortion", camera.distortion, f"{batch} D")
    if shapes["D"] > len(terms):
        raise ValueError(
            f"distortion may have {len(terms)} terms for a {camera.model} camera, {', '.join(terms)}; got {shapes['D']}"
        )


def with_poses(camera: Camera, change: Callable[[Any], Any]) -> Camera:
    """The camera with `change` applied to its `viewmat`, and to any `viewmat_end`."""
    end = camera.viewmat_end
    return camera.replace(viewmat=change(camera.viewmat), viewmat_end=None if end is None else change(end))


def without_scale(camera: Camera) -> Camera:
    """The camera that takes the same picture, but measures depth in the world's units. It works on the host."""
    scale = abs(np.linalg.det(np.asarray(camera.viewmat, np.float64)[:3, :3])) ** (1 / 3)
    if not 0 < scale < np.inf or math.isclose(scale, 1, rel_tol=_UNSCALED):
        return camera
    K = np.array(camera.K, np.float64)
    K[:2, :2] *= scale if camera.model == "ortho" else 1
    rounded = float(f"{scale:.4g}")  # near and far are static, so cameras that differ in them each compile anew
    camera = camera.replace(K=K, near=camera.near / rounded, far=camera.far / rounded)
    return with_poses(camera, lambda viewmat: np.asarray(viewmat, np.float64) / [[scale], [scale], [scale], [1]])


def _stack(*matrices: Any) -> Any:
    """Matrices on the host stay there, with their precision."""
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.stack(matrices)
    dtype = checks.float_dtype(*matrices)
    return jnp.stack([jnp.asarray(matrix, dtype) for matrix in matrices])


def _has_direction(eye: np.ndarray, target: np.ndarray, up: np.ndarray) -> bool:
    dtype = checks.float_dtype(eye, target, up)
    forward, up = (vector.astype(np.float64) for vector in (target.astype(dtype) - eye.astype(dtype), up.astype(dtype)))
    return bool(np.abs(np.cross(forward, up)).max() > _PARALLEL * np.linalg.norm(forward) * np.linalg.norm(up))


def _floats(values: Any, *like: Any) -> Array:
    return jnp.asarray(values, checks.float_dtype(*like))


@jax.jit
@on_any_mesh
def _retract(viewmat: Array, twist: Array) -> Array:
    motion = rotations.exp_twist(_floats(twist, viewmat, twist))
    viewmat = viewmat.astype(motion.dtype)
    return rotations.matmul(motion, rotations.rigid(viewmat[:3, :3], viewmat[:3, 3]))


@jax.jit
@on_any_mesh
def _look_at(eye: Array, target: Array, up: Array, width: int, height: int, fov: float) -> tuple[Array, Array]:
    eye, target, up = (_floats(vector, eye, target, up) for vector in (eye, target, up))
    forward = jnp.stack(rotations.unit(*(target - eye)))
    across = jnp.cross(forward, jnp.stack(rotations.unit(*up)))
    spare_up = jnp.eye(3, dtype=eye.dtype)[jnp.argmin(jnp.abs(forward))]
    # Half the limit leaves room for rounding, so a view that `_has_direction` accepts keeps its own `up`.
    across = jnp.where(jnp.abs(across).max() > _PARALLEL / 2, across, jnp.cross(forward, spare_up))
    right = jnp.stack(rotations.unit(*(across - jnp.sum(across * forward) * forward)))
    rotation = jnp.stack([right, jnp.cross(forward, right), forward])
    focal = height / 2 / jnp.tan(fov * math.pi / 360)
    K = jnp.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]], eye.dtype)
    return rotations.rigid(rotation, -rotations.matmul(rotation, eye)), K

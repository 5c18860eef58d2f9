"""The scene: a set of 3D Gaussians."""

from __future__ import annotations

import dataclasses
import math
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks, extras
from jaxgs._common.exports import serializable
from jaxgs.scene import harmonics, transforms
from jaxgs.scene.arguments import as_array, take

if TYPE_CHECKING:
    from jaxtyping import Float

Primitive = Literal["gaussian", "surfel", "ray_gaussian"]

# Points that coincide would otherwise start with a scale of 0, which has no finite logarithm.
_MIN_SPACING = 1e-7
_COARSEST_ROUNDING = 1e-4  # of a cloud's extent; more shows in a picture of the whole


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gaussians:
    """N Gaussians as unconstrained values, so that an optimizer can update them directly.

    The constructor does not check the arrays: the same class holds gradients, optimizer labels and shardings.
    Those must have the scene's two static fields, so make them with `scene.replace(...)` or `jax.tree.map`.

    Attributes:
        means: The centres.
        quats: The rotations, as wxyz quaternions of any nonzero length.
        log_scales: The logarithms of the standard deviations along each Gaussian's own axes.
        opacity_logits: The opacities before their sigmoid.
        sh: The colours, as 1, 4, 9, 16 or 25 coefficients of spherical harmonics.
        primitive: What each row is drawn as. `"surfel"` is a flat disc, as in 2D Gaussian splatting, and
            `"ray_gaussian"` is a Gaussian along each pixel's own ray, as in 3DGUT. It is static.
        antialias: Whether the scene was trained with antialiasing, and so must be drawn with it. It is static.

    Example:
        >>> import jaxgs
        >>> scene = jaxgs.Gaussians.from_points([[0, 0, 0], [1, 0, 0], [0, 1, 0]], sh_degree=0)
        >>> moved = scene[:2].transform(translation=[0, 0, 5])
        >>> moved.means.tolist()
        [[0.0, 0.0, 5.0], [1.0, 0.0, 5.0]]
    """

    means: Float[Array, "n 3"]
    quats: Float[Array, "n 4"]
    log_scales: Float[Array, "n 3"]
    opacity_logits: Float[Array, "n"]
    sh: Float[Array, "n k 3"]
    primitive: Primitive = dataclasses.field(default="gaussian", metadata={"static": True})
    antialias: bool = dataclasses.field(default=False, metadata={"static": True})

    # Otherwise Python would iterate through __getitem__, a Gaussian at a time.
    __iter__ = None

    def __post_init__(self) -> None:
        checks.one_of("primitive", self.primitive, get_args(Primitive))
        object.__setattr__(self, "antialias", checks.flag("antialias", self.antialias))
        if self.antialias and self.primitive == "surfel":
            raise ValueError('primitive="surfel" has a filter of its own, so it takes no antialias')
        if self.antialias and self.primitive == "ray_gaussian":
            raise ValueError('primitive="ray_gaussian" gets no blur, so it takes no antialias')

    @property
    def count(self) -> int:
        """The number of Gaussians, N."""
        return self.means.shape[-2]

    @property
    def scales(self) -> Float[Array, "n 3"]:
        """The standard deviations along each Gaussian's own axes."""
        return jnp.exp(self.log_scales)

    @property
    def opacities(self) -> Float[Array, "n"]:
        """The opacities, from 0 to 1."""
        return sigmoid(self.opacity_logits)

    def replace(self, **fields: Any) -> Gaussians:
        """A copy with new values for the named fields, as in `scene.replace(antialias=True)`."""
        return dataclasses.replace(self, **fields)

    def __getitem__(self, index: Any) -> Gaussians:
        """Selects Gaussians by an integer, a slice, indices or a mask, or scenes if these are a batch of them.

        The axis always stays. A traced index that is out of range gives a Gaussian of NaNs, which is never drawn.
        """
        if isinstance(index, int) or getattr(index, "ndim", None) == 0:
            index = [index]
        return take(self, index, "Gaussians" if self.means.ndim == 2 else "scenes")

    def transform(self, rotation: Any = None, translation: Any = None, scale: Any = 1.0) -> Gaussians:
        """Moves the scene by x → scale · R x + translation. View-dependent colour turns with it.

        Traced values cannot be checked: a reflection or a negative scale then mirrors the scene.

        Args:
            rotation: R, as a `[3,3]` matrix or a wxyz quaternion.
            translation: Three numbers.
            scale: One positive number.

        Returns:
            The moved scene, which is differentiable in all arguments.
        """
        check_gaussians(self)
        motion = transforms.checked_motion(rotation, translation, scale)
        means, quats, log_scales, sh = transforms.move(self.means, self.quats, self.log_scales, self.sh, motion)
        return self.replace(means=means, quats=quats, log_scales=log_scales, sh=sh)

    @staticmethod
    def concatenate(scenes: Iterable[Gaussians]) -> Gaussians:
        """Joins scenes into one.

        Args:
            scenes: At least one. They must agree in `primitive` and `antialias`.

        Returns:
            All their Gaussians, in order. Lower SH degrees are padded with zeros, which changes no colour.
        """
        if isinstance(scenes, Gaussians):
            raise TypeError("scenes must be a list of Gaussians, got one Gaussians")
        scenes = list(scenes)
        if not scenes:
            raise ValueError("scenes must hold at least one Gaussians, got none")
        for scene in scenes:
            check_gaussians(scene)
        for name in ("primitive", "antialias"):
            if len(values := dict.fromkeys(getattr(scene, name) for scene in scenes)) > 1:
                raise ValueError(
                    f"scenes must agree in {name}, got {' and '.join(map(repr, values))}. "
                    f"To draw one as the others are drawn, use scene.replace({name}=...)"
                )
        return _concatenate(scenes)

    @classmethod
    def from_activated(cls, means: Any, quats: Any, scales: Any, opacities: Any, colors: Any) -> Gaussians:
        """Makes a scene from plain scales, opacities and colours, as gsplat takes them.

        Scales of 0 and opacities of 0 or 1 become finite values that round to them, so an optimizer can update them.
        Values out of range raise, unless they are traced, as when an optimizer moves them under `jit`. Then a scale
        counts without its sign, as in gsplat, and an opacity is clipped to [0, 1].

        Args:
            means: `[N,3]` centres.
            quats: `[N,4]` rotations, as wxyz quaternions.
            scales: `[N,3]` standard deviations.
            opacities: `[N]` values from 0 to 1.
            colors: `[N,3]` RGB, or `[N,K,3]` coefficients of spherical harmonics.

        Returns:
            The scene.
        """
        for name, values, high, remedy in (("scales", scales, np.inf, "abs"), ("opacities", opacities, 1, "clip")):
            known = np.asarray(array if checks.is_concrete(array := as_array(values)) else [], float)
            if (wrong := known[(known < 0) | (known > high)]).size:
                raise ValueError(
                    f"{name} must be from 0 to {high}, got {wrong[0]:.8g}. Activate them first or, "
                    f"if an optimizer moved them out of range, apply jnp.{remedy}"
                )
        colors = checks.colors("colors", as_array(colors) if isinstance(colors, list | tuple) else colors)
        arrays = [jnp.asarray(array) for array in (means, quats, scales, opacities, colors)]
        dtype = checks.float_dtype(*arrays)
        means, quats, scales, opacities, colors = (array.astype(dtype) for array in arrays)
        shapes = checks.Shapes()
        shapes.check("means", means, "N 3")
        shapes.check("quats", quats, "N 4")
        shapes.check("scales", scales, "N 3")
        shapes.check("opacities", opacities, "N")
        shapes.check("colors", colors, "N K 3" if colors.ndim == 3 else "N 3")
        sh = colors if colors.ndim == 3 else (colors[:, None] - 0.5) / harmonics.Y00
        harmonics.degree_of(sh.shape[1], "colors")
        log_scales, opacity_logits = _unconstrained(scales, opacities)
        return cls(means, quats, log_scales, opacity_logits, sh)

    @classmethod
    def from_points(cls, points: Any, colors: Any = None, *, sh_degree: int = 3, opacity: float = 0.1) -> Gaussians:
        """Round Gaussians to start training from, sized by the RMS distance to three neighbours.

        This runs on the host, with SciPy.

        Args:
            points: `[N,3]` positions.
            colors: `[N,3]` RGB, as floats from 0 to 1 or as uint8. By default all are grey.
            sh_degree: The degree of the spherical harmonics. The view-dependent ones start at zero.
            opacity: The opacity of every Gaussian.

        Returns:
            The scene, with one Gaussian at each point.
        """
        sh_degree = checks.static_int("sh_degree", sh_degree, 0, harmonics.MAX_DEGREE)
        if not 0 < opacity < 1:
            raise ValueError(f"opacity must be between 0 and 1, got {opacity}")
        points = np.asarray(points)
        shapes = checks.Shapes()
        shapes.check("points", points, "N 3")
        if not np.isfinite(points).all():
            row = np.argmin(np.isfinite(points).all(axis=1))
            raise ValueError(f"points must be finite, got {points[row].tolist()} in row {row}")
        count = len(points)
        colors = np.full((count, 3), 0.5) if colors is None else np.asarray(checks.colors("colors", np.asarray(colors)))
        shapes.check("colors", colors, "N 3")
        checks.warn_of_bytes_as_floats("colors", colors)

        dtype = checks.float_dtype(points)
        rounding = np.abs(points.astype(dtype) - points).max(initial=0)
        extent = np.abs(points - points[:1]).max(initial=0)
        if rounding > _COARSEST_ROUNDING * extent > 0:
            warnings.warn(
                f"points are so far from the origin that {dtype} moves them by up to {rounding:.2g}; "
                "subtract their centre from them and from the cameras' positions",
                stacklevel=2,
            )
        sh = np.zeros((count, (sh_degree + 1) ** 2, 3), dtype)
        sh[:, 0] = (colors.astype(np.float64) - 0.5) / harmonics.Y00
        return cls.from_activated(
            points.astype(dtype),
            np.tile(np.array([1, 0, 0, 0], dtype), (count, 1)),
            np.repeat(_spacing(points)[:, None], 3, axis=1).astype(dtype),
            np.full(count, opacity, dtype),
            sh,
        )


ARRAYS = tuple(field.name for field in dataclasses.fields(Gaussians) if not field.metadata.get("static"))


@jax.jit
def _concatenate(scenes: list[Gaussians]) -> Gaussians:
    size = max(scene.sh.shape[1] for scene in scenes)
    padded = [scene.replace(sh=jnp.pad(scene.sh, ((0, 0), (0, size - scene.sh.shape[1]), (0, 0)))) for scene in scenes]
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *padded)


@jax.jit
def _unconstrained(scales: Array, opacities: Array) -> tuple[Array, Array]:
    """Log scales and opacity logits. The logarithm of a negative number would be NaN, and cull its Gaussian."""
    opacities = jnp.where(opacities > 1, 1.0, jnp.where(opacities < 0, 0.0, opacities))
    # An opacity of 1 keeps its gradient: it lets through a share that is too small to show in its sigmoid.
    passing = (1 - opacities) + (opacities == 1).astype(opacities.dtype) * (jnp.finfo(opacities.dtype).epsneg / 2)
    return _log(jnp.abs(scales)), _log(opacities) - jnp.log(passing)


def _log(values: Array) -> Array:
    """The logarithm. For 0 it is a constant whose exponential is 0, as weight decay would turn −∞ into NaN."""
    vanishing = math.log(jnp.finfo(values.dtype).smallest_subnormal) - 1
    return jnp.where(values == 0, vanishing, jnp.log(jnp.where(values == 0, 1.0, values)))


@jax.custom_jvp
def sigmoid(logits: Array) -> Array:
    """JAX takes the derivative s · (1 − s) from the rounded s, so in float32 it is 0 from a logit of 17 on."""
    return jax.nn.sigmoid(logits)


sigmoid.defjvps(lambda tangent, result, logits: tangent * (result * jax.nn.sigmoid(-logits)))


def _spacing(points: np.ndarray) -> np.ndarray:
    """Each point's RMS distance to its three nearest neighbours; 1 for a lone point."""
    if len(points) < 2:
        return np.ones(len(points))
    # A k-d tree cannot split copies of one point, so each query would visit them all. Four copies give the same answer.
    ordered = points[np.lexsort(points.T)]
    fifth_copy = np.zeros(len(points), bool)
    fifth_copy[4:] = (ordered[4:] == ordered[:-4]).all(axis=1)
    tree = extras.require("scipy.spatial").KDTree(ordered[~fifth_copy])
    distances = tree.query(points, k=min(4, len(points)), workers=-1)[0][:, 1:]
    return np.maximum(np.sqrt(np.mean(distances**2, axis=1)), _MIN_SPACING)


def check_gaussians(gaussians: Gaussians) -> checks.Shapes:
    """Raises unless the fields fit each other, and returns their sizes N and K."""
    if not isinstance(gaussians, Gaussians):
        raise TypeError(f"gaussians must be a jaxgs.Gaussians, got {type(gaussians).__name__}")
    if len(shape := getattr(gaussians.means, "shape", ())) > 2:
        raise ValueError(f"means must have shape [N, 3], got {list(shape)}. For a batch of scenes, use jax.vmap")
    shapes = checks.Shapes()
    shapes.check("means", gaussians.means, "N 3")
    shapes.check("quats", gaussians.quats, "N 4")
    shapes.check("log_scales", gaussians.log_scales, "N 3")
    shapes.check("opacity_logits", gaussians.opacity_logits, "N")
    shapes.check("sh", gaussians.sh, "N K 3")
    harmonics.degree_of(shapes["K"])
    return shapes


def drawn_as(original: Gaussians, changed: Gaussians) -> Gaussians:
    """`changed`, with the static fields of `original`. Users' code may have made it anew from its arrays."""
    return changed.replace(primitive=original.primitive, antialias=original.antialias)


def is_drawable(gaussians: Gaussians) -> np.ndarray:
    """An `[N]` mask, on the host, that is false for the broken Gaussians that every camera culls."""
    means, quats, log_scales, logits, sh = (np.asarray(field) for field in jax.tree.leaves(gaussians))
    finite = np.isfinite(means).all(axis=1) & np.isfinite(quats).all(axis=1) & np.isfinite(sh).all(axis=(1, 2))
    sized = (log_scales < np.log(np.finfo(np.float32).max)).all(axis=1)
    return finite & sized & quats.any(axis=1) & ~np.isnan(logits)

"""From a scene and a camera to an image."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax import Array

from jaxgs import checks
from jaxgs.kernels.choice import Implementation
from jaxgs.kernels.culling import finite_rows, keep_rows
from jaxgs.scene import harmonics
from jaxgs.scene.camera import Camera, check_camera
from jaxgs.scene.gaussians import Gaussians, check_gaussians
from jaxgs.splatting import shading
from jaxgs.splatting.rasterization import Autodiff, Settings, check_settings, composite, composite_splats

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

_MIN_ALPHA_FOR_DEPTH = 1e-10


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rendering:
    """What `render` returns. It is no tuple, so that it can gain fields."""

    image: Float[Array, "h w 3"]  # colour over the background, not clipped
    alpha: Float[Array, "h w"]  # the sum of the weights
    depth: Float[Array, "h w"]  # expected camera z; 0 where nothing is drawn
    features: Float[Array, "h w f"] | None  # the weighted sum of the features
    radii: Float[Array, "n 2"]  # screen half-extents in pixels; 0 for a culled Gaussian


def render(
    gaussians: Gaussians,
    camera: Camera,
    *,
    background: Float[Array, "3"] | Float[Array, "h w 3"] | None = None,
    features: Float[Array, "n f"] | None = None,
    active: Bool[Array, "n"] | None = None,
    probe: Float[Array, "n 4"] | None = None,
    sh_degree: int | None = None,
    antialias: bool = False,
    alpha_min: float = 1 / 255,
    transmittance_min: float = 1e-4,
    capacity: int | None = None,
    implementation: Implementation | None = None,
    autodiff: Autodiff = "reverse",
) -> Rendering:
    """Renders Gaussians, differentiably in them, the camera, `features` and `background`.

    Args:
        gaussians: The scene. One with a NaN, an infinite position, scale, colour or feature, or a
            zero quaternion is culled, and gets a zero gradient.
        camera: One camera. Batches come from `jax.vmap`.
        background: A colour or an image behind the scene; black by default.
        features: Any number of further channels to composite.
        active: Which Gaussians to draw.
        probe: Zeros that change no value. Their gradient is that of each screen position in pixels,
            then the sum over pixels of that gradient's absolute value.
        sh_degree: The highest degree of the spherical harmonics to use; all by default.
        antialias: Fades a Gaussian by as much as the 0.3 pixel² of blur enlarged it.
        alpha_min: A smaller alpha counts as 0.
        transmittance_min: A pixel stops once it lets less than this through.
        capacity: The most (tile, Gaussian) pairs in one pass, rounded down to a power of two. It
            trades memory for speed, and changes results only by rounding.
        implementation: The kernels to use; by default the fastest for the platform.
        autodiff: `"forward"` allows `jvp` and `jacfwd` in place of `grad`, and selects `"xla"`.
    """
    shapes = check_gaussians(gaussians)
    check_camera(camera)
    for name, array, pattern in (
        ("features", features, "N F"),
        ("active", active, "N"),
        ("probe", probe, "N 4"),
    ):
        if array is not None:
            shapes.check(name, array, pattern)
    if active is not None and active.dtype != bool:
        raise TypeError(f"active must be a boolean mask, got {active.dtype}")
    if background is not None:
        background = checks.colors("background", background)
        if background.shape not in ((3,), (camera.height, camera.width, 3)):
            raise ValueError(
                f"background must have shape [3] or [{camera.height}, {camera.width}, 3], got {list(background.shape)}"
            )
    stored = harmonics.degree_of(shapes["K"])
    sh_degree = stored if sh_degree is None else checks.static_int("sh_degree", sh_degree, 0, stored)
    settings = check_settings(
        camera.width,
        camera.height,
        checks.float_dtype(*jax.tree.leaves((gaussians, camera, features))),
        probe=probe,
        alpha_min=alpha_min,
        transmittance_min=transmittance_min,
        capacity=capacity,
        implementation=implementation,
        autodiff=autodiff,
    )
    antialias = checks.flag("antialias", antialias)
    return _render(settings, sh_degree, antialias, gaussians, camera, background, features, active, probe)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _render(
    settings: Settings,
    sh_degree: int,
    antialias: bool,
    gaussians: Gaussians,
    camera: Camera,
    background: Array | None,
    features: Array | None,
    active: Array | None,
    probe: Array | None,
) -> Rendering:
    dtype = checks.float_dtype(*jax.tree.leaves((gaussians, camera, features)))
    gaussians, camera, background, features, probe = jax.tree.map(
        lambda array: array.astype(dtype), (gaussians, camera, background, features, probe)
    )
    extra = [] if features is None else [features]

    if features is not None:
        active = finite_rows(features) if active is None else active & finite_rows(features)
    options = shading.Options(sh_degree, antialias, settings.job.rule.alpha_min)
    if settings.plan[0].implementation == "native" and gaussians.count:
        splats, colors, depths, radii = shading.shade_fused(settings.plan, options, gaussians, camera, active)
        draw = functools.partial(composite_splats, settings, splats, depths)
    else:
        projection, colors = shading.shade(options, gaussians, camera, active)
        depths, radii = projection.depths, projection.radii
        draw = functools.partial(composite, settings, projection)

    values = [colors, depths[:, None], *keep_rows(radii[:, 0] > 0, extra)]
    image, depth, *extra, alpha, transmittance = draw(values, probe)
    if background is not None:
        image += transmittance * jnp.broadcast_to(background, image.shape)
    depth /= jnp.maximum(alpha, _MIN_ALPHA_FOR_DEPTH)
    return Rendering(image, alpha[..., 0], depth[..., 0], extra[0] if extra else None, radii)

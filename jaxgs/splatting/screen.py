"""The two halves of `render`: from a scene to what lies on the screen, and from that to pictures."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.culling import finite_rows
from jaxgs._common.exports import serializable
from jaxgs._dispatch.derivatives import depending_only_on, for_reverse_mode
from jaxgs._dispatch.registry import Plan
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians
from jaxgs.splatting import project_vjp, rasterize_vjp, seam
from jaxgs.splatting.backends import plain_projector
from jaxgs.splatting.backends.record import Layers, Pictures, Renderer
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.projection import Projection
from jaxgs.splatting.rasterization import splats_of

if TYPE_CHECKING:
    from jaxtyping import Float

_MIN_ALPHA_FOR_DEPTH = 1e-10


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Rendering:
    """What `render` returns. It is no tuple, so that it can gain fields. The last three need `geometry=True`.

    Attributes:
        image: The colour over the background, not clipped.
        alpha: The sum of the weights.
        depth: The expected camera z, or range for `"equirect"`. It is 0 where nothing is drawn.
        features: The weighted sum of the features, or None if there are none.
        radii: Each Gaussian's half-extents on the screen, in pixels. They are 0 for a culled one.
        normals: The weighted sum of unit normals, in the camera's frame.
        median_depth: The depth of the last contributor with a transmittance over 0.5 before it.
        depth_variance: The weighted variance of the contributors' depths.
    """

    image: Float[Array, "h w 3"]
    alpha: Float[Array, "h w"]
    depth: Float[Array, "h w"]
    features: Float[Array, "h w f"] | None
    radii: Float[Array, "n 2"]
    normals: Float[Array, "h w 3"] | None = None
    median_depth: Float[Array, "h w"] | None = None
    depth_variance: Float[Array, "h w"] | None = None


class Screen(NamedTuple):
    """All that compositing reads of each Gaussian. A panorama has two rows for each.

    Culled ones are zeros, with a log opacity of −∞. Only their features may be anything.
    """

    splats: Any  # an array, but the dense reference for plain Gaussians takes the `Projection` itself
    values: list[Array]  # colours, depths, any features, and with `geometry` normals
    bounds: Array | None = None  # if the primitive has them

    @property
    def depths(self) -> Array:
        return self.values[1][:, 0]


def to_screen(
    plan: Plan[Renderer],
    options: RenderOptions,
    gaussians: Gaussians,
    camera: Camera,
    features: Array | None,
    active: Array | None,
    color_probe: Array | None = None,
) -> tuple[Screen, Array]:
    """The half that treats each Gaussian by itself. It also gives the radii."""
    if features is not None:
        active = finite_rows(features) if active is None else active & finite_rows(features)
    splats: Array | Projection
    # A plan of plain JAX alone needs no `custom_vjp` here, and so keeps every mode of autodiff.
    if gaussians.count and not plan.is_plain_jax:
        if options.autodiff == "reverse":
            gaussians, camera = for_reverse_mode((gaussians, camera))
        splats, colors, depths, *bounds, radii = project_vjp.project(plan, options, gaussians, camera, active)
        splats, depths = depending_only_on((gaussians.replace(sh=None), camera), (splats, depths))
    elif options.shape.HAS_BOUNDS:
        splats, colors, depths, *bounds, radii = plain_projector.project_bounded(options, gaussians, camera, active)
    else:
        projection, colors = plain_projector.project(options, gaussians, camera, active)
        splats = splats_of(plan, projection)
        depths = projection.depths
        bounds = []
        radii = projection.radii
        if options.geometry:
            splats = gaussian.splat_columns(projection.means2d, projection.conics, projection.opacities)
    if color_probe is not None:
        colors = _probed(colors, color_probe)
    kept = radii[:, 0] > 0
    values = [colors, depths[:, None], *([] if features is None else [features])]
    if options.geometry:
        values.append(plain_projector.normals(options, gaussians, camera, kept))
    if camera.model == "equirect":
        splats = seam.with_copies(splats, camera)
        values = list(map(seam.twice, values))
    return Screen(splats, values, *bounds), radii


@jax.custom_jvp
def _probed(colors: Array, probe: Array) -> Array:
    """The colours, with a derivative as if `probe` were added before their clamp at 0."""
    return colors


@_probed.defjvp
def _probed_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    colors = primals[0]
    return colors, tangents[0] + jnp.sign(colors) * tangents[1]


def to_pictures(
    plan: Plan[Renderer], options: RenderOptions, screen: Screen, background: Array | None, probe: Array | None
) -> Rendering:
    """The half that composites. Its `radii` are None."""
    return to_rendering(options, composite(plan, options, screen, probe), background)


def composite(
    plan: Plan[Renderer], options: RenderOptions, screen: Screen, probe: Array | None, entering: Array | None = None
) -> Pictures:
    """The weighted sums at each pixel. `entering` is as in `Layers`."""
    if probe is not None and probe.shape[0] != screen.depths.shape[0]:
        probe = seam.twice(probe)
    colors, depths, *others = screen.values
    values = [colors, *others] if options.has_surfaces else screen.values  # plain Gaussians blend depth as a value
    layers = Layers(screen.splats, depths[:, 0], values, screen.bounds, lax.stop_gradient(entering))
    return rasterize_vjp.composite(plan, options, layers, probe)


def to_rendering(options: RenderOptions, pictures: Pictures, background: Array | None) -> Rendering:
    """Names the sums, turns those of depth into means, and adds the background."""
    (image, *extra), alpha, transmittance, statistics = pictures
    geometry: list[Array] = []
    if statistics is None:
        depth = extra.pop(0) / jnp.maximum(alpha, _MIN_ALPHA_FOR_DEPTH)
    else:
        mean, spread, median = statistics
        depth = jnp.where(alpha < _MIN_ALPHA_FOR_DEPTH, mean * (alpha / _MIN_ALPHA_FOR_DEPTH), mean)
        if options.geometry:
            geometry = [extra.pop(), median[..., 0], (spread / jnp.maximum(alpha, _MIN_ALPHA_FOR_DEPTH))[..., 0]]
    if background is not None:
        image += transmittance * jnp.broadcast_to(background, image.shape)
    return Rendering(image, alpha[..., 0], depth[..., 0], extra[0] if extra else None, None, *geometry)  # type: ignore[arg-type]

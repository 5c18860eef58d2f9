"""The two halves of `render`: from a scene to what lies on the screen, and from that to pictures."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import join, split, stage
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.exports import serializable
from jaxgs._dispatch.derivatives import depending_only_on, for_reverse_mode
from jaxgs._dispatch.registry import Plan
from jaxgs.scene.camera import Camera
from jaxgs.scene.gaussians import Gaussians
from jaxgs.splatting import pixel_lists, project_vjp, rasterize_vjp, seam
from jaxgs.splatting.backends import plain_projector
from jaxgs.splatting.backends.record import Layers, Lookup, Pictures, Renderer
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

    With `pixels`, the two axes of each picture are one axis of positions.

    Attributes:
        image: The colour over the background, not clipped.
        alpha: The sum of the weights.
        depth: The expected camera z, or range for `"equirect"` and for ray Gaussians through a fisheye. It is 0 where
            nothing is drawn.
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
    """All that compositing reads of each Gaussian. Where it `is_doubled`, there are two rows for each.

    Culled ones are zeros, with a log opacity of −∞. Only their features may be anything.
    """

    splats: Any  # an array, but the dense reference for plain Gaussians takes the `Projection` itself
    values: list[Array]  # colours, depths, any features, and with `geometry` normals
    bounds: Array | None = None  # if the primitive has them
    probe: Array | None = None  # for the gradient of the centre's columns, and then for the sums of its absolute value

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
    probe: Array | None = None,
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
        if options.has_surfaces:
            splats = gaussian.splat_columns(projection.means2d, projection.conics, projection.opacities)
    if color_probe is not None:
        colors = _probed(colors, color_probe)
    kept = radii[:, 0] > 0
    values = [colors, depths[:, None], *([] if features is None else [features])]
    if options.geometry:
        values.append(plain_projector.normals(options, gaussians, camera, kept))
    if probe is not None and options.shape.POSITION != 2:
        probe = _probe_of_centres(options, probe, gaussians, camera)
    if is_doubled(options, camera):
        splats = seam.with_copies(splats, camera)
        values, probe = jax.tree.map(seam.twice, (values, probe))
    return Screen(splats, values, *bounds)._replace(probe=probe), radii


def is_doubled(options: RenderOptions, camera: Camera) -> bool:
    """Whether each Gaussian is drawn twice, for a panorama's seam."""
    return camera.model == "equirect" and not options.shape.HAS_BOUNDS


def rays_of(options: RenderOptions, camera: Camera, top: Array | None = None) -> tuple[Array, ...]:
    """`Layers.rays` for the camera's image, or for its band of rows from `top` on."""
    y, x = (lax.broadcasted_iota(camera.K.dtype, (options.height, options.width), axis) + 0.5 for axis in (0, 1))
    planes = options.shape.rays_at(camera, x, y if top is None else y + top.astype(y.dtype))
    return () if top is None and len(planes) == 2 else tuple(stage(planes))


def _probe_of_centres(options: RenderOptions, probe: Array, gaussians: Gaussians, camera: Camera) -> Array:
    """From `render`'s probe, which is in pixels, to one for the columns of a centre in space."""
    steps = options.shape.pixel_steps(*lax.stop_gradient((split(gaussians.means), camera)))
    across, down = keep_rows(finite_rows(*steps[0], *steps[1]), steps)
    x, y, size_x, size_y = split(probe)
    signed = [x * a + y * b for a, b in zip(across, down, strict=True)]
    return join([*signed, *(size_x * jnp.abs(a) + size_y * jnp.abs(b) for a, b in zip(across, down, strict=True))])


@jax.custom_jvp
def _probed(colors: Array, probe: Array) -> Array:
    """The colours, with a derivative as if `probe` were added before their clamp at 0."""
    return colors


@_probed.defjvp
def _probed_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    colors = primals[0]
    return colors, tangents[0] + jnp.sign(colors) * tangents[1]


def composite(
    plan: Plan[Renderer],
    options: RenderOptions,
    screen: Screen,
    rays: tuple[Array, ...],
    entering: Array | None = None,
    lookup: Lookup | None = None,
) -> Pictures:
    """The half that gives the weighted sums at each pixel. The last three arguments are as in `Layers`."""
    colors, depths, *others = screen.values
    values = [colors, *others] if options.has_surfaces else screen.values  # plain Gaussians blend depth as a value
    layers = Layers(screen.splats, depths[:, 0], values, screen.bounds, lax.stop_gradient(entering), rays, lookup)
    return rasterize_vjp.composite(plan, options, layers, screen.probe)


def composite_at(
    plan: Plan[Renderer], options: RenderOptions, screen: Screen, camera: Camera, pixels: Array
) -> Pictures:
    """The same at a list of positions."""
    arrangement = pixel_lists.arrange(pixels, camera, options.width, options.height)
    rays = tuple(options.shape.rays_at(camera, arrangement.x, arrangement.y))
    entering = arrangement.used[..., None].astype(pixels.dtype)  # unused pixels start opaque, and hold up no tile
    pictures = composite(plan, options, screen, rays, entering, arrangement.lookup)
    return pixel_lists.in_given_order(arrangement, pictures)


def to_rendering(options: RenderOptions, pictures: Pictures, background: Array | None) -> Rendering:
    """Names the sums, turns those of depth into means, and adds the background. Its `radii` are None."""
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

"""From a scene and a camera to an image."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
from jax import Array

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Autodiff, Implementation, implementation_for
from jaxgs.scene import harmonics
from jaxgs.scene.camera import Camera, check_camera
from jaxgs.scene.gaussians import Gaussians, Primitive, check_gaussians
from jaxgs.splatting import pixel_lists
from jaxgs.splatting.backends import choose
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.screen import Rendering, composite, composite_at, rays_of, to_rendering, to_screen

if TYPE_CHECKING:
    from jaxtyping import Bool, Float


@naming_symbolic_sizes
def render(
    gaussians: Gaussians,
    camera: Camera,
    *,
    pixels: Float[Array, "p 2"] | None = None,
    background: Float[Array, "3"] | Float[Array, "h w 3"] | Float[Array, "p 3"] | None = None,
    features: Float[Array, "n f"] | None = None,
    active: Bool[Array, "n"] | None = None,
    probe: Float[Array, "n 4"] | None = None,
    color_probe: Float[Array, "n 3"] | None = None,
    sh_degree: int | None = None,
    antialias: bool | None = None,
    alpha_min: float = 1 / 255,
    transmittance_min: float = 1e-4,
    capacity: int | None = None,
    implementation: Implementation | None = None,
    autodiff: Autodiff = "reverse",
    primitive: Primitive | None = None,
    geometry: bool = False,
) -> Rendering:
    """Renders Gaussians, differentiably in them, the camera, `pixels`, `features` and `background`.

    Args:
        gaussians: The scene. One with a NaN, an infinite position, scale, colour or feature, a zero
            quaternion or a covariance or colour that overflows is culled, and gets a zero gradient.
        camera: One camera, of up to 32,768 pixels a side. Batches come from `jax.vmap`.
        pixels: Up to 2²⁶ positions to draw in place of the whole image, as x and y. The first pixel's centre is
            (0.5, 0.5). They may repeat, and come in any order. One that is NaN or outside the image shows the
            background. Every result that is `[H,W,...]` below is then `[P,...]`.
        background: A colour behind the scene, or one for each pixel; black by default.
        features: Any number of further channels to composite.
        active: Which Gaussians to draw; all by default.
        probe: Zeros that change no value. Their gradient is that of each screen position in pixels,
            then the sum over pixels of that gradient's absolute value.
        color_probe: Zeros too. Their gradient is that of each Gaussian's colour as this camera sees it, and 0 in
            a channel that is black. Times the harmonics of the view direction, it is the gradient of `sh`.
        sh_degree: The highest degree of the spherical harmonics to use; all by default.
        antialias: Fades a Gaussian by as much as the camera's `blur` enlarged it: its opacity is
            multiplied by sqrt(det before the blur / det after it). By default it is the scene's own.
        alpha_min: A smaller alpha counts as 0.
        transmittance_min: A pixel stops once it lets less than this through.
        capacity: The most (tile, Gaussian) pairs that are listed at a time, up to 2²⁸; by default it follows
            the sizes and the platform. Passes round it down to a power of two. A GPU's one pass does not
            round it, and raises it to N. It trades memory for speed, and changes results only by rounding.
        implementation: The kernels to use; by default the platform's own.
        autodiff: `"forward"` allows `jvp`, `jacfwd` and `linearize` in place of `grad`, and takes no `probe`.
            The Pallas implementations lack it, so its default is `"cuda"` on a GPU and `"xla"` on a TPU.
        primitive: `"surfel"` draws each as a flat disc in the plane of its first two axes, as in 2D Gaussian
            splatting. It needs an undistorted pinhole. `"ray_gaussian"` evaluates each where it peaks along the pixel's
            own ray, which is exact through every lens. Neither takes `antialias`. By default it is the scene's own.
        geometry: Also gives normals, the median depth and the depth's variance.

    Returns:
        A `Rendering`. `image` `[H,W,3]` is the colour over the background, not clipped. `alpha` `[H,W]` is
        the sum of the weights, and `depth` `[H,W]` the weighted sum of camera z over max(alpha, 1e-10).
        `features` `[H,W,F]` is their weighted sum, or None. `radii` `[N,2]` are half-extents in pixels:
        0 for a culled Gaussian, and otherwise infinite at `alpha_min=0`. With `geometry`, `normals` `[H,W,3]` is the
        weighted sum of unit normals in the camera's frame, each turned towards the camera; `median_depth` `[H,W]`
        is the depth of the last contributor with T > 0.5 before it; and `depth_variance` `[H,W]` is weighted too.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> means, quats, scales = np.zeros((1, 3)), np.eye(1, 4), np.full((1, 3), 0.1)
        >>> red = jaxgs.Gaussians.from_activated(means, quats, scales, np.array([0.8]), np.eye(1, 3))
        >>> view = jaxgs.render(red, camera, background=np.array([0.0, 0.0, 1.0]))
        >>> np.round(view.image[4, 4].tolist(), 2).tolist(), round(view.depth[4, 4].item(), 2)
        ([0.8, 0.0, 0.2], 2.0)
    """
    shapes, sh_degree = check_scene(gaussians, features, active, sh_degree)
    gaussians, primitive, antialias = split_drawing(gaussians, primitive, antialias)
    check_camera(camera)
    if probe is not None:
        shapes.check("probe", probe, "N 4")
    if color_probe is not None:
        shapes.check("color_probe", color_probe, "N 3")
    if pixels is not None:
        shapes.check("pixels", pixels, "P 2")
    if background is not None:
        background = checks.colors("background", background)
        as_image = [camera.height, camera.width, 3] if pixels is None else [shapes["P"], 3]
        if list(background.shape) not in ([3], as_image):
            raise ValueError(f"background must have shape [3] or {as_image}, got {list(background.shape)}")
    options = RenderOptions(
        camera.width, camera.height, sh_degree, antialias, alpha_min, transmittance_min, capacity, autodiff
    )
    options = options.checked(probe).drawing(primitive, geometry, camera)
    if pixels is not None:
        count = checks.static_int("the number of pixels", shapes["P"], 0, pixel_lists.MAX_PIXELS)
        width, height = pixel_lists.made_up_size(count, camera)
        options = options._replace(width=width, height=height, listed=True)
    implementation = implementation_for(implementation, shapes["N"])
    plan = choose(implementation, checks.float_dtype(*jax.tree.leaves((gaussians, camera, features))), options)
    return _render(plan, options, gaussians, camera, pixels, background, features, active, probe, color_probe)


def split_drawing(
    gaussians: Gaussians, primitive: Primitive | None, antialias: bool | None
) -> tuple[Gaussians, Primitive, bool]:
    """The scene's arrays, and how to draw them: as the keywords say, or else as the scene does.

    The arrays come with default static fields, so that the back ends' gradients need not copy them.
    """
    primitive = gaussians.primitive if primitive is None else primitive
    if antialias is None:
        antialias = gaussians.antialias and primitive == "gaussian"
    drawn = gaussians.replace(primitive=primitive, antialias=antialias)  # this checks them
    return gaussians.replace(primitive="gaussian", antialias=False), drawn.primitive, drawn.antialias


def check_scene(
    gaussians: Gaussians, features: Array | None, active: Array | None, sh_degree: int | None
) -> tuple[checks.Shapes, int]:
    """Checks the arguments of `render` that describe the scene. Returns their sizes, and the degree to use."""
    shapes = check_gaussians(gaussians)
    if features is not None:
        shapes.check("features", features, "N F")
    if active is not None:
        shapes.check("active", active, "N")
        checks.holds("active", active, bool)
    stored = harmonics.degree_of(shapes["K"])
    return shapes, stored if sh_degree is None else checks.static_int("sh_degree", sh_degree, 0, stored)


@functools.partial(jax.jit, static_argnums=(0, 1))
@on_any_mesh
def _render(
    plan: Plan[Any],
    options: RenderOptions,
    gaussians: Gaussians,
    camera: Camera,
    pixels: Array | None,
    background: Array | None,
    features: Array | None,
    active: Array | None,
    probe: Array | None,
    color_probe: Array | None,
) -> Rendering:
    dtype = checks.float_dtype(*jax.tree.leaves((gaussians, camera, features)))
    gaussians, camera, pixels, background, features, probe, color_probe = jax.tree.map(
        lambda array: array.astype(dtype), (gaussians, camera, pixels, background, features, probe, color_probe)
    )
    screen, radii = to_screen(plan, options, gaussians, camera, features, active, probe, color_probe)
    if pixels is None:
        pictures = composite(plan, options, screen, rays_of(options, camera))
    else:
        pictures = composite_at(plan, options, screen, camera, pixels)
    return dataclasses.replace(to_rendering(options, pictures, background), radii=radii)

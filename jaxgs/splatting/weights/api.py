"""The public function."""

from __future__ import annotations

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.exports import serializable
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.support import Implementation, implementation_for
from jaxgs._dispatch.varying import vary_like
from jaxgs.scene.camera import Camera, check_camera
from jaxgs.scene.gaussians import Gaussians, Primitive
from jaxgs.splatting.backends import choose
from jaxgs.splatting.backends.record import Layers, Renderer
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.rendering import check_scene, split_drawing
from jaxgs.splatting.screen import is_doubled, rays_of, to_screen
from jaxgs.splatting.weights import reference
from jaxgs.splatting.weights.backends import BACKENDS, Weigh

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int


@serializable
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Contributions:
    """What `contributions` returns. A Gaussian's weight at a pixel is its alpha times the transmittance before it.

    Attributes:
        total: The sum of each Gaussian's weights, in pixels.
        peak: Each Gaussian's largest weight.
        top: For each pixel, the Gaussian with the largest weight, or −1.
        lifted: The sum of each Gaussian's weights times the values, or None if there are none.
    """

    total: Float[Array, "n"]
    peak: Float[Array, "n"]
    top: Int[Array, "h w"]
    lifted: Float[Array, "n f"] | None


@naming_symbolic_sizes
def contributions(
    gaussians: Gaussians,
    camera: Camera,
    *,
    values: Float[Array, "h w f"] | None = None,
    active: Bool[Array, "n"] | None = None,
    sh_degree: int | None = None,
    antialias: bool | None = None,
    alpha_min: float = 1 / 255,
    transmittance_min: float = 1e-4,
    capacity: int | None = None,
    implementation: Implementation | None = None,
    primitive: Primitive | None = None,
) -> Contributions:
    """Finds which Gaussians matter to the picture that `render` draws, and lifts images onto them. It has no gradient.

    Args:
        gaussians, camera: As in `render`.
        values: Masks or features for each pixel. One that is not finite stands for unknown, and counts as 0.
        active, sh_degree, antialias, alpha_min, transmittance_min, capacity, primitive: As in `render`.
        implementation: `"cuda"`, `"native"`, `"xla"` or `"reference"`; by default the platform's own.

    Returns:
        `Contributions`. `total` `[N]` is the sum of each Gaussian's weights over the pixels, and `peak` `[N]` the
        largest. `top` `[H,W]` is the index with the largest weight, the nearest among equals, or −1 where nothing is
        drawn. `lifted` `[N,F]` is the sum of weight × `values`, or None; over `total` it is their mean.

    Example:
        >>> import jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> means, quats, scales = np.array([[0, 0, 0], [0, 0, 1.0]]), np.ones((2, 4)), np.full((2, 3), 0.1)
        >>> pair = jaxgs.Gaussians.from_activated(means, quats, scales, np.array([0.8, 0.5]), np.eye(2, 3))
        >>> found = jaxgs.contributions(pair, camera)
        >>> np.round(found.peak.tolist(), 2).tolist(), found.top[4, 4].item(), found.top[0, 0].item()
        ([0.8, 0.1], 0, -1)
    """
    _, sh_degree = check_scene(gaussians, None, active, sh_degree)
    gaussians, primitive, antialias = split_drawing(gaussians, primitive, antialias)
    check_camera(camera)
    if values is not None:
        checks.Shapes().check("values", values, f"{camera.height} {camera.width} F")
    options = RenderOptions(camera.width, camera.height, sh_degree, antialias, alpha_min, transmittance_min, capacity)
    options = options.checked(None).drawing(primitive, False, camera)
    implementation = implementation_for(implementation, gaussians.count)
    dtype = checks.float_dtype(*jax.tree.leaves((gaussians, camera, values)))
    plans = BACKENDS.choose(implementation, dtype), choose(implementation, dtype, options)
    return _contributions(*plans, options, gaussians, camera, values, active)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
@on_any_mesh
def _contributions(
    plan: Plan[Weigh],
    projecting: Plan[Renderer],
    options: RenderOptions,
    gaussians: Gaussians,
    camera: Camera,
    values: Array | None,
    active: Array | None,
) -> Contributions:
    dtype = checks.float_dtype(*jax.tree.leaves((gaussians, camera, values)))
    images = jnp.zeros((camera.height, camera.width, 0)) if values is None else values
    gaussians, camera, images = jax.tree.map(
        lambda array: lax.stop_gradient(array.astype(dtype)), (gaussians, camera, images)
    )
    screen, _ = to_screen(projecting, options, gaussians, camera, None, active)
    layers = Layers(screen.splats, screen.depths, [], screen.bounds, rays=rays_of(options, camera))
    layers, images = vary_like((layers, jnp.where(jnp.isfinite(images), images, 0)))

    def run(choice: Choice[Weigh], *arrays: Any) -> tuple[Array, ...]:
        return vary_like(choice.functions(choice.on_cpu, options, *arrays), arrays)

    if plan.is_reference or not gaussians.count:
        total, peak, top, lifted = reference.weigh(options, layers, images)
    else:
        total, peak, top, lifted = plan.dispatch(run, in_turn=True)(layers, images)
    if is_doubled(options, camera):
        total, lifted = (rows[::2] + rows[1::2] for rows in (total, lifted))
        peak = jnp.maximum(peak[::2], peak[1::2])
        top = top // 2
    return Contributions(total, peak, top, None if values is None else lifted)

"""Rendering a scene that is split over devices, as gsplat and Grendel (Zhao et al. 2024) do.

Each device projects its own Gaussians into every view. Their screen-space attributes then go to the
devices that draw that view, and gradients return the same way. With more devices than views, each
draws a band of rows.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Implementation
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.camera import check_lens
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting.backends import BACKENDS, choose
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import Splat
from jaxgs.splatting.rendering import check_scene, split_drawing
from jaxgs.splatting.screen import Rendering, Screen, to_pictures, to_screen

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

VIEWS, BANDS = AXES = ("views", "bands")
# In this order the exchange restores the scene's order, on which ties in depth depend.
ROWS = (BANDS, VIEWS)


def make_mesh(devices: Sequence[jax.Device], views: int = 1) -> Mesh:
    """A mesh on which `devices` share `views` views at a time: whole views as far as they divide, and then bands.

    Args:
        devices: D devices, such as `jax.devices()`.
        views: B, the number of cameras in a call of `render_sharded`.

    Returns:
        A mesh of gcd(B, D) groups by D / gcd(B, D) bands of rows.

    Example:
        >>> import jax, jaxgs
        >>> jaxgs.make_mesh(jax.devices()[:1], views=2).devices.shape
        (1, 1)
    """
    if not len(devices):
        raise ValueError("devices must hold at least one device, got none")
    groups = math.gcd(checks.static_int("views", views, 1), len(devices))
    return Mesh(np.array(devices).reshape(groups, -1), AXES, axis_types=(AxisType.Auto,) * 2)


def check_mesh(mesh: Mesh, views: int) -> None:
    """Raises unless `mesh` is one of `make_mesh`'s that suits that many views."""
    if getattr(mesh, "axis_names", None) != AXES or set(mesh.axis_types) != {AxisType.Auto}:
        raise ValueError(f"mesh must come from jaxgs.make_mesh, got {mesh}")
    if not views or views % mesh.shape[VIEWS]:
        raise ValueError(f"the mesh is for a multiple of {mesh.shape[VIEWS]} views, got {views}")


@naming_symbolic_sizes
def render_sharded(
    gaussians: Gaussians,
    cameras: Camera,
    mesh: Mesh,
    *,
    background: Float[Array, "3"] | Float[Array, "b 3"] | None = None,
    features: Float[Array, "n f"] | None = None,
    active: Bool[Array, "n"] | None = None,
    probe: Float[Array, "b n 4"] | None = None,
    sh_degree: int | None = None,
    antialias: bool | None = None,
    alpha_min: float = 1 / 255,
    transmittance_min: float = 1e-4,
    capacity: int | None = None,
    implementation: Implementation | None = None,
    primitive: Primitive | None = None,
    geometry: bool = False,
) -> Rendering:
    """`render` for each of B cameras, with no device holding more than its share of the Gaussians.

    Args:
        gaussians: The scene. The mesh's size must divide N: `jaxgs.train.spread` pads a scene and places it.
        cameras: One `Camera` whose arrays have a leading axis B.
        mesh: From `make_mesh`.
        background: One colour, or one for each view; black by default.
        probe: As in `render`, with a leading axis B.
        features, active, sh_degree, antialias, alpha_min, transmittance_min, capacity, primitive, geometry: As in
            `render`.
        implementation: As in `render`, but not `"reference"`.

    Returns:
        A `Rendering` whose fields have a leading axis B.

    Example:
        >>> import jax, jaxgs, numpy as np
        >>> camera = jaxgs.Camera.look_at([0, 0, -2], [0, 0, 0], [0, -1, 0], width=9, height=9)
        >>> means, quats, scales = np.zeros((1, 3)), np.eye(1, 4), np.full((1, 3), 0.1)
        >>> red = jaxgs.Gaussians.from_activated(means, quats, scales, np.array([0.8]), np.eye(1, 3))
        >>> cameras = jax.tree.map(lambda matrix: np.stack([matrix, matrix]), camera)
        >>> views = jaxgs.render_sharded(red, cameras, jaxgs.make_mesh(jax.devices()[:1], views=2))
        >>> np.round(views.alpha[:, 4, 4].tolist(), 2).tolist()
        [0.8, 0.8]
    """
    shapes, sh_degree = check_scene(gaussians, features, active, sh_degree)
    gaussians, primitive, antialias = split_drawing(gaussians, primitive, antialias)
    if not isinstance(cameras, Camera):
        raise TypeError(f"cameras must be one jaxgs.Camera with stacked matrices, got {type(cameras).__name__}")
    shapes.check("viewmat", cameras.viewmat, "B 4 4")
    shapes.check("K", cameras.K, "B 3 3")
    check_lens(cameras, str(shapes["B"]))
    check_mesh(mesh, shapes["B"])
    if not gaussians.count or gaussians.count % mesh.size:
        raise ValueError(f"N must be a positive multiple of the {mesh.size} devices, got {gaussians.count}")
    if probe is not None:
        shapes.check("probe", probe, "B N 4")
    if background is not None:
        background = checks.colors("background", background)
        shapes.check("background", background, "3" if background.ndim == 1 else "B 3")
    band_height = -(-cameras.height // mesh.shape[BANDS])
    options = RenderOptions(cameras.width, band_height, sh_degree, antialias, alpha_min, transmittance_min, capacity)
    options = options.checked(probe).drawing(primitive, geometry, cameras)
    checks.one_of("implementation", implementation, (None, *(each.name for each in BACKENDS if not each.is_reference)))
    plan = choose(implementation, checks.float_dtype(*jax.tree.leaves((gaussians, cameras, features))), options)
    return _render(mesh, plan, options, (gaussians, features), active, cameras, background, probe)


def each_view(function: Callable[[Any], Any], views: Any) -> Any:
    """Maps over a leading axis. Unlike under `vmap`, the gradients of what all views share add up in one array."""
    if len(jax.tree.leaves(views)[0]) > 1:
        # A GPU waits for the host at each turn of a loop, so there the views are written out one after another.
        return lax.scan(lambda _, view: (None, function(view)), None, views, unroll=cards.local_card() is not None)[1]
    return jax.tree.map(lambda result: result[None], function(jax.tree.map(lambda array: array[0], views)))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _render(
    mesh: Mesh,
    plan: Plan[Any],
    options: RenderOptions,
    scene: tuple[Gaussians, Array | None],
    active: Array | None,
    cameras: Camera,
    background: Array | None,
    probe: Array | None,
) -> Rendering:
    dtype = checks.float_dtype(*jax.tree.leaves((scene, cameras)))
    count = len(cameras.K)
    background = None if background is None else jnp.broadcast_to(background, (count, 3))
    scene, cameras, background, probe = jax.tree.map(lambda x: x.astype(dtype), (scene, cameras, background, probe))

    def exchange(rows: Array) -> Array:
        """From `[all views, own Gaussians, ...]` to `[own views, all Gaussians, ...]`."""
        rows = lax.all_to_all(rows, VIEWS, split_axis=0, concat_axis=1, tiled=True)
        return lax.all_gather(rows, BANDS, axis=1, tiled=True)

    def draw_band(view: Any) -> Any:
        screen, background, probe = view
        top = lax.axis_index(BANDS) * options.height

        def raised(splats: Array) -> Array:
            is_y = jnp.arange(splats.shape[1]) == Splat._fields.index("y")
            return splats - jnp.where(is_y, top, 0).astype(dtype)[None]

        splats, bounds = jax.tree.map(raised, (screen.splats, screen.bounds))
        return to_pictures(plan, options, Screen(splats, screen.values, bounds), background, probe)

    def whole(band: Array) -> Array:
        return lax.all_gather(band, BANDS, axis=1, tiled=True, to="invarying")[:, : cameras.height]

    def on_device(scene: Any, active: Any, cameras: Camera, background: Any, probe: Any) -> tuple[Any, Array]:
        def project(camera: Camera) -> tuple[Screen, Array]:
            return to_screen(plan, options, scene[0], camera, scene[1], active)

        # What the backward pass needs of a projection is as large as the Gaussians, and would be kept for each view.
        screens, radii = each_view(jax.checkpoint(project, prevent_cse=False) if count > 1 else project, cameras)
        screens, probe = jax.tree.map(exchange, (screens, probe))
        return jax.tree.map(whole, each_view(draw_band, (screens, background, probe))), radii

    rows = jax.P(ROWS)
    views = jax.P(VIEWS)
    both = jax.P(None, ROWS)
    run = jax.shard_map(on_device, mesh=mesh, in_specs=(rows, rows, jax.P(), views, both), out_specs=(views, both))
    pictures, radii = run(scene, active, cameras, background, probe)
    return dataclasses.replace(pictures, radii=radii)

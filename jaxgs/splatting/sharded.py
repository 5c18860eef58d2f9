"""Rendering a scene that is split over devices, as gsplat and Grendel (Zhao et al. 2024) do.

Each device projects its own Gaussians into every view. Their screen-space attributes then go to the
devices that draw that view, and gradients return the same way. With more devices than views, each
draws a band of rows. The splats of a large scene go in `slabs`, so that no device holds them all.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Plan
from jaxgs._dispatch.support import Autodiff, Implementation
from jaxgs._dispatch.varying import vary_like
from jaxgs.scene import Camera, Gaussians
from jaxgs.scene.camera import check_lens
from jaxgs.scene.gaussians import Primitive
from jaxgs.splatting import slabs
from jaxgs.splatting.backends import BACKENDS, choose
from jaxgs.splatting.backends.record import Pictures
from jaxgs.splatting.binning.passes import take
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import Splat
from jaxgs.splatting.rendering import check_scene, split_drawing
from jaxgs.splatting.screen import Rendering, Screen, composite, rays_of, to_rendering, to_screen

if TYPE_CHECKING:
    from jaxtyping import Bool, Float

VIEWS, BANDS = AXES = ("views", "bands")
# In this order the exchange restores the scene's order, on which ties in depth depend.
ROWS = (BANDS, VIEWS)


class _Scene(NamedTuple):
    """All that has a row for each Gaussian, and is the same in every view."""

    gaussians: Gaussians
    features: Array | None
    active: Array | None


class _Views(NamedTuple):
    """All that a device needs of every view, along a leading axis. The probes have a row for each Gaussian."""

    camera: Camera
    probe: Array | None
    color_probe: Array | None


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
    color_probe: Float[Array, "b n 3"] | None = None,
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
    """`render` for each of B cameras, with no device holding more than its share of the Gaussians.

    Args:
        gaussians: The scene. The mesh's size must divide N: `jaxgs.train.spread` pads a scene and places it.
        cameras: One `Camera` whose arrays have a leading axis B.
        mesh: From `make_mesh`.
        background: One colour, or one for each view; black by default.
        probe, color_probe: As in `render`, with a leading axis B.
        features, active, sh_degree, antialias, alpha_min, transmittance_min, capacity, autodiff, primitive, geometry:
            As in `render`.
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
    if color_probe is not None:
        shapes.check("color_probe", color_probe, "B N 3")
    if background is not None:
        background = checks.colors("background", background)
        shapes.check("background", background, "3" if background.ndim == 1 else "B 3")
    band_height = -(-cameras.height // mesh.shape[BANDS])
    options = RenderOptions(
        cameras.width, band_height, sh_degree, antialias, alpha_min, transmittance_min, capacity, autodiff
    )
    options = options.checked(probe).drawing(primitive, geometry, cameras)
    checks.one_of("implementation", implementation, (None, *(each.name for each in BACKENDS if not each.is_reference)))
    plan = choose(implementation, checks.float_dtype(*jax.tree.leaves((gaussians, cameras, features))), options)
    slab_size = slabs.slab_size(gaussians.count, mesh.size)
    scene = _Scene(gaussians, features, active)
    return _render(mesh, plan, options, slab_size, scene, _Views(cameras, probe, color_probe), background)


def each_view(function: Callable[[Any], Any], views: Any) -> Any:
    """Maps over a leading axis. Unlike under `vmap`, the gradients of what all views share add up in one array."""
    if len(jax.tree.leaves(views)[0]) > 1:
        # A GPU waits for the host at each turn of a loop, so there the views are written out one after another.
        return lax.scan(lambda _, view: (None, function(view)), None, views, unroll=cards.local_card() is not None)[1]
    return jax.tree.map(lambda result: result[None], function(jax.tree.map(lambda array: array[0], views)))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _render(
    mesh: Mesh,
    plan: Plan[Any],
    options: RenderOptions,
    slab_size: int | None,
    scene: _Scene,
    views: _Views,
    background: Array | None,
) -> Rendering:
    cameras = views.camera
    dtype = checks.float_dtype(*jax.tree.leaves((scene.gaussians, scene.features, cameras)))
    background = None if background is None else jnp.broadcast_to(background, (len(cameras.K), 3))
    gaussians, features, views, background = jax.tree.map(
        lambda array: array.astype(dtype), (scene.gaussians, scene.features, views, background)
    )

    def whole(band: Array) -> Array:
        return lax.all_gather(band, BANDS, axis=1, tiled=True, to="invarying")[:, : cameras.height]

    def on_device(*arrays: Any) -> tuple[Rendering, Array]:
        if slab_size is None:
            bands, radii = _draw_at_once(plan, options, *arrays)
        else:
            bands, radii = _draw_in_slabs(plan, options, slab_size, *arrays)
        return jax.tree.map(whole, bands), radii

    by_view = jax.P(VIEWS)
    rows_of_views = jax.P(None, ROWS)
    specs = jax.P(ROWS), _Views(jax.P(), rows_of_views, rows_of_views), by_view  # type: ignore[arg-type]
    run = jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=(by_view, rows_of_views))
    pictures, radii = run(_Scene(gaussians, features, scene.active), views, background)
    return dataclasses.replace(pictures, radii=radii)


def _project(plan: Plan[Any], options: RenderOptions, scene: _Scene, view: _Views) -> tuple[Screen, Array]:
    camera, *probes = view
    return to_screen(plan, options, scene.gaussians, camera, scene.features, scene.active, *probes)


def _draw_at_once(
    plan: Plan[Any], options: RenderOptions, scene: _Scene, views: _Views, background: Array | None
) -> tuple[Rendering, Array]:
    """This device's band of its own views, and its Gaussians' radii in all views."""

    def project(view: _Views) -> tuple[Screen, Array]:
        return _project(plan, options, scene, view)

    def draw(view: Any) -> Rendering:
        screen, camera, background = view
        return to_rendering(options, composite(plan, options, *_in_band(options, screen, camera)), background)

    # What the backward pass needs of a projection is as large as the Gaussians, and would be kept for each view.
    is_several = len(views.camera.K) > 1
    screens, radii = each_view(jax.checkpoint(project, prevent_cse=False) if is_several else project, views)
    return each_view(draw, (jax.tree.map(_exchange, screens), _of_own_group(views.camera), background)), radii


def _draw_in_slabs(
    plan: Plan[Any], options: RenderOptions, size: int, scene: _Scene, views: _Views, background: Array | None
) -> tuple[Rendering, Array]:
    """The same, with one view for each group of devices at a time."""

    def draw(inputs: tuple[_Views, Array | None]) -> tuple[Rendering, Array]:
        views, background = inputs
        pictures, radii = _composite_slabs(plan, options, size, *vary_like((scene, views)))
        return to_rendering(options, pictures, background), radii

    def by_group(array: Array) -> Array:
        return array.reshape(lax.axis_size(VIEWS), -1, *array.shape[1:]).swapaxes(0, 1)

    bands, radii = each_view(draw, (jax.tree.map(by_group, views), background))
    return bands, lax.collapse(radii.swapaxes(0, 1), 0, 2)


def _composite_slabs(
    plan: Plan[Any], options: RenderOptions, size: int, scene: _Scene, views: _Views
) -> tuple[Pictures, Array]:
    """This device's band of its group's view. `views` has one for each group.

    The splats of a device's own Gaussians in all those views would be as many as the whole scene's. So it keeps only
    their order, and projects each Gaussian again when its turn comes. The backward pass fetches each slab again.
    """

    def survey(view: _Views) -> tuple[tuple[Array, Array], Array]:
        screen, radii = _project(plan, options, lax.stop_gradient(scene), view)
        depths = screen.depths[:: len(screen.depths) // len(radii)]  # a panorama may have two rows for each Gaussian
        return slabs.near_to_far(depths, radii[:, 0] > 0), radii

    def send(inputs: tuple[_Scene, _Views], ids: Array) -> Screen:
        scene, (cameras, *probes) = inputs
        parcels = jax.tree.map(lambda rows: take(rows, ids), scene)
        views = _Views(cameras, *jax.tree.map(lambda rows: jax.vmap(take)(rows, ids), probes))
        screens, _ = each_view(lambda pair: _project(plan, options, *pair), (parcels, views))
        return jax.tree.map(lambda rows: _exchange(rows)[0], screens)

    (keys, order), radii = each_view(survey, lax.stop_gradient(views))
    cuts = slabs.cut(keys, size, ROWS)

    @jax.jit  # so that it is traced only once
    def draw(entering: Array, starts: Array, ends: Array) -> Pictures:
        route = slabs.route(order, starts, ends, lax.axis_index(ROWS), lax.axis_index(VIEWS))
        screen = slabs.fetch(send, (scene, views), route, size, options.autodiff == "reverse")
        screen = _culled_after(screen, route.incoming.sum() * (len(screen.depths) // size))
        camera = jax.tree.map(lambda array: array[0], _of_own_group(views.camera))
        return composite(plan, options, *_in_band(options, screen, camera), entering)

    def add_slab(front: Pictures, limits: tuple[Array, Array]) -> tuple[Pictures, None]:
        return slabs.add_behind(front, draw(front.transmittance, *limits)), None

    clear = vary_like(jnp.ones((options.height, options.width, 1), radii.dtype), radii)
    shapes = jax.eval_shape(draw, clear, cuts[0], cuts[1])
    blank = jax.tree.map(lambda like: jnp.zeros_like(clear, shape=like.shape), shapes)._replace(transmittance=clear)
    return lax.scan(jax.checkpoint(add_slab, prevent_cse=False), blank, (cuts[:-1], cuts[1:]))[0], radii


def _exchange(rows: Array) -> Array:
    """From `[all views, own rows, ...]` to `[own views, all devices' rows, ...]`."""
    rows = lax.all_to_all(rows, VIEWS, split_axis=0, concat_axis=1, tiled=True)
    return lax.all_gather(rows, BANDS, axis=1, tiled=True)


def _of_own_group(cameras: Camera) -> Camera:
    """Of all views' cameras, those that this device helps to draw."""
    count = len(cameras.K) // lax.axis_size(VIEWS)
    return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, count * lax.axis_index(VIEWS), count), cameras)


def _in_band(options: RenderOptions, screen: Screen, camera: Camera) -> tuple[Screen, tuple[Array, ...]]:
    """Moves the screen up, so that this device's band of rows is the whole image, and gives the band's rays."""
    top = lax.axis_index(BANDS) * options.height

    def raised(splats: Array) -> Array:
        is_y = jnp.arange(splats.shape[1]) == Splat._fields.index("y")
        return splats - jnp.where(is_y, top, 0).astype(splats.dtype)[None]

    if options.shape.POSITION == 2:
        return _with_splats(screen, raised), ()
    return screen._replace(bounds=jax.tree.map(raised, screen.bounds)), rays_of(options, camera, top)


def _culled_after(screen: Screen, count: Array) -> Screen:
    """Makes culled splats of the zeros after the first `count` rows. A splat's last column is its log opacity."""

    def culled(splats: Array) -> Array:
        row, column = jnp.indices(splats.shape, count.dtype, sparse=True)
        return jnp.where((row >= count) & (column == splats.shape[1] - 1), -jnp.inf, splats)

    return _with_splats(screen, culled)


def _with_splats(screen: Screen, change: Callable[[Array], Array]) -> Screen:
    splats, bounds = jax.tree.map(change, (screen.splats, screen.bounds))
    return screen._replace(splats=splats, bounds=bounds)

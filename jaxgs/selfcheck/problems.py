"""A small but hard input for each operator that has kernels. No value lies near a threshold that rounding could tip."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxgs import perception, splatting, tiles, train
from jaxgs._cuda import device
from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Backend, Registry
from jaxgs.losses.similarity.backends import BACKENDS as SIMILARITIES
from jaxgs.perception.occupancy.backends import BACKENDS as OCCUPANCIES
from jaxgs.perception.pooling.backends import BACKENDS as POOLINGS
from jaxgs.perception.sampling.backends import BACKENDS as SAMPLERS
from jaxgs.perception.scatter.backends import BACKENDS as SCATTERS
from jaxgs.perception.voxels.backends import BACKENDS as VOXELIZERS
from jaxgs.scene import Camera, Gaussians, rotations
from jaxgs.splatting import compositing
from jaxgs.splatting.backends import BACKENDS as RENDERERS
from jaxgs.splatting.backends import FOR_RAY_TANGENTS, FOR_RAYS, FOR_SURFACES, FOR_TANGENTS
from jaxgs.splatting.stages.backends import BACKENDS as STAGES
from jaxgs.splatting.weights.backends import BACKENDS as WEIGHERS
from jaxgs.tiles.render.backends import BACKENDS as COMPOSITORS
from jaxgs.tiles.sort.backends import BACKENDS as SORTS

# The dense references bound these.
_WIDTH, _HEIGHT = 90, 60
_GAUSSIANS = 320
_PIXELS = np.indices((_WIDTH, _HEIGHT)).reshape(2, -1) + 0.5
# Options under which bounds still cull, but it does not matter which way rounding tips a pixel at their edge.
_SMOOTH: dict[str, Any] = {"alpha_min": 1e-7, "transmittance_min": 0}


class Problem(NamedTuple):
    run: Callable[..., Any]  # run(*differentiable, *others, implementation=name)
    differentiable: tuple[Any, ...]
    others: tuple[Any, ...] = ()


def _splats(coords: np.ndarray, threshold: float, strip: int) -> tuple[Any, ...]:
    """Means, conics and opacities that leave the image empty on the left and opaque on the right."""
    rng = np.random.default_rng(0)
    means = rng.uniform((0.55 * _WIDTH, 0), (_WIDTH, _HEIGHT), (_GAUSSIANS, 2)).astype(np.float32)
    nearness = means[:, 0] / _WIDTH
    xx, yy = (nearness[None] ** 3 * rng.uniform(2, 16, (2, _GAUSSIANS))) ** -2
    conics = np.stack([xx, rng.uniform(-0.6, 0.6, _GAUSSIANS) * np.sqrt(xx * yy), yy], axis=1).astype(np.float32)
    opacities = (nearness**3 * rng.uniform(0.2, 0.98, _GAUSSIANS)).astype(np.float32)
    safe = _clear_of(threshold, coords, strip, means, conics, opacities)
    return means[safe], conics[safe], opacities[safe]


def _clear_of(threshold: float, coords: np.ndarray, strip: int, means: Any, conics: Any, opacities: Any) -> np.ndarray:
    """Which Gaussians have no strip whose largest alpha is near `threshold`, where rounding could rightly tip it."""
    dx, dy = coords.astype(np.float64)[:, None] - means.T[..., None]
    exponent = -0.5 * (conics[:, :1] * dx * dx + conics[:, 2:] * dy * dy) - conics[:, 1:2] * dx * dy
    peaks = opacities[:, None] * np.exp(exponent.reshape(len(means), -1, strip).max(axis=2))
    return np.abs(peaks / threshold - 1).min(axis=1) > 1e-4


def _rasterize() -> Problem:
    """Several passes or coarse bins, an odd number of channels, and the probe."""
    alpha_min = 1 / 255
    rng = np.random.default_rng(0)
    means, conics, opacities = _splats(_PIXELS, alpha_min, 1)
    depths = rng.random(len(means), np.float32)
    features = rng.random((len(means), 5), np.float32)

    def run(means: Any, conics: Any, opacities: Any, features: Any, probe: Any, **options: Any) -> Any:
        projection = splatting.Projection(means, conics, jnp.asarray(depths), opacities, jnp.ones_like(means))
        options |= {"probe": probe, "alpha_min": alpha_min, "capacity": 512}
        return splatting.rasterize(projection, features, _WIDTH, _HEIGHT, **options)

    return Problem(run, (means, conics, opacities, features, np.zeros((len(means), 4), np.float32)))


def _scene() -> tuple[Gaussians, Camera]:
    rng = np.random.default_rng(0)
    means, quats, sizes, logits, sh = (np.float32(rng.normal(size=(37, *s))) for s in ([3], [4], [3], [], [25, 3]))
    camera = Camera.look_at([1, 2, -4], [0, 0, 0], [0, -1, 0], width=_WIDTH, height=_HEIGHT)

    fields: Any = (means, quats, sizes / 3 - 1, logits, sh / 5)
    return Gaussians(*fields), camera


def _safe(scene: Gaussians, camera: Camera) -> Any:
    """Which Gaussians have no pixel whose alpha is near the default threshold."""
    activated = scene.means, scene.quats, scene.scales, scene.opacities
    seen = jax.device_get(splatting.project(*activated, camera, implementation="xla"))
    return _clear_of(1 / 255, _PIXELS, 1, seen.means2d, seen.conics, seen.opacities)


def _render() -> Problem:
    """Two calls with the camera's gradient: one as in training, and one with the options that training leaves off."""
    scene, camera = _scene()
    active = _safe(scene, camera)

    def run(gaussians: Gaussians, camera: Camera, probe: Any, implementation: Any) -> Any:
        draw: Any = functools.partial(splatting.render, implementation=implementation)
        usual = draw(
            gaussians.replace(sh=gaussians.sh[:, :16]), camera, probe=probe, active=active, background=(0, 0.5, 1)
        )
        odd = draw(gaussians, camera.replace(model="fisheye"), antialias=True, alpha_min=0, transmittance_min=0)
        return usual.image, usual.alpha * usual.depth, odd.image

    return Problem(run, (scene, camera, np.zeros((scene.count, 4), np.float32)))


def _stages() -> Problem:
    """`project` with the camera's gradient, and `spherical_harmonics` with more coefficients than it uses."""
    scene, camera = _scene()

    def run(means: Any, quats: Any, scales: Any, opacities: Any, sh: Any, camera: Camera, implementation: Any) -> Any:
        seen = splatting.project(means, quats, scales, opacities, camera, antialias=True, implementation=implementation)
        shades = splatting.spherical_harmonics(sh, means, degree=3, implementation=implementation)
        return seen.means2d, seen.conics, seen.depths, seen.opacities, seen.radii, shades

    return Problem(run, (scene.means, scene.quats, *jax.device_get((scene.scales, scene.opacities)), scene.sh, camera))


def _facing(scene: Gaussians, camera: Camera) -> Any:
    """Which surfels are not seen edge on, where they magnify rounding."""
    normals = np.stack([row[2] for row in rotations.rotation_rows(*scene.quats.T)], axis=1)
    rays = scene.means - np.asarray(camera.position)
    return np.abs(np.sum(normals * rays, axis=1)) > 0.1 * np.linalg.norm(rays, axis=1)


def _surfaces() -> Problem:
    """Surfels, and Gaussians through a distorting lens. It leaves out the median, which rounding may rightly tip."""
    scene, camera = _scene()
    facing = _facing(scene, camera)
    distorted = camera.replace(distortion=np.array([-0.1, 0.02, 0.01], np.float32))

    def run(gaussians: Gaussians, implementation: Any) -> Any:
        options = {"geometry": True, "implementation": implementation, **_SMOOTH}
        views: Any = (
            splatting.render(gaussians, camera, primitive="surfel", active=facing, **options),
            splatting.render(gaussians, distorted, **options),
        )
        return [(view.image, view.normals, view.alpha * view.depth_variance) for view in views]

    return Problem(run, (scene.replace(sh=scene.sh[:, :1]),))


def _tangents() -> Problem:
    """Forward mode: a Jacobian in the camera's pose, one tangent of a scene of surfels, and a call with no tangent."""
    scene, camera = _scene()
    active = _safe(scene, camera)
    facing = _facing(scene, camera)

    def run(gaussians: Gaussians, camera: Camera, still: Any, implementation: Any) -> Any:
        draw: Any = functools.partial(splatting.render, implementation=implementation, autodiff="forward")

        def of_pose(twist: Any) -> Any:
            return draw(gaussians, camera.retract(twist), active=active, background=(0, 0.5, 1)).image

        def of_surfels(surfels: Gaussians) -> Any:
            view = draw(surfels, camera, primitive="surfel", geometry=True, active=facing, **_SMOOTH)
            return view.image, view.normals, view.alpha * view.depth_variance

        return of_pose(still), jax.jacfwd(of_pose)(still), jax.jvp(of_surfels, [gaussians], [gaussians])

    return Problem(run, (), (scene.replace(sh=scene.sh[:, :4]), camera, np.zeros(6, np.float32)))


def _rays() -> Problem:
    """Ray Gaussians through a pinhole, which needs no planes of rays, and under a rolling shutter, which needs all six.

    The second call draws listed positions, some of them outside the image. Their gradient and that of the shutter's
    last pose come from those of the rays.
    """
    scene, camera = _scene()
    last = Camera.look_at([1.2, 1.9, -3.9], [0.1, 0.1, 0], [0.05, -1, 0], width=_WIDTH, height=_HEIGHT)
    pixels = np.float32(np.random.default_rng(0).uniform(-1, (_WIDTH + 1, _HEIGHT + 1), (1801, 2)))

    def run(gaussians: Gaussians, viewmat_end: Any, pixels: Any, probe: Any = None, **options: Any) -> Any:
        draw: Any = functools.partial(splatting.render, gaussians, primitive="ray_gaussian", **_SMOOTH, **options)
        views = draw(camera, probe=probe), draw(camera.replace(viewmat_end=viewmat_end), pixels=pixels)
        return [(view.image, view.alpha * view.depth) for view in views]

    probe = np.zeros((scene.count, 4), np.float32)
    return Problem(run, (scene.replace(sh=scene.sh[:, :1]), last.viewmat, pixels, probe))


def _ray_tangents() -> Problem:
    """The same calls in forward mode, with one tangent of the scene, the last pose and the positions."""
    draw, (scene, viewmat_end, pixels, _), _ = _rays()

    def run(gaussians: Gaussians, viewmat_end: Any, pixels: Any, implementation: Any) -> Any:
        in_forward_mode = functools.partial(draw, implementation=implementation, autodiff="forward")
        shift = np.float32([[0, 0, 0, 1], [0, 0, 0, -2], [0, 0, 0, 3], [0, 0, 0, 0]])
        return jax.jvp(in_forward_mode, [gaussians, viewmat_end, pixels], [gaussians, shift, jnp.ones_like(pixels)])

    return Problem(run, (), (scene, viewmat_end, pixels))


def _contributions() -> Problem:
    """Each primitive, with ray Gaussians through a fisheye. It leaves out `top`, which rounding may rightly tip."""
    scene, camera = _scene()
    active = _safe(scene, camera)
    facing = _facing(scene, camera)

    def run(gaussians: Gaussians, camera: Camera, values: Any, implementation: Any) -> Any:
        weigh: Any = functools.partial(splatting.contributions, gaussians, values=values, implementation=implementation)
        results = (
            weigh(camera, active=active),
            weigh(camera, primitive="surfel", active=facing, **_SMOOTH),
            weigh(camera.replace(model="fisheye"), primitive="ray_gaussian", **_SMOOTH),
        )
        return [(found.total, found.peak, found.lifted) for found in results]

    values = np.random.default_rng(0).random((_HEIGHT, _WIDTH, 3), np.float32)
    return Problem(run, (), (scene.replace(sh=scene.sh[:, :1]), camera, values))


def _calc_render() -> Problem:
    rng = np.random.default_rng(0)
    coords = np.asarray(tiles.tile_coords(_WIDTH, _HEIGHT, 32))
    means, conics, opacities = _splats(coords.swapaxes(0, 1).reshape(2, -1), 0.01, compositing.STRIP)
    counts = np.array([0, 131, 290, 7, 128, 201], np.int32)
    ids = np.concatenate([rng.permutation(len(means))[:count] for count in counts], dtype=np.int32)
    colors, depths = np.split(rng.random((4, len(means)), np.float32), [3])
    fields = (means.T, *conics.T, opacities, colors, depths)
    return Problem(tiles.calc_render, fields, (coords, tiles.get_render_schedule(jnp.asarray(counts), 4), ids))


def _gaussian_sort() -> Problem:
    """Ties, and rows longer than any kernel's block."""
    rng = np.random.default_rng(0)
    counts = np.array([[[0, 1, 127, 1024, 1500, 4500]]], np.int32)
    shape = (*counts.shape, int(counts.max()))
    depths = rng.integers(-500, 500, shape).astype(np.float32)
    ids = rng.integers(0, 2**30, shape, np.int32)
    run = functools.partial(tiles.gaussian_sort, max_tile_gauss=shape[-1], size=int(counts.sum()))
    return Problem(
        run,
        (),
        (tiles.get_render_schedule(jnp.asarray(counts), 4), counts, depths, ids, np.array([counts.sum()], np.int32)),
    )


def _voxelization() -> Problem:
    """Points outside the grid, and more points and voxels than are kept."""
    points = np.random.default_rng(0).uniform(-1, 9, (2000, 4)).astype(np.float32)
    settings: dict[str, Any] = {"voxel_size": (1, 1, 2), "coors_range": (0, 0, 0, 8, 8, 8)}
    return Problem(functools.partial(perception.voxelization, **settings, max_points=4, max_voxels=200), (), (points,))


def _dynamic_scatter() -> Problem:
    """Dropped points, and coordinates too wide for one key."""
    rng = np.random.default_rng(0)
    coors = rng.choice(np.int32([-1, 0, 1, 5, 700, 2**20]), (1500, 3))
    return Problem(perception.dynamic_scatter, (), (rng.random((1500, 2), np.float32), coors))


def _bev_pool_v2() -> Problem:
    """It also pools features in float16, which a GPU widens with an instruction of its own."""
    rng = np.random.default_rng(0)
    shape = (1, 1, 16, 16, 11)
    depth = rng.random((1, 2, 12, 8, 16), np.float32)
    feat = rng.random((1, 2, 8, 16, shape[-1]), np.float32)
    ranks = tuple(np.int32(rng.integers(0, size, 3000)) for size in (depth.size, feat[..., 0].size, 16 * 16))

    def run(depth: Any, feat: Any, halves: Any, *ranks: Any, implementation: Any) -> Any:
        pool: Any = functools.partial(perception.bev_pool_v2, bev_feat_shape=shape, implementation=implementation)
        return pool(depth, feat, *ranks), pool(jax.lax.stop_gradient(depth), halves, *ranks)

    return Problem(run, (depth, feat), (feat.astype(np.float16), *ranks))


def _grid_sample() -> Problem:
    rng = np.random.default_rng(0)
    image = rng.random((2, 6, 9, 14), np.float32)
    grid = np.float32(rng.uniform(-1.2, 1.2, (2, 7, 30, 2)))
    return Problem(perception.grid_sample, (image, grid))


def _attention() -> Problem:
    rng = np.random.default_rng(0)
    samples = (2, 50, 3, 2, 4)
    value = rng.random((2, 8 * 11 + 4 * 6, 3, 32), np.float32)
    weights = rng.random(samples, np.float32)

    def run(value: Any, *samples: Any, implementation: Any) -> Any:
        levels = [(8, 11), (4, 6)]
        return perception.multi_scale_deformable_attention(value, levels, *samples, implementation=implementation)

    return Problem(run, (value, np.float32(rng.uniform(-0.1, 1.1, (*samples, 2))), weights))


def _gaussians_to_voxels() -> Problem:
    """A Gaussian that fills the grid, and a cutoff so wide that it does not matter which way rounding tips it."""
    rng = np.random.default_rng(0)
    means, quats, sizes, opacities, features = (
        np.float32(rng.normal(size=(40, *s))) for s in ([3], [4], [3], [], [18])
    )
    scales = np.exp(sizes / 3 - 2)
    scales[0] = 3, 2, 1
    grid: dict[str, Any] = {"voxel_size": (0.1, 0.2, 0.25), "coors_range": (-2, -2, -1, 2, 2, 1)}
    run = functools.partial(perception.gaussians_to_voxels, **grid, cutoff=6.5)
    return Problem(run, (means, quats, scales, opacities, features))


def _ssim() -> Problem:
    image, noise = np.random.default_rng(0).random((2, _HEIGHT, _WIDTH, 3), np.float32)
    return Problem(train.ssim, (image, (image + noise) / 2))


def probe() -> Problem:
    """For the tiny CUDA kernel that shows whether any can be launched."""

    def run(terms: Any, implementation: Any) -> Any:
        return device.column_sums(terms) if implementation == device.SUPPORT.name else terms.sum(axis=0)

    return Problem(run, (), (np.arange(64, dtype=np.float32).reshape(2, 32),))


class Operator(NamedTuple):
    backends: Registry[Any]
    problem: Callable[[], Problem]
    tries_default: bool = False  # whether it also runs as users call it, with `implementation=None`
    wanted: Callable[[Backend[Any]], bool] = lambda backend: not backend.is_reference


def _adds_to_rasterize(backend: Backend[Any]) -> bool:
    """In `"xla"` and in interpreted Pallas, `render` adds nothing to `rasterize` but plain JAX."""
    if backend.platform is None:
        return False
    return backend.support.stand_in != "interpreter" or bool(cards.devices(backend.platform))


OPERATORS = {
    "render": Operator(RENDERERS, _render, tries_default=True, wanted=_adds_to_rasterize),
    "rasterize": Operator(RENDERERS, _rasterize),
    "surfaces": Operator(FOR_SURFACES, _surfaces),
    "tangents": Operator(FOR_TANGENTS, _tangents),
    "stages": Operator(STAGES, _stages),
    "contributions": Operator(WEIGHERS, _contributions),
    "rays": Operator(FOR_RAYS, _rays),
    "ray_tangents": Operator(FOR_RAY_TANGENTS, _ray_tangents),
    "calc_render": Operator(COMPOSITORS, _calc_render),
    "gaussian_sort": Operator(SORTS, _gaussian_sort),
    "voxelization": Operator(VOXELIZERS, _voxelization),
    "dynamic_scatter": Operator(SCATTERS, _dynamic_scatter),
    "bev_pool_v2": Operator(POOLINGS, _bev_pool_v2),
    "grid_sample": Operator(SAMPLERS, _grid_sample),
    "multi_scale_deformable_attention": Operator(SAMPLERS, _attention),
    "gaussians_to_voxels": Operator(OCCUPANCIES, _gaussians_to_voxels),
    "ssim": Operator(SIMILARITIES, _ssim),
}

"""A scene made in code, for demos, notebooks and benchmarks."""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgs._common import checks
from jaxgs.scene import harmonics
from jaxgs.scene.gaussians import Gaussians

_UP = np.array([0.0, -1.0, 0.0])
_LIGHT = np.array([-0.45, -0.8, -0.4]) / np.linalg.norm([0.45, 0.8, 0.4])
_TUBE_RADIUS = 0.17
_TABLE_RADIUS = 1.3
# Centre, radius and colour.
_MARBLES = [
    ((0.78, -0.2, -0.55), 0.2, (1.0, 0.62, 0.12)),
    ((-0.72, -0.15, -0.68), 0.15, (0.1, 0.75, 0.7)),
    ((-0.35, -0.18, 0.85), 0.18, (0.95, 0.2, 0.3)),
]
_GOLDEN = (5**0.5 - 1) / 2
_OVERLAP = 0.75  # a Gaussian's scale over the spacing: less leaves holes, more blurs


class _Surface(NamedTuple):
    points: np.ndarray
    normals: np.ndarray
    colors: np.ndarray
    gloss: np.ndarray
    area: np.ndarray  # that each point covers


def knot(count: int = 50_000, *, sh_degree: int = 3) -> Gaussians:
    """A glossy trefoil knot and three marbles on a tiled table, with soft shadows.

    The table has radius 1.3 and lies in y = 0, and −y is up. Nothing is random.

    Args:
        count: The number of flat Gaussians that cover the surfaces. More of them are smaller, as in a trained scene.
        sh_degree: The degree of the spherical harmonics. From 1 on, the sheen depends on the view.

    Returns:
        The scene.
    """
    count = checks.static_int("count", count, 0)
    sh_degree = checks.static_int("sh_degree", sh_degree, 0, harmonics.MAX_DEGREE)
    on_table = count * 2 // 5
    on_marble = count // 30
    parts = [_tube(count - on_table - len(_MARBLES) * on_marble), _table(on_table)]
    parts += [_marble(on_marble, *marble) for marble in _MARBLES]
    surface = _Surface(*(np.concatenate(field, dtype=np.float32) for field in zip(*parts, strict=True)))
    blockers = [[*center, _TUBE_RADIUS] for center in _curve(np.arange(72) / 72)]
    blockers += [[*center, radius] for center, radius, _ in _MARBLES]
    return _lit(surface, np.array(blockers, np.float32), sh_degree)


def _lattice(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Any number of evenly spread points, as a fraction and an angle."""
    index = np.arange(count)
    return (index + 0.5) / max(count, 1), 2 * np.pi * _GOLDEN * index


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _curve(along: np.ndarray) -> np.ndarray:
    t = 2 * np.pi * along
    x, y = np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t)
    return 0.28 * np.stack([x, -y, 1.25 * np.sin(3 * t)], axis=1) + 0.94 * _UP


def _tube(count: int) -> _Surface:
    along, angle = _lattice(count)
    step = 1e-4
    before = _curve(along - step)
    center = _curve(along)
    after = _curve(along + step)
    velocity = (after - before) / (2 * step)
    binormal = _unit(np.cross(velocity, after - 2 * center + before))
    normals = np.cos(angle)[:, None] * binormal + np.sin(angle)[:, None] * _unit(np.cross(binormal, velocity))
    colors = 0.55 + 0.45 * np.cos(2 * np.pi * (along[:, None] + np.array([0.0, 0.33, 0.62])))
    area = 2 * np.pi * _TUBE_RADIUS * np.linalg.norm(velocity, axis=1) / max(count, 1)
    return _Surface(center + _TUBE_RADIUS * normals, normals, colors, np.ones(count), area)


def _table(count: int) -> _Surface:
    share, angle = _lattice(count)
    radius = _TABLE_RADIUS * np.sqrt(share)
    points = np.stack([radius * np.cos(angle), np.zeros(count), radius * np.sin(angle)], axis=1)
    swirl = 4 * np.log(radius + 0.25)
    tiles = 0.5 + 0.5 * np.tanh(14 * np.sin(6 * angle + 1.5 * swirl) * np.sin(6 * angle - 1.5 * swirl))
    colors = np.array([0.24, 0.3, 0.45]) + tiles[:, None] * np.array([0.66, 0.57, 0.37])
    colors[share > 0.88] = (0.9, 0.66, 0.28)
    area = np.full(count, np.pi * _TABLE_RADIUS**2 / max(count, 1))
    return _Surface(points, np.tile(_UP, (count, 1)), colors, np.zeros(count), area)


def _marble(count: int, center: tuple[float, ...], radius: float, color: tuple[float, ...]) -> _Surface:
    share, angle = _lattice(count)
    ring = 2 * np.sqrt(share * (1 - share))
    normals = np.stack([ring * np.cos(angle), 2 * share - 1, ring * np.sin(angle)], axis=1)
    area = np.full(count, 4 * np.pi * radius**2 / max(count, 1))
    return _Surface(center + radius * normals, normals, np.tile(color, (count, 1)), np.ones(count), area)


@functools.partial(jax.jit, static_argnames="sh_degree")
def _lit(surface: _Surface, blockers: Array, sh_degree: int) -> Gaussians:
    """Bakes one light into the colours. Shadows come from `blockers`, spheres as rows of x, y, z, radius."""
    points, normals, colors, gloss, area = surface
    light = jnp.asarray(_LIGHT[None], jnp.float32)

    def block(state: tuple[Array, Array], sphere: Array) -> tuple[tuple[Array, Array], None]:
        sun, sky = state
        offset = sphere[None, :3] - points
        squared, ahead = jnp.sum(offset**2, axis=1), jnp.sum(offset * light, axis=1)
        miss = jnp.sqrt(jnp.maximum(squared - ahead**2, 0)) - sphere[3]
        sun = jnp.minimum(sun, jnp.where(ahead > sphere[3], 0.5 + miss / (0.25 * ahead), 1))
        covered = jnp.maximum(jnp.sum(offset * normals, axis=1), 0) * sphere[3] ** 2 / squared**1.5
        return (sun, sky * (1 - 0.35 * jnp.minimum(covered, 1))), None

    (sun, sky), _ = jax.lax.scan(block, (jnp.ones_like(area), jnp.ones_like(area)), blockers)
    facing = jnp.sum(normals * light, axis=1)
    sun = jnp.clip(sun, 0, 1) * jnp.maximum(facing, 0)
    shade = 0.65 * sun + (0.52 - 0.1 * normals[:, 1]) * sky
    # Harmonics this low cannot hold a sharp highlight, so that one is painted on.
    glint = gloss * sun * 0.6 * jnp.maximum(facing, 0) ** 40
    constant = (colors * shade[:, None] + glint[:, None] - 0.5) / harmonics.Y00

    # The sheen is a lobe about the viewing direction that mirrors into the light.
    x, y, z = (light - 2 * facing[:, None] * normals).T
    bands = np.sqrt(np.arange((sh_degree + 1) ** 2)).astype(int)
    lobe = jnp.stack(harmonics.basis(x, y, z, sh_degree), axis=1) * np.float32(0.85**bands)[None]
    sh = jnp.repeat((0.3 * (gloss * sun)[:, None] * lobe)[:, :, None], 3, axis=2).at[:, 0].add(constant)

    # A disc looks the same from both sides, so turn z to whichever normal is nearer.
    x, y, z = (normals * jnp.where(normals[:, 2:] < 0, -1, 1)).T
    quats = jnp.stack([1 + z, -y, x, jnp.zeros_like(x)], axis=1) / jnp.sqrt(2 + 2 * z)[:, None]
    size = _OVERLAP * jnp.sqrt(area)
    log_scales = jnp.log(jnp.stack([size, size, size / 5], 1))
    return Gaussians(jnp.asarray(points), quats, log_scales, jnp.full_like(size, 2.5), sh)
